//! Gathers a gang for its attempt, wakes it, and does not leave it half started.

use std::cmp::Reverse;

use super::{Engine, Timer};
use crate::{
    Time,
    config::Profile,
    model::{Key, Kind, PodGroup},
    plugins::filter::ClusterEvent,
    protocol::EvictionReason,
    schedule::{Job, preempt, preempt::Victim},
    snapshot::{Place, PodId},
};

impl Engine {
    /// Lifts the pods that are decided along with this one. With them, why they cannot be tried yet.
    pub(super) fn job_of(&mut self, id: PodId) -> (Job, Option<String>) {
        let pod = &self.snapshot.pod(id).pod;
        let (mut ids, mut needed, mut gang, mut problem) = (vec![id], 1, None, None);
        match (pod.gang_key(), self.snapshot.min_to_start(pod)) {
            (_, Err(unknown)) => problem = Some(unknown),
            (Some(key), Ok(min)) if min > 1 => {
                // While a gang is being created, its members need no counting one by one.
                let may_be_whole = self.snapshot.gang_size(&key) >= min;
                let started = if may_be_whole { self.started_members(&key) } else { 0 };
                if started < min {
                    needed = min - started;
                    ids = if may_be_whole { self.waiting_members(&key) } else { Vec::new() };
                    if ids.len() < needed {
                        problem = Some(format!(
                            "gang {key} needs {min} members, and waits for the rest to be created"
                        ));
                        // The others have been told already, unless they hold room.
                        let is_member =
                            |&other: &PodId| self.snapshot.pod(other).pod.gang_key().as_ref() == Some(&key);
                        let holders = self.snapshot.nominees().filter(|&other| other != id).filter(is_member);
                        ids = self.waiting_among(holders.chain([id]));
                    }
                    gang = Some(key);
                }
            }
            _ => {}
        }
        let priority = ids.iter().map(|&id| self.snapshot.pod(id).pod.priority()).min().unwrap_or_default();
        let members = ids.into_iter().map(|id| self.lift(id)).collect();
        (Job { members, needed, priority, gang }, problem)
    }

    pub(crate) fn started_members(&self, gang: &Key) -> usize {
        self.snapshot.running_members(gang).count() + self.snapshot.succeeded_members(gang)
    }

    pub(crate) fn waiting_members(&self, gang: &Key) -> Vec<PodId> {
        self.waiting_among(self.snapshot.gang_members(gang))
    }

    /// The largest first, since small ones fit in more places.
    fn waiting_among(&self, members: impl Iterator<Item = PodId>) -> Vec<PodId> {
        let waits = |id: &PodId| {
            !self.snapshot.pod(*id).pod.gated
                && self.pending.contains(*id)
                && self.binder.get(*id).is_none()
                && !self.is_seated(*id)
        };
        let mut members: Vec<_> = members.filter(waits).collect();
        members.sort_by_cached_key(|&id| {
            let pod = &self.snapshot.pod(id).pod;
            let unconstrained =
                pod.shape.node_selector.is_empty() && pod.shape.required_node_affinity.is_none();
            (
                Reverse(pod.priority()),
                unconstrained,
                Reverse((1000.0 * pod.shape.requests.size()) as u64),
                &pod.key,
            )
        });
        members
    }

    /// A member has come, gone or succeeded, or the minimum has changed.
    pub(super) fn gang_changed(&mut self, gang: Option<Key>) {
        let Some(gang) = gang else { return };
        if self.parked_gangs.remove(&gang) {
            self.snapshot.gang_members(&gang).for_each(|id| self.queue.activate(id));
        }
        self.failure_cache.forget();
        self.defer_parked(ClusterEvent::PROTECTION, |_| true);
    }

    pub(super) fn set_pod_group(&mut self, kind: Kind, key: &Key, group: Option<PodGroup>) {
        let groups = &mut self.snapshot.gangs.groups;
        let before = match &group {
            Some(group) => groups.insert((key.clone(), kind), group.clone()),
            None => groups.remove(&(key.clone(), kind)),
        };
        if before != group {
            self.gang_changed(Some(key.clone()));
        }
    }

    /// Starts the clock for a gang that has all the pods it needs, and some of them on nodes.
    pub(super) fn limit_half_start(&mut self, job: &Job, profile: &Profile, now: Time) {
        let half_started =
            job.gang.as_ref().is_some_and(|gang| self.snapshot.running_members(gang).next().is_some());
        let timeout = profile.gang_timeout.filter(|_| half_started && profile.preemption.enabled);
        let known = job.ids().filter_map(|id| self.pending.get(id)?.disband_at).min();
        let due = timeout.map(|timeout| known.unwrap_or(now + timeout));
        for id in job.ids() {
            self.pending.update(id, |pending| pending.disband_at = due);
            due.into_iter().for_each(|due| self.out.timers.set(Timer::Disband(id), due));
        }
    }

    /// Evicts the running members of a gang that has not come to its minimum. They can do no work, and
    /// their controller will bring them back to wait with the rest.
    pub(super) fn evict_partial_gang(&mut self, id: PodId, now: Time) {
        let Some(pending) = self.pending.get_mut(id).filter(|pending| pending.disband_at.is_some()) else {
            return;
        };
        let state = self.snapshot.pod(id);
        let config = self.config.clone();
        let (Some(gang), Some(profile)) =
            (state.pod.gang_key(), config.profile(&state.pod.shape.scheduler_name))
        else {
            return;
        };
        // Its start is under way, unless the API server keeps refusing it.
        if state.place != Place::Nowhere
            && !matches!(state.place, Place::Reserved(_))
            && !pending.keeps_failing()
        {
            return self.out.timers.set(Timer::Disband(id), now + preempt::SOON);
        }
        pending.disband_at = None;
        let (started, waiting) = (self.started_members(&gang), self.waiting_members(&gang).len());
        let Some(min) = self
            .snapshot
            .min_members(&state.pod)
            .ok()
            .filter(|&min| started < min && min <= started + waiting)
        else {
            return;
        };
        let is_ours = |&task: &PodId| {
            let task = self.snapshot.pod(task);
            !config.is_foreign(&task.pod)
                && task.place.node().is_some_and(|node| !self.snapshot.node(node).node.outside_pool)
        };
        let pods = self.snapshot.running_members(&gang).filter(is_ours).collect();
        let why = format!("gang {gang} has had fewer than its {min} members running for too long").into();
        self.evict(
            &Victim { pods, why, violations: 0, committed: true },
            id,
            EvictionReason::PartialGang,
            profile,
            now,
        );
    }
}
