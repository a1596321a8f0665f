//! `berth simulate`: the engine on manifests, or on a copy of a live cluster.
//!
//! `recorder` turns what happens into a `report`, which `story` tells as text and `page` as HTML. The `baseline`
//! is what a change is not blamed for.

mod baseline;
mod page;
mod recorder;
mod report;
mod story;
mod words;

use std::{
    io::{self, Write},
    path::PathBuf,
};

use berth_core::Config;
use berth_objects::manifest::{Input, Keep, LIVE_ORIGIN};
use berth_sim::cluster::{Change, Cluster};

use self::{baseline::Baseline, recorder::Recorder, report::Report, story::Story};
use crate::{
    config,
    exit::Exit,
    input::{
        files, outage,
        source::{self, Source},
    },
    output::{
        html::{self, Html},
        picture::Picture,
        terminal,
        terminal::Output,
    },
};

const EXAMPLES: &str = "Examples:
  berth simulate manifests/examples/gpu-cluster.yaml --html report.html
  helm template ./chart | berth simulate --cluster --check -
  berth simulate --cluster --without-node topology.kubernetes.io/zone=a";

/// Schedule manifests on a virtual cluster, and tell what happens
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
#[command(mut_arg("kubeconfig", |arg| arg.requires("cluster")), mut_arg("context", |arg| arg.requires("cluster")))]
#[command(mut_arg("scheduler_namespace", |arg| arg.requires("cluster")))]
pub struct Args {
    /// Manifests or dumps: files, folders, or - for standard input
    #[arg(required_unless_present = "cluster", value_name = "FILE")]
    files: Vec<PathBuf>,

    /// Apply the files to a copy of the live cluster, which is only read
    #[arg(long)]
    cluster: bool,

    #[command(flatten)]
    source: source::Flags,

    /// For manifests that name no namespace [default: the context's]
    #[arg(short, long, requires = "cluster", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    namespace: Option<String>,

    /// Lose this node, or all with these labels; may be repeated
    #[arg(long, value_name = "NAME|SELECTOR")]
    without_node: Vec<String>,

    /// Exit with 1 if a pod that is not waiting already would wait, be evicted or be lost
    #[arg(long)]
    check: bool,

    /// Also write the report as one self-contained page
    #[arg(long, value_name = "FILE", value_parser = html::page_path)]
    html: Option<PathBuf>,

    /// The form of the report
    #[arg(short, long, value_enum, default_value_t = Output::Text)]
    output: Output,

    #[command(flatten)]
    config: config::Flags,
}

pub fn run(args: Args) -> anyhow::Result<Exit> {
    let (report, page) = simulate(&args)?;
    terminal::print(|out| match args.output {
        Output::Text => Story { out }.tell(&report),
        Output::Json => terminal::write_json(out, &report),
    })?;
    if let Some((path, page)) = args.html.as_ref().zip(page) {
        html::save(page, path)?;
    }
    Ok(verdict(&report, args.check))
}

/// The report, and its page if one is wanted.
fn simulate(args: &Args) -> anyhow::Result<(Report, Option<Html>)> {
    let Start { config, input, change } = start(args)?;
    let config = Config { adopt_all: true, ..config };
    let skipped = change.as_ref().map_or(&*input.unexpanded, Change::unexpanded).to_vec();
    skipped.iter().for_each(terminal::warn);
    let (mut cluster, mut problems) = Cluster::load(config.clone(), input);
    // Somebody else's bad object says nothing about the files.
    problems
        .extract_if(.., |problem| problem.file == LIVE_ORIGIN)
        .for_each(|problem| terminal::warn(&problem));
    problems.iter().for_each(terminal::complain);
    let has = |kind| cluster.store.scan(kind).next().is_some();
    anyhow::ensure!(
        has("Node") || has("Pod") || change.is_some(),
        "found no nodes, pods or workloads that can be simulated"
    );

    cluster.replace_victims();
    cluster.deliver_all();
    let lost_nodes = outage::nodes(cluster.snapshot(), &args.without_node)?;
    let before = args.html.is_some().then(|| Picture::of(cluster.snapshot()));
    let recorder = Recorder::new(&cluster, &config);
    let changes_cluster = change.is_some() || !lost_nodes.is_empty();
    if args.cluster && changes_cluster {
        // The pods that are pending now came before the change.
        cluster.settle();
    }
    // When files hold a dump and manifests together, the pods that no scheduler has tried are the change.
    let adds_to_dump = !args.cluster && recorder::pending(&cluster).any(|pod| pod.status.condition.is_none());
    let baseline =
        (changes_cluster || adds_to_dump).then(|| Baseline::of(&cluster, change.as_ref(), args.cluster));
    if let Some(change) = change {
        problems.extend(cluster.apply(change).into_iter().inspect(terminal::complain));
    }
    cluster.lose_nodes(&lost_nodes);
    cluster.run_to_end();

    let report = recorder.finish(&cluster, &config, baseline.unwrap_or_default());
    report.unknown_schedulers.iter().for_each(terminal::warn);
    problems.extend(report.problems.iter().cloned().inspect(terminal::complain));
    let report = Report { lost_nodes, problems, skipped, ..report };
    if report.nodes.is_empty() && report.lost_nodes.is_empty() && !args.cluster {
        terminal::warn(&"the input has no nodes, so every pod waits; add --cluster, or Node manifests");
    }
    let page = before.map(|before| page::render(&report, [&before, &Picture::of(cluster.snapshot())]));
    Ok((report, page))
}

struct Start {
    config: Config,
    input: Input,
    change: Option<Change>,
}

/// Files are the cluster, unless there is a live one. Then they are a change to it.
fn start(args: &Args) -> anyhow::Result<Start> {
    if !args.cluster {
        return Ok(Start {
            config: args.config.load()?,
            input: files::read(&args.files, Keep::Slim),
            change: None,
        });
    }
    let files = files::read(&args.files, Keep::Whole);
    let source = Source::connect(&args.source.kubeconfig)?;
    let config = args
        .config
        .load_over(|| source.running_configs(args.source.scheduler_namespace.as_deref()), "berth")?;
    let whole: Vec<_> = Change::WHOLE_KINDS
        .into_iter()
        .filter(|kind| files.manifests.iter().any(|it| it.kind == *kind))
        .collect();
    let input = source.cluster(&whole)?;
    let change = Change::new(files, args.namespace.as_deref().unwrap_or(source.namespace()), &input);
    Ok(Start { config, input, change: (!args.files.is_empty()).then_some(change) })
}

fn verdict(report: &Report, check: bool) -> Exit {
    let objections = if check { report.objections() } else { Vec::new() };
    if !objections.is_empty() {
        _ = writeln!(io::stderr(), "check failed: {}", terminal::plain(&objections.join("; ")));
    }
    let is_blind = check && !report.skipped.is_empty();
    if is_blind {
        terminal::complain(&"--check cannot vouch for pods that are not simulated");
    }
    if is_blind || !report.problems.is_empty() {
        Exit::BadInput
    } else {
        Exit::failure_if(!objections.is_empty())
    }
}
