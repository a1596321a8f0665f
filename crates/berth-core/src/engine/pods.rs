//! Takes in what the watch shows of pods.

use super::{
    Engine,
    pending::{Nomination, Pending, State},
};
use crate::{
    Time,
    model::{Key, Phase, Pod},
    plugins::filter::ClusterEvent,
    protocol::EngineEvent,
    snapshot::{NodeId, Place, PodId, PodState},
};

impl Engine {
    pub(super) fn apply_pod(&mut self, pod: Pod, now: Time) {
        if self.snapshot.gang_runs.has_ended(&pod) {
            return;
        }
        let pod = self.snapshot.with_group(pod);
        self.follow_gang(&pod);
        let is_over = pod.phase.is_terminal() || (pod.node_name.is_none() && pod.deletion.is_some());
        let known = self.snapshot.pod_id(&pod.key).filter(|&id| self.snapshot.pod(id).pod.uid == pod.uid);
        if !is_over && let Some(id) = known {
            return self.update_pod(id, pod, now);
        }
        // A rejection is reported only for a pod that was seen alive, or every list would repeat it.
        if let (Some(_), Some(node), Some(why)) = (known, pod.node_name.clone(), pod.rejection.clone()) {
            let ours = !self.config.is_foreign(&pod);
            self.out.emit(EngineEvent::Rejected { pod: (&pod).into(), node, why, ours });
        }
        if known.is_none() {
            self.delete_pod(&pod.key, now);
            // Deleting the gang's last pod has ended that.
            self.follow_gang(&pod);
        }
        if is_over { self.end_pod(&pod, known, now) } else { self.add_pod(pod, now) }
    }

    /// A pod has succeeded or failed, or is being deleted with no node. It is `known` if it was seen before that.
    fn end_pod(&mut self, pod: &Pod, known: Option<PodId>, now: Time) {
        // A pod that is told to go may exit with 0, and then has the phase `Succeeded` too.
        let did_its_work = pod.phase == Phase::Succeeded && !pod.disrupted && pod.deletion.is_none();
        if pod.phase.is_terminal() {
            self.snapshot.gang_runs.add_ended(pod, did_its_work, known.is_some());
        }
        match known {
            Some(id) => self.remove_pod(id, !did_its_work, now),
            None if pod.phase == Phase::Failed || pod.disrupted => {
                self.member_lost(pod, pod.ended.unwrap_or(now))
            }
            None => {}
        }
        self.gang_changed(pod.gang_key(), now);
    }

    pub(super) fn delete_pod(&mut self, key: &Key, now: Time) {
        let gang = self.snapshot.gang_runs.remove_ended(key);
        self.gang_changed(gang, now);
        if let Some(id) = self.snapshot.pod_id(key) {
            self.remove_pod(id, true, now);
        }
    }

    fn remove_pod(&mut self, id: PodId, is_loss: bool, now: Time) {
        self.victim_left(id, now);
        self.neighbours.pod_seen(id, Some(&self.snapshot.pod(id).pod), None, &self.config, now);
        self.forget(id, now);
        self.move_pod(id, Place::Nowhere, now);
        self.requeue(now).use_changed(id);
        let Some(PodState { pod, .. }) = self.snapshot.remove_pod(id) else { return };
        if is_loss && pod.deletion.is_none() {
            self.member_lost(&pod, now);
        }
        self.gang_changed(pod.gang_key(), now);
    }

    fn member_lost(&mut self, pod: &Pod, time: Time) {
        if let Some(gang) = pod.gang_key().filter(|_| pod.node_name.is_some()) {
            self.short_gangs.member_lost(&gang, time);
        }
    }

    fn add_pod(&mut self, pod: Pod, now: Time) {
        let ours = pod.node_name.is_none() && self.config.profile(&pod.shape.scheduler_name).is_some();
        if let Some(deletion) = pod.deletion {
            self.member_lost(&pod, deletion.min(now));
        }
        let id = self.snapshot.add_pod(pod);
        self.requeue(now).use_changed(id);
        if ours {
            self.pending.insert(id, Pending::default());
            self.inherit_nomination(id, now);
            if let Some(node) = self.snapshot.take_held_place(id) {
                self.move_pod(id, Place::Nominated(node), now);
            }
            self.status_seen(id);
            self.enqueue(id, now);
            if let Some(gang) = self.snapshot.pod(id).pod.gang_key() {
                self.review_group(&gang, now);
                // The other members have been told that they wait for this one to be created.
                let snapshot = &self.snapshot;
                if snapshot.min_members(&snapshot.pod(id).pod) == Ok(snapshot.gang_size(&gang))
                    && snapshot.gang_members(&gang).any(|member| snapshot.pod(member).pod.gated)
                {
                    self.requeue(now).activate_members(Some(&gang));
                }
            }
        } else {
            self.follow_watch(id, now);
            self.gang_changed(self.snapshot.pod(id).pod.gang_key(), now);
        }
        self.neighbours.pod_seen(id, None, Some(&self.snapshot.pod(id).pod), &self.config, now);
    }

    pub(super) fn update_pod(&mut self, id: PodId, pod: Pod, now: Time) {
        let before = self.snapshot.update_pod(id, pod);
        let pod = &self.snapshot.pod(id).pod;
        let changed = !pod.schedules_like(&before) || pod.gang != before.gang;
        let new_version = pod.resource_version != before.resource_version;
        let bound = pod.node_name.is_some();
        let renominated = pod.status.nominated_node_name != before.status.nominated_node_name
            || pod.status.reserved_node_name != before.status.reserved_node_name;
        // Our own binds were counted when they were decided.
        let joined = bound && self.snapshot.pod(id).place.resident_on().is_none();
        let gangs = (joined || pod.gang != before.gang || pod.deletion != before.deletion)
            .then(|| [before.gang_key(), pod.gang_key()]);
        let shows_pre_bind = pod.extended_resources != before.extended_resources || pod.hosts != before.hosts;
        let is_leaving = pod.deletion.is_some();
        let unready = before.ready && !pod.ready;
        let more_room =
            changed || pod.deletion != before.deletion || pod.do_not_preempt != before.do_not_preempt;
        let newly_bound_in = pod.gang_key().filter(|_| bound && before.node_name.is_none());
        if is_leaving && before.deletion.is_none() {
            self.member_lost(&before, now);
        }
        if let Some(gang) = newly_bound_in {
            self.short_gangs.review(&gang, &self.snapshot, now);
            self.review_group(&gang, now);
        }
        for gang in gangs.into_iter().flatten() {
            self.gang_changed(gang, now);
        }
        if unready {
            self.requeue(now).defer_all(ClusterEvent::PROTECTION);
        }
        if more_room {
            self.requeue(now).pod_changed(id, &before);
        }
        if is_leaving {
            self.victim_left(id, now);
        }
        if bound {
            self.announce_bind(id);
            self.forget(id, now);
        }
        if let Some(pending) = self.pending.get(&id) {
            if changed && !matches!(pending.state, State::Binding(_)) {
                self.enqueue(id, now);
            }
            if shows_pre_bind {
                self.binder.claims_changed(&mut self.out, now);
            }
            if renominated {
                self.inherit_nomination(id, now);
            }
            if new_version {
                self.status_seen(id);
            }
        } else {
            self.follow_watch(id, now);
        }
        let state = self.snapshot.pod(id);
        if self.neighbours.pod_seen(id, Some(&before), Some(&state.pod), &self.config, now)
            && let Some(node) = state.place.resident_on()
            && let Some(overtaken) = self.requeue(now).overtaken_by(id, node)
        {
            self.mark_overtaken(overtaken, node, now);
        }
    }

    /// Lets a pod reserve a node without waiting for `reserveAfter`, starting with the one that it has lost.
    /// Another scheduler takes freed room before a fence could go up, so the pod could otherwise wait for ever.
    pub(super) fn mark_overtaken(&mut self, id: PodId, node: NodeId, now: Time) {
        self.pending.entry(id).and_modify(|it| it.history.overtaken = true);
        if self.snapshot.pod(id).place == Place::Nowhere && self.snapshot.existing_node(node).is_some() {
            self.move_pod(id, Place::Reserved(node), now);
            self.queue.activate(id);
        }
    }

    /// Until this engine has tried a pod itself, the pod's nomination or reservation is another leader's, and stands.
    fn inherit_nomination(&mut self, id: PodId, now: Time) {
        if self.pending.get(&id).is_none_or(|pending| pending.attempts > 0) {
            return;
        }
        self.follow_watch(id, now);
        let PodState { pod, place, .. } = self.snapshot.pod(id);
        if let (Some(node), Place::Nowhere) = (pod.status.reserved_node_name.clone(), place) {
            let node = self.snapshot.slot(&node);
            self.move_pod(id, Place::Reserved(node), now);
        }
        let state = match self.snapshot.pod(id).place {
            Place::Nominated(_) => State::Nominated(Nomination { since: now, evicts: true }),
            _ => State::Waiting,
        };
        self.pending.entry(id).and_modify(|it| (it.state, it.history.room_due) = (state, now));
    }

    fn status_seen(&mut self, id: PodId) {
        self.status.seen(id, &self.snapshot.pod(id).pod, &mut self.out);
        self.activate_if_nomination_stored(id);
    }

    fn enqueue(&mut self, id: PodId, now: Time) {
        let pod = &self.snapshot.pod(id).pod;
        self.queue.admit(id, &self.snapshot);
        self.out.emit(EngineEvent::Queued { gated: pod.gated });
        if !pod.gated {
            self.pending.entry(id).and_modify(|it| it.queued = it.queued.or(Some(now)));
        }
    }

    /// Puts a pod where its object says that it is.
    fn follow_watch(&mut self, id: PodId, now: Time) {
        let pod = &self.snapshot.pod(id).pod;
        let place = match (pod.node_name.clone(), pod.status.nominated_node_name.clone()) {
            (Some(node), _) => Place::Bound(self.snapshot.slot(&node)),
            (None, Some(node)) => Place::Nominated(self.snapshot.slot(&node)),
            (None, None) => Place::Nowhere,
        };
        self.move_pod(id, place, now);
    }

    /// Drops all that is kept about a pod that is no longer pending.
    fn forget(&mut self, id: PodId, now: Time) {
        if !self.pending.contains_key(&id) {
            return;
        }
        for victim in self.evictor.cancel_plan(id, &mut self.snapshot) {
            self.victim_spared(&victim, now);
        }
        if let Some(node) = self.snapshot.pod(id).place.node() {
            self.neighbours.fences.pod_left(node, now);
        }
        self.end_binding(id, now);
        self.pending.remove(&id);
        self.status.remove(id, &mut self.out);
        self.queue.remove(id);
    }
}
