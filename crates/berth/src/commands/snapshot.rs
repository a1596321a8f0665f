//! `berth snapshot`: what scheduling reads of a cluster, and nothing else.

use std::{
    io::{self, Write},
    path::PathBuf,
};

use anyhow::{Result, ensure};
use berth_objects::manifest::{Keep, schema, schema::snapshot};
use serde_json::Value;

use crate::{
    exit::Exit,
    input::{files, kubeconfig, source::Source},
    output::terminal,
};

const EXAMPLES: &str = "Examples:
  berth snapshot > cluster.yaml && berth simulate cluster.yaml
  berth snapshot --context prod -o json | gzip > cluster.json.gz
  berth snapshot -f dump.json > cluster.yaml

A snapshot holds names, labels, images and requests. It holds no environment, commands, secrets or addresses of nodes.";

/// Write what scheduling reads of a cluster, for `simulate` and `explain` to replay
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Make the snapshot from a dump: a file, a folder, or - for standard input
    #[arg(short, long = "filename", value_name = "FILE", conflicts_with_all = ["kubeconfig", "context"])]
    files: Vec<PathBuf>,

    /// The form of the snapshot
    #[arg(short, long, value_enum, default_value_t = Output::Yaml)]
    output: Output,

    #[command(flatten)]
    cluster: kubeconfig::Flags,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Output {
    /// A document for each object
    Yaml,
    /// A List with one object on each line, which is far quicker to load
    Json,
}

pub fn run(args: Args) -> Result<Exit> {
    if args.files.is_empty() {
        let source = Source::connect(&args.cluster)?;
        print(args.output, |writer| source.read(&[], |object| Ok(writer.add(&object)?)))?;
        return Ok(Exit::Success);
    }
    let input = files::read(&args.files, Keep::Slim);
    input.problems.iter().for_each(terminal::complain);
    let mut objects = input.objects().filter(schema::is_read).peekable();
    ensure!(objects.peek().is_some(), "found no objects that scheduling reads");
    print(args.output, |writer| {
        writer.add(&snapshot::header(input.taken_at()))?;
        Ok(objects.try_for_each(|object| writer.add(&object))?)
    })?;
    Ok(if input.problems.is_empty() { Exit::Success } else { Exit::BadInput })
}

/// If `fill` fails for any reason but the output itself, the snapshot is marked as unfinished, so that a replay
/// does not take a part of a cluster for all of it.
fn print(form: Output, fill: impl FnOnce(&mut Writer) -> Result<()>) -> Result<()> {
    let mut failure = Ok(());
    terminal::print(|out| {
        let mut writer = Writer { out, form, is_empty: true };
        if let Err(error) = fill(&mut writer) {
            match error.downcast::<io::Error>() {
                Ok(unwritable) => return Err(unwritable),
                Err(error) => failure = Err(error),
            }
            writer.add(&snapshot::unfinished())?;
        }
        if form == Output::Json { writeln!(out, "\n]}}") } else { Ok(()) }
    })?;
    failure
}

struct Writer<'a> {
    out: &'a mut dyn Write,
    form: Output,
    is_empty: bool,
}

impl Writer<'_> {
    fn add(&mut self, object: &Value) -> io::Result<()> {
        let is_first = std::mem::take(&mut self.is_empty);
        match self.form {
            Output::Yaml => terminal::write_yaml(self.out, object),
            Output::Json if is_first => {
                write!(self.out, "{{\"apiVersion\":\"v1\",\"kind\":\"List\",\"items\":[\n{object}")
            }
            Output::Json => write!(self.out, ",\n{object}"),
        }
    }
}
