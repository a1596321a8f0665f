//! The PodGroups of Kubernetes, scheduler-plugins, Volcano and KAI. Their fields do not clash, so one struct
//! reads all.

use std::collections::BTreeMap;

use berth_core::model::{self, Kind, Name, Object, Unsupported};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;

use super::{
    Parts, Wire, first_used,
    unsupported::{USE_AFFINITY, USE_LABELS},
};

const NO_TIERS: &str =
    "no node label is known for its tiers, so give the pods a required podAffinity to each other";
const ALL_PODS: &str = "set minMember to the number of pods";

pub type PodGroup = Parts<Spec>;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    // scheduler-plugins, Volcano and KAI
    min_member: usize,

    // Volcano
    min_task_member: Option<BTreeMap<Name, usize>>,
    network_topology: Option<NetworkTopology>,
    sub_group_policy: Option<Vec<SubGroupPolicy>>,

    // Kubernetes
    scheduling_policy: Policy,
    scheduling_constraints: Option<Constraints>,
    parent_composite_pod_group_name: Option<Name>,
    resource_claims: Option<Vec<IgnoredAny>>,
    priority: Option<i32>,
    preemption_policy: Option<Name>,
    /// `{all: {}}`, or in `v1alpha2` the string `PodGroup`.
    disruption_mode: Value,

    // KAI
    topology_constraint: Option<TopologyConstraint>,
    sub_groups: Option<Vec<SubGroup>>,
    min_sub_group: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct TopologyConstraint {
    required_topology_level: Option<Name>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct SubGroup {
    topology_constraint: Option<TopologyConstraint>,
}

fn is_required(constraint: &Option<TopologyConstraint>) -> bool {
    constraint.iter().flat_map(|it| &it.required_topology_level).any(|level| !level.is_empty())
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
        let kai_sub_groups = spec.sub_groups.unwrap_or_default();
        let has_parent = spec.parent_composite_pod_group_name.is_some_and(|name| !name.is_empty());
        let refused = Unsupported::new;
        let unsupported = first_used([
            (refused("spec.schedulingConstraints.topology", USE_AFFINITY), !topology.is_empty()),
            (refused("spec.parentCompositePodGroupName", USE_LABELS), has_parent),
            (
                refused("spec.resourceClaims", "create the ResourceClaim yourself, and name it in each pod"),
                spec.resource_claims.is_some_and(|claims| !claims.is_empty()),
            ),
            (refused("spec.networkTopology", NO_TIERS), is_hard(&spec.network_topology)),
            (
                refused("spec.subGroupPolicy[].networkTopology", NO_TIERS),
                sub_groups.iter().any(|it| is_hard(&it.network_topology)),
            ),
            (refused("spec.topologyConstraint", USE_AFFINITY), is_required(&spec.topology_constraint)),
            (
                refused("spec.subGroups[].topologyConstraint", USE_AFFINITY),
                kai_sub_groups.iter().any(|it| is_required(&it.topology_constraint)),
            ),
            (refused("spec.minSubGroup", ALL_PODS), spec.min_sub_group.is_some()),
        ]);
        let sizes_sub_groups =
            sub_groups.iter().any(|it| it.sub_group_size > Some(1) || it.min_sub_groups > Some(0));

        let mut role_minimums = spec.min_task_member.unwrap_or_default();
        // Volcano ignores `minTaskMember` if it sums to more than `minMember` (pkg/scheduler/api/job_info.go).
        let applies = role_minimums.values().fold(0, |sum, &min| min.saturating_add(sum)) <= spec.min_member;
        role_minimums.retain(|_, min| applies && *min > 0);

        let group = model::PodGroup {
            min_members: spec.min_member.max(spec.scheduling_policy.gang.min_count).max(1),
            was_edited: metadata.generation > 1,
            unsupported,
            unsupported_above_min: first_used([
                (refused("spec.subGroupPolicy", ALL_PODS), sizes_sub_groups),
                (refused("spec.subGroups", ALL_PODS), !kai_sub_groups.is_empty()),
            ]),
            is_evicted_whole: spec.disruption_mode == "PodGroup" || !spec.disruption_mode["all"].is_null(),
            // Admission writes 0 into a group that names no class.
            priority: spec.priority.filter(|&priority| priority != 0),
            never_preempts: spec.preemption_policy.is_some_and(|policy| policy == "Never"),
            role_minimums: role_minimums.into_iter().collect(),
        };
        Object::PodGroup(kind, metadata.key(), group)
    }
}
