//! The pods that are decided together.

use crate::{
    Time,
    model::Key,
    schedule::preempt::Victim,
    snapshot::{Place, PodId, Snapshot},
};

pub struct Job {
    /// The hardest to place first.
    pub members: Vec<Task>,
    /// How many of them must get a node for any to get one.
    pub needed: usize,
    /// That of the lowest member.
    pub priority: i32,
    /// `None` for a single pod, and for a member of a gang that has its minimum already.
    pub gang: Option<Key>,
}

pub struct Task {
    pub id: PodId,
    /// Where it was nominated or held room.
    pub before: Place,
    /// Chosen for it earlier, and not evicted yet.
    pub planned: Vec<Victim>,
    /// When the last pod that it has waited for was due to be gone.
    pub room_due: Time,
}

impl Job {
    pub fn ids(&self) -> impl Iterator<Item = PodId> {
        self.members.iter().map(|task| task.id)
    }
}

impl Task {
    /// Whether it has no node of its own to try, and asks for just what the other does.
    pub(super) fn is_like(&self, other: PodId, snapshot: &Snapshot) -> bool {
        self.before == Place::Nowhere && snapshot.pod(self.id).pod.schedules_like(&snapshot.pod(other).pod)
    }
}
