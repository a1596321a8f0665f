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
//! freed room reaches them through [`offers`].

mod groups;
mod offers;

use std::{cmp::Reverse, time::Duration};

use priority_queue::PriorityQueue;
use rustc_hash::{FxBuildHasher, FxHashMap};

pub use self::groups::{Group, GroupId};
use self::{groups::Groups, offers::Offers};
use crate::{
    Time,
    filter::Wake,
    model::Pod,
    snapshot::{NodeId, PodId, Snapshot},
    time::backoff,
};

/// A parked pod is tried again after this long even if nothing woke it, which refreshes its message.
const MAX_PARKED: Duration = Duration::from_secs(300);

type Heap<Order> = PriorityQueue<PodId, Order, FxBuildHasher>;

/// The earliest first. The pod breaks ties.
type Timetable = Heap<Reverse<(Time, PodId)>>;

/// Highest priority first, then pods that can run on one node only, then oldest, then first seen.
type Rank = (i32, bool, Reverse<Time>, Reverse<u64>);

#[derive(Clone, Copy, PartialEq)]
enum State {
    Gated,
    Active,
    Deferred,
    BackingOff,
    Parked(GroupId),
    /// Being decided or bound.
    Out,
}

struct Entry {
    rank: Rank,
    state: State,
    /// How often it has been parked.
    rejections: u32,
    /// The end of its back-off, should it be deferred.
    deferred_until: Time,
    /// The number of its latest parking, among those of all pods.
    parking: u64,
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
    active: Heap<Rank>,
    deferred: Heap<Rank>,
    parked: Groups,
    offers: Offers,
    /// When each pod that has an alarm becomes active.
    alarms: Timetable,
    /// When each parked pod has been parked for too long.
    refreshes: Timetable,
    sizes: QueueSizes,
    /// Counters that put arrivals and parkings in order, since many share one moment.
    arrivals: u64,
    parkings: u64,
}

impl Queue {
    /// Takes in a new pod, or one that has changed in a way that matters.
    pub fn admit(&mut self, id: PodId, snapshot: &Snapshot) {
        let pod = &snapshot.pod(id).pod;
        self.arrivals += 1;
        let rank = (pod.priority(), snapshot.is_pinned(pod), Reverse(pod.created), Reverse(self.arrivals));
        let entry =
            Entry { rank, state: State::Out, rejections: 0, deferred_until: Time::default(), parking: 0 };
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
    pub fn pop(&mut self, now: Time, could_host: impl Fn(NodeId, &Group) -> bool) -> Option<PodId> {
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
    pub fn park(&mut self, id: PodId, pod: &Pod, wake: Wake, alarm: Option<Time>, now: Time) {
        self.take_out(id);
        let Some(entry) = self.entries.get_mut(&id) else { return };
        entry.rejections = entry.rejections.saturating_add(1);
        entry.deferred_until = now + backoff(entry.rejections);
        self.parkings += 1;
        entry.parking = self.parkings;
        self.parked.insert(id, pod, entry.rank, wake);
        self.set(id, State::Parked(GroupId::of(pod, wake)), alarm);
        self.refreshes.push(id, Reverse((now + MAX_PARKED, id)));
    }

    /// Nothing wakes the pod before `until`.
    pub fn back_off(&mut self, id: PodId, until: Time) {
        self.set(id, State::BackingOff, Some(until));
    }

    /// For room that is known to be there. The pod skips its back-off, or a lesser pod would take the
    /// room only to be evicted from it.
    pub fn activate(&mut self, id: PodId) {
        if let Some(Entry { state: State::Parked(_) | State::Deferred, .. }) = self.entries.get(&id) {
            self.set(id, State::Active, None);
        }
    }

    /// For a change that may or may not help. Until its back-off ends, the pod yields to active ones.
    pub fn defer(&mut self, id: PodId) {
        let Some(&Entry { state: State::Parked(group), deferred_until, parking, .. }) = self.entries.get(&id)
        else {
            return;
        };
        if self.offers.owes_turn(group, parking) {
            // It would miss its turn.
            self.activate(id);
        } else {
            self.set(id, State::Deferred, Some(deferred_until));
        }
    }

    /// The groups of parked pods that wait for any of these changes.
    pub fn waiting_for(&self, changes: Wake) -> impl Iterator<Item = &Group> {
        self.parked.waiting_for(changes)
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
        if let State::Parked(group) = before {
            self.parked.remove(group, entry.rank);
            if self.parked.get(group).is_none() {
                self.offers.close(group);
            }
        }
        match state {
            State::Active => _ = self.active.push(id, entry.rank),
            State::Deferred => _ = self.deferred.push(id, entry.rank),
            State::Parked(_) | State::Gated | State::BackingOff | State::Out => {}
        }
        self.alarms.extend(alarm.map(|due| (id, Reverse((due, id)))));
        self.sizes.of(before).into_iter().for_each(|size| *size -= 1);
        self.sizes.of(state).into_iter().for_each(|size| *size += 1);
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
            State::Parked(_) => Some(&mut self.unschedulable),
            State::Out => None,
        }
    }
}
