//! Work that can be done while a new leader waits for its predecessor's last binds.
//!
//! Nothing is bound or evicted meanwhile, but plans are made and nominations stored, which is most of a
//! preemption's delay. A pod that fits only keeps its room, so that the plans after it are right. When
//! the hold ends, every such pod is decided again, and every plan is checked before its evictions.

use std::collections::BTreeMap;

use super::Engine;
use crate::{
    Time,
    schedule::{Assignment, Job},
    snapshot::{Place, PodId},
};

/// Deciding twice gains nothing, so no more is decided once this many pods only wait to be bound.
const MAX_SEATED: usize = 512;

#[derive(Default)]
pub(super) struct Hold {
    /// Each with where it was before.
    seated: BTreeMap<PodId, Place>,
}

impl Hold {
    pub fn is_full(&self) -> bool {
        self.seated.len() >= MAX_SEATED
    }
}

impl Engine {
    /// From now on, nothing is bound or evicted until [`release`](Self::release).
    pub fn hold(&mut self) {
        self.hold.get_or_insert_default();
    }

    pub fn release(&mut self, now: Time) {
        let Some(Hold { seated }) = self.hold.take() else { return };
        for (id, before) in
            seated.into_iter().filter(|(id, _)| self.pending.contains(*id)).collect::<Vec<_>>()
        {
            if matches!(self.snapshot.pod(id).place, Place::Assumed(_) | Place::Nowhere) {
                // Its old node may have gone since.
                let before =
                    before.nominated_to().filter(|&node| self.snapshot.existing_node(node).is_some());
                self.snapshot.set_eviction(id, None);
                self.move_pod(id, before.map_or(Place::Nowhere, Place::Nominated), now);
            }
            self.queue.admit(id, &self.snapshot);
        }
        for id in self.pending.ids() {
            // A stale claim is not deallocated during the hold either.
            if self.evictor.is_held(id) || !self.snapshot.pod(id).pod.device_claims.is_empty() {
                self.queue.activate(id);
            }
        }
    }

    /// In place of a bind.
    pub(super) fn seat_until_release(&mut self, job: &Job, assignments: &[Assignment], now: Time) {
        self.settle_members(job, assignments, Place::Assumed, now);
        if let Some(hold) = &mut self.hold {
            job.members.iter().for_each(|task| _ = hold.seated.entry(task.id).or_insert(task.before));
        }
    }

    /// Such a pod looks like a resident, and must not be decided again before the release.
    pub(super) fn is_seated(&self, id: PodId) -> bool {
        self.hold.as_ref().is_some_and(|hold| hold.seated.contains_key(&id))
    }
}
