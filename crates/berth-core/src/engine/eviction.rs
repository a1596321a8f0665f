//! Routes between the evictor and the rest of the engine.

use super::{
    Engine,
    binder::Setback,
    evictor,
    evictor::{Ending, Request, Terms},
    fences::FenceState,
    output::Timer,
};
use crate::{
    Time,
    config::Profile,
    plugins::filter::ClusterEvent,
    protocol::{EvictionReason, Outcome},
    schedule::{Assignment, Job, preempt::Victim},
    snapshot::PodId,
    time::backoff,
};

/// A refused eviction is sent this often before another victim is chosen.
const TRIES: u32 = 3;

impl Engine {
    pub(super) fn mark_victims(&mut self, job: &Job, assignments: &[Assignment], now: Time) {
        let evicts = assignments.iter().any(|assignment| !assignment.victims.is_empty());
        for assignment in assignments {
            self.pending.update(assignment.pod, |pending| pending.evicts |= evicts);
            let outbid =
                self.evictor.plan(assignment.pod, job.priority, &assignment.victims, &mut self.snapshot, now);
            outbid.into_iter().for_each(|rival| self.queue.activate(rival));
        }
    }

    /// Lets a plan's evictions go once every nomination is stored and its fences are up, so that a restart finds
    /// out whom the room is for, and no other scheduler takes it.
    pub(super) fn evict_if_safe(&mut self, assignments: &[Assignment], profile: &Profile, now: Time) {
        assignments.iter().for_each(|assignment| self.review_fence(assignment.node, true, now));
        let is_safe = |assignment: &Assignment| {
            self.status.has_stored_nomination(assignment.pod, &self.snapshot)
                && self.fences.state(assignment.node, now) != FenceState::Rising
        };
        if assignments.iter().any(|assignment| !assignment.victims.is_empty())
            && (self.hold.is_some() || !assignments.iter().all(is_safe))
        {
            return;
        }
        for assignment in assignments {
            assignment.victims.iter().for_each(|victim| {
                self.evict(victim, assignment.pod, EvictionReason::Preemption, profile, now)
            });
            self.evictor.approve(assignment.pod, self.out.revision);
        }
    }

    pub(super) fn evict(
        &mut self,
        victim: &Victim,
        preemptor: PodId,
        reason: EvictionReason,
        profile: &Profile,
        now: Time,
    ) {
        let (unbound, pods): (Vec<_>, Vec<_>) =
            victim.pods.iter().partition(|&&id| self.binder.is_unsent(id));
        for id in unbound {
            // It has not started, so it only loses its place.
            evictor::mark(id, None, &mut self.snapshot, now);
            self.give_up_node(id, Setback::Outdated, now);
            self.out.timers.set(Timer::Activate(preemptor), now);
        }
        let terms = Terms { reason, within_budget: profile.preemption.strict_budgets };
        let victim = Victim { pods, ..victim.clone() };
        self.evictor.queue(&victim, preemptor, terms, &mut self.snapshot, &mut self.out, now);
    }

    pub(super) fn eviction_ended(&mut self, mut request: Request, outcome: Outcome, now: Time) {
        self.failure_cache.forget();
        let Request { victim, preemptor, .. } = request;
        let refused = match self.evictor.ended(&mut request, outcome, &self.snapshot, &mut self.out, now) {
            Ending::Evicted => return self.count_eviction(&request),
            Ending::Moot => return,
            Ending::Failed { refused } => refused,
        };
        let mut keeps_victim = false;
        if self.pending.contains(preemptor) && self.binder.get(preemptor).is_none() {
            let failures = self.pending.count_failure(preemptor);
            self.queue.back_off(preemptor, now + backoff(failures));
            // Choosing another victim now could end with two evicted, or waste those that have gone.
            keeps_victim =
                request.eviction.reason == EvictionReason::Preemption && (!refused || failures < TRIES);
        }
        if keeps_victim {
            self.evictor.retry(request, &mut self.snapshot, now);
        } else {
            evictor::spare(victim, refused, &mut self.snapshot, now);
        }
        self.wake_for_spared(&[victim]);
    }

    /// For a pod that the watch shows terminating or gone.
    pub(super) fn victim_left(&mut self, id: PodId, now: Time) {
        if let Some(request) = self.evictor.victim_left(id, &mut self.out, now) {
            self.count_eviction(&request);
        }
    }

    fn count_eviction(&mut self, request: &Request) {
        self.pending.update(request.preemptor, |pending| {
            pending.lost_nominations.at_stake |= request.eviction.reason == EvictionReason::Preemption
        });
    }

    /// Other nominees may have counted on the room of those among these pods that stay after all.
    pub(super) fn wake_for_spared(&mut self, pods: &[PodId]) {
        for &id in pods {
            let spared = self.snapshot.get_pod(id).filter(|state| state.leaves_by().is_none());
            if let Some((node, gang)) =
                spared.and_then(|state| Some((state.place.resident_on()?, state.pod.gang_key())))
            {
                self.wake_nominees(node);
                self.wake_related(id, None, ClusterEvent::ARRIVAL);
                self.defer_parked(ClusterEvent::PROTECTION, |_| true);
                self.gang_changed(gang);
            }
        }
    }
}
