//! Routes between the binder and the rest of the engine.

use super::{
    Engine,
    binder::{Binding, Setback},
    contests::{Claimant, Stage},
    fences::FenceState,
};
use crate::{
    Time,
    model::Condition,
    plugins::filter::ClusterEvent,
    protocol::{EngineEvent, Outcome, Write},
    schedule::{Assignment, Job},
    snapshot::{Place, PodId, Snapshot},
    time::backoff,
};

impl Engine {
    /// For members that have just been assumed on their seats.
    pub(super) fn bind(&mut self, job: &Job, assignments: Vec<Assignment>, now: Time) {
        let Some(first) = assignments.first().map(|assignment| assignment.pod) else { return };
        let binding = |Assignment { pod, node, needs, .. }| {
            self.status.cancel(pod, &mut self.out);
            let keeps_room =
                job.gang.is_some() || job.members.iter().any(|task| task.before == Place::Nominated(node));
            (pod, Binding::new(self.snapshot.node(node).node.name.clone(), needs, keeps_room, now))
        };
        let bindings = assignments.into_iter().map(binding).collect();
        self.binder.start(bindings, &mut self.snapshot, self.out.revision);
        self.review_bind(first, now);
    }

    pub(super) fn review_bind(&mut self, id: PodId, now: Time) {
        let Self { config, pending, contests, foreign, fences, fence_policy, .. } = self;
        let mut contested_nodes = Vec::new();
        let may_take_room = |id, decided, snapshot: &Snapshot| {
            let state = snapshot.pod(id);
            let Some((node, pending)) = state.place.node().zip(pending.get(id)) else { return false };
            if foreign.is_empty() {
                return true;
            }
            let timeout =
                config.profile(&state.pod.shape.scheduler_name).and_then(|it| it.preemption.fence_timeout);
            let may_fence = timeout.is_some() && fence_policy.may_fence(&snapshot.node(node).node);
            let claimant = Claimant {
                id,
                decided,
                has_waited: pending.attempts > 1,
                evicts: pending.evicts,
                fence: if may_fence { fences.state(node, now) } else { FenceState::Unavailable },
                was_exposed: fence_policy.was_exposed(node),
            };
            let before = contests.stage(id);
            let may_bind = contests.review(&claimant, foreign, snapshot, now);
            contested_nodes.extend((contests.stage(id) != before).then_some(node));
            may_bind
        };
        let setbacks = self.binder.review(id, may_take_room, &mut self.snapshot, &mut self.out, now);
        contested_nodes.into_iter().for_each(|node| self.fences.review_by(node, now));
        setbacks.into_iter().for_each(|(id, setback)| self.give_up_node(id, setback, now));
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

    /// Takes its node from a pod that is certainly not bound.
    pub(super) fn give_up_node(&mut self, id: PodId, setback: Setback, now: Time) {
        match setback {
            Setback::Failed(error) => {
                let has_claims = self.binder.is_unsent(id);
                self.bind_failed(id, if has_claims { "claim" } else { "bind" }, error, now);
            }
            Setback::Outdated => {
                let lost_contest = matches!(self.contests.stage(id), Some(Stage::Fencing(_)));
                let node = self.snapshot.pod(id).place.node();
                self.unassume(id, now);
                self.queue.admit(id, &self.snapshot);
                if let Some(node) = node.filter(|_| lost_contest) {
                    self.mark_overtaken(id, node, now);
                }
            }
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
        let keeps_room = binding.keeps_room
            && state.eviction.is_none()
            && self.pending.get(id).is_some_and(|pending| !pending.keeps_failing());
        let place = state.place.node().filter(|_| keeps_room).map_or(Place::Nowhere, Place::Nominated);
        self.snapshot.set_eviction(id, None);
        self.move_pod(id, place, now);
    }

    /// Gives up what the binding had reserved.
    pub(super) fn end_binding(&mut self, id: PodId, now: Time) -> Option<Binding> {
        let binding = self.binder.remove(id, &mut self.out, now)?;
        self.contests.remove(id);
        self.hold_doubtful_devices(&binding.needs, now);
        binding.needs.iter().for_each(|need| need.reserve(&mut self.snapshot, &binding.node, -1));
        if !binding.needs.is_empty() {
            self.defer_parked(ClusterEvent::STORAGE | ClusterEvent::DEVICES, |_| true);
        }
        Some(binding)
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
            nominated: pending.nominated,
        });
    }
}
