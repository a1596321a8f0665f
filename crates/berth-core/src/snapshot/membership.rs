//! What a pod takes over from other objects: a priority, membership of another gang, its queue, and a claim
//! for its extended resources.

use std::sync::Arc;

use super::Snapshot;
use crate::model::{
    AsWritten, Gang, Key, Kind, MinMembers, Name, Pod, PodGroup, SubGroup, WorkloadRef,
    devices::{ExtendedClaim, PodClaim},
};

/// How deep CompositePodGroups may nest. It also ends a cycle of parents.
const MAX_DEPTH: usize = 8;
const COMPOSITE: Kind = Kind::Workload(WorkloadRef::COMPOSITE);

impl Snapshot {
    /// The pod as the engine treats it, given the PodGroups, workloads, queues and device classes that are known now.
    pub(crate) fn with_group(&self, pod: Pod) -> Pod {
        let mut pod = self.with_gang_and_priority(pod);
        pod.device_claims.retain(|claim| !matches!(claim, PodClaim::Extended(_)));
        pod.device_claims
            .extend(ExtendedClaim::of(&pod, &self.devices.served).map(|it| PodClaim::Extended(it.into())));
        let (queue, refusal) = self.queue_for(&pod);
        if (queue, &refusal) != (pod.shape.queue, &pod.shape.queue_refusal) {
            let shape = Arc::make_mut(&mut pod.shape);
            (shape.queue, shape.queue_refusal) = (queue, refusal);
        }
        pod
    }

    fn with_gang_and_priority(&self, mut pod: Pod) -> Pod {
        if let Some(written) = pod.as_written.take() {
            (pod.gang, pod.shape) = (written.gang, written.shape);
        }
        let group = self.pod_group_of(&pod);
        let gang =
            pod.gang.as_ref().zip(group).and_then(|(own, group)| self.gang_of_composite(&pod, own, group));
        let gang = gang.or_else(|| self.gang_of_job(&pod));
        let priority = group.filter(|group| group.priority.is_some() || group.never_preempts);
        if gang.is_none() && priority.is_none() {
            return pod;
        }
        pod.as_written = Some(Box::new(AsWritten { gang: pod.gang.clone(), shape: pod.shape.clone() }));
        pod.gang = gang.map(Box::new).or(pod.gang);
        if let Some(group) = priority {
            let shape = Arc::make_mut(&mut pod.shape);
            shape.priority = group.priority.unwrap_or(shape.priority);
            shape.never_preempts |= group.never_preempts;
        }
        pod
    }

    /// The pods of all the PodGroups under one CompositePodGroup are one gang, in which each PodGroup is a role.
    fn gang_of_composite(&self, pod: &Pod, own: &Gang, group: &PodGroup) -> Option<Gang> {
        let parent_of = |name: &Name| {
            self.workloads
                .get(&(COMPOSITE, Key::new(pod.key.namespace.clone(), name.clone())))?
                .group
                .parent
                .clone()
        };
        let name = std::iter::successors(group.parent.clone(), parent_of).take(MAX_DEPTH).last()?;
        Some(Gang { role: Some(own.name.clone()), ..of_workload(WorkloadRef::COMPOSITE, name, own) })
    }

    /// A Job's own annotations do not reach its pods.
    fn gang_of_job(&self, pod: &Pod) -> Option<Gang> {
        let (key, _) = self.job_of(pod).filter(|(_, job)| job.is_annotated)?;
        let own = pod.gang.as_deref().cloned().unwrap_or_default();
        let gang = of_workload(WorkloadRef::JOB, key.name, &own);
        (pod.gang.is_none() || (own.name == gang.name && own.is_advisory)).then_some(gang)
    }

    /// The PodGroups and CompositePodGroups under a CompositePodGroup, each after its parent. Fails with the first
    /// requirement among them that berth cannot honour.
    pub(crate) fn sub_groups_of_composite(&self, root: &Key) -> Result<Vec<SubGroup>, String> {
        let first = Key::new(root.namespace.clone(), "");
        let leaves =
            self.pod_groups.range((first.clone(), Kind::Node)..).map(|((key, _), group)| (key, group));
        let inner =
            self.workloads.range((COMPOSITE, first)..).take_while(|((kind, _), _)| *kind == COMPOSITE);
        let inner = inner.map(|((_, key), composite)| (key, &composite.group));
        let is_near = |(key, _): &(&Key, _)| key.namespace == root.namespace;
        let leaves = leaves.take_while(is_near).map(|(key, group)| (key, group, true));
        let inner = inner.take_while(is_near).map(|(key, group)| (key, group, false));
        let children: Vec<_> = leaves.chain(inner).filter(|(_, group, _)| group.parent.is_some()).collect();

        // A CompositePodGroup may have the name of a PodGroup, so its sub-group is named like a gang.
        let inner_name =
            |name: &Name| WorkloadRef { kind: WorkloadRef::COMPOSITE, name: name.clone() }.gang_name();
        let (mut sub_groups, mut parents) = (Vec::new(), vec![root.name.clone()]);
        for _ in 0..MAX_DEPTH {
            let above = std::mem::take(&mut parents);
            for &(key, group, is_leaf) in &children {
                let Some(parent) = group.parent.as_ref().filter(|name| above.contains(name)) else {
                    continue;
                };
                if let Some(unsupported) = group.unsupported {
                    return Err(unsupported.message(&format!(" of PodGroup {key}")));
                }
                parents.extend((!is_leaf).then(|| key.name.clone()));
                sub_groups.push(SubGroup {
                    name: if is_leaf { key.name.clone() } else { inner_name(&key.name) },
                    parent: (*parent != root.name).then(|| inner_name(parent)),
                    minimums: group.minimums.clone(),
                    is_optional: true,
                    ..SubGroup::default()
                });
            }
        }
        Ok(sub_groups)
    }
}

fn of_workload(kind: &'static str, name: Name, own: &Gang) -> Gang {
    let workload = WorkloadRef { kind, name };
    Gang {
        name: workload.gang_name(),
        min: MinMembers::InWorkload,
        workload: Some(workload),
        is_advisory: false,
        ..own.clone()
    }
}
