//! What a driver calls in order to stay in step with the instance that leads before or after it.

use super::{Engine, pending::State};
use crate::{Time, model::Key};

impl Engine {
    /// Begins the [start-up hold](super::startup_hold): nothing is bound or evicted until [`release`](Self::release).
    pub fn hold(&mut self) {
        self.startup_hold.begin();
    }

    pub fn release(&mut self, now: Time) {
        let Some(held_back) = self.startup_hold.end(&self.snapshot) else { return };
        for (id, place) in held_back {
            if self.pending.get(&id).is_some_and(|pending| matches!(pending.state, State::HeldBack(_))) {
                self.return_to_queue(id, place, now);
                self.queue.admit(id, &self.snapshot);
            }
        }
        for &id in self.pending.keys() {
            // Stale claims were not deallocated during the hold either.
            if self.evictor.is_blocked(id) || !self.snapshot.pod(id).pod.device_claims.is_empty() {
                self.queue.activate(id);
            }
        }
    }

    /// From now on nothing is decided, and the only writes are the binds that are decided already.
    pub fn stop(&mut self) {
        self.is_stopping = true;
        self.neighbours.fences.cancel_writes();
    }

    pub fn is_stopping(&self) -> bool {
        self.is_stopping
    }

    /// Takes every fence down. The engine must have stopped, and have no write in flight.
    pub fn lift_fences(&mut self, now: Time) {
        self.neighbours.fences.lift_all(now);
    }

    pub fn has_pending(&self) -> bool {
        !self.pending.is_empty()
    }

    pub fn is_pending(&self, key: &Key) -> bool {
        self.snapshot.pod_id(key).is_some_and(|id| self.pending.contains_key(&id))
    }

    /// When the server accepted the oldest bind that the watch has yet to show.
    pub fn oldest_unseen_bind(&self) -> Option<Time> {
        self.binder.oldest_unseen()
    }

    /// Whether any bind may have landed, or may yet, that the watch has not shown.
    pub fn has_unconfirmed_binds(&self) -> bool {
        self.binder.has_unconfirmed()
    }

    /// How far the watch of pods has certainly come. It looks at every pod.
    pub fn newest_pod_version(&self) -> u64 {
        let versions = self.snapshot.pods().filter_map(|(_, state)| state.pod.resource_version.parse().ok());
        versions.max().unwrap_or(0)
    }
}
