//! The pods that wait for a decision.
//!
//! ```text
//!             ┌──── a change that helps, or its retry time ────┐
//!             ▼                                                │
//! Gated ─► Active ─► Out ── no node, or victims to await ─► Unschedulable
//!           ▲  ▲      │                                        │ a change that may help
//!           │  │      └─ a write failed ─► BackingOff          ▼
//!           │  └──── its back-off ends ────────┘           Deferred
//!           └──── its back-off ends, or no pod is active ──────┘
//! ```
//!
//! Only active pods compete, so a pod that is stuck blocks nobody. Unschedulable pods are kept in [`groups`].
//! [`requeue`] says which of them a change helps, and [`freed_room`] activates them one at a time.
//! Active pods wait in [`lines`], which take turns by the queues' use of their shares.

mod freed_room;
mod groups;
mod lines;
mod requeue;

use std::{cmp::Reverse, time::Duration};

use priority_queue::PriorityQueue;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

pub use self::requeue::Requeue;
use self::{
    groups::{Group, GroupId, Groups},
    lines::Lines,
};
use crate::{
    Time,
    model::{Key, Pod, QueueId},
    plugins::filter::ClusterEvent,
    policy::{QueueOrder, Standing},
    snapshot::{PodId, Snapshot},
    time::{Timers, backoff},
};

/// An unschedulable pod is tried again after this long even if nothing has changed, which refreshes its message.
const MAX_UNSCHEDULABLE: Duration = Duration::from_secs(300);

type Heap<Item> = PriorityQueue<Item, Position, FxBuildHasher>;

/// The greater goes first. Among equals, that is the first to have arrived.
type Position = (QueueOrder, Reverse<u64>);

#[derive(Clone, Copy, PartialEq)]
enum State {
    Gated,
    Active,
    Deferred,
    BackingOff,
    Unschedulable(GroupId),
    /// Being decided or bound.
    Out,
}

/// Each includes the one before.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum UseChange {
    #[default]
    None,
    /// Some job's standing may have improved.
    Standing,
    /// There may be more to reclaim.
    Borrowing,
}

struct Entry {
    position: Position,
    queue: Option<QueueId>,
    state: State,
    /// How often the pod has been found unschedulable.
    rejections: u32,
    /// The end of its back-off, should it be deferred.
    deferred_until: Time,
    /// The value of `SchedulingQueue::rejections` after its latest rejection.
    rejected_at: u64,
}

/// How many pods are in each of the queues that kube-scheduler's metrics name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct QueueSizes {
    pub active: usize,
    pub backoff: usize,
    pub unschedulable: usize,
    pub gated: usize,
}

#[derive(Default)]
pub struct SchedulingQueue {
    entries: FxHashMap<PodId, Entry>,
    lines: Lines,
    deferred: Heap<PodId>,
    backing_off: FxHashSet<PodId>,
    gated: FxHashSet<PodId>,
    groups: Groups,
    /// What has happened to the teams' queues since the groups were last checked against them.
    use_change: UseChange,
    /// When a pod becomes active, if it has a retry time or a back-off.
    retries: Timers<PodId>,
    /// When each unschedulable pod has waited for [`MAX_UNSCHEDULABLE`].
    refreshes: Timers<PodId>,
    /// The gangs that have had a member found unschedulable since they last changed.
    unschedulable_gangs: FxHashSet<Key>,
    /// Counters that put arrivals and rejections in order, since many share one moment.
    arrivals: u64,
    rejections: u64,
}

impl SchedulingQueue {
    /// Takes in a new pod, or one that has changed in a way that matters.
    pub fn admit(&mut self, id: PodId, snapshot: &Snapshot) {
        let pod = &snapshot.pod(id).pod;
        self.arrivals += 1;
        let position = (QueueOrder::of(id, snapshot), Reverse(self.arrivals));
        let deferred_until = Time::default();
        let entry =
            Entry { position, queue: None, state: State::Out, rejections: 0, deferred_until, rejected_at: 0 };
        self.take_out(id);
        // The pod's priority changes with that of its PodGroup, and its queue with the Queue objects.
        let entry = self.entries.entry(id).or_insert(entry);
        (entry.position.0, entry.queue) = (position.0, pod.shape.queue);
        self.set(id, if pod.gated { State::Gated } else { State::Active }, None);
    }

    /// Puts the active pods in order again. A pod's place depends on its claims, which may be listed after it.
    pub fn reorder(&mut self, snapshot: &Snapshot) {
        for (&mut id, position) in self.lines.all_mut().flat_map(|line| line.active.iter_mut()) {
            position.0 = QueueOrder::of(id, snapshot);
            self.entries.entry(id).and_modify(|entry| entry.position = *position);
        }
    }

    /// Activates a pod that has been taken out, behind all the pods of its rank that their jobs need. False if it has
    /// had its turn there.
    pub fn demote(&mut self, id: PodId) -> bool {
        let entry = self.entries.get_mut(&id).filter(|entry| entry.state == State::Out);
        let is_demoted = entry.is_some_and(|entry| std::mem::take(&mut entry.position.0.is_needed));
        if is_demoted {
            self.set(id, State::Active, None);
        }
        is_demoted
    }

    /// Activates a member of a gang that has changed, and so may need it now.
    fn promote(&mut self, id: PodId) {
        if let Some(Entry { state: State::Unschedulable(_) | State::Deferred, .. }) = self.entries.get(&id) {
            self.take_out(id);
            self.entries.entry(id).and_modify(|entry| entry.position.0.is_needed = true);
            self.set(id, State::Active, None);
        }
    }

    pub fn remove(&mut self, id: PodId) {
        self.take_out(id);
        self.entries.remove(&id);
    }

    pub fn take_out(&mut self, id: PodId) {
        self.set(id, State::Out, None);
    }

    /// Keeps a pod unschedulable until one of these `events`, a better `standing` in its queue, or its `retry` time.
    pub fn reject(
        &mut self,
        id: PodId,
        pod: &Pod,
        events: ClusterEvent,
        standing: Option<&Standing>,
        retry: Option<Time>,
        now: Time,
    ) {
        self.take_out(id);
        let Some(entry) = self.entries.get_mut(&id) else { return };
        entry.rejections = entry.rejections.saturating_add(1);
        entry.deferred_until = now + backoff(entry.rejections);
        self.rejections += 1;
        entry.rejected_at = self.rejections;
        let group = self.groups.insert(pod, events, standing);
        group.pods.insert(entry.position, id);
        let group = group.id;
        self.set(id, State::Unschedulable(group), retry);
        self.unschedulable_gangs.extend(pod.gang_key());
        self.refreshes.set(id, now + MAX_UNSCHEDULABLE);
    }

    /// Brings the periodic retry of a pod that has just been rejected forward.
    pub fn refresh_by(&mut self, id: PodId, time: Time) {
        self.refreshes.set_if_sooner(id, time);
    }

    /// No change activates the pod before `until`.
    pub fn back_off(&mut self, id: PodId, until: Time) {
        self.set(id, State::BackingOff, Some(until));
    }

    /// For room that is known to be there. The pod skips its back-off, or a pod of lower priority would
    /// take the room only to be evicted from it.
    pub fn activate(&mut self, id: PodId) {
        if let Some(Entry { state: State::Unschedulable(_) | State::Deferred, .. }) = self.entries.get(&id) {
            self.set(id, State::Active, None);
        }
    }

    /// For a change that may or may not help. Until its back-off ends, the pod yields to active ones.
    pub fn defer(&mut self, id: PodId) {
        let Some(entry @ &Entry { state: State::Unschedulable(group), .. }) = self.entries.get(&id) else {
            return;
        };
        if self.groups.get(group).is_some_and(|group| entry.rejected_at <= group.freed_at) {
            // The pod has yet to try freed room, and would miss its turn outside its group.
            self.activate(id);
        } else {
            self.set(id, State::Deferred, Some(entry.deferred_until));
        }
    }

    pub fn next_retry(&self) -> Option<Time> {
        self.retries.next_due()
    }

    pub fn next_refresh(&self) -> Option<Time> {
        self.refreshes.next_due()
    }

    pub fn sizes(&self) -> QueueSizes {
        QueueSizes {
            active: self.lines.active_pods(),
            backoff: self.deferred.len() + self.backing_off.len(),
            unschedulable: self.refreshes.len(),
            gated: self.gated.len(),
        }
    }

    pub fn activate_all_with_standing(&mut self) {
        let pods: Vec<_> =
            self.groups.all().filter(|group| group.standing.is_some()).flat_map(Group::pods).collect();
        pods.into_iter().for_each(|id| self.activate(id));
    }

    /// Each standing that unschedulable pods had when they were last decided, and how many had it.
    pub fn standings(&self) -> impl Iterator<Item = (&Standing, usize)> {
        self.groups.all().filter_map(|group| Some((group.standing.as_ref()?, group.pods.len())))
    }

    /// Every change of state comes through here, which keeps the heaps, groups and timers in step.
    fn set(&mut self, id: PodId, state: State, retry: Option<Time>) {
        let Some(entry) = self.entries.get_mut(&id) else { return };
        match std::mem::replace(&mut entry.state, state) {
            State::Gated => _ = self.gated.remove(&id),
            State::Active => _ = self.lines.edit(entry.queue).active.remove(&id),
            State::Deferred => _ = self.deferred.remove(&id),
            State::BackingOff => _ = self.backing_off.remove(&id),
            State::Unschedulable(group) => {
                self.refreshes.cancel(id);
                self.groups.remove(group, entry.position);
                if self.groups.get(group).is_none() {
                    self.lines.edit(group.queue).turns.remove(&group);
                }
            }
            State::Out => {}
        }
        match state {
            State::Gated => _ = self.gated.insert(id),
            State::Active => _ = self.lines.edit(entry.queue).active.push(id, entry.position),
            State::Deferred => _ = self.deferred.push(id, entry.position),
            State::BackingOff => _ = self.backing_off.insert(id),
            State::Unschedulable(_) | State::Out => {}
        }
        match retry {
            Some(due) => self.retries.set(id, due),
            None => self.retries.cancel(id),
        }
    }
}
