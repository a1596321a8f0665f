//! `berth scale`: sets or shows how the gateway scales one Deployment.
//!
//! `change` works out the annotations, and `report` shows the result. Calls use the user's own credentials.

mod change;
mod report;

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use berth_gateway::{deployment::Deployment, objects, settings::Defaults};
use berth_kube::{Api, api::parse, listing};
use serde::Deserialize;

use self::{change::Change, report::Report};
use crate::{
    config,
    exit::Exit,
    input::kubeconfig,
    output::{terminal, terminal::Output},
};

/// Controllers write to a busy Deployment too, so a conflict is no reason to give up at once.
const TRIES: usize = 5;
const TIMEOUT: Duration = Duration::from_secs(30);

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
        let api = Api::new(args.cluster.connect().await?).with_timeout(TIMEOUT);
        let (namespace, name) = (args.namespace.as_deref().unwrap_or(api.namespace()), &args.name);
        let path = format!("/apis/apps/v1/namespaces/{namespace}/deployments/{name}");
        let deployment = apply(&api, &path, &args.change, &defaults).await;
        let deployment = deployment.with_context(|| format!("Deployment {namespace}/{name}"))?;
        let autoscaler = autoscaler(&api, namespace, name).await.unwrap_or_else(|error| {
            terminal::warn(&format_args!("cannot tell whether an HPA scales it: {error:#}"));
            None
        });
        anyhow::Ok(Report::new(&deployment, autoscaler, &defaults))
    })?;
    terminal::print(|out| match args.output {
        Output::Text => report.write(out),
        Output::Json => terminal::write_json(out, &report),
    })?;
    Ok(Exit::failure_if(!report.is_in_force()))
}

/// Makes the change, if there is one, and returns the Deployment as it is afterwards.
async fn apply(api: &Api, path: &str, change: &Change, defaults: &Defaults) -> Result<objects::Deployment> {
    for _ in 0..TRIES {
        let deployment = parse(&api.read(path).await?)?;
        ensure!(
            !Deployment::read(&deployment, defaults).is_owned_by_knative,
            "a Knative Revision owns it, and Knative scales it; use `kn service update`"
        );
        let Some(patch) = change.patch(&deployment, defaults)? else { return Ok(deployment) };
        match api.merge_patch(&format!("{path}?fieldManager=berth-scale"), &patch).await {
            Err(error) if error.is_conflict() => {}
            reply => return Ok(parse(&reply?)?),
        }
    }
    bail!("something else changed it {TRIES} times in a row, so nothing was written; try again")
}

/// The name of an HPA that scales the Deployment.
async fn autoscaler(api: &Api, namespace: &str, deployment: &str) -> Result<Option<String>> {
    let path = format!("/apis/autoscaling/v2/namespaces/{namespace}/horizontalpodautoscalers");
    let all = listing::list(api, &path, listing::Selector::All).await?;
    let mut all = all.iter().filter_map(|it| objects::HorizontalPodAutoscaler::deserialize(it).ok());
    Ok(all.find(|it| it.deployment().is_some_and(|name| name == deployment)).map(|it| it.metadata.name))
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
