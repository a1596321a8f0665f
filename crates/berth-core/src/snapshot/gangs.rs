//! How many members a gang has on nodes, and how many it needs.

use super::{PodId, Snapshot};
use crate::model::{Key, Kind, MinMembers, Name, Pod, PodGroup, Unsupported};

const SAME_CLASS: &str = "give its pods the same priorityClassName";
const PRIORITY: Unsupported = Unsupported::new("spec.priority", SAME_CLASS);
const PREEMPTION_POLICY: Unsupported = Unsupported::new("spec.preemptionPolicy", SAME_CLASS);
const ROLE_MINIMUMS: Unsupported =
    Unsupported::new("spec.minTaskMember", "set minMember to the number of pods");

impl Snapshot {
    /// The members that have a node and are not leaving it.
    pub fn running_members(&self, gang: &Key) -> impl Iterator<Item = PodId> + use<'_> {
        let is_running =
            |&id: &PodId| self.pod(id).place.resident_on().is_some() && self.pod(id).leaves_by().is_none();
        self.gang_members(gang).filter(is_running)
    }

    /// How many members count towards the minimum.
    pub fn started_members(&self, gang: &Key) -> usize {
        self.running_members(gang).count() + self.finished_members(gang)
    }

    /// The minimum of a pod's gang, which is one if it has no gang, or why it is unknown.
    pub fn min_members(&self, pod: &Pod) -> Result<usize, String> {
        let Some((gang, key)) = pod.gang.as_ref().zip(pod.gang_key()) else { return Ok(1) };
        match &gang.min {
            MinMembers::Stated(min) => Ok(*min),
            MinMembers::Invalid(text) => {
                Err(format!("the minimum size of gang {key} is {text:?}, not a positive number"))
            }
            MinMembers::InPodGroup(api) => self.pod_group(&key, Some(api))
                .map(|group| group.min_members)
                .ok_or_else(|| {
                    format!("the minimum size of gang {key} is unknown: its PodGroup was not found, or berth may not read it")
                }),
        }
    }

    /// The minimum of a pod's gang, or why the pod must wait: the minimum is unknown, or the PodGroup states a
    /// requirement that berth could break. Victims are protected by [`Self::min_to_keep`] in either case.
    pub fn min_to_start(&self, pod: &Pod) -> Result<usize, String> {
        let min = self.min_members(pod)?;
        let Some((key, group)) = pod.gang_key().zip(self.pod_group_of(pod)) else { return Ok(min) };
        let unsupported = match group {
            PodGroup { priority: Some(priority), .. } if *priority != pod.priority() => Some(PRIORITY),
            PodGroup { never_preempts: true, .. } if !pod.shape.never_preempts => Some(PREEMPTION_POLICY),
            _ => self.field_at_risk(&key, group, min),
        };
        unsupported.map_or(Ok(min), |it| Err(it.message(&format!(" of PodGroup {key}"))))
    }

    /// How many members a pod's gang must keep for any to be worth keeping. `None` if it can spare none.
    pub fn min_to_keep(&self, pod: &Pod) -> Option<usize> {
        let is_evicted_whole = self.pod_group_of(pod).is_some_and(|group| group.is_evicted_whole);
        self.min_members(pod).ok().filter(|_| !is_evicted_whole)
    }

    pub fn pod_group_of(&self, pod: &Pod) -> Option<&PodGroup> {
        let api = if let MinMembers::InPodGroup(api) = pod.gang.as_ref()?.min { Some(api) } else { None };
        self.pod_group(&pod.gang_key()?, api)
    }

    /// The PodGroup of this name in the given API group, or in any.
    fn pod_group(&self, key: &Key, api: Option<&'static str>) -> Option<&PodGroup> {
        let (first, last) = (Kind::PodGroup(api.unwrap_or(""), ""), Kind::PodGroup(api.unwrap_or("~"), "~"));
        self.pod_groups.range((key.clone(), first)..=(key.clone(), last)).next_back().map(|(_, group)| group)
    }

    /// The field that berth could violate by starting whichever `min` members fit.
    fn field_at_risk(&self, key: &Key, group: &PodGroup, min: usize) -> Option<Unsupported> {
        let depends_on_members = group.unsupported_above_min.is_some() || !group.role_minimums.is_empty();
        if group.unsupported.is_some() || !depends_on_members || self.gang_size(key) < min {
            return group.unsupported;
        }
        let members = self.gang_members(key).map(|id| &self.pod(id).pod).filter(|pod| pod.deletion.is_none());
        let roles: Vec<_> =
            members.map(|pod| pod.gang.as_ref().and_then(|gang| gang.role.as_ref())).collect();
        let has_surplus = roles.len() > min;
        if has_surplus && group.unsupported_above_min.is_some() {
            return group.unsupported_above_min;
        }
        let could_be_left_out = |(role, needed): &(Name, usize)| {
            // A pod that names no role is taken on trust only if every pod has to start anyway.
            let others =
                roles.iter().filter(|other| other.map_or(has_surplus, |other| other != role)).count();
            min.saturating_sub(others) < *needed
        };
        let has_started = self.started_members(key) >= min;
        (!has_started && group.role_minimums.iter().any(could_be_left_out)).then_some(ROLE_MINIMUMS)
    }
}
