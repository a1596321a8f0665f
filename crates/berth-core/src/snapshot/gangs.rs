//! How many members a gang has on nodes, and how many it needs.

use super::{PodId, Snapshot};
use crate::model::{Key, Kind, MinMembers, Pod, PodGroup, StartOrder, Workload, WorkloadRef};

impl Snapshot {
    /// Whether the pod has a node, and is not leaving it.
    pub fn is_running(&self, id: PodId) -> bool {
        self.pod(id).place.resident_on().is_some() && self.pod(id).leaves_by().is_none()
    }

    pub fn running_members(&self, gang: &Key) -> impl Iterator<Item = PodId> + use<'_> {
        self.gang_members(gang).filter(|&id| self.is_running(id))
    }

    /// How many members count towards the minimum.
    pub fn started_members(&self, gang: &Key) -> usize {
        self.running_members(gang).count() + self.finished_members(gang)
    }

    /// The minimum that berth enforces for a pod's gang, which is one if it has no gang, or why it is unknown.
    pub fn min_members(&self, pod: &Pod) -> Result<usize, String> {
        if pod.gang.as_ref().is_some_and(|gang| gang.is_advisory) {
            Ok(1)
        } else {
            self.declared_minimum(pod)
        }
    }

    /// Like [`Self::min_members`], for an advisory gang too.
    pub fn declared_minimum(&self, pod: &Pod) -> Result<usize, String> {
        let Some((gang, key)) = pod.gang.as_ref().zip(pod.gang_key()) else { return Ok(1) };
        let min = match &gang.min {
            MinMembers::Stated(min) => *min,
            MinMembers::Invalid(text) => {
                return Err(format!("the minimum size of gang {key} is {text:?}, not a positive number"));
            }
            MinMembers::InPodGroup(_) | MinMembers::InWorkload => {
                let workload = gang.workload.as_ref().filter(|_| gang.min == MinMembers::InWorkload);
                let kind = workload.map_or("PodGroup", |it| it.kind);
                let unknown = || {
                    format!(
                        "the minimum size of gang {key} is unknown: its {kind} was not found, or berth may not read it"
                    )
                };
                self.pod_group_of(pod).ok_or_else(unknown)?.minimums.members.max(1)
            }
        };
        Ok(match self.start_order(pod) {
            StartOrder::LeaderFirst if gang.is_leader && self.gang_members(&key).nth(1).is_none() => 1,
            // Each role has a minimum of its own.
            StartOrder::ByRole => 1,
            StartOrder::LeaderFirst | StartOrder::Together => min,
        })
    }

    /// How many members a pod's gang must keep for any to be worth keeping. `None` if it can spare none.
    pub fn min_to_keep(&self, pod: &Pod) -> Option<usize> {
        let is_evicted_whole = self.pod_group_of(pod).is_some_and(|group| group.minimums.is_evicted_whole);
        self.min_members(pod).ok().filter(|_| !is_evicted_whole)
    }

    /// The pod's PodGroup, or what stands in for one.
    pub fn pod_group_of(&self, pod: &Pod) -> Option<&PodGroup> {
        let api = match pod.gang.as_ref()?.min {
            MinMembers::InWorkload => return Some(&self.workload_of(pod)?.group),
            MinMembers::InPodGroup(api) => Some(api),
            MinMembers::Stated(_) | MinMembers::Invalid(_) => None,
        };
        self.pod_group(&pod.gang_key()?, api).map(|(_, group)| group)
    }

    /// The PodGroup of this name in the given API group, or in any.
    pub(crate) fn pod_group(&self, key: &Key, api: Option<&'static str>) -> Option<(Kind, &PodGroup)> {
        let (first, last) = (Kind::PodGroup(api.unwrap_or(""), ""), Kind::PodGroup(api.unwrap_or("~"), "~"));
        let mut named = self.pod_groups.range((key.clone(), first)..=(key.clone(), last));
        named.next_back().map(|((_, kind), group)| (*kind, group))
    }

    pub fn workload_of(&self, pod: &Pod) -> Option<&Workload> {
        let WorkloadRef { kind, name } = pod.gang.as_ref()?.workload.as_ref()?;
        self.workloads.get(&(Kind::Workload(kind), Key::new(pod.key.namespace.clone(), name.clone())))
    }

    pub fn start_order(&self, pod: &Pod) -> StartOrder {
        self.workload_of(pod).map(|workload| workload.start_order).unwrap_or_default()
    }

    /// Whether the pod's gang asks for nothing but a number of pods.
    pub fn is_plain_gang(&self, pod: &Pod) -> bool {
        let Some((gang, key)) = pod.gang.as_ref().zip(pod.gang_key()) else { return true };
        let is_plain = |group: &PodGroup| {
            let has_parts = !group.sub_groups.is_empty() || !group.min_resources.is_empty();
            group.minimums.topology.is_empty() && (gang.is_advisory || !has_parts)
        };
        !self.gang_runs.has_special_members(&key)
            && gang.workload.as_ref().is_none_or(|workload| workload.kind != WorkloadRef::COMPOSITE)
            && self.pod_group_of(pod).is_none_or(is_plain)
            && self.workload_of(pod).is_none_or(|workload| is_plain(&workload.group))
    }

    /// Whether the pod's gang may have more members than it needs.
    pub fn is_elastic(&self, pod: &Pod) -> bool {
        pod.gang_key().is_some_and(|gang| self.gang_runs.is_elastic(&gang))
    }

    /// Keeps [`Self::is_elastic`] up to date. Call it after each change to the gang's members or its minimum.
    pub(crate) fn review_elasticity(&mut self, gang: &Key) {
        let min = self.gang_members(gang).next().and_then(|id| self.declared_minimum(&self.pod(id).pod).ok());
        if self.gang_runs.set_minimum(gang, min) {
            // A surplus member is a cheaper victim, which the planner's cached bounds must learn.
            for id in self.gang_members(gang).collect::<Vec<_>>() {
                self.record_change(id);
            }
        }
    }
}
