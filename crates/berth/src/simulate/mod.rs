//! `berth simulate`: the engine on manifests, with no cluster.

mod report;
mod story;

use std::path::PathBuf;
use std::process::ExitCode;

use berth_sim::cluster::{self, Cluster};
use berth_sim::manifest::{Input, Manifest};
use berth_sim::{admit, raw};
use jiff::{SignedDuration, Timestamp};

use self::report::Recorder;
use self::story::Story;
use crate::{config, terminal};

const EXAMPLES: &str = "Examples:
  berth simulate manifests/examples/gpu-cluster.yaml
  kubectl get nodes,pods,priorityclasses,pdb,ns,svc,rs,sts,pv,pvc,sc,csinodes -A -o json | berth simulate - new-job.yaml";

/// Schedule manifests on a virtual cluster, and tell what happens
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Manifests or dumps: files, folders, or - for standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,

    /// The form of the report
    #[arg(short, long, value_enum, default_value_t = Output::Text)]
    output: Output,

    #[command(flatten)]
    config: config::Flags,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Output {
    Text,
    Json,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let config = berth_core::Config { adopt_all: true, ..args.config.load()? };
    let Input { manifests, problems } = admit::admit(Input::read(&args.files), cluster::validate);
    problems.iter().for_each(terminal::complain);
    let is_subject = |manifest: &Manifest| matches!(raw::kind(&manifest.object), "Node" | "Pod");
    anyhow::ensure!(manifests.iter().any(is_subject), "found no nodes, pods or workloads to simulate");

    let mut cluster = Cluster::new(config, start_time(&manifests));
    manifests.into_iter().for_each(|manifest| cluster.store.apply(manifest.object));
    let recorder = Recorder::new(&cluster);
    cluster.run_to_end();
    let report = recorder.finish(&cluster, problems);

    terminal::print(|out| match args.output {
        Output::Text => Story { out }.tell(&report),
        Output::Json => terminal::write_json(out, &report),
    })?;
    Ok(if report.problems.is_empty() { ExitCode::SUCCESS } else { ExitCode::from(crate::BAD_INPUT) })
}

/// The last moment that the input shows, so that the pods of a dump keep their ages.
fn start_time(manifests: &[Manifest]) -> Timestamp {
    let moments = manifests.iter().flat_map(|Manifest { object, .. }| {
        let grace = object["metadata"]["deletionGracePeriodSeconds"].as_i64();
        let grace = SignedDuration::from_secs(grace.unwrap_or_else(|| raw::grace_seconds(object)).max(0));
        let deleted = raw::deletion_time(object).and_then(|due| due.checked_sub(grace).ok());
        [
            raw::time(&object["metadata"]["creationTimestamp"]),
            raw::time(&object["status"]["startTime"]),
            deleted,
        ]
    });
    moments.flatten().max().unwrap_or(Timestamp::UNIX_EPOCH)
}
