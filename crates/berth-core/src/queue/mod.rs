//! The pods that wait for a decision.
//!
//! ```text
//!             ┌───────── woken for certain, or its alarm ─────────┐
//!             ▼                                                   │
//! Gated ─► Active ─► (attempt) ─── no node, or victims to await ─► Parked
//!           ▲  ▲         │                                        │ woken by a change that may help
//!           │  │         └─ a write failed ─► BackingOff          ▼
//!           │  └───────────── its alarm ──────────┘           Deferred
//!           └──────────── its alarm, or nothing else to do ───────┘
//! ```
//!
//! Only active pods compete, so a pod that is stuck blocks nobody. Parked pods are kept in [`groups`], and
//! freed room reaches them through [`freed_room`].

mod freed_room;
mod groups;
mod requeue;

use std::{cmp::Reverse, time::Duration};

use priority_queue::PriorityQueue;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use self::{freed_room::Requeues, groups::Groups};
pub use self::{
    groups::{Group, GroupId},
    requeue::Requeue,
};
use crate::{
    Time,
    model::{Key, Pod},
    plugins::filter::ClusterEvent,
    policy::QueueOrder,
    snapshot::{NodeId, PodId, Snapshot},
    time::backoff,
};

/// A parked pod is tried again after this long even if nothing woke it, which refreshes its message.
const MAX_UNSCHEDULABLE: Duration = Duration::from_secs(300);

type Heap<Order> = PriorityQueue<PodId, Order, FxBuildHasher>;

/// The earliest first. The pod breaks ties.
type Timetable = Heap<Reverse<(Time, PodId)>>;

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

struct Entry {
    position: Position,
    state: State,
    /// How often it has been parked.
    rejections: u32,
    /// The end of its back-off, should it be deferred.
    deferred_until: Time,
    /// The number of its latest parking, among those of all pods.
    rejection: u64,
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
pub struct Queue {
    entries: FxHashMap<PodId, Entry>,
    active: Heap<Position>,
    deferred: Heap<Position>,
    unschedulable_groups: Groups,
    requeues: Requeues,
    /// When each pod that has an alarm becomes active.
    alarms: Timetable,
    /// When each parked pod has been parked for too long.
    refreshes: Timetable,
    /// The gangs that have had a member found unschedulable since they last changed.
    unschedulable_gangs: FxHashSet<Key>,
    sizes: QueueSizes,
    /// Counters that put arrivals and parkings in order, since many share one moment.
    arrivals: u64,
    rejections_so_far: u64,
}

impl Queue {
    /// Takes in a new pod, or one that has changed in a way that matters.
    pub fn admit(&mut self, id: PodId, snapshot: &Snapshot) {
        let pod = &snapshot.pod(id).pod;
        self.arrivals += 1;
        let position = (QueueOrder::of(id, snapshot), Reverse(self.arrivals));
        let entry = Entry {
            position,
            state: State::Out,
            rejections: 0,
            deferred_until: Time::default(),
            rejection: 0,
        };
        self.entries.entry(id).or_insert(entry);
        self.set(id, if pod.gated { State::Gated } else { State::Active }, None);
    }

    pub fn remove(&mut self, id: PodId) {
        self.take_out(id);
        self.entries.remove(&id);
    }

    pub fn take_out(&mut self, id: PodId) {
        self.set(id, State::Out, None);
    }

    /// `could_host` tells whether a node that was offered to a group still has room for its shape.
    fn pop(&mut self, now: Time, could_host: impl Fn(NodeId, &Group) -> bool) -> Option<PodId> {
        self.activate_due(now);
        self.follow_offers(could_host);
        let (&id, _) = self.active.peek().or(self.deferred.peek())?;
        self.take_out(id);
        Some(id)
    }

    fn activate_due(&mut self, now: Time) {
        while let Some((due, id)) =
            first_due(&self.alarms).into_iter().chain(first_due(&self.refreshes)).min()
            && due <= now
        {
            self.set(id, State::Active, None);
        }
    }

    /// Sets a pod aside until one of these changes, or `alarm`.
    pub fn set_aside(
        &mut self,
        id: PodId,
        pod: &Pod,
        requeue_on: ClusterEvent,
        alarm: Option<Time>,
        now: Time,
    ) {
        self.take_out(id);
        let Some(entry) = self.entries.get_mut(&id) else { return };
        entry.rejections = entry.rejections.saturating_add(1);
        entry.deferred_until = now + backoff(entry.rejections);
        self.rejections_so_far += 1;
        entry.rejection = self.rejections_so_far;
        self.unschedulable_groups.insert(id, pod, entry.position, requeue_on);
        self.set(id, State::Unschedulable(GroupId::of(pod, requeue_on)), alarm);
        self.unschedulable_gangs.extend(pod.gang_key());
        self.refreshes.push(id, Reverse((now + MAX_UNSCHEDULABLE, id)));
    }

    /// Nothing wakes the pod before `until`.
    pub fn back_off(&mut self, id: PodId, until: Time) {
        self.set(id, State::BackingOff, Some(until));
    }

    /// For room that is known to be there. The pod skips its back-off, or a lesser pod would take the
    /// room only to be evicted from it.
    pub fn activate(&mut self, id: PodId) {
        if let Some(Entry { state: State::Unschedulable(_) | State::Deferred, .. }) = self.entries.get(&id) {
            self.set(id, State::Active, None);
        }
    }

    /// For a change that may or may not help. Until its back-off ends, the pod yields to active ones.
    pub fn defer(&mut self, id: PodId) {
        let Some(&Entry { state: State::Unschedulable(group), deferred_until, rejection, .. }) =
            self.entries.get(&id)
        else {
            return;
        };
        if self.requeues.owes_turn(group, rejection) {
            // It would miss its turn.
            self.activate(id);
        } else {
            self.set(id, State::Deferred, Some(deferred_until));
        }
    }

    /// The groups of parked pods that wait for any of these changes.
    pub fn waiting_for(&self, changes: ClusterEvent) -> impl Iterator<Item = &Group> {
        self.unschedulable_groups.waiting_for(changes)
    }

    pub fn next_alarm(&self) -> Option<Time> {
        first_due(&self.alarms).map(|(due, _)| due)
    }

    pub fn next_refresh(&self) -> Option<Time> {
        first_due(&self.refreshes).map(|(due, _)| due)
    }

    pub fn sizes(&self) -> QueueSizes {
        self.sizes
    }

    /// Every change of state comes through here, which keeps the heaps, groups and sizes in step.
    fn set(&mut self, id: PodId, state: State, alarm: Option<Time>) {
        let Some(entry) = self.entries.get_mut(&id) else { return };
        let before = std::mem::replace(&mut entry.state, state);
        self.active.remove(&id);
        self.deferred.remove(&id);
        self.alarms.remove(&id);
        self.refreshes.remove(&id);
        if let State::Unschedulable(group) = before {
            self.unschedulable_groups.remove(group, entry.position);
            if self.unschedulable_groups.get(group).is_none() {
                self.requeues.close(group);
            }
        }
        match state {
            State::Active => _ = self.active.push(id, entry.position),
            State::Deferred => _ = self.deferred.push(id, entry.position),
            State::Unschedulable(_) | State::Gated | State::BackingOff | State::Out => {}
        }
        self.alarms.extend(alarm.map(|due| (id, Reverse((due, id)))));
        if let Some(size) = self.sizes.of(before) {
            *size -= 1;
        }
        if let Some(size) = self.sizes.of(state) {
            *size += 1;
        }
    }
}

fn first_due(timetable: &Timetable) -> Option<(Time, PodId)> {
    timetable.peek().map(|(_, &Reverse(first))| first)
}

impl QueueSizes {
    fn of(&mut self, state: State) -> Option<&mut usize> {
        match state {
            State::Gated => Some(&mut self.gated),
            State::Active => Some(&mut self.active),
            State::Deferred | State::BackingOff => Some(&mut self.backoff),
            State::Unschedulable(_) => Some(&mut self.unschedulable),
            State::Out => None,
        }
    }
}
