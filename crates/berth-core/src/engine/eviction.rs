//! A victim, from the plan until it is terminating.
//!
//! A victim is doomed at once, so that no other plan pays for its room again. It is evicted only when
//! the preemptor's nomination is stored, so that a restart finds out whom the room is for.

use std::time::Duration;

use super::{Engine, InFlight, Note, Outcome, PodRef, Timer, Write};
use crate::{
    Time,
    model::Name,
    snapshot::{NodeId, PodId},
    time::backoff,
};

/// How long a pod whose eviction was refused is left alone.
const PROTECTION: Duration = Duration::from_secs(10);

pub(super) struct Eviction {
    victim: (PodId, PodRef),
    preemptor: (PodId, PodRef),
    node: Name,
}

impl Engine {
    /// Evicts the victims of a pod that is nominated to `node`, or holds them until that is stored.
    pub(super) fn doom(&mut self, preemptor: PodId, node: NodeId, victims: Vec<PodId>, now: Time) {
        for &victim in &victims {
            self.snapshot.set_doomed(victim, Some(now + self.snapshot.pod(victim).pod.grace_period));
        }
        let node = self.snapshot.node(node).node.name.clone();
        let Some(pending) = self.pending.get_mut(&preemptor) else { return };
        if !pending.report.has_stored_nomination(&node) {
            pending.victims = victims;
            return;
        }
        for victim in victims {
            if self.preparing.contains(&victim) {
                // It has not started, so it only loses its place.
                self.stop_preparing(victim, "a pod of higher priority needs its room".into(), now);
                self.set_timer(Timer::Wake(preemptor), now);
                continue;
            }
            let (victim, preemptor) = ((victim, self.pod_ref(victim)), (preemptor, self.pod_ref(preemptor)));
            let write = Write::Evict { victim: victim.1.clone(), preemptor: preemptor.1.clone() };
            self.send(write, InFlight::Evict(Box::new(Eviction { victim, preemptor, node: node.clone() })));
        }
    }

    pub(super) fn eviction_ended(&mut self, eviction: Eviction, outcome: Outcome, now: Time) {
        let Eviction { victim: (id, victim), preemptor: (preemptor_id, preemptor), node } = eviction;
        let (error, refused) = match outcome {
            Outcome::Done => return self.notes.push_back(Note::Evicted { victim, preemptor, node }),
            // A conflict means that the name now belongs to another pod.
            Outcome::Gone | Outcome::Conflict => return,
            Outcome::Refused(error) => (error, true),
            Outcome::Unknown(error) => (error, false),
        };
        self.notes.push_back(Note::Failed { pod: victim, write: "evict", error });
        if self.snapshot.get_pod(id).is_none_or(|state| state.pod.deletion.is_some()) {
            return;
        }
        let mut kept = false;
        if let Some(pending) = self.pending.get_mut(&preemptor_id).filter(|pending| pending.binding.is_none())
        {
            pending.failures = pending.failures.saturating_add(1);
            self.queue.back_off(preemptor_id, now + backoff(pending.failures));
            // Choosing another victim now could end with two evicted, or waste those that have gone.
            kept = !refused || pending.failures <= 2;
            if kept {
                pending.victims.push(id);
            }
        }
        if !kept {
            if refused {
                self.protected.insert(id, now + PROTECTION);
                self.set_timer(Timer::Unprotect(id), now + PROTECTION);
            }
            self.snapshot.set_doomed(id, None);
            self.wake_for_spared(&[id]);
        }
    }

    pub(super) fn unprotect(&mut self, id: PodId, now: Time) {
        self.protected.remove(&id);
        if let Some(node) = self.snapshot.get_pod(id).and_then(|state| state.place.resident_on()) {
            self.room_freed(node, now);
        }
    }

    /// Lets go of the victims that a pod has not evicted yet.
    pub(super) fn spare_victims(&mut self, preemptor: PodId) {
        let Some(pending) = self.pending.get_mut(&preemptor) else { return };
        let victims = std::mem::take(&mut pending.victims);
        victims.iter().for_each(|&victim| self.snapshot.set_doomed(victim, None));
        self.wake_for_spared(&victims);
    }

    /// Other nominees may have counted on the room of those among these pods that stay after all.
    pub(super) fn wake_for_spared(&mut self, pods: &[PodId]) {
        for &id in pods {
            let spared = self.snapshot.get_pod(id).filter(|state| state.leaves_by().is_none());
            if let Some(node) = spared.and_then(|state| state.place.resident_on()) {
                self.wake_nominees(node);
            }
        }
    }
}
