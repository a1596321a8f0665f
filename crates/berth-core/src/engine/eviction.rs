//! Routes between the evictor and the rest of the engine.

use std::time::Duration;

use super::{
    Engine,
    evictor::{self, Ending, Request, Terms},
    neighbours::{Context, fences::FenceState},
    output::Timer,
};
use crate::{
    Outcome, Time,
    policy::Policy,
    protocol::EvictionReason,
    schedule::{Assignment, Plan, preempt::Victim},
    snapshot::PodId,
};

/// How long after a moved pod has gone its controller may take to replace it. A Job backs off for up to six minutes.
const HELD_FOR: Duration = Duration::from_secs(420);

impl Engine {
    /// Lets a plan's evictions go once every nomination is stored and its fences are up, so that a restart finds
    /// out whom the room is for, and no other scheduler takes it.
    pub(super) fn evict_if_safe(&mut self, plan: &Plan, Policy { profile, now, .. }: Policy) {
        for &Assignment { node, .. } in &plan.assignments {
            let context =
                Context { config: &self.config, snapshot: &self.snapshot, pending: &self.pending, now };
            if self.neighbours.review_fence(node, true, context) {
                self.requeue(now).activate_nominees(node);
            }
        }
        let is_safe = |&Assignment { pod, node, .. }: &Assignment| {
            self.status.has_stored_nomination(pod, &self.snapshot)
                && self.neighbours.fences.state(node, now) != FenceState::Rising
        };
        if plan.victim_pods().next().is_some()
            && (self.startup_hold.is_on() || !plan.assignments.iter().all(is_safe))
        {
            return;
        }
        for Assignment { pod, victims, .. } in &plan.assignments {
            for victim in victims {
                self.evict(victim, *pod, Terms::new(victim.reason, profile), now);
            }
            self.evictor.approve(*pod, self.out.revision);
        }
    }

    pub(super) fn evict(&mut self, victim: &Victim, preemptor: PodId, terms: Terms, now: Time) {
        let (unbound, pods): (Vec<_>, Vec<_>) =
            victim.pods.iter().partition(|&&id| self.binder.is_unsent(id));
        for id in unbound {
            // The pod has not started, so it only loses its place.
            evictor::mark(id, None, now, &mut self.snapshot);
            self.decide_again(id, now);
            self.out.timers.set(Timer::Activate(preemptor), now);
        }
        let victim = Victim { pods, ..victim.clone() };
        self.evictor.queue(&victim, preemptor, terms, &mut self.snapshot, &mut self.out, now);
    }

    /// Holds room for the replacements of the pods that the assignment moves.
    pub(super) fn hold_places(&mut self, assignment: &Assignment) {
        for victim in &assignment.victims {
            let Some((&id, node)) = victim.pods.first().zip(victim.destination) else { continue };
            self.snapshot.hold_place(id, node, assignment.pod);
            self.out
                .timers
                .set(Timer::HeldPlace(id), self.snapshot.pod(id).leaves_by().unwrap_or_default() + HELD_FOR);
        }
    }

    /// Requeues the pods that a dropped plan's victim concerns, unless a new plan has it as before.
    pub(super) fn victim_spared(&mut self, victim: &Victim, now: Time) {
        self.requeue(now).victims_spared(&victim.pods);
        if let Some(node) =
            victim.destination.filter(|&node| self.snapshot.held_places().all(|it| it.node != node))
        {
            self.requeue(now).room_freed(node);
        }
    }

    pub(super) fn release_held_place(&mut self, victim: PodId, now: Time) {
        if let Some(place) = self.snapshot.set_held_place(victim, None) {
            self.requeue(now).room_freed(place.node);
        }
    }

    pub(super) fn eviction_ended(&mut self, mut request: Request, outcome: Outcome, now: Time) {
        let Request { victim, preemptor, .. } = request;
        let refused = match self.evictor.ended(&mut request, outcome, &self.snapshot, &mut self.out, now) {
            Ending::Evicted => return self.count_eviction(&request),
            Ending::Moot => return,
            Ending::Failed { refused } => refused,
        };
        let failures = self.is_in_queue(preemptor).then(|| self.back_off(preemptor, now));
        self.release_held_place(victim, now);
        self.evictor.retry_or_spare(request, refused, failures, &mut self.snapshot, now);
        self.requeue(now).victims_spared(&[victim]);
    }

    /// The watch has shown a pod terminating or gone.
    pub(super) fn victim_left(&mut self, id: PodId, now: Time) {
        if let Some(request) = self.evictor.victim_left(id, &mut self.out, now) {
            self.count_eviction(&request);
        }
    }

    fn count_eviction(&mut self, request: &Request) {
        if request.eviction.reason != EvictionReason::PartialGang
            && let Some(pending) = self.pending.get_mut(&request.preemptor)
        {
            pending.history.lost_nominations.at_stake = true;
        }
    }
}
