//! Keeps berth and other schedulers from booking the same room.
//!
//! [`foreign`] knows their pending pods, [`contests`] says when a bind may go ahead in spite of them,
//! [`fence_policy`] says which nodes they must be kept off, and [`fences`] taints those.

mod contests;
mod fence_policy;
pub mod fences;
mod foreign;

use std::collections::BTreeSet;

use self::{
    contests::{Claimant, Contests, Stage},
    fence_policy::{Facts, FencePolicy},
    fences::{FenceState, Fences},
    foreign::ForeignPods,
};
use super::pending::PendingPods;
use crate::{
    Config, Time,
    model::Pod,
    snapshot::{Cursor, NodeId, PodId, Snapshot},
    time::backoff,
};

#[derive(Default)]
pub struct Neighbours {
    pub fences: Fences,
    foreign: ForeignPods,
    contests: Contests,
    fence_policy: FencePolicy,
    /// Which nodes have changed since their fences were reviewed, and whether all are due in any case.
    cursor: Cursor,
    all_due: bool,
}

/// What [`Neighbours`] reads of the rest of the engine.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub config: &'a Config,
    pub snapshot: &'a Snapshot,
    pub pending: &'a PendingPods,
    pub now: Time,
}

impl Neighbours {
    /// Takes in a new, changed or deleted pod. True if it was another scheduler's pending pod, and no longer is.
    pub fn pod_seen(
        &mut self,
        id: PodId,
        before: Option<&Pod>,
        after: Option<&Pod>,
        config: &Config,
        now: Time,
    ) -> bool {
        self.all_due |= self.fence_policy.pod_seen(before, after);
        let competes = |pod: &&Pod| pod.node_name.is_none() && !pod.gated && config.is_foreign(pod);
        match (before.filter(competes), after.filter(competes)) {
            (None, None) => false,
            (Some(before), Some(after)) if before.shape == after.shape => {
                if before.status != after.status {
                    self.foreign.answered(id, now);
                }
                self.all_due |= before.is_unschedulable() != after.is_unschedulable();
                false
            }
            (_, after) => {
                self.foreign.remove(id, now);
                if let Some(pod) = after {
                    self.foreign.insert(id, pod, now);
                }
                self.all_due = true;
                after.is_none()
            }
        }
    }

    pub fn daemon_sets_changed(&mut self) {
        self.all_due = true;
    }

    /// Whether an assumed pod may be bound now. `decided` is when it got its node.
    pub fn may_bind(&mut self, id: PodId, decided: Time, context: Context) -> bool {
        let Context { config, snapshot, now, .. } = context;
        let state = snapshot.pod(id);
        let Some((node, pending)) = state.place.node().zip(context.pending.get(&id)) else { return false };
        if self.foreign.is_empty() {
            return true;
        }
        let timeout =
            config.profile(&state.pod.shape.scheduler_name).and_then(|it| it.preemption.fence_timeout);
        let may_fence = timeout.is_some() && self.fence_policy.may_fence(&snapshot.node(node).node);
        let claimant = Claimant {
            id,
            decided,
            has_waited: pending.attempts > 1,
            evicts: pending.evicts(),
            fence: if may_fence { self.fences.state(node, now) } else { FenceState::Unavailable },
            was_exposed: self.fence_policy.was_exposed(node),
        };
        let before = self.contests.stage(id);
        let may_bind = self.contests.review(&claimant, &mut self.foreign, snapshot, now);
        if self.contests.stage(id) != before {
            self.fences.review_by(node, now);
        }
        may_bind
    }

    /// Forgets the contest of a pod whose binding has ended. True if the pod was first in line for the room.
    pub fn end_contest(&mut self, id: PodId) -> bool {
        matches!(self.contests.remove(id), Some(Stage::Fencing(_)))
    }

    /// Reviews the fence of every node that a change or the time may concern. Returns the nodes on which
    /// evictions may have been waiting for that.
    pub fn review_fences(&mut self, in_sync: bool, context: Context) -> Vec<NodeId> {
        let (snapshot, all_due) = (context.snapshot, std::mem::take(&mut self.all_due));
        let mut nodes: BTreeSet<_> = std::iter::from_fn(|| self.fences.pop_timer(context.now)).collect();
        match self.cursor.read(snapshot) {
            Some(changed) if !all_due => nodes.extend(changed.filter(|&node| {
                let has_nominees = snapshot.existing_node(node).is_some_and(|it| !it.nominees.is_empty());
                has_nominees || self.fences.contains(node) || self.fence_policy.knows(node)
            })),
            _ => {
                let nominated = snapshot.nominees().filter_map(|id| snapshot.pod(id).place.node());
                nodes.extend(nominated.chain(self.fences.nodes()).chain(self.fence_policy.nodes()));
            }
        }
        nodes.into_iter().filter(|&node| self.review_fence(node, in_sync, context)).collect()
    }

    /// Unless the watches are `in_sync`, a fence can only come down sooner. True if the fence has
    /// [settled](Fences::has_settled).
    pub fn review_fence(&mut self, node: NodeId, in_sync: bool, context: Context) -> bool {
        let Context { config, snapshot, pending, now } = context;
        let facts =
            Facts { config, snapshot, pending, foreign: &self.foreign, contests: &self.contests, now };
        let before = self.fences.state(node, now);
        let need = self.fence_policy.review(node, before, facts);
        let until = if in_sync { need.until } else { need.until.min(self.fences.needed_until(node)) };
        self.fences.set_need(node, until, now);
        let retry = (until != need.until).then(|| now + backoff(1));
        if let Some(time) = need.review_at.into_iter().chain(retry).min() {
            self.fences.review_by(node, time);
        }
        self.fences.has_settled(node, before, now)
    }
}
