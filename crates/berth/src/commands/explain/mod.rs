//! `berth explain`: why one pod waits, or where it would go.
//!
//! The engine works the answer out. Here `lookup` finds the pod, and `text` and `phrases` put it in words.

mod lookup;
mod phrases;
mod reported;
mod text;

use anyhow::Context;
use berth_core::{
    Config,
    explain::{self, Explanation},
};
use berth_objects::manifest::Problem;
use serde::Serialize;

use self::{
    lookup::{Absence, Target},
    reported::Reported,
};
use crate::{
    exit::Exit,
    input::{
        source::Source,
        view::{self, View},
    },
    output::{terminal, terminal::Output},
};

const GONE: &str = "the pod is gone";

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

    /// The form of the report
    #[arg(short, long, value_enum, default_value_t = Output::Text)]
    output: Output,

    #[command(flatten)]
    input: view::Flags,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    pod: String,
    /// The names of its scheduling gates.
    gates: Vec<String>,
    /// Its `schedulerName` is neither that of a profile nor kube-scheduler's.
    unknown_scheduler: bool,
    #[serde(flatten)]
    answer: Answer,
    /// What was wrong with the input.
    problems: Vec<Problem>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Answer {
    Explained(Box<Explanation>),
    Reported(Reported),
    Absent(Absence),
}

pub fn run(mut args: Args) -> anyhow::Result<Exit> {
    // `-f` takes any number of files, and so also a pod's name that follows them.
    let may_trail = args.input.files.len() > 1;
    let trailing = || args.input.files.pop_if(|last| may_trail && !last.exists())?.to_str().map(String::from);
    let pod = args.pod.or_else(trailing).context("name the pod to explain")?;
    let mut view = View::read(&args.input, Target::namespace_in(&pod).or(args.namespace.as_deref()))?;
    let (mut cluster, problems) = view.load();
    let namespace = args.namespace.as_deref().or(view.source.as_ref().map(Source::namespace));
    let target = Target::parse(&pod, namespace.unwrap_or("default"));
    let stored = cluster.store.get("Pod", &target.key.to_string()).map(lookup::Stored::of);

    let scheduler_name = stored.as_ref().map_or("berth", |stored| &stored.scheduler_name);
    let config = view.config(&args.input, scheduler_name)?;
    let unknown_scheduler = view.restriction.is_none() && config.is_unknown_scheduler(scheduler_name);
    // One of berth's own pods sees the other schedulers' pods as the running scheduler does.
    cluster.configure(Config { adopt_all: config.profile(scheduler_name).is_none(), ..config });
    let (engine, now) = cluster.into_engine();
    let answer = match (target.absence(engine.snapshot(), stored.as_ref(), &problems)?, view.restriction) {
        (Some(absence), _) => Answer::Absent(absence),
        (None, Some(restriction)) => {
            Answer::Reported(Reported::of(&target.key, engine.snapshot(), restriction).context(GONE)?)
        }
        (None, None) => Answer::Explained(explain::explain(engine, &target.key, now).context(GONE)?.into()),
    };
    let unknown_scheduler = unknown_scheduler && matches!(answer, Answer::Explained(_));
    let gates = stored.map(|stored| stored.gates).unwrap_or_default();
    let report = Report { pod: target.key.to_string(), gates, unknown_scheduler, answer, problems };

    terminal::print(|out| match args.output {
        Output::Text => out.write_all(text::render(&report).as_bytes()),
        Output::Json => terminal::write_json(out, &report),
    })?;
    Ok(view::exit(&report.problems))
}
