//! The pods that are decided together. A lone pod is a job of one.

use std::cmp::Reverse;

use super::{preempt::Victim, preemption_limits::LostNominations};
use crate::{
    Time,
    config::Profile,
    model::Key,
    policy::{Policy, Rank},
    snapshot::{Place, PodId, Snapshot},
};

#[derive(Default)]
pub struct Job {
    /// The highest rank first, and then the hardest to place.
    pub tasks: Vec<Task>,
    /// How many of them must get a node for any to get one.
    pub needed: usize,
    /// The lowest rank among the `needed` highest tasks. Spare members below that do not lower it.
    pub rank: Rank,
    /// `None` for a lone pod, and for a member of a gang that has its minimum already.
    pub gang: Option<Key>,
    /// The gang of its pods in any case. They never evict its members.
    own_gang: Option<Key>,
    /// Why its gang cannot be tried yet.
    pub incomplete: Option<String>,
}

/// A pod that waits for a node.
pub struct Task {
    pub id: PodId,
    /// Where it is nominated or has reserved room.
    pub before: Place,
    /// The victims that were chosen for it earlier, and are not evicted yet.
    pub planned: Vec<Victim>,
    pub history: History,
}

/// What a pod's earlier attempts leave to its next one.
#[derive(Clone, Copy, Default)]
pub struct History {
    /// When it first found no room.
    pub waiting_since: Option<Time>,
    /// When the last pod that it has waited for was due to be gone.
    pub room_due: Time,
    /// Another scheduler has given room that it could have used to a pod that should have come after it.
    pub overtaken: bool,
    /// How many of its attempts in a row have used up their budget of work.
    pub over_budget: u32,
    pub lost_nominations: LostNominations,
}

impl Job {
    /// The job that a waiting pod belongs to. `is_waiting` tells which other pods may be decided along with it.
    pub fn of(
        id: PodId,
        snapshot: &Snapshot,
        is_waiting: impl Fn(PodId) -> bool,
        task: impl Fn(PodId) -> Task,
    ) -> Self {
        let pod = &snapshot.pod(id).pod;
        let (mut ids, mut needed, mut gang, mut incomplete) = (vec![id], 1, None, None);
        match (pod.gang_key(), snapshot.min_to_start(pod)) {
            (_, Err(unknown)) => incomplete = Some(unknown),
            (Some(key), Ok(min)) if min > 1 => {
                // While a gang is being created, its members need no counting one by one.
                let may_be_whole = snapshot.gang_size(&key) >= min;
                let started = if may_be_whole { snapshot.started_members(&key) } else { 0 };
                if started < min {
                    needed = min - started;
                    ids = if may_be_whole {
                        snapshot.gang_members(&key).filter(|&id| is_waiting(id)).collect()
                    } else {
                        Vec::new()
                    };
                    if ids.len() < needed {
                        incomplete = Some(format!(
                            "gang {key} needs {min} members, and waits for the rest to be created"
                        ));
                        // The other members have been told already, unless they still claim a node.
                        let is_fellow = |&other: &PodId| {
                            other != id && snapshot.pod(other).pod.gang_key().as_ref() == Some(&key)
                        };
                        ids = snapshot
                            .nominees()
                            .filter(is_fellow)
                            .chain([id])
                            .filter(|&id| is_waiting(id))
                            .collect();
                    }
                    sort_hardest_first(&mut ids, snapshot);
                    gang = Some(key);
                }
            }
            _ => {}
        }
        let ranks = ids.iter().map(|&id| Rank::of(&snapshot.pod(id).pod.shape));
        let rank = ranks.take(needed).min().unwrap_or_default();
        Self {
            tasks: ids.into_iter().map(task).collect(),
            needed,
            rank,
            gang,
            own_gang: pod.gang_key(),
            incomplete,
        }
    }

    pub fn ids(&self) -> impl Iterator<Item = PodId> {
        self.tasks.iter().map(|task| task.id)
    }

    pub fn policy<'a>(&'a self, profile: &'a Profile, now: Time) -> Policy<'a> {
        Policy { profile, rank: self.rank, gang: self.own_gang.as_ref(), now }
    }
}

/// Small and unconstrained pods fit in more places, so they can go last.
fn sort_hardest_first(ids: &mut [PodId], snapshot: &Snapshot) {
    ids.sort_by_cached_key(|&id| {
        let (state, shape) = (snapshot.pod(id), &snapshot.pod(id).pod.shape);
        let is_unconstrained = shape.node_selector.is_empty() && shape.required_node_affinity.is_none();
        let size = (1000.0 * snapshot.footprint(&state.pod).size()) as u64;
        (Reverse(Rank::of(shape)), is_unconstrained, Reverse(size), &state.pod.key)
    });
}

impl Task {
    /// Whether it has no node of its own to try, and asks for just what the other pod does.
    pub(super) fn is_like(&self, other: PodId, snapshot: &Snapshot) -> bool {
        self.before == Place::Nowhere && snapshot.pod(self.id).pod.schedules_like(&snapshot.pod(other).pod)
    }

    /// When it first found no room, given that it has found none now. Its condition remembers across a restart.
    pub fn waiting_since(&self, snapshot: &Snapshot, now: Time) -> Time {
        let pod = &snapshot.pod(self.id).pod;
        let stored = if pod.is_unschedulable() { pod.unscheduled_since } else { None };
        self.history.waiting_since.unwrap_or(stored.map_or(now, |since| since.min(now)))
    }
}
