//! Who belongs to each gang, and how many members it needs.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{PodId, Snapshot, list};
use crate::model::{Key, Kind, MinMembers, Pod};

#[derive(Default)]
pub struct Gangs {
    members: FxHashMap<Key, FxHashSet<PodId>>,
    /// The members that have succeeded, which are not in the snapshot otherwise.
    succeeded: FxHashMap<Key, FxHashSet<Key>>,
    /// The gang of each of those.
    succeeded_in: FxHashMap<Key, Key>,
    /// The minimum of each PodGroup.
    pub groups: BTreeMap<(Key, Kind), usize>,
}

impl Gangs {
    pub(super) fn count(&mut self, id: PodId, pod: &Pod, sign: i32) {
        if let Some(gang) = pod.gang_key() {
            list(&mut self.members, &gang, id, sign);
        }
    }

    /// Records that a pod has succeeded in a gang, or with `None` that it is gone. Returns the gang
    /// that it counted for until now.
    pub fn set_succeeded(&mut self, pod: &Key, gang: Option<Key>) -> Option<Key> {
        let before = self.succeeded_in.remove(pod);
        if let Some(before) = &before {
            list(&mut self.succeeded, before, pod.clone(), -1);
        }
        if let Some(gang) = gang {
            list(&mut self.succeeded, &gang, pod.clone(), 1);
            self.succeeded_in.insert(pod.clone(), gang);
        }
        before
    }

    pub(super) fn succeeded_pods(&self) -> impl Iterator<Item = &Key> {
        self.succeeded_in.keys()
    }
}

impl Snapshot {
    /// In no particular order.
    pub fn gang_members(&self, gang: &Key) -> impl Iterator<Item = PodId> + use<'_> {
        self.gangs.members.get(gang).into_iter().flatten().copied()
    }

    /// The members that have a node and are not leaving it.
    pub fn running_members(&self, gang: &Key) -> impl Iterator<Item = PodId> + use<'_> {
        self.staying_members(gang, i32::MIN)
    }

    /// The same, as a preemptor of this priority sees it.
    pub fn staying_members(&self, gang: &Key, priority: i32) -> impl Iterator<Item = PodId> + use<'_> {
        self.gang_members(gang).filter(move |&id| {
            self.pod(id).place.resident_on().is_some() && self.pod(id).leaves_for(priority).is_none()
        })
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
            MinMembers::InPodGroup(api) => (self.gangs.groups)
                .range((key.clone(), Kind::PodGroup(api, ""))..=(key.clone(), Kind::PodGroup(api, "~")))
                .next_back()
                .map(|(_, &min)| min)
                .ok_or_else(|| {
                    format!("the minimum size of gang {key} is unknown: its PodGroup was not found, or berth may not read it")
                }),
        }
    }
}
