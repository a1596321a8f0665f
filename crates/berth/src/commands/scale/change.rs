//! Turns the flags, which are those of Knative's `kn`, into a patch of a Deployment's annotations.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use berth_gateway::{
    deployment::Deployment,
    objects,
    settings::{Defaults, spellings},
};
use serde_json::{Value, json};

/// This is Knative's default class, so setting it only marks a Deployment as served.
const CLASS: &str = "kpa.autoscaling.knative.dev";

/// The settings to change. Their values are validated by the gateway's own parser.
#[derive(clap::Args)]
#[group(skip)]
pub struct Change {
    /// The fewest replicas; 0 lets it scale to zero
    #[arg(long, value_name = "N")]
    scale_min: Option<u32>,
    /// The most replicas; 0 for no limit
    #[arg(long, value_name = "N")]
    scale_max: Option<u32>,
    /// The fewest replicas at first; it has no effect on a Deployment that is served already
    #[arg(long, value_name = "N")]
    scale_init: Option<u32>,
    /// The fewest replicas while there is any load
    #[arg(long, value_name = "N")]
    scale_activation: Option<u32>,
    /// What is counted: requests in flight, or requests per second
    #[arg(long, value_name = "METRIC", value_parser = ["concurrency", "rps"])]
    scale_metric: Option<String>,
    /// The load that one replica can take
    #[arg(long, visible_alias = "scale-target", value_name = "NUMBER")]
    concurrency_target: Option<f64>,
    /// The part of the target to aim at
    #[arg(long, value_name = "PERCENT")]
    scale_utilization: Option<f64>,
    /// The time over which load is averaged, such as 1m30s
    #[arg(long, value_name = "DURATION")]
    scale_window: Option<String>,
    /// The most requests that one replica is sent at once; 0 for no limit
    #[arg(long, value_name = "N")]
    concurrency_limit: Option<u32>,
}

impl Change {
    /// A merge patch for this version of the Deployment, after which it is served and valid. `None` if no
    /// flag is given.
    pub fn patch(&self, deployment: &objects::Deployment, defaults: &Defaults) -> Result<Option<Value>> {
        let mut changes = self.annotations();
        if changes.is_empty() {
            return Ok(None);
        }
        if !Deployment::read(&patched(deployment, &changes), defaults).is_served {
            set(&mut changes, "class", CLASS.into());
        }
        let outcome = Deployment::read(&patched(deployment, &changes), defaults);
        if let Some(problem) = outcome.problem() {
            bail!("{problem}; nothing was changed");
        }
        let version = &deployment.metadata.resource_version;
        Ok(Some(json!({"metadata": {"resourceVersion": version, "annotations": changes}})))
    }

    fn annotations(&self) -> Changes {
        let mut changes = Changes::new();
        for (name, value) in [
            ("min-scale", text(&self.scale_min)),
            ("max-scale", text(&self.scale_max)),
            ("initial-scale", text(&self.scale_init)),
            ("activation-scale", text(&self.scale_activation)),
            ("metric", text(&self.scale_metric)),
            ("target", text(&self.concurrency_target)),
            ("target-utilization-percentage", text(&self.scale_utilization)),
            ("window", text(&self.scale_window)),
            ("container-concurrency", text(&self.concurrency_limit)),
        ] {
            if let Some(value) = value {
                set(&mut changes, name, value);
            }
        }
        changes
    }
}

/// Annotations with their new values. `None` removes one.
type Changes = BTreeMap<String, Option<String>>;

/// Sets the current spelling of a setting, and removes the older ones.
fn set(changes: &mut Changes, name: &str, value: String) {
    let mut value = Some(value);
    changes.extend(spellings(name).map(|annotation| (annotation, value.take())));
}

fn patched(deployment: &objects::Deployment, changes: &Changes) -> objects::Deployment {
    let mut patched = deployment.clone();
    for (name, value) in changes {
        match value {
            Some(value) => patched.metadata.annotations.insert(name.clone(), value.clone()),
            None => patched.metadata.annotations.remove(name),
        };
    }
    patched
}

fn text(flag: &Option<impl ToString>) -> Option<String> {
    flag.as_ref().map(ToString::to_string)
}
