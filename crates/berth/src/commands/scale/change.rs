//! From kn's flags to a patch of a Deployment's annotations.

use anyhow::{Result, anyhow};
use berth_gateway::{
    deployment::Deployment,
    settings::{Defaults, HARD_LIMIT, PREFIX},
};
use serde_json::{Map, Value, json};

/// Knative's default, so it only marks a Deployment as served.
const CLASS: &str = "kpa.autoscaling.knative.dev";

/// The gateway's own reader judges the values.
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
    pub fn patch(&self, deployment: &Value, defaults: &Defaults) -> Result<Option<Value>> {
        let mut annotations = self.annotations();
        if annotations.is_empty() {
            return Ok(None);
        }
        let version = &deployment["metadata"]["resourceVersion"];
        let patch =
            |annotations: &_| json!({"metadata": {"resourceVersion": version, "annotations": annotations}});
        let outcome = |annotations: &Map<_, _>| {
            let mut patched = deployment.clone();
            json_patch::merge(&mut patched, &patch(annotations));
            Deployment::read(&patched, defaults)
        };
        if !outcome(&annotations).is_served {
            annotations.insert(format!("{PREFIX}class"), CLASS.into());
        }
        outcome(&annotations).settings.map_err(|fault| anyhow!("{fault}; nothing was changed"))?;
        Ok(Some(patch(&annotations)))
    }

    /// A null removes the older spelling.
    fn annotations(&self) -> Map<String, Value> {
        let mut annotations = Map::new();
        for (name, value) in [
            ("min-scale", text(&self.scale_min)),
            ("max-scale", text(&self.scale_max)),
            ("initial-scale", text(&self.scale_init)),
            ("activation-scale", text(&self.scale_activation)),
            ("metric", text(&self.scale_metric)),
            ("target", text(&self.concurrency_target)),
            ("target-utilization-percentage", text(&self.scale_utilization)),
            ("window", text(&self.scale_window)),
        ] {
            let Some(value) = value else { continue };
            // First, because a name of one word is its own older spelling.
            annotations.insert(format!("{PREFIX}{}", camel_case(name)), Value::Null);
            annotations.insert(format!("{PREFIX}{name}"), value);
        }
        annotations.extend(text(&self.concurrency_limit).map(|limit| (HARD_LIMIT.to_owned(), limit)));
        annotations
    }
}

fn text(flag: &Option<impl ToString>) -> Option<Value> {
    flag.as_ref().map(|value| value.to_string().into())
}

/// An annotation's older spelling: `minScale` for `min-scale`.
pub fn camel_case(name: &str) -> String {
    let mut words = name.split('-');
    let mut camel = words.next().unwrap_or_default().to_owned();
    for mut letters in words.map(str::chars) {
        camel.extend(letters.next().map(|first| first.to_ascii_uppercase()));
        camel.extend(letters);
    }
    camel
}
