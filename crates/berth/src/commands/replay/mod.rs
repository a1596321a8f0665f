//! `berth replay`: a history of jobs on a cluster's nodes and queues, under one configuration or two.
//!
//! [`history`] reads the jobs, with [`cells`]. [`figures`] sums up what became of them, and [`report`] is that as data,
//! [`table`] as text and [`page`] as HTML.

mod cells;
mod figures;
mod history;
mod page;
mod report;
mod table;

use std::{
    collections::{BTreeSet, HashSet},
    path::PathBuf,
    time::Duration,
};

use anyhow::{Result, ensure};
use berth_core::Config;
use berth_objects::{
    manifest::{Input, Keep},
    raw,
};
use berth_sim::{cluster::Cluster, replay};

use self::{figures::Trial, report::Report};
use crate::{
    config,
    exit::Exit,
    input::{files, kubeconfig, outage, source::Source},
    output::{
        html,
        terminal::{self, Output, Progress},
    },
};

const EXAMPLES: &str = "Examples:
  berth replay manifests/examples/replay/jobs.csv manifests/examples/replay/cluster.yaml --html report.html
  berth replay jobs.csv --cluster queues.yaml --config today.yaml --config proposed.yaml

The history needs the columns job, submit and duration. It may have pods, gpus, cpu, memory, namespace, queue,
priority, model, topology, deadline and grace.";

/// Run a history of jobs on a cluster's nodes and queues, and tell how long they wait
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
#[command(mut_arg("kubeconfig", |arg| arg.requires("cluster")), mut_arg("context", |arg| arg.requires("cluster")))]
#[command(mut_arg("config", |arg| arg.action(clap::ArgAction::Append).help("A configuration file; give two to compare them")))]
pub struct Args {
    /// The history, or - for standard input
    #[arg(value_name = "JOBS.csv")]
    history: PathBuf,

    /// The nodes and queues: files or folders
    #[arg(required_unless_present = "cluster", value_name = "FILE")]
    files: Vec<PathBuf>,

    /// Take the nodes and queues of the live cluster too, which is only read
    #[arg(long)]
    cluster: bool,

    #[command(flatten)]
    kubeconfig: kubeconfig::Flags,

    /// Leave out this node, or all with these labels; may be repeated
    #[arg(long, value_name = "NAME|SELECTOR")]
    without_node: Vec<String>,

    /// How much longer an evicted job runs when it starts again
    #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = cells::duration)]
    restart_cost: Duration,

    /// A job with this many GPUs is large [default: 64, or the largest job if that is less]
    #[arg(long, value_name = "GPUS")]
    large: Option<u64>,

    /// Also write the report as one self-contained page
    #[arg(long, value_name = "FILE", value_parser = html::page_path)]
    html: Option<PathBuf>,

    /// The form of the report
    #[arg(short, long, value_enum, default_value_t = Output::Text)]
    output: Output,

    #[command(flatten)]
    config: config::Flags,
}

pub fn run(args: Args) -> Result<Exit> {
    let configs = args.config.load_each()?;
    ensure!(configs.len() <= 2, "--config: at most two configurations can be compared");
    let history = history::read(&args.history)?;
    let mut input = read_cluster(&args)?;
    let mut problems = [history.problems.clone(), std::mem::take(&mut input.problems)].concat();
    problems.iter().for_each(terminal::complain);
    ensure!(!history.jobs.is_empty(), "{}: found no job that can be replayed", args.history.display());

    let largest = history.jobs.iter().map(replay::Job::total_gpus).max().unwrap_or(0);
    let (large, mut trials) = (args.large.unwrap_or(largest.clamp(1, 64)), Vec::new());
    for (name, config) in configs {
        let (scheduler_name, copy) =
            (config.instance(), Input { manifests: input.manifests.clone(), ..Input::default() });
        let (mut cluster, refused) = Cluster::load(Config { adopt_all: true, ..config }, copy);
        if trials.is_empty() {
            problems.extend(refused.into_iter().inspect(terminal::complain));
        }
        cluster.deliver_all();
        cluster.lose_nodes(&outage::nodes(cluster.snapshot(), &args.without_node)?);
        ensure!(
            cluster.store.scan("Node").next().is_some(),
            "found no nodes; add Node manifests, or --cluster"
        );
        let progress = Progress::bar();
        let show = |finished| {
            progress.set(finished, history.jobs.len(), &format!("jobs finished with configuration {name}"))
        };
        let replayed = replay::replay(cluster, scheduler_name, &history.jobs, args.restart_cost, show);
        trials.push(Trial { name, jobs: &history.jobs, replayed, restart_cost: args.restart_cost, large });
    }
    trials.iter().take(1).for_each(warn_about_queues);

    terminal::print(|out| match args.output {
        Output::Text => table::write(out, &trials),
        Output::Json => terminal::write_json(out, &Report::new(&trials, history.origin, &problems)),
    })?;
    if let Some(path) = &args.html {
        html::save(page::render(&trials), path)?;
    }
    Ok(if problems.is_empty() { Exit::Success } else { Exit::BadInput })
}

/// A misspelt namespace would else only show as a row for the jobs in no queue.
fn warn_about_queues(trial: &Trial) {
    for queue in &trial.replayed.queues {
        queue
            .problem
            .iter()
            .for_each(|problem| terminal::warn(&format_args!("Queue {}: {problem}", queue.name)));
    }
    let unqueued =
        trial.by_queue().remove(&None).filter(|_| !trial.replayed.queues.is_empty()).unwrap_or_default();
    let namespaces: BTreeSet<_> = unqueued.iter().filter_map(|(job, _)| job.namespace.as_ref()).collect();
    if !namespaces.is_empty() {
        let names =
            terminal::list(namespaces.iter().take(5).map(|name| format!("{name:?}")), namespaces.len());
        terminal::warn(&format_args!(
            "no Queue admits the namespace {names}, so its jobs have no quota and are never reclaimed"
        ));
    }
}

/// What stands in for the cluster. The history takes the place of its workloads, so only the pods that belong to nodes stay.
fn read_cluster(args: &Args) -> Result<Input> {
    let mut input = files::read(&args.files, Keep::Slim);
    if args.cluster {
        let mut live = Source::connect(&args.kubeconfig)?.cluster(&[])?;
        let id = |object: &_| (raw::kind(object).to_owned(), raw::key(object));
        let given: HashSet<_> = input.objects().map(|object| id(&object)).collect();
        live.manifests
            .retain(|manifest| manifest.kind == "Pod" || !given.contains(&id(&manifest.object.unpack())));
        input.append(live);
    }
    input.manifests.retain(|manifest| match manifest.kind.as_str() {
        "Pod" => {
            Some(manifest.object.unpack()).is_some_and(|pod| raw::is_daemon(&pod) || raw::is_mirror(&pod))
        }
        kind => ["Node", "Queue", "Namespace", "DaemonSet", "PriorityClass", "RuntimeClass"].contains(&kind),
    });
    Ok(input)
}
