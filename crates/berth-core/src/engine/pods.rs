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
    snapshot::{NodeId, Place, PodId},
};

impl Engine {
    pub(super) fn apply_pod(&mut self, pod: Pod, now: Time) {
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
        self.delete_pod(&pod.key, now);
        if pod.phase == Phase::Succeeded {
            self.snapshot.gangs.set_succeeded(&pod.key, pod.gang_key());
            self.requeue(now).gang_changed(pod.gang_key());
        } else if !is_over {
            self.add_pod(pod, now);
        }
    }

    pub(super) fn delete_pod(&mut self, key: &Key, now: Time) {
        let succeeded_in = self.snapshot.gangs.set_succeeded(key, None);
        self.requeue(now).gang_changed(succeeded_in);
        let Some(id) = self.snapshot.pod_id(key) else { return };
        self.victim_left(id, now);
        self.neighbours.pod_seen(id, Some(&self.snapshot.pod(id).pod), None, &self.config, now);
        self.forget(id, now);
        self.move_pod(id, Place::Nowhere, now);
        let gang = self.snapshot.remove_pod(id).and_then(|state| state.pod.gang_key());
        self.requeue(now).gang_changed(gang);
    }

    fn add_pod(&mut self, pod: Pod, now: Time) {
        let ours = pod.node_name.is_none() && self.config.profile(&pod.shape.scheduler_name).is_some();
        let id = self.snapshot.add_pod(pod);
        if ours {
            self.pending.insert(id, Pending::default());
            self.inherit_nomination(id, now);
            self.status_seen(id);
            self.enqueue(id, now);
        } else {
            self.follow_watch(id, now);
            let gang = self.snapshot.pod(id).pod.gang_key();
            self.requeue(now).gang_changed(gang);
        }
        self.neighbours.pod_seen(id, None, Some(&self.snapshot.pod(id).pod), &self.config, now);
    }

    fn update_pod(&mut self, id: PodId, pod: Pod, now: Time) {
        let before = self.snapshot.update_pod(id, pod);
        let pod = &self.snapshot.pod(id).pod;
        let changed = !pod.schedules_like(&before) || pod.gang != before.gang;
        let new_version = pod.resource_version != before.resource_version;
        let bound = pod.node_name.is_some();
        let renominated = pod.status.nominated_node_name != before.status.nominated_node_name;
        // Our own binds were counted when they were decided.
        let joined = bound && self.snapshot.pod(id).place.resident_on().is_none();
        let gangs = (joined || pod.gang != before.gang || pod.deletion != before.deletion)
            .then(|| [before.gang_key(), pod.gang_key()]);
        let is_leaving = pod.deletion.is_some();
        let unready = before.ready && !pod.ready;
        let more_room =
            changed || pod.deletion != before.deletion || pod.do_not_preempt != before.do_not_preempt;
        for gang in gangs.into_iter().flatten() {
            self.requeue(now).gang_changed(gang);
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

    /// Until this engine has tried a pod itself, the pod's nomination is another leader's, and stands.
    fn inherit_nomination(&mut self, id: PodId, now: Time) {
        if self.pending.get(&id).is_none_or(|pending| pending.attempts > 0) {
            return;
        }
        self.follow_watch(id, now);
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
            self.requeue(now).victims_spared(&victim.pods);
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
