//! Who belongs to each gang, and how many members it needs.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Delta, PodId, Snapshot, list};
use crate::model::{Key, Kind, MinMembers, Name, Pod, PodGroup};

#[derive(Default)]
pub struct Gangs {
    members: FxHashMap<Key, FxHashSet<PodId>>,
    /// The members that have succeeded, which are not in the snapshot otherwise.
    succeeded: FxHashMap<Key, FxHashSet<Key>>,
    /// The gang of each succeeded pod.
    succeeded_in: FxHashMap<Key, Key>,
    pub groups: BTreeMap<(Key, Kind), PodGroup>,
}

impl Gangs {
    pub(super) fn count(&mut self, id: PodId, pod: &Pod, delta: Delta) {
        if let Some(gang) = pod.gang_key() {
            list(&mut self.members, &gang, id, delta);
        }
    }

    /// Records that a pod has succeeded in a gang, or with `None` that it is gone. Returns the gang
    /// that it counted for until now.
    pub fn set_succeeded(&mut self, pod: &Key, gang: Option<Key>) -> Option<Key> {
        let before = self.succeeded_in.remove(pod);
        if let Some(before) = &before {
            list(&mut self.succeeded, before, pod.clone(), Delta::Remove);
        }
        if let Some(gang) = gang {
            list(&mut self.succeeded, &gang, pod.clone(), Delta::Add);
            self.succeeded_in.insert(pod.clone(), gang);
        }
        before
    }

    pub(super) fn succeeded_pods(&self) -> impl Iterator<Item = &Key> {
        self.succeeded_in.keys()
    }
}

impl Snapshot {
    /// The gang's pods, in no particular order.
    pub fn gang_members(&self, gang: &Key) -> impl Iterator<Item = PodId> + use<'_> {
        self.gangs.members.get(gang).into_iter().flatten().copied()
    }

    /// The members that have a node and are not leaving it.
    pub fn running_members(&self, gang: &Key) -> impl Iterator<Item = PodId> + use<'_> {
        let is_running =
            |&id: &PodId| self.pod(id).place.resident_on().is_some() && self.pod(id).leaves_by().is_none();
        self.gang_members(gang).filter(is_running)
    }

    /// How many members count towards the minimum.
    pub fn started_members(&self, gang: &Key) -> usize {
        self.running_members(gang).count() + self.succeeded_members(gang)
    }

    /// Its members in any state.
    pub fn gang_size(&self, gang: &Key) -> usize {
        self.gangs.members.get(gang).map_or(0, FxHashSet::len) + self.succeeded_members(gang)
    }

    pub fn succeeded_members(&self, gang: &Key) -> usize {
        self.gangs.succeeded.get(gang).map_or(0, FxHashSet::len)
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
    /// requirement that berth could break. Victims are protected by [`Self::min_members`] in either case.
    pub fn min_to_start(&self, pod: &Pod) -> Result<usize, String> {
        let min = self.min_members(pod)?;
        let Some((gang, key)) = pod.gang.as_ref().zip(pod.gang_key()) else { return Ok(min) };
        let api = if let MinMembers::InPodGroup(api) = gang.min { Some(api) } else { None };
        match self.pod_group(&key, api).and_then(|group| self.field_at_risk(&key, group, min)) {
            Some(field) => Err(format!("berth does not support {field} of PodGroup {key}")),
            None => Ok(min),
        }
    }

    /// The PodGroup of this name in the given API group, or in any.
    fn pod_group(&self, key: &Key, api: Option<&'static str>) -> Option<&PodGroup> {
        let (first, last) = (Kind::PodGroup(api.unwrap_or(""), ""), Kind::PodGroup(api.unwrap_or("~"), "~"));
        self.gangs
            .groups
            .range((key.clone(), first)..=(key.clone(), last))
            .next_back()
            .map(|(_, group)| group)
    }

    /// The field that berth could violate by starting whichever `min` members fit.
    fn field_at_risk(&self, key: &Key, group: &PodGroup, min: usize) -> Option<&'static str> {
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
        let has_started = self.running_members(key).count() + self.succeeded_members(key) >= min;
        (!has_started && group.role_minimums.iter().any(could_be_left_out)).then_some("spec.minTaskMember")
    }
}
