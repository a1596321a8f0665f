//! What one preemptor may do about each pod that has room it wants.

use std::time::Duration;

use crate::{
    Time,
    config::Preemption,
    model::Key,
    snapshot::{PodState, Snapshot},
};

#[derive(Clone, Copy)]
pub struct Rules<'a> {
    pub settings: &'a Preemption,
    /// For a gang, that of its lowest member.
    pub priority: i32,
    /// The preemptor's own, whose members it never evicts.
    pub gang: Option<&'a Key>,
    pub now: Time,
}

pub enum Eligibility {
    /// It is protected, or has outstayed its grace period by too long to count on.
    Stays,
    /// It is terminating, or is another plan's victim.
    LeavesIn(Duration),
    Evictable,
    /// It is protected until then.
    EvictableFrom(Time),
}

impl Rules<'_> {
    /// For a pod on any node. One outside the pool may leave by itself, but is never a victim.
    pub fn eligibility_in(&self, snapshot: &Snapshot, state: &PodState) -> Eligibility {
        let is_outside = || state.place.node().is_some_and(|node| snapshot.node(node).node.outside_pool);
        match self.eligibility(state) {
            Eligibility::Evictable | Eligibility::EvictableFrom(_) if is_outside() => Eligibility::Stays,
            eligibility => eligibility,
        }
    }

    /// For a pod in the pool.
    pub fn eligibility(&self, state: &PodState) -> Eligibility {
        let pod = &state.pod;
        // The kubelet replaces a mirror pod that is deleted, so its room never comes free.
        if pod.mirror {
            return Eligibility::Stays;
        }
        if let Some(time) = state.leaves_for(self.priority) {
            let stuck = time + self.settings.stuck_victim_timeout <= self.now;
            return if stuck { Eligibility::Stays } else { Eligibility::LeavesIn(time.since(self.now)) };
        }
        if pod.priority() >= self.priority
            || (pod.do_not_preempt && self.settings.honor_do_not_preempt)
            || (self.gang.is_some() && pod.gang_key().as_ref() == self.gang)
        {
            return Eligibility::Stays;
        }
        let mut from = state.left_alone_until;
        if !self.settings.min_runtime.is_zero() {
            from = from.max(pod.started.unwrap_or(pod.created) + self.settings.min_runtime);
        }
        if from > self.now { Eligibility::EvictableFrom(from) } else { Eligibility::Evictable }
    }

    pub fn leaves_in(&self, state: &PodState) -> Option<Duration> {
        if let Eligibility::LeavesIn(wait) = self.eligibility(state) { Some(wait) } else { None }
    }
}
