//! Puts up and takes down fences. A fence is a taint that keeps other schedulers off a node, since they can see
//! neither berth's nominations nor its binds in flight.
//!
//! Whether a node should be fenced is worked out afresh each time ([`fence_policy`](super::fence_policy)), and
//! compared here with whether it is. So a start lifts every fence of its own that no pod needs.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use crate::{
    Outcome, Time,
    model::{FENCE_TAINT, Node},
    snapshot::NodeId,
    time::{Timers, backoff},
};

/// After this many failed writes, evictions and binds go ahead without the fence.
const TRIES: u32 = 3;
/// Another scheduler watches nodes and pods separately. If it saw a fence come down before it saw berth's
/// bind, it would fill the same room. So a fence stays up this much longer than it is needed.
pub const LINGER: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Fences {
    fences: BTreeMap<NodeId, Fence>,
    /// When to look at each node again.
    timers: Timers<NodeId>,
    /// The nodes whose taint has to be written.
    due: BTreeSet<NodeId>,
}

#[derive(Default)]
struct Fence {
    /// Until when the fence is needed. It lingers after that.
    needed_until: Time,
    /// Since when the taint is on the node, according to the latest watch event or reply.
    up_since: Option<Time>,
    in_flight: bool,
    failures: u32,
    retry: Time,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FenceState {
    Down,
    /// The fence is needed, and not known to be up yet.
    Rising,
    UpSince(Time),
    /// The fence is needed, and cannot be put up.
    Unavailable,
}

impl Fences {
    pub fn state(&self, node: NodeId, now: Time) -> FenceState {
        let Some(fence) = self.fences.get(&node) else { return FenceState::Down };
        match fence.up_since {
            Some(since) if !fence.in_flight => FenceState::UpSince(since),
            _ if fence.needed_until <= now => FenceState::Down,
            _ if fence.failures >= TRIES => FenceState::Unavailable,
            _ => FenceState::Rising,
        }
    }

    /// Whether the fence has changed from the state `before` to one that evictions need not wait on.
    pub fn has_settled(&self, node: NodeId, before: FenceState, now: Time) -> bool {
        ![before, FenceState::Rising].contains(&self.state(node, now))
    }

    /// The nodes that are fenced, or are to be.
    pub fn nodes(&self) -> impl Iterator<Item = NodeId> {
        self.fences.keys().copied()
    }

    pub fn contains(&self, node: NodeId) -> bool {
        self.fences.contains_key(&node)
    }

    pub fn count_up(&self) -> usize {
        self.fences.values().filter(|fence| fence.up_since.is_some()).count()
    }

    /// How many fences are up though they should have come down.
    pub fn count_overdue(&self, now: Time) -> usize {
        let is_overdue = |it: &&Fence| it.up_since.is_some() && it.needed_until + LINGER + LINGER < now;
        self.fences.values().filter(is_overdue).count()
    }

    pub fn needed_until(&self, node: NodeId) -> Option<Time> {
        self.fences.get(&node).map(|fence| fence.needed_until)
    }

    /// The watch has shown a node with or without this instance's fence. True if the fence has
    /// [settled](Self::has_settled).
    pub fn seen(&mut self, node: NodeId, up: bool, now: Time) -> bool {
        let before = self.state(node, now);
        if up || self.contains(node) {
            // One that a predecessor left may be covering its last bind, so it lingers too.
            let fence = self.fences.entry(node).or_insert(Fence { needed_until: now, ..Fence::default() });
            fence.set_up(up, now);
            self.timers.set(node, now);
        }
        self.has_settled(node, before, now)
    }

    /// Says until when a node needs its fence, or with `None` that it needs none.
    pub fn set_need(&mut self, node: NodeId, until: Option<Time>, now: Time) {
        let until = until.filter(|&until| until > now);
        if until.is_some() || self.contains(node) {
            let fence = self.fences.entry(node).or_default();
            fence.needed_until = until.unwrap_or(fence.needed_until.min(now));
            self.plan_next_step(node, now);
        }
    }

    fn plan_next_step(&mut self, node: NodeId, now: Time) {
        self.due.remove(&node);
        self.timers.cancel(node);
        let Some(fence) = self.fences.get(&node).filter(|fence| !fence.in_flight) else { return };
        let (is_needed, lift) = (fence.needed_until > now, fence.needed_until + LINGER);
        let next = match (is_needed, fence.up_since.is_some()) {
            (false, false) => return self.remove(node),
            (true, true) => fence.needed_until,
            (true, false) => fence.retry,
            (false, true) => fence.retry.max(lift),
        };
        if next > now {
            self.timers.set(node, next);
        } else {
            self.due.insert(node);
        }
    }

    /// Has a node come up in [`pop_timer`](Self::pop_timer) at this time at the latest.
    pub fn review_by(&mut self, node: NodeId, time: Time) {
        self.timers.set_if_sooner(node, time);
    }

    /// One of berth's pods on the node is no longer pending, so its fence may be needless.
    pub fn pod_left(&mut self, node: NodeId, now: Time) {
        if self.contains(node) {
            self.review_by(node, now);
        }
    }

    /// A node whose fence is due for a review.
    pub fn pop_timer(&mut self, now: Time) -> Option<NodeId> {
        self.timers.pop_due(now)
    }

    pub fn next_due(&self) -> Option<Time> {
        self.timers.next_due()
    }

    /// A node to write to, and whether its fence is to go up.
    pub fn take_write(&mut self) -> Option<(NodeId, bool)> {
        let node = self.due.pop_first()?;
        let fence = self.fences.get_mut(&node)?;
        fence.in_flight = true;
        Some((node, fence.up_since.is_none()))
    }

    /// True if the fence has [settled](Self::has_settled).
    pub fn write_ended(&mut self, node: NodeId, up: bool, succeeded: bool, now: Time) -> bool {
        let before = self.state(node, now);
        let fence = self.fences.entry(node).or_default();
        fence.in_flight = false;
        if succeeded {
            fence.set_up(up, now);
            fence.failures = 0;
        } else {
            fence.failures = fence.failures.saturating_add(1);
            fence.retry = now + backoff(fence.failures);
        }
        self.timers.set(node, now);
        self.has_settled(node, before, now)
    }

    pub fn cancel_writes(&mut self) {
        self.due.clear();
    }

    /// Queues the removal of every fence that may be up, for an engine that stops.
    pub fn lift_all(&mut self, now: Time) {
        self.timers = Timers::default();
        self.fences.retain(|_, fence| fence.up_since.is_some() || fence.failures > 0);
        for fence in self.fences.values_mut() {
            fence.set_up(true, now);
        }
        self.due = self.nodes().collect();
    }

    pub fn remove(&mut self, node: NodeId) {
        self.fences.remove(&node);
        self.timers.cancel(node);
        self.due.remove(&node);
    }
}

impl Fence {
    fn set_up(&mut self, up: bool, now: Time) {
        self.up_since = up.then(|| self.up_since.unwrap_or(now));
    }
}

/// Removes this instance's fence from the engine's copy of a node, since it is not meant for berth's own pods.
/// True if the node had it.
pub fn strip_own_taint(node: &mut Node, instance: &str) -> bool {
    let taints = node.taints.len();
    node.taints.retain(|taint| taint.key != FENCE_TAINT || taint.value != instance);
    node.taints.len() < taints
}

/// Why the write of a fence has failed, if it has.
pub fn error_of(outcome: Outcome) -> Option<String> {
    if outcome == Outcome::Conflict { Some("the node kept changing".into()) } else { outcome.into_error() }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::*;

    fn raised_until(second: i64) -> Fences {
        let mut fences = Fences::default();
        fences.set_need(NODE, Some(at(second)), at(0));
        assert_eq!(
            (fences.state(NODE, at(0)), fences.take_write()),
            (FenceState::Rising, Some((NODE, true)))
        );
        fences.write_ended(NODE, true, true, at(1));
        fences
    }

    #[test]
    fn a_fence_lingers_once_it_is_no_longer_needed() {
        let mut fences = raised_until(100);
        fences.set_need(NODE, None, at(10));
        assert_eq!((fences.take_write(), fences.next_due()), (None, Some(at(12))));
        fences.set_need(NODE, None, at(12));
        assert_eq!(fences.take_write(), Some((NODE, false)));
    }

    #[test]
    fn a_fence_that_is_needed_again_while_it_lingers_stays_up() {
        let mut fences = raised_until(100);
        fences.set_need(NODE, None, at(10));
        fences.set_need(NODE, Some(at(50)), at(11));
        assert_eq!((fences.take_write(), fences.state(NODE, at(12))), (None, FenceState::UpSince(at(1))));
    }

    #[test]
    fn a_fence_is_unavailable_after_three_failed_writes() {
        let mut fences = Fences::default();
        for second in [0, 1, 3] {
            assert_ne!(fences.state(NODE, at(second)), FenceState::Unavailable);
            fences.set_need(NODE, Some(at(100)), at(second));
            assert_eq!(fences.take_write(), Some((NODE, true)));
            fences.write_ended(NODE, true, false, at(second));
        }
        assert_eq!(fences.state(NODE, at(3)), FenceState::Unavailable);
    }
}
