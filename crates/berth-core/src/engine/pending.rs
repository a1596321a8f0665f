//! What the engine remembers of its own pods, from their arrival until the watch shows them bound.

use rustc_hash::FxHashMap;

use super::preemption_limits::LostNominations;
use crate::{Time, snapshot::PodId};

#[derive(Default)]
pub struct PendingPods(FxHashMap<PodId, Pending>);

#[derive(Default)]
pub struct Pending {
    /// When it was first free to be scheduled.
    pub queued: Option<Time>,
    pub attempts: u32,
    /// Binds and evictions that have failed.
    pub failures: u32,
    /// When it first found no room.
    pub waiting_since: Option<Time>,
    /// When it got its present nomination.
    pub nominated: Option<Time>,
    /// Its nomination has victims, and does not only wait for pods that were leaving anyway.
    pub evicts: bool,
    /// When the last pod that it has waited for was due to be gone.
    pub room_due: Time,
    /// Another scheduler has given room that this pod could have used to a pod that should have come after it.
    pub overtaken: bool,
    pub lost_nominations: LostNominations,
    /// When its gang is given up on, if that stays half started.
    pub disband_at: Option<Time>,
}

impl Pending {
    /// A preemptor keeps the room that its victims paid for, and a gang its start, through a few failures.
    pub fn keeps_failing(&self) -> bool {
        self.failures > 5
    }
}

impl PendingPods {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, id: PodId) -> bool {
        self.0.contains_key(&id)
    }

    pub fn ids(&self) -> impl Iterator<Item = PodId> {
        self.0.keys().copied()
    }

    pub fn get(&self, id: PodId) -> Option<&Pending> {
        self.0.get(&id)
    }

    pub fn get_mut(&mut self, id: PodId) -> Option<&mut Pending> {
        self.0.get_mut(&id)
    }

    /// Does nothing for a pod that is no longer pending.
    pub fn update(&mut self, id: PodId, change: impl FnOnce(&mut Pending)) {
        self.0.entry(id).and_modify(change);
    }

    /// Counts a failed write. Returns how many the pod has had.
    pub fn count_failure(&mut self, id: PodId) -> u32 {
        self.update(id, |pending| pending.failures = pending.failures.saturating_add(1));
        self.get(id).map_or(0, |pending| pending.failures)
    }

    pub fn insert(&mut self, id: PodId) {
        self.0.insert(id, Pending::default());
    }

    pub fn remove(&mut self, id: PodId) {
        self.0.remove(&id);
    }
}
