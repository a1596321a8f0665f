//! `berth explain`: why one pod waits, or where it would go.
//!
//! The engine works the answer out. Here `lookup` finds the pod, and `text` and `phrases` put it in words.

mod lookup;
mod phrases;
mod text;

use std::path::PathBuf;

use anyhow::Context;
use berth_core::explain::{self, Explanation};
use berth_objects::manifest::{Keep, Problem};
use berth_sim::cluster::Cluster;
use serde::Serialize;

use self::lookup::{Absence, Target};
use crate::{
    config,
    exit::Exit,
    input::{files, kubeconfig, source},
    output::{terminal, terminal::Output},
};

const EXAMPLES: &str = "Examples:
  berth explain retrain-0 -f manifests/examples/gpu-cluster.yaml
  berth explain pod/train-x7k2p -n research --context production";

/// Tell why a pod waits and what would let it run, or where it would go
///
/// Reads the cluster of the current context, or files, and changes nothing. It takes any scheduler's pods.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// NAME, pod/NAME or NAMESPACE/NAME; a workload's name lists its pending pods
    #[arg(value_name = "POD", required_unless_present = "files")]
    pod: Option<String>,

    /// The pod's namespace [default: the context's; with files, "default"]
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,

    /// Read dumps or manifests instead of a cluster: files, folders, or - for standard input
    #[arg(short, long = "filename", value_name = "FILE", num_args = 1.., conflicts_with_all = ["kubeconfig", "context"])]
    files: Vec<PathBuf>,

    /// The form of the report
    #[arg(short, long, value_enum, default_value_t = Output::Text)]
    output: Output,

    #[command(flatten)]
    cluster: kubeconfig::Flags,

    #[command(flatten)]
    config: config::Flags,
}

#[derive(Serialize)]
struct Report {
    pod: String,
    /// The names of its scheduling gates.
    gates: Vec<String>,
    #[serde(flatten)]
    answer: Answer,
    /// What was wrong with the input.
    problems: Vec<Problem>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Answer {
    Explained(Box<Explanation>),
    Absent(Absence),
}

pub fn run(mut args: Args) -> anyhow::Result<Exit> {
    // `-f` takes any number of files, and so also a pod's name that follows them.
    let may_trail = args.files.len() > 1;
    let trailing = || args.files.pop_if(|last| may_trail && !last.exists())?.to_str().map(String::from);
    let pod = args.pod.or_else(trailing).context("name the pod to explain")?;
    let config = berth_core::Config { adopt_all: true, ..args.config.load()? };
    let (input, namespace) = if args.files.is_empty() {
        source::read_cluster(&args.cluster).map(|live| (live.input, live.namespace))?
    } else {
        (files::read(&args.files, Keep::Slim), "default".into())
    };
    let (cluster, problems) = Cluster::load(config, input);
    for problem in &problems {
        if problem.object.is_some() { terminal::warn(problem) } else { terminal::complain(problem) }
    }

    let target = Target::parse(&pod, &args.namespace.unwrap_or(namespace));
    let stored = cluster.store.get("Pod", &target.key.to_string()).map(lookup::Stored::of);
    let (engine, now) = cluster.into_engine();
    let answer = match target.absence(engine.snapshot(), stored.as_ref(), &problems)? {
        Some(absence) => Answer::Absent(absence),
        None => {
            Answer::Explained(explain::explain(engine, &target.key, now).context("the pod is gone")?.into())
        }
    };
    let gates = stored.map(|stored| stored.gates).unwrap_or_default();
    let report = Report { pod: target.key.to_string(), gates, answer, problems };

    terminal::print(|out| match args.output {
        Output::Text => out.write_all(text::render(&report).as_bytes()),
        Output::Json => terminal::write_json(out, &report),
    })?;
    // One bad object is no reason to fail. With a whole file missing, the answer may be about another cluster.
    let lacks_file = report.problems.iter().any(|problem| problem.object.is_none());
    Ok(if lacks_file { Exit::BadInput } else { Exit::Success })
}
