//! The PodGroups of Kubernetes, scheduler-plugins, Volcano and KAI, and Kubernetes' CompositePodGroup. Their fields do
//! not clash, so one struct reads all.

use std::collections::{BTreeMap, BTreeSet};

use berth_core::model::{
    self, GroupPhase, Kind, LabelSelector, Level, Minimums, Name, Object, ResourceList, SubGroup,
    TopologyConstraint, Unsupported, Workload,
};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;

use super::{Condition, Parts, Wire, first_used, non_empty, queue, topology};

const CLAIMS: Unsupported =
    Unsupported::new("spec.resourceClaims", "create the ResourceClaim yourself, and name it in each pod");
const SEVERAL_LEVELS: Unsupported =
    Unsupported::new("a second spec.schedulingConstraints.topology", "keep the narrowest");
const OVERLAP: Unsupported = Unsupported::new(
    "spec.subGroupPolicy that cuts across spec.minTaskMember",
    "select each policy's pods by the label volcano.sh/task-spec",
);

pub type PodGroup = Parts<Spec, Status>;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    // scheduler-plugins, Volcano and KAI
    min_member: usize,
    min_resources: Option<ResourceList>,

    // Volcano and KAI
    queue: Option<Name>,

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
    topology_constraint: Option<KaiTopology>,
    sub_groups: Option<Vec<KaiSubGroup>>,
    min_sub_group: Option<usize>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Status {
    phase: Option<Name>,
    conditions: Option<Vec<Condition>>,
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
    min_group_count: usize,
}

#[derive(Deserialize)]
struct Constraints {
    topology: Option<Vec<TopologyKey>>,
}

#[derive(Deserialize)]
struct TopologyKey {
    key: Name,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct NetworkTopology {
    mode: Option<Name>,
    highest_tier_allowed: Option<usize>,
    highest_tier_name: Option<Name>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SubGroupPolicy {
    name: Name,
    sub_group_size: Option<usize>,
    min_sub_groups: Option<usize>,
    label_selector: Option<LabelSelector>,
    match_label_keys: Option<Vec<Name>>,
    network_topology: Option<NetworkTopology>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct KaiTopology {
    required_topology_level: Option<Name>,
    preferred_topology_level: Option<Name>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct KaiSubGroup {
    name: Name,
    parent: Option<Name>,
    min_member: Option<usize>,
    min_sub_group: Option<usize>,
    topology_constraint: Option<KaiTopology>,
}

impl From<NetworkTopology> for TopologyConstraint {
    fn from(NetworkTopology { mode, highest_tier_allowed, highest_tier_name }: NetworkTopology) -> Self {
        let named = highest_tier_name.and_then(non_empty).map(Level::Named);
        topology::of_volcano(mode.as_deref(), named.unwrap_or(Level::Tier(highest_tier_allowed.unwrap_or(1))))
    }
}

impl From<KaiTopology> for TopologyConstraint {
    fn from(written: KaiTopology) -> Self {
        let level = |label: Option<Name>| label.and_then(non_empty).map(Level::Label);
        Self {
            required: level(written.required_topology_level),
            preferred: level(written.preferred_topology_level),
        }
    }
}

impl Wire for PodGroup {
    fn into_model(self, kind: Kind) -> Object {
        let Self { metadata, spec, status } = self;
        let keys = spec.scheduling_constraints.and_then(|it| it.topology).unwrap_or_default();
        let topology = (keys.first().map(|it| TopologyConstraint::new(Level::Label(it.key.clone()), true)))
            .or(spec.network_topology.map(Into::into))
            .or(spec.topology_constraint.map(Into::into));
        let of_volcano = volcano_sub_groups(
            spec.min_task_member.unwrap_or_default(),
            spec.sub_group_policy.unwrap_or_default(),
            spec.min_member,
        );
        let unsupported = first_used([
            (CLAIMS, spec.resource_claims.is_some_and(|claims| !claims.is_empty())),
            (SEVERAL_LEVELS, keys.len() > 1),
            (OVERLAP, of_volcano.is_none()),
        ]);
        let mut sub_groups = of_volcano.unwrap_or_default();
        sub_groups.extend(kai_sub_groups(spec.sub_groups.unwrap_or_default(), spec.min_sub_group));
        let mut min_resources = spec.min_resources.unwrap_or_default();
        // Volcano's controller repeats each resource under the names that a ResourceQuota has for it.
        min_resources
            .retain(|name, _| !["count/", "requests.", "limits."].iter().any(|it| name.starts_with(it)));

        let group = model::PodGroup {
            uid: metadata.uid.clone(),
            minimums: Minimums {
                members: spec.min_member.max(spec.scheduling_policy.gang.min_count).max(1),
                sub_groups: spec.min_sub_group.unwrap_or(spec.scheduling_policy.gang.min_group_count),
                topology: topology.unwrap_or_else(|| topology::of_gang(&metadata)),
                is_evicted_whole: spec.disruption_mode == "PodGroup"
                    || !spec.disruption_mode["all"].is_null(),
            },
            sub_groups,
            min_resources: (&min_resources).into(),
            // Admission writes 0 into a group that names no class.
            priority: spec.priority.filter(|&priority| priority != 0),
            never_preempts: spec.preemption_policy.is_some_and(|policy| policy == "Never"),
            queue: spec.queue.and_then(non_empty).or_else(|| queue::queue_of_workload(&metadata)),
            parent: spec.parent_composite_pod_group_name.and_then(non_empty),
            was_edited: metadata.generation > 1,
            unsupported,
            phase: status.phase(),
        };
        match kind {
            Kind::Workload(_) => {
                Object::Workload(kind, metadata.key(), Box::new(Workload { group, ..Workload::default() }))
            }
            _ => Object::PodGroup(kind, metadata.key(), Box::new(group)),
        }
    }
}

impl Status {
    fn phase(&self) -> GroupPhase {
        let is_scheduled = |it: &Condition| it.r#type == "PodGroupInitiallyScheduled" && it.status == "True";
        match self.phase.as_deref().unwrap_or("") {
            _ if self.conditions.iter().flatten().any(is_scheduled) => GroupPhase::Scheduled,
            "" => GroupPhase::Unset,
            "Pending" => GroupPhase::Pending,
            "Inqueue" => GroupPhase::Admitted,
            _ => GroupPhase::Scheduled,
        }
    }
}

/// A sub-group for each task and each policy. `None` if a policy may select some of the pods of several tasks.
fn volcano_sub_groups(
    mut tasks: BTreeMap<Name, usize>,
    policies: Vec<SubGroupPolicy>,
    min: usize,
) -> Option<Vec<SubGroup>> {
    // Volcano ignores `minTaskMember` if it sums to more than `minMember` (pkg/scheduler/api/job_info.go).
    let applies = tasks.values().fold(0, |sum, &min| min.saturating_add(sum)) <= min;
    tasks.retain(|_, min| applies && *min > 0);
    let (has_tasks, mut sub_groups) = (!tasks.is_empty(), Vec::new());
    for (position, policy) in policies.into_iter().enumerate() {
        let selector = policy.label_selector.unwrap_or_default();
        let task = selector.0.iter().find(|it| it.key == "volcano.sh/task-spec" && it.values.len() == 1);
        let name = task.map_or(policy.name, |it| it.values[0].clone());
        if has_tasks && task.is_none() && !tasks.contains_key(&name) {
            return None;
        }
        let members = tasks.remove(&name).unwrap_or(0);
        let topology = policy.network_topology.map(Into::into).unwrap_or_default();
        let each = Minimums { topology, ..Minimums::of_members(policy.sub_group_size.unwrap_or(1)) };
        let is_taken = sub_groups.iter().take(64).any(|other: &SubGroup| other.name == name);
        sub_groups.push(SubGroup {
            name: if is_taken { format!("{name} ({position})").into() } else { name },
            selector: Some(selector),
            minimums: Minimums {
                members,
                sub_groups: policy.min_sub_groups.unwrap_or(0),
                ..Minimums::default()
            },
            split_by: Some((policy.match_label_keys.unwrap_or_default(), each)),
            ..SubGroup::default()
        });
    }
    sub_groups.extend(tasks.into_iter().map(|(task, min)| SubGroup::role(task, min)));
    Some(sub_groups)
}

/// KAI's sub-groups, each after its parent. All are required, unless their parent says how many are.
fn kai_sub_groups(written: Vec<KaiSubGroup>, min_of_root: Option<usize>) -> Vec<SubGroup> {
    let choosing: BTreeSet<_> =
        written.iter().filter(|it| it.min_sub_group.is_some()).map(|it| it.name.clone()).collect();
    let parents: BTreeMap<_, _> =
        written.iter().map(|it| (it.name.clone(), it.parent.clone().and_then(non_empty))).collect();
    let sub_group = |written: KaiSubGroup| {
        let parent = written.parent.and_then(non_empty);
        SubGroup {
            is_optional: parent.as_ref().map_or(min_of_root.is_some(), |parent| choosing.contains(parent)),
            minimums: Minimums {
                members: written.min_member.unwrap_or(0),
                sub_groups: written.min_sub_group.unwrap_or(0),
                topology: written.topology_constraint.map(Into::into).unwrap_or_default(),
                is_evicted_whole: false,
            },
            name: written.name,
            parent,
            ..SubGroup::default()
        }
    };
    let mut sub_groups: Vec<_> = written.into_iter().map(sub_group).collect();
    // Deeper nesting than this is refused when the gang is decided.
    sub_groups.sort_by_cached_key(|it| {
        std::iter::successors(it.parent.as_ref(), |name| parents.get(*name)?.as_ref()).take(32).count()
    });
    sub_groups
}
