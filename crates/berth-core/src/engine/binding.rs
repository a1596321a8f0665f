//! Routes between the binder and the rest of the engine.

use super::{
    Engine,
    binder::{Binding, Setback},
    neighbours::Context,
    pending::{Pending, State},
};
use crate::{
    EngineEvent, Outcome, Time, Write,
    model::Condition,
    plugins::filter::ClusterEvent,
    schedule::{Assignment, Job, Plan},
    snapshot::{Place, PodId, Snapshot},
    time::backoff,
};

impl Engine {
    /// For tasks that have just been assumed on their nodes.
    pub(super) fn bind(&mut self, job: &Job, plan: Plan, now: Time) {
        let Some(first) = plan.assignments.first().map(|assignment| assignment.pod) else { return };
        let binding = |Assignment { pod, node, steps, .. }| {
            self.status.cancel(pod, &mut self.out);
            self.pending.update(pod, |pending| pending.leave_queue(State::Binding));
            let keeps_room =
                job.gang.is_some() || job.tasks.iter().any(|task| task.before == Place::Nominated(node));
            (pod, Binding::new(self.snapshot.node(node).node.name.clone(), steps, keeps_room, now))
        };
        let bindings = plan.assignments.into_iter().map(binding).collect();
        self.binder.start(bindings, &mut self.snapshot, self.out.revision);
        self.review_bind(first, now);
    }

    pub(super) fn review_bind(&mut self, id: PodId, now: Time) {
        let (config, pending, neighbours) = (&self.config, &self.pending, &mut self.neighbours);
        let may_take_room = |id, decided, snapshot: &Snapshot| {
            neighbours.may_bind(id, decided, Context { config, snapshot, pending, now })
        };
        for (id, setback) in self.binder.review(id, may_take_room, &mut self.snapshot, &mut self.out, now) {
            match setback {
                Setback::Outdated => self.decide_again(id, now),
                Setback::Failed(error) if self.binder.is_unsent(id) => {
                    self.bind_failed(id, "claim", error, now)
                }
                Setback::Failed(error) => self.bind_failed(id, "bind", error, now),
            }
        }
    }

    pub(super) fn bind_ended(&mut self, id: PodId, outcome: Outcome, now: Time) {
        match self.binder.bind_ended(id, outcome, &self.snapshot, &mut self.out, now) {
            Some(error) => self.bind_failed(id, "bind", error, now),
            None => self.announce_bind(id),
        }
    }

    pub(super) fn pre_bind_ended(&mut self, id: PodId, write: &Write, outcome: Outcome, now: Time) {
        if let Some(error) =
            self.binder.pre_bind_ended(id, write, outcome, &self.snapshot, &mut self.out, now)
        {
            self.bind_failed(id, "claim", error, now);
        }
    }

    /// Takes its node from a pod whose bind is unsent, through no fault of its own.
    pub(super) fn decide_again(&mut self, id: PodId, now: Time) {
        let (node, had_first_claim) = (self.snapshot.pod(id).place.node(), self.neighbours.end_contest(id));
        self.unassume(id, now);
        self.queue.admit(id, &self.snapshot);
        if had_first_claim && let Some(node) = node {
            self.mark_overtaken(id, node, now);
        }
    }

    fn bind_failed(&mut self, id: PodId, write: &'static str, error: String, now: Time) {
        let failures = self.pending.count_failure(id);
        self.unassume(id, now);
        self.queue.back_off(id, now + backoff(failures));
        let condition = Condition::new(Condition::SCHEDULER_ERROR, &format!("binding rejected: {error}"));
        self.status.report(id, Some(condition), &self.snapshot, &mut self.out);
        self.out.write_failed(&self.snapshot.pod(id).pod, write, error);
    }

    fn unassume(&mut self, id: PodId, now: Time) {
        let Some(binding) = self.end_binding(id, now) else { return };
        let state = self.snapshot.pod(id);
        let may_keep =
            state.eviction.is_none() && self.pending.get(id).is_some_and(|pending| !pending.keeps_failing());
        let place = match state.place.node() {
            Some(node) if binding.keeps_room && may_keep => Place::Nominated(node),
            _ => Place::Nowhere,
        };
        self.pending.update(id, Pending::return_to_queue);
        self.snapshot.set_eviction(id, None);
        self.move_pod(id, place, now);
    }

    /// Gives up the volumes and devices that the binding had reserved.
    pub(super) fn end_binding(&mut self, id: PodId, now: Time) -> Option<Binding> {
        let binding = self.binder.remove(id, &mut self.out, now)?;
        self.neighbours.end_contest(id);
        if !binding.steps.is_empty() {
            binding.steps.iter().for_each(|step| self.unconfirmed_writes.keep(step, &mut self.snapshot, now));
            self.expire_unconfirmed_writes(now);
            binding.steps.iter().for_each(|step| self.snapshot.release(step, &binding.node));
            self.requeue(now).defer_all(ClusterEvent::STORAGE | ClusterEvent::DEVICES);
        }
        Some(binding)
    }

    pub(super) fn expire_unconfirmed_writes(&mut self, now: Time) {
        if self.unconfirmed_writes.expire(&mut self.snapshot, &mut self.out, now) {
            self.requeue(now).defer_all(ClusterEvent::DEVICES);
        }
    }

    /// Reports a bind once, on the server's reply or on the watch's word, whichever comes first.
    pub(super) fn announce_bind(&mut self, id: PodId) {
        let Some((state, pending)) = self.snapshot.get_pod(id).zip(self.pending.get(id)) else { return };
        let Some(binding) = self.binder.take_success(id, state.pod.node_name.as_ref()) else { return };
        self.out.events.push_back(EngineEvent::Bound {
            pod: (&state.pod).into(),
            node: binding.node.clone(),
            attempts: pending.attempts,
            queued: pending.queued.unwrap_or(binding.decided),
            decided: binding.decided,
            nominated: pending.nomination().map(|nomination| nomination.since),
        });
    }
}
