//! The state machine that ties snapshot, queue, placer and planner together.

mod attempt;
mod binding;
mod brakes;
mod changes;
mod devices;
mod eviction;
mod fence;
mod gangs;
mod handover;
mod hold;
mod pods;
mod prebind;
mod precedents;
mod protocol;
mod rehearsal;
mod status;
mod wake;

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

use priority_queue::PriorityQueue;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

pub(crate) use self::{attempt::Decision, rehearsal::Rehearsal};
use self::{binding::Binding, precedents::Precedents, status::Report};
pub use self::{
    binding::LATEST_LANDING,
    protocol::{Change, Eviction, Note, Outcome, PodRef, Write, WriteId},
};
pub use crate::queue::QueueSizes;
use crate::{
    Config, Time,
    diagnosis::Tallies,
    model::{Key, Name, Status},
    placer::Placer,
    preempt::{self, Victim},
    queue::Queue,
    snapshot::{NodeId, PodId, Snapshot},
    time::backoff,
};

/// Changes, outcomes and the time go in; writes, notes and the next deadline come out.
///
/// A driver repeats these steps, with a time that never goes back:
///
/// 1. Feed it all that has arrived, through [`handle_change`](Self::handle_change) and
///    [`handle_outcome`](Self::handle_outcome). Go no further while a watch is not in sync.
/// 2. While there is room for a write, send what [`poll_write`](Self::poll_write) yields, and call
///    [`step`](Self::step) when it yields nothing. Deciding no sooner keeps decisions fresh.
/// 3. With the room left, send what [`poll_report`](Self::poll_report) yields.
/// 4. Drain [`poll_note`](Self::poll_note).
/// 5. Sleep until something arrives, or until [`next_deadline`](Self::next_deadline).
///
/// Every write needs exactly one outcome. Writes may be applied and answered in any order.
#[derive(Default)]
pub struct Engine {
    config: Arc<Config>,
    snapshot: Snapshot,
    queue: Queue,
    placer: Placer,
    planning: preempt::Memory,
    /// Our own pods, from their arrival until the watch shows them bound.
    pending: FxHashMap<PodId, Pending>,
    /// Those of them that are assumed, and wait for their volumes or devices.
    preparing: BTreeSet<PodId>,
    /// Those whose bind the server has accepted, and when.
    unseen_binds: BTreeSet<(Time, PodId)>,
    fences: BTreeMap<NodeId, fence::Fence>,
    /// Other schedulers' pods that have found no node.
    foreign_waiting: BTreeSet<PodId>,
    /// For each profile with a limit on evictions, when its latest victims were chosen.
    recent_evictions: FxHashMap<Name, VecDeque<Time>>,
    doubts: Vec<devices::Doubt>,
    /// The gangs that have had a member parked since they last changed.
    parked_gangs: FxHashSet<Key>,
    tallies: Tallies,
    precedents: Precedents,
    hold: Option<hold::Hold>,
    timers: PriorityQueue<Timer, Reverse<(Time, Timer)>, FxBuildHasher>,

    writes: VecDeque<(WriteId, Write)>,
    /// Pods whose condition is due to be written when there is slack.
    reports: BTreeSet<PodId>,
    in_flight: FxHashMap<WriteId, InFlight>,
    last_write: u64,
    notes: VecDeque<Note>,
}

#[derive(Default)]
struct Pending {
    /// When it was first free to be scheduled.
    queued: Option<Time>,
    attempts: u32,
    /// Binds and evictions that have failed.
    failures: u32,
    report: Report,
    binding: Option<Binding>,
    /// Doomed for this pod's sake, with no eviction under way yet.
    victims: Vec<Victim>,
    /// Evictions, its own or its gang's, wait for its nomination to be stored.
    holds_evictions: bool,
    /// When it first found no room.
    waiting_since: Option<Time>,
    /// When it got its present nomination.
    nominated: Option<Time>,
    /// When the last pod that it has waited for was due to be gone.
    room_due: Time,
    losses: brakes::Losses,
    /// When its gang is given up on, if that stays half started.
    disband_at: Option<Time>,
}

impl Pending {
    /// A preemptor keeps the room that its victims paid for, and a gang its start, through a few failures.
    fn keeps_failing(&self) -> bool {
        self.failures > 5
    }
}

enum InFlight {
    Deallocate(PodId),
    Prepare(PodId, Box<Write>),
    Bind(PodId),
    Status(PodId, Status),
    Evict(Box<eviction::Sent>),
    Fence(Name, bool),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Timer {
    SettleDoubts,
    Prepare(PodId),
    Rebind(PodId),
    Report(PodId),
    Fence(NodeId),
    Disband(PodId),
    Wake(PodId),
}

impl Engine {
    pub fn new(config: Config) -> Self {
        let config = Arc::new(config);
        Self {
            placer: Placer::new(config.clone()),
            planning: preempt::Memory::new(config.caches),
            config,
            ..Self::default()
        }
    }

    pub fn handle_outcome(&mut self, id: WriteId, outcome: Outcome, now: Time) {
        match self.in_flight.remove(&id) {
            Some(InFlight::Prepare(pod, write)) => self.prepare_write_ended(pod, &write, outcome, now),
            Some(InFlight::Bind(pod)) => self.bind_ended(pod, outcome, now),
            Some(InFlight::Status(pod, status)) => self.status_ended(pod, status, outcome, now),
            Some(InFlight::Deallocate(pod)) => self.deallocation_ended(pod, outcome, now),
            Some(InFlight::Evict(sent)) => self.eviction_ended(*sent, outcome, now),
            Some(InFlight::Fence(node, up)) => self.fence_ended(&node, up, outcome, now),
            None => {}
        }
    }

    /// Handles one timer or decides one pod. False if there was nothing to do.
    pub fn step(&mut self, now: Time) -> bool {
        if !self.config.caches {
            self.snapshot.forget_caches();
            (self.tallies, self.precedents) = Default::default();
        }
        if let Some((timer, _)) = self.timers.pop_if(|_, Reverse((due, _))| *due <= now) {
            self.precedents.forget();
            match timer {
                Timer::Prepare(pod) => self.prepare(pod, now),
                Timer::Wake(pod) => self.queue.activate(pod),
                Timer::SettleDoubts => self.settle_doubts(now),
                Timer::Rebind(pod) => self.rebind(pod, now),
                Timer::Report(pod) => self.retry_report(pod),
                Timer::Fence(node) => self.review_fence(node, now),
                Timer::Disband(_) if self.hold.is_some() => self.set_timer(timer, now + backoff(1)),
                Timer::Disband(pod) => self.disband(pod, now),
            }
            return true;
        }
        if self.hold.as_ref().is_some_and(hold::Hold::is_full) {
            return false;
        }
        let could_host = |node, group: &_| wake::could_host(&self.snapshot, &self.config, node, group, now);
        let Some(pod) = self.queue.pop(now, could_host) else { return false };
        if !self.is_seated(pod) {
            self.attempt(pod, now);
        }
        true
    }

    /// The next bind, nomination or eviction.
    pub fn poll_write(&mut self) -> Option<(WriteId, Write)> {
        self.writes.pop_front()
    }

    pub fn poll_note(&mut self) -> Option<Note> {
        self.notes.pop_front()
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.next_awaited().into_iter().chain(self.queue.next_refresh()).min()
    }

    /// The next deadline other than the periodic retry of waiting pods, which never ends.
    pub fn next_awaited(&self) -> Option<Time> {
        let timer = self.timers.peek().map(|(_, &Reverse((due, _)))| due);
        timer.into_iter().chain(self.queue.next_alarm()).min()
    }

    pub fn snapshot(&self) -> &Snapshot {
        &self.snapshot
    }

    pub fn queue_sizes(&self) -> QueueSizes {
        self.queue.sizes()
    }

    fn send(&mut self, write: Write, purpose: InFlight) {
        let id = self.track(purpose);
        self.writes.push_back((id, write));
    }

    fn track(&mut self, purpose: InFlight) -> WriteId {
        self.last_write += 1;
        self.in_flight.insert(WriteId(self.last_write), purpose);
        WriteId(self.last_write)
    }

    fn set_timer(&mut self, timer: Timer, due: Time) {
        self.timers.push(timer, Reverse((due, timer)));
    }

    fn pod_ref(&self, id: PodId) -> PodRef {
        PodRef::from(&self.snapshot.pod(id).pod)
    }
}
