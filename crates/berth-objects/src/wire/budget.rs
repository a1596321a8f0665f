//! PodDisruptionBudgets.

use std::collections::BTreeMap;

use berth_core::model::{self, Key, Kind, LabelSelector, Name, Object};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;

use super::{DecodeError, Parts, StandIn, Wire};

pub type Pdb = Parts<Spec, Status>;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    selector: Option<LabelSelector>,
    unhealthy_pod_eviction_policy: Name,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    observed_generation: i64,
    disruptions_allowed: i32,
    current_healthy: i32,
    desired_healthy: i32,
    disrupted_pods: BTreeMap<Name, IgnoredAny>,
}

impl Wire for Pdb {
    const STAND_IN: Option<StandIn> = Some(stand_in);

    fn into_model(self, _: Kind) -> Object {
        let Self { metadata, spec, status } = self;
        // A status that lags behind the spec allows no disruption, as in the Eviction API
        // (pkg/registry/core/pod/storage/eviction.go).
        let current = status.observed_generation >= metadata.generation;
        let budget = model::Pdb {
            selector: spec.selector,
            always_allow_unhealthy: spec.unhealthy_pod_eviction_policy == "AlwaysAllow",
            disruptions_allowed: if current { status.disruptions_allowed.into() } else { 0 },
            current_healthy: status.current_healthy.into(),
            desired_healthy: status.desired_healthy.into(),
            disrupted_pods: status.disrupted_pods.into_keys().collect(),
        };
        Object::PodDisruptionBudget(metadata.key(), budget)
    }
}

/// An unreadable budget covers every pod of its namespace, and allows no disruption.
fn stand_in(key: &Key, _: &Value, _: &DecodeError) -> Object {
    let budget = model::Pdb { selector: Some(LabelSelector::default()), ..Default::default() };
    Object::PodDisruptionBudget(key.clone(), budget)
}
