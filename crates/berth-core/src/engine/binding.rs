//! Routes between the binder and the rest of the engine.

use super::{
    Engine,
    binder::{Binding, Setback},
    neighbours::Context,
    pending::{Pending, State},
};
use crate::{
    Time,
    model::Condition,
    plugins::filter::ClusterEvent,
    schedule::{Job, Plan},
    snapshot::{Place, PodId, Snapshot},
};

impl Engine {
    /// Hands tasks that have just been assumed on their nodes to the binder.
    pub(super) fn bind(&mut self, job: &Job, plan: Plan, now: Time) {
        let Some(first) = plan.assignments.first().map(|assignment| assignment.pod) else { return };
        for id in plan.assignments.iter().map(|assignment| assignment.pod) {
            self.status.cancel(id, &mut self.out);
            self.pending.entry(id).and_modify(|it| it.leave_queue(State::Binding));
        }
        self.binder.start(job, plan, &mut self.snapshot, self.out.revision, now);
        self.review_bind(first, now);
    }

    pub(super) fn review_bind(&mut self, id: PodId, now: Time) {
        let (config, pending, neighbours) = (&self.config, &self.pending, &mut self.neighbours);
        let may_take_room = |id, decided, snapshot: &Snapshot| {
            neighbours.may_bind(id, decided, Context { config, snapshot, pending, now })
        };
        for (id, setback) in self.binder.review(id, may_take_room, &mut self.snapshot, &mut self.out, now) {
            self.set_back(id, setback, now);
        }
        for id in self.binder.held_up_by_claims(id, now) {
            self.status.report_assumed(id, &self.snapshot, &mut self.out);
        }
    }

    pub(super) fn set_back(&mut self, id: PodId, setback: Setback, now: Time) {
        let write = if self.binder.is_unsent(id) { "claim" } else { "bind" };
        let error = match setback {
            Setback::Outdated => return self.decide_again(id, now),
            Setback::Unconfirmed(error) => error,
            Setback::Failed(error) => {
                self.back_off(id, now);
                self.unassume(id, now);
                let message = format!("binding rejected: {error}");
                let condition = Condition::new(Condition::SCHEDULER_ERROR, &message);
                self.status.report(id, Some(condition), &self.snapshot, &mut self.out);
                error
            }
        };
        self.out.write_failed(&self.snapshot.pod(id).pod, write, error);
    }

    /// Returns a pod whose bind is unsent to the queue, with no back-off.
    pub(super) fn decide_again(&mut self, id: PodId, now: Time) {
        let (node, had_first_claim) = (self.snapshot.pod(id).place.node(), self.neighbours.end_contest(id));
        self.unassume(id, now);
        self.queue.admit(id, &self.snapshot);
        if had_first_claim && let Some(node) = node {
            self.mark_overtaken(id, node, now);
        }
    }

    fn unassume(&mut self, id: PodId, now: Time) {
        let Some(binding) = self.end_binding(id, now) else { return };
        let state = self.snapshot.pod(id);
        let may_keep =
            state.eviction.is_none() && self.pending.get(&id).is_some_and(|pending| !pending.keeps_failing());
        let place = match state.place.node() {
            Some(node) if binding.keeps_room && may_keep => Place::Nominated(node),
            _ => Place::Nowhere,
        };
        self.return_to_queue(id, place, now);
    }

    /// Gives an assumed pod the `place` that it waits in from now on.
    pub(super) fn return_to_queue(&mut self, id: PodId, place: Place, now: Time) {
        self.pending.entry(id).and_modify(Pending::return_to_queue);
        self.snapshot.set_eviction(id, None);
        self.move_pod(id, place, now);
        if let Some(gang) = self.snapshot.pod(id).pod.gang_key() {
            self.review_group(&gang, now);
        }
    }

    pub(super) fn end_binding(&mut self, id: PodId, now: Time) -> Option<Binding> {
        let binding = self.binder.remove(id, &mut self.snapshot, &mut self.out, now)?;
        self.neighbours.end_contest(id);
        if !binding.steps.is_empty() {
            self.requeue(now).defer_all(ClusterEvent::STORAGE | ClusterEvent::DEVICES);
        }
        Some(binding)
    }

    pub(super) fn expire_unconfirmed_writes(&mut self, now: Time) {
        if self.binder.unconfirmed_writes.expire(&mut self.snapshot, &mut self.out, now) {
            self.requeue(now).defer_all(ClusterEvent::DEVICES);
        }
    }

    pub(super) fn announce_bind(&mut self, id: PodId) {
        if let Some((state, pending)) = self.snapshot.get_pod(id).zip(self.pending.get(&id)) {
            self.binder.announce(id, &state.pod, pending, &self.snapshot, &mut self.out);
        }
    }
}
