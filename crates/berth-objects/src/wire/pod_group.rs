//! The PodGroups of Kubernetes, scheduler-plugins and Volcano. Their fields do not clash, so one struct reads all.

use std::collections::BTreeMap;

use berth_core::model::{self, Kind, Name, Object};
use serde::{Deserialize, de::IgnoredAny};

use super::{Parts, Wire, first_used};

pub type PodGroup = Parts<Spec>;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    // scheduler-plugins and Volcano
    min_member: usize,

    // Volcano
    min_task_member: Option<BTreeMap<Name, usize>>,
    network_topology: Option<NetworkTopology>,
    sub_group_policy: Option<Vec<SubGroupPolicy>>,

    // Kubernetes
    scheduling_policy: Policy,
    scheduling_constraints: Option<Constraints>,
    parent_composite_pod_group_name: Option<Name>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Policy {
    gang: GangPolicy,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct GangPolicy {
    min_count: usize,
}

#[derive(Deserialize)]
struct Constraints {
    topology: Option<Vec<IgnoredAny>>,
}

#[derive(Deserialize)]
struct NetworkTopology {
    mode: Option<Name>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct SubGroupPolicy {
    sub_group_size: Option<usize>,
    min_sub_groups: Option<usize>,
    network_topology: Option<NetworkTopology>,
}

/// Volcano's default mode is `hard`.
fn is_hard(topology: &Option<NetworkTopology>) -> bool {
    topology.as_ref().is_some_and(|topology| topology.mode.as_deref() != Some("soft"))
}

impl Wire for PodGroup {
    fn into_model(self, kind: Kind) -> Object {
        let Self { metadata, spec, .. } = self;
        let sub_groups = spec.sub_group_policy.unwrap_or_default();
        let topology = spec.scheduling_constraints.and_then(|it| it.topology).unwrap_or_default();
        let unsupported = first_used([
            ("spec.schedulingConstraints.topology", !topology.is_empty()),
            (
                "spec.parentCompositePodGroupName",
                spec.parent_composite_pod_group_name.is_some_and(|name| !name.is_empty()),
            ),
            ("spec.networkTopology", is_hard(&spec.network_topology)),
            (
                "spec.subGroupPolicy[].networkTopology",
                sub_groups.iter().any(|it| is_hard(&it.network_topology)),
            ),
        ]);
        let sizes_sub_groups =
            sub_groups.iter().any(|it| it.sub_group_size > Some(1) || it.min_sub_groups > Some(0));

        let mut role_minimums = spec.min_task_member.unwrap_or_default();
        // Volcano ignores `minTaskMember` if it sums to more than `minMember` (pkg/scheduler/api/job_info.go).
        let applies = role_minimums.values().fold(0, |sum, &min| min.saturating_add(sum)) <= spec.min_member;
        role_minimums.retain(|_, min| applies && *min > 0);

        let group = model::PodGroup {
            min_members: spec.min_member.max(spec.scheduling_policy.gang.min_count).max(1),
            unsupported,
            unsupported_above_min: sizes_sub_groups.then_some("spec.subGroupPolicy"),
            role_minimums: role_minimums.into_iter().collect(),
        };
        Object::PodGroup(kind, metadata.key(), group)
    }
}
