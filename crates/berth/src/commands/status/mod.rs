//! `berth status`: who uses the GPUs, who waits and why, and who was evicted.
//!
//! `report` gathers the data, with `evictions`. `tables` lays it out, for `text` and for `page`, which also draws the `map`.

mod evictions;
mod map;
mod page;
mod report;
mod tables;
mod text;

use std::{
    io::{self, IsTerminal},
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use berth_core::Config;
use berth_objects::raw;
use serde_json::Value;

use self::report::{Filter, Report};
use crate::{
    exit::Exit,
    input::{
        source,
        view::{self, View},
    },
    output::{html, picture::Picture, terminal},
};

const SHORTEST_PAUSE: Duration = Duration::from_secs(2);
/// A refresh lists the cluster again, so `--watch` pauses for this many times as long as one takes.
const PAUSES_PER_REFRESH: u32 = 4;
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

const EXAMPLES: &str = "Examples:
  berth status
  berth status -n research --watch
  berth status -f manifests/examples/gpu-cluster.yaml --html status.html";

/// Show the GPUs, the queues, the jobs that wait and why, and the latest evictions
///
/// Reads the cluster of the current context, or files, and changes nothing.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Only the jobs and evictions of this namespace
    #[arg(short, long, value_name = "NAME", value_parser = source::namespace)]
    namespace: Option<String>,

    /// Those of every namespace, which is the default
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    all_namespaces: bool,

    /// Only this queue and those below it, with their jobs and evictions
    #[arg(long, value_name = "NAME")]
    queue: Option<String>,

    /// Keep the report up to date until interrupted
    #[arg(short, long)]
    watch: bool,

    /// Also write the report as one self-contained page, with the nodes drawn by topology
    #[arg(long, value_name = "FILE", value_parser = html::page_path)]
    html: Option<PathBuf>,

    /// The form of the report
    #[arg(short, long, value_enum, default_value_t = Output::Text)]
    output: Output,

    #[command(flatten)]
    input: view::Flags,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Output {
    /// The first rows of each table, within 100 columns
    Text,
    /// Every row, with the scheduler's whole messages
    Wide,
    Json,
}

pub fn run(args: Args) -> Result<Exit> {
    if !args.watch {
        return Ok(show(&args)?.0);
    }
    ensure!(
        args.input.files.iter().all(|file| file != Path::new("-")),
        "--watch cannot read standard input again"
    );
    let mut has_shown = false;
    loop {
        let started = Instant::now();
        match show(&args) {
            Ok((exit, Reader::Gone)) => return Ok(exit),
            Ok(_) => has_shown = true,
            Err(error) if has_shown => terminal::complain(&format_args!("{error:#}")),
            Err(error) => return Err(error),
        }
        thread::sleep(SHORTEST_PAUSE.max(started.elapsed() * PAUSES_PER_REFRESH));
    }
}

/// Whether standard output is still being read.
enum Reader {
    Present,
    Gone,
}

fn show(args: &Args) -> Result<(Exit, Reader)> {
    let (report, picture) = read(args)?;
    let mut reader = Reader::Gone;
    terminal::print(|out| {
        if args.watch && args.output != Output::Json {
            write!(out, "{}", if io::stdout().is_terminal() { CLEAR_SCREEN } else { "\n" })?;
        }
        match args.output {
            Output::Json => terminal::write_json(out, &report)?,
            form => text::write(out, &report, form == Output::Wide)?,
        }
        out.flush().map(|()| reader = Reader::Present)
    })?;
    if let Some((path, picture)) = args.html.as_ref().zip(picture) {
        html::save(page::render(&report, &picture), path)?;
    }
    Ok((view::exit(&report.problems), reader))
}

/// The report, and a picture of the nodes if a page is wanted.
fn read(args: &Args) -> Result<(Report, Option<Picture>)> {
    let mut view = View::read(&args.input, args.namespace.as_deref())?;
    let config = view.config(&args.input, "berth")?;
    let (mut cluster, problems) = view.load();
    // A failed `kubectl get` leaves an empty file, which must not look like an idle cluster.
    let has = |kind| cluster.store.scan(kind).next().is_some();
    ensure!(
        view.source.is_some() || ["Node", "Pod", "Queue"].into_iter().any(has),
        "found no nodes, pods or queues"
    );
    // Files in which no pod names berth are from a cluster that lacks it, and the question is what it would do there.
    let is_ours = |pod: Value| config.profile(raw::text(&pod["spec"]["schedulerName"])).is_some();
    let adopt_all = view.source.is_none() && !cluster.store.scan("Pod").any(is_ours);
    cluster.configure(Config { adopt_all, ..config });

    let (mut engine, now) = cluster.into_engine();
    engine.catch_up(now);
    let picture = args.html.is_some().then(|| Picture::of(engine.snapshot()));
    let filter = Filter { namespace: args.namespace.as_deref(), queue: args.queue.as_deref() };
    Ok((Report { problems, ..Report::new(engine, now, &view, filter)? }, picture))
}
