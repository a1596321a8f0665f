//! Who belongs to each gang, and which of its finished pods belong to its present run.
//!
//! A recurring job keeps its gang's name, so yesterday's pods must not count towards today's minimum. A pod that
//! has succeeded counts while the gang has a member of the same controller, or one that ran beside it. Bare
//! pods have no controller to go by, so theirs also count for the replacement of a member that has just failed.

use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Delta, PodId, Snapshot};
use crate::{
    Time,
    model::{Key, Name, Pod},
};

/// How many controllers and bare pods of one gang are remembered once their finished pods are deleted.
const MAX_REMEMBERED: usize = 4096;
/// A bare pod that is created this soon after a member has failed may be its replacement.
const REPLACED_WITHIN: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct GangRuns {
    runs: FxHashMap<Key, Run>,
    /// The members that have succeeded or failed, and still exist. They are not in the snapshot otherwise.
    ended: FxHashMap<Key, EndedPod>,
}

#[derive(Default)]
struct Run {
    members: FxHashSet<PodId>,
    terminating: FxHashSet<PodId>,
    /// How many members the watch shows on a node, and not terminating.
    bound: usize,
    /// How many members are leaders or state a topology, and so make the gang more than a number of pods.
    special: usize,
    /// It may have more members than its minimum.
    is_elastic: bool,
    /// By the UID of their controller, or of the pod if it has none.
    finished: FxHashMap<Name, Finished>,
    last_failure: Option<Time>,
    /// How many entries of [`GangRuns::ended`] are this gang's.
    ended: usize,
}

struct EndedPod {
    uid: Name,
    gang: Key,
    /// Its entry in [`Run::finished`], if it did its work.
    finished_under: Option<Name>,
}

/// The pods of one controller that have done their work, deleted ones included.
#[derive(Default)]
struct Finished {
    controller: Option<Name>,
    count: usize,
    /// How many of them still exist.
    present: usize,
    last_end: Time,
    /// One of them was seen to finish during the present run.
    in_present_run: bool,
}

impl GangRuns {
    pub(super) fn count_member(&mut self, id: PodId, pod: &Pod, delta: Delta) {
        let Some(gang) = pod.gang_key() else { return };
        let run = self.runs.entry(gang.clone()).or_default();
        if delta == Delta::Remove {
            run.members.remove(&id);
        } else if run.members.insert(id) && run.bound == 0 {
            run.begin();
        }
        self.count_state(id, pod, delta);
        self.drop_if_empty(&gang);
    }

    /// Follows a member's node and deletion.
    pub(super) fn count_state(&mut self, id: PodId, pod: &Pod, delta: Delta) {
        let Some(run) = pod.gang_key().and_then(|gang| self.runs.get_mut(&gang)) else { return };
        if pod.is_controlled_by("RayCluster")
            || pod.gang.iter().any(|it| it.is_leader || !it.topology.is_empty())
        {
            run.special = run.special.saturating_add_signed(delta as isize);
        }
        match (pod.deletion, delta) {
            (Some(_), Delta::Add) => _ = run.terminating.insert(id),
            (Some(_), Delta::Remove) => _ = run.terminating.remove(&id),
            (None, _) if pod.node_name.is_some() => {
                run.bound = run.bound.saturating_add_signed(delta as isize)
            }
            (None, _) => {}
        }
    }

    pub fn knows(&self, gang: &Key) -> bool {
        self.runs.contains_key(gang)
    }

    pub fn gangs_in(&self, namespace: &str) -> Vec<Key> {
        let mut gangs: Vec<_> =
            self.runs.keys().filter(|gang| gang.namespace == namespace).cloned().collect();
        gangs.sort();
        gangs
    }

    pub fn has_special_members(&self, gang: &Key) -> bool {
        self.runs.get(gang).is_some_and(|run| run.special > 0)
    }

    pub(super) fn is_elastic(&self, gang: &Key) -> bool {
        self.runs.get(gang).is_some_and(|run| run.is_elastic)
    }

    /// Returns whether the gang has become elastic, or has stopped being so.
    pub(super) fn set_minimum(&mut self, gang: &Key, min: Option<usize>) -> bool {
        let Some(run) = self.runs.get_mut(gang) else { return false };
        let is_elastic = min.is_some_and(|min| run.members.len() > min || !run.finished.is_empty());
        std::mem::replace(&mut run.is_elastic, is_elastic) != is_elastic
    }

    pub fn has_ended(&self, pod: &Pod) -> bool {
        self.ended.get(&pod.key).is_some_and(|ended| ended.uid == pod.uid)
    }

    /// Records a member that has succeeded or failed. `was_member` if the snapshot has had it until now.
    pub fn add_ended(&mut self, pod: &Pod, did_its_work: bool, was_member: bool) {
        let Some(gang) = pod.gang_key() else { return };
        let run = self.runs.entry(gang.clone()).or_default();
        run.ended += 1;
        let end = pod.ended.or(pod.started).unwrap_or(pod.created);
        run.last_failure = run.last_failure.max((!did_its_work).then_some(end));
        let controller = pod.controller.as_ref().map(|owner| owner.uid.clone());
        let finished_under = did_its_work.then(|| controller.clone().unwrap_or_else(|| pod.uid.clone()));
        if let Some(uid) = finished_under.clone() {
            let finished =
                run.finished.entry(uid).or_insert_with(|| Finished { controller, ..Finished::default() });
            (finished.count, finished.present) = (finished.count + 1, finished.present + 1);
            finished.last_end = finished.last_end.max(end);
            finished.in_present_run |= was_member;
        }
        self.ended.insert(pod.key.clone(), EndedPod { uid: pod.uid.clone(), gang, finished_under });
    }

    /// An ended pod is gone. Returns its gang.
    pub fn remove_ended(&mut self, pod: &Key) -> Option<Key> {
        let EndedPod { gang, finished_under, .. } = self.ended.remove(pod)?;
        let run = self.runs.get_mut(&gang)?;
        run.ended -= 1;
        let is_full = run.finished.len() > MAX_REMEMBERED;
        if let Some(uid) = finished_under
            && let Some(finished) = run.finished.get_mut(&uid)
        {
            finished.present -= 1;
            if finished.present == 0 && (is_full || run.members.is_empty()) {
                run.finished.remove(&uid);
            }
        }
        self.drop_if_empty(&gang);
        Some(gang)
    }

    pub(super) fn ended_pods(&self) -> impl Iterator<Item = &Key> {
        self.ended.keys()
    }

    fn drop_if_empty(&mut self, gang: &Key) {
        if self.runs.get(gang).is_some_and(|run| run.members.is_empty() && run.ended == 0) {
            self.runs.remove(gang);
        }
    }
}

impl Run {
    /// A pod that joins while no member runs may be the first of another run.
    fn begin(&mut self) {
        for finished in self.finished.values_mut() {
            finished.in_present_run = false;
        }
    }
}

/// When the oldest members of a gang were created.
#[derive(Default)]
struct Oldest {
    bound: Option<Time>,
    bare: Option<Time>,
    is_bare_bound: bool,
}

impl Snapshot {
    /// The gang's pods that have not ended, in no particular order.
    pub fn gang_members(&self, gang: &Key) -> impl Iterator<Item = PodId> + use<'_> {
        self.gang_runs.runs.get(gang).into_iter().flat_map(|run| &run.members).copied()
    }

    pub fn terminating_members(&self, gang: &Key) -> impl Iterator<Item = PodId> + use<'_> {
        self.gang_runs.runs.get(gang).into_iter().flat_map(|run| &run.terminating).copied()
    }

    /// How many members the watch shows on a node, and not terminating.
    pub fn bound_members(&self, gang: &Key) -> usize {
        self.gang_runs.runs.get(gang).map_or(0, |run| run.bound)
    }

    /// The members of the present run, in any state but failed.
    pub fn gang_size(&self, gang: &Key) -> usize {
        self.gang_runs.runs.get(gang).map_or(0, |run| run.members.len()) + self.finished_members(gang)
    }

    /// How many members of the present run have done their work.
    pub fn finished_members(&self, gang: &Key) -> usize {
        let Some(run) = self.gang_runs.runs.get(gang).filter(|run| !run.finished.is_empty()) else {
            return 0;
        };
        let (mut controllers, mut oldest) = (FxHashSet::default(), Oldest::default());
        for pod in run.members.iter().map(|&id| &self.pod(id).pod).filter(|pod| pod.deletion.is_none()) {
            let older = |known: Option<Time>| Some(known.map_or(pod.created, |known| known.min(pod.created)));
            match &pod.controller {
                Some(owner) => _ = controllers.insert(&owner.uid),
                None => oldest.bare = older(oldest.bare),
            }
            if pod.node_name.is_some() {
                oldest.bound = older(oldest.bound);
                oldest.is_bare_bound |= pod.controller.is_none();
            }
        }
        let follows_failure =
            oldest.bare.zip(run.last_failure).is_some_and(|(it, end)| it <= end + REPLACED_WITHIN);
        // Pods that are enough to make the minimum by themselves are another run.
        let are_too_few =
            |&id: &PodId| self.min_members(&self.pod(id).pod).is_ok_and(|min| run.members.len() < min);
        let is_replacing = follows_failure && run.members.iter().all(are_too_few);
        let counts = |finished: &&Finished| {
            let Finished { controller, last_end, in_present_run, .. } = finished;
            let overlaps =
                |created: Option<Time>| created.is_some_and(|it| *in_present_run || it < *last_end);
            overlaps(oldest.bound)
                || match controller {
                    Some(uid) => controllers.contains(uid),
                    // Timestamps are in whole seconds, and files that are written by hand have none.
                    None => {
                        is_replacing
                            || overlaps(oldest.bare)
                            || (oldest.is_bare_bound && oldest.bound == Some(*last_end))
                    }
                }
        };
        run.finished.values().filter(counts).map(|finished| finished.count).sum()
    }
}
