//! `berth scale`: sets or shows how the gateway scales one Deployment.
//!
//! `change` works out the annotations, `api` reads and writes them, and `report` shows the result.

mod api;
mod change;
mod report;

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use berth_gateway::{deployment::Deployment, objects, settings::Defaults};

use self::{api::Target, change::Change, report::Report};
use crate::{
    config,
    exit::Exit,
    input::kubeconfig,
    output::{terminal, terminal::Output},
};

/// Controllers write to a busy Deployment too, so a conflict is no reason to give up at once.
const TRIES: usize = 5;

const EXAMPLES: &str = "Examples:
  berth scale llm --scale-min 0 --scale-max 4 --concurrency-limit 8
  berth scale deployment/llm -n serving -o json

The exit status is 1 if the gateway does not serve the Deployment, or if an annotation is invalid.";

/// Set or show how `berth gateway` scales a Deployment
///
/// It writes only the Deployment's own annotations, so no replica restarts. With no setting, it changes nothing.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// NAME or deployment/NAME
    #[arg(value_name = "NAME", value_parser = deployment_name)]
    name: String,

    /// The Deployment's namespace [default: the context's]
    #[arg(short, long, value_name = "NAME", value_parser = object_name)]
    namespace: Option<String>,

    /// The gateway's configuration file, for its defaults [default: the built-in ones]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// The form of the report
    #[arg(short, long, value_enum, default_value_t = Output::Text)]
    output: Output,

    #[command(flatten)]
    cluster: kubeconfig::Flags,

    #[command(flatten, next_help_heading = "Settings")]
    change: Change,
}

pub fn run(args: Args) -> Result<Exit> {
    let defaults = config::gateway(args.config.as_deref())?;
    let report = tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let client = args.cluster.connect().await?;
        let target = Target::new(&berth_kube::Api::new(client), args.namespace.as_deref(), &args.name);
        let deployment = apply(&target, &args.change, &defaults).await.with_context(|| target.to_string())?;
        let autoscaler = target.autoscaler().await.unwrap_or_else(|error| {
            terminal::warn(&format_args!("cannot tell whether an HPA scales it: {error:#}"));
            None
        });
        anyhow::Ok(Report::new(&deployment, autoscaler, &defaults))
    })?;
    terminal::print(|out| match args.output {
        Output::Text => report.write(out),
        Output::Json => terminal::write_json(out, &report),
    })?;
    Ok(if report.is_in_force() { Exit::Success } else { Exit::Failure })
}

/// Makes the change, if there is one, and returns the Deployment as it is afterwards.
async fn apply(target: &Target, change: &Change, defaults: &Defaults) -> Result<objects::Deployment> {
    for _ in 0..TRIES {
        let deployment = target.get().await?;
        ensure!(
            !Deployment::read(&deployment, defaults).is_owned_by_knative,
            "a Knative Revision owns it, and Knative scales it; use `kn service update`"
        );
        let Some(patch) = change.patch(&deployment, defaults)? else { return Ok(deployment) };
        if let Some(patched) = target.patch(&patch).await? {
            return Ok(patched);
        }
    }
    bail!("something else changed it {TRIES} times in a row, so nothing was written; try again")
}

fn deployment_name(text: &str) -> Result<String> {
    match text.split_once('/') {
        None => object_name(text),
        Some(("deploy" | "deployment" | "deployments" | "deployment.apps" | "deployments.apps", name)) => {
            object_name(name)
        }
        Some(_) => {
            bail!("only Deployments are scaled: write NAME or deployment/NAME, and the namespace with -n")
        }
    }
}

/// A name is checked because it becomes a part of a URL.
fn object_name(text: &str) -> Result<String> {
    let is_plain = |character: char| character.is_ascii_lowercase() || character.is_ascii_digit();
    ensure!(
        text.starts_with(is_plain) && text.chars().all(|it| is_plain(it) || "-.".contains(it)),
        "a name has only lower-case letters, digits, '-' and '.', and starts with a letter or a digit"
    );
    Ok(text.to_owned())
}
