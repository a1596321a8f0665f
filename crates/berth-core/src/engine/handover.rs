//! What a driver asks in order to stay in step with the API server, and with the instance that leads
//! before or after it.

use super::Engine;
use crate::{
    Time,
    model::Key,
    snapshot::{Place, PodId},
};

impl Engine {
    /// From now on nothing is decided, and the only writes are the binds that are decided already.
    pub fn stop(&mut self) {
        self.is_stopping = true;
        self.fences.cancel_writes();
    }

    pub fn is_stopping(&self) -> bool {
        self.is_stopping
    }

    /// For an engine that has stopped, and has no write in flight.
    pub fn lift_fences(&mut self, now: Time) {
        self.fences.lift_all(now);
    }

    pub fn has_pending(&self) -> bool {
        !self.pending.is_empty()
    }

    pub fn is_pending(&self, key: &Key) -> bool {
        self.snapshot.pod_id(key).is_some_and(|id| self.pending.contains(id))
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

    /// Until we have tried a pod ourselves, its nomination is another leader's, and stands.
    pub(super) fn inherit_nomination(&mut self, id: PodId, now: Time) {
        if self.pending.get(id).is_none_or(|pending| pending.attempts > 0) {
            return;
        }
        self.follow_watch(id, now);
        let nominated = matches!(self.snapshot.pod(id).place, Place::Nominated(_)).then_some(now);
        self.pending.update(id, |pending| {
            (pending.nominated, pending.evicts, pending.room_due) = (nominated, nominated.is_some(), now);
        });
    }
}
