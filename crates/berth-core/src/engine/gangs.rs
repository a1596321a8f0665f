//! Evicts the running members of a gang that stays below its minimum for too long.

use super::{Engine, evictor::Terms, output::Timer};
use crate::{
    Time,
    policy::Policy,
    protocol::EvictionReason,
    schedule::{
        Job,
        preempt::{SOON, Victim},
    },
    snapshot::{Place, PodId},
};

impl Engine {
    /// Sets the deadline of a gang that has all the pods it needs, and some of them on nodes.
    pub(super) fn set_gang_deadline(&mut self, job: &Job, policy: Policy) {
        if job.incomplete.is_some() {
            return;
        }
        let is_half_started =
            job.gang.as_ref().is_some_and(|gang| self.snapshot.running_members(gang).next().is_some());
        let timeout =
            if is_half_started && policy.preemption().enabled { policy.profile.gang_timeout } else { None };
        let known = job.ids().filter_map(|id| self.pending.get(&id)?.gang_deadline).min();
        let deadline = timeout.map(|timeout| known.unwrap_or(policy.now + timeout));
        for id in job.ids() {
            self.pending.entry(id).and_modify(|it| it.gang_deadline = deadline);
            if let Some(deadline) = deadline {
                self.out.timers.set(Timer::PartialGang(id), deadline);
            }
        }
    }

    /// Evicts the running members of a gang that has not come to its minimum. They can do no work, and their
    /// controller will bring them back to wait with the rest.
    pub(super) fn evict_partial_gang(&mut self, id: PodId, now: Time) {
        let Some(pending) = self.pending.get_mut(&id).filter(|it| it.gang_deadline.is_some()) else { return };
        let (config, state) = (&self.config, self.snapshot.pod(id));
        let Some(gang) = state.pod.gang_key() else { return };
        let Some(profile) = config.profile(&state.pod.shape.scheduler_name) else { return };
        // The gang's start is under way, unless the API server keeps refusing it.
        if !matches!(state.place, Place::Nowhere | Place::Reserved(_)) && !pending.keeps_failing() {
            return self.out.timers.set(Timer::PartialGang(id), now + SOON);
        }
        pending.gang_deadline = None;
        let started = self.snapshot.started_members(&gang);
        let waiting = self.snapshot.gang_members(&gang).filter(|&id| self.is_waiting(id)).count();
        let Ok(min) = self.snapshot.min_members(&state.pod) else { return };
        if started >= min || started + waiting < min {
            return;
        }
        let is_ours = |&id: &PodId| {
            let member = self.snapshot.pod(id);
            !config.is_foreign(&member.pod)
                && member.place.node().is_some_and(|node| !self.snapshot.node(node).node.outside_pool)
        };
        let victim = Victim {
            pods: self.snapshot.running_members(&gang).filter(is_ours).collect(),
            why: format!("gang {gang} has had fewer than its {min} members running for too long").into(),
            committed: true,
            ..Victim::default()
        };
        let within_budget = profile.preemption.strict_budgets;
        self.evict(&victim, id, Terms { reason: EvictionReason::PartialGang, within_budget }, now);
    }
}
