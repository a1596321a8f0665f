//! `berth cycle`: its flags, and its exit status.

mod journal;
mod report;

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Error, Result, ensure};
use berth_cycle::{
    Rules,
    live::{BadRequest, Cycle},
    provider::{ClusterApi, Hook, Provider},
    rules::{Amount, Mode},
};
use berth_kube::{Api, connect};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use humantime::parse_duration;
use serde::Serialize;
use serde_json::json;

use self::journal::Lines;
use crate::{
    config,
    exit::Exit,
    input::kubeconfig,
    output::{terminal, terminal::Output},
    server::http,
};

const EXAMPLES: &str = "Examples:
  berth cycle --selector pool=a --max-surge 25% --plan
  berth cycle --selector pool=a --max-surge 25% --cluster-api
  berth cycle --selector pool=gpu --mode reimage --hook ./my-cloud
  berth cycle --selector pool=a --abort";

/// Replace or re-image the nodes of a pool, within a surge and an unavailability budget
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
#[command(group = clap::ArgGroup::new("action").args(["hook", "cluster_api", "plan", "abort"]).multiple(true).required(true))]
pub struct Args {
    /// The labels of all the pool's nodes, written as for kubectl
    #[arg(short = 'l', long)]
    selector: String,
    /// Cycle only the nodes of the pool that also have these labels
    #[arg(long, value_name = "SELECTOR")]
    only: Option<String>,
    /// Start new machines, or re-image the existing ones
    #[arg(long, default_value = "replace", value_parser = modes())]
    mode: Mode,
    /// Nodes beyond the pool's size [default: 1; none with reimage]
    #[arg(long, value_name = "N|N%")]
    max_surge: Option<Amount>,
    /// Nodes out of service, counting those that are already [default: 0; 1 with reimage]
    #[arg(long, value_name = "N|N%")]
    max_unavailable: Option<Amount>,
    /// Show the waves, where pods would land and what would block, and change nothing
    #[arg(long)]
    plan: bool,
    /// Take this pool's cordons and taints off, and forget its cycle
    #[arg(long, conflicts_with = "plan")]
    abort: bool,
    /// The form of the report
    #[arg(short, long, value_enum, default_value_t = Output::Text)]
    output: Output,
    /// The scheduler's configuration file, so that forecasts place pods as it does
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    kubeconfig: kubeconfig::Flags,

    /// How long one node may take to drain, its pods to have somewhere to go, and their workloads to be Ready again
    #[arg(long, value_name = "DURATION", default_value = "60m", value_parser = parse_duration, help_heading = "Draining")]
    drain_timeout: Duration,
    /// After the drain timeout, delete the pods that are left and go on
    #[arg(long, help_heading = "Draining")]
    force: bool,
    /// Evict pods that have an emptyDir volume on disk, whose data is lost
    #[arg(long, help_heading = "Draining")]
    delete_emptydir_data: bool,
    /// Evict pods that no controller will replace
    #[arg(long, help_heading = "Draining")]
    delete_unmanaged: bool,
    /// How long after the cycle's start extended-duration pods and do-not-disrupt pods and nodes are waited for
    #[arg(long, value_name = "DURATION", default_value = "7d", value_parser = parse_duration, help_heading = "Draining")]
    do_not_disrupt_timeout: Duration,

    /// Run `PROGRAM resize SIZE`, `PROGRAM remove NODE` and `PROGRAM reimage NODE`
    #[arg(long, value_name = "PROGRAM", conflicts_with = "cluster_api", help_heading = "Provider")]
    hook: Option<PathBuf>,
    /// How long one run of the hook may take
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = parse_duration, help_heading = "Provider")]
    hook_timeout: Duration,
    /// Scale the nodes' MachineDeployment, and mark Machines for deletion
    #[arg(long, help_heading = "Provider")]
    cluster_api: bool,
    /// The kubeconfig of the cluster that holds the Machines [default: the nodes' own]
    #[arg(long, value_name = "FILE", requires = "cluster_api", help_heading = "Provider")]
    management_kubeconfig: Option<PathBuf>,
    /// How long a node may take to register, turn Ready, leave or come back
    #[arg(long, value_name = "DURATION", default_value = "30m", value_parser = parse_duration, help_heading = "Provider")]
    node_timeout: Duration,
    /// Accept new nodes with less CPU or memory, or fewer devices, than those that they replace
    #[arg(long, help_heading = "Provider")]
    allow_smaller_nodes: bool,
}

fn modes() -> impl TypedValueParser<Value = Mode> {
    PossibleValuesParser::new(["replace", "reimage"])
        .map(|mode| if mode == "replace" { Mode::Replace } else { Mode::Reimage })
}

pub fn run(args: Args) -> Result<Exit> {
    let rules = args.rules()?;
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    runtime.block_on(cycle(&args, rules))
}

async fn cycle(args: &Args, rules: Rules) -> Result<Exit> {
    let config = config::read_or_default(args.config.as_deref())?;
    let fillers_below = config.profiles.iter().map(|profile| profile.fillers_below).min().unwrap_or(0);
    let rules = Rules { fillers_below, ..rules };
    let api = Api::new(args.kubeconfig.connect().await?);
    let (cycle, mut lines) = (Cycle::new(&api, &args.selector, args.only.clone(), config), Lines::new());
    if args.plan {
        let plan = cycle.plan(rules, &mut lines).await?;
        drop(lines);
        args.report(&plan, report::plan(&plan))?;
        return Ok(Exit::failure_if(plan.is_blocked()));
    }
    if args.abort {
        let aborted = cycle.abort(args.cluster_api(&api).await?, &mut lines).await;
        drop(lines);
        return match aborted {
            Ok(aborted) => args.report(&aborted, report::aborted(&aborted)).map(|()| Exit::Success),
            Err(error) => args.fail(error),
        };
    }
    let provider = args.provider(&api).await?;
    let rules = Rules { repeat_delay: provider.repeat_delay(), ..rules };
    let nodes = cycle.run(rules, provider, &mut lines, http::stop_signal()?).await;
    drop(lines);
    match nodes {
        Ok(nodes) => {
            let size = terminal::count(nodes.len(), "node");
            let text = vec![format!("The cycle is done, and the pool has {size}.")];
            args.report(&json!({"result": "done", "nodes": nodes}), text).map(|()| Exit::Success)
        }
        Err(error) => args.fail(error),
    }
}

impl Args {
    fn rules(&self) -> Result<Rules> {
        // An unset shell variable must not select every node.
        ensure!(!self.selector.trim().is_empty(), "--selector: expected the labels of a pool");
        config::parse_selector(&self.selector).map_err(Error::msg).context("--selector")?;
        if let Some(only) = &self.only {
            ensure!(!only.trim().is_empty(), "--only: expected the labels of the nodes to cycle");
            config::parse_selector(only).map_err(Error::msg).context("--only")?;
        }
        ensure!(
            !(self.cluster_api && self.mode == Mode::Reimage),
            "Cluster API cannot re-image a Machine; use --mode replace, or a --hook"
        );
        ensure!(
            self.force || !self.drain_timeout.is_zero(),
            "--drain-timeout 0s would fail every drain without --force"
        );
        ensure!(
            !self.hook_timeout.is_zero() && !self.node_timeout.is_zero(),
            "--hook-timeout and --node-timeout cannot be 0"
        );
        Ok(Rules {
            drain_timeout: self.drain_timeout,
            node_timeout: self.node_timeout,
            do_not_disrupt_timeout: self.do_not_disrupt_timeout,
            force: self.force,
            delete_emptydir_data: self.delete_emptydir_data,
            delete_unmanaged: self.delete_unmanaged,
            allow_smaller_nodes: self.allow_smaller_nodes,
            ..Rules::new(self.mode, self.max_surge, self.max_unavailable).map_err(Error::msg)?
        })
    }

    async fn provider(&self, own_cluster: &Api) -> Result<Provider> {
        Ok(match &self.hook {
            Some(program) => Provider::Hook(Hook::new(program, self.hook_timeout).map_err(Error::msg)?),
            None => Provider::ClusterApi(self.cluster_api(own_cluster).await?),
        })
    }

    async fn cluster_api(&self, own_cluster: &Api) -> Result<ClusterApi> {
        let Some(path) = &self.management_kubeconfig else { return Ok(ClusterApi::new(own_cluster)) };
        let connection = connect::connect(Some(path), None).await.context("--management-kubeconfig")?;
        Ok(ClusterApi::new(&Api::new(connection.client)))
    }

    fn report(&self, json: &impl Serialize, text: Vec<String>) -> Result<()> {
        Ok(terminal::print(|out| match self.output {
            Output::Json => terminal::write_json(out, json),
            Output::Text => text.iter().try_for_each(|line| writeln!(out, "{}", terminal::plain(line))),
        })?)
    }

    fn fail(&self, error: Error) -> Result<Exit> {
        if error.is::<BadRequest>() {
            return Err(error);
        }
        terminal::complain(&format_args!("{error:#}"));
        self.report(&json!({"result": "failed", "error": format!("{error:#}")}), Vec::new())?;
        Ok(Exit::Failure)
    }
}
