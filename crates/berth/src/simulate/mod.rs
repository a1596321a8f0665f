//! `berth simulate`: the engine on manifests, with no cluster.

mod report;
mod story;

use std::path::PathBuf;
use std::process::ExitCode;

use berth_sim::cluster::Cluster;
use berth_sim::manifest::Input;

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
    let (mut cluster, problems) = Cluster::load(config, Input::read(&args.files));
    problems.iter().for_each(terminal::complain);
    let has = |kind| cluster.store.scan(kind).next().is_some();
    anyhow::ensure!(has("Node") || has("Pod"), "found no nodes, pods or workloads to simulate");

    let recorder = Recorder::new(&cluster);
    cluster.run_to_end();
    let report = recorder.finish(&cluster, problems);

    terminal::print(|out| match args.output {
        Output::Text => Story { out }.tell(&report),
        Output::Json => terminal::write_json(out, &report),
    })?;
    Ok(if report.problems.is_empty() { ExitCode::SUCCESS } else { ExitCode::from(crate::BAD_INPUT) })
}
