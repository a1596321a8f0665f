//! The state machine that ties snapshot, queue, placer and planner together.

mod attempt;
mod binder;
mod binding;
mod changes;
mod contests;
mod devices;
mod dry_run;
mod eviction;
mod evictor;
mod fence_policy;
mod fences;
mod foreign;
mod gangs;
mod handover;
mod neighbours;
mod output;
mod pending;
mod pods;
mod preemption_limits;
mod requeue;
mod startup_hold;
mod status;
mod writes;

use std::{collections::VecDeque, sync::Arc};

use rustc_hash::{FxHashMap, FxHashSet};

pub use self::binder::LATEST_LANDING;
pub(crate) use self::{attempt::Decision, dry_run::DryRun};
use self::{
    binder::Binder,
    contests::Contests,
    evictor::Evictor,
    fence_policy::FencePolicy,
    fences::Fences,
    foreign::ForeignPods,
    output::{Output, Timer},
    pending::PendingPods,
    status::StatusSync,
    writes::{InFlight, Recheck},
};
pub use crate::queue::QueueSizes;
use crate::{
    Config, EngineEvent, Time, WriteId,
    model::{Key, Name},
    protocol::PodRef,
    queue::Queue,
    schedule::{diagnosis::Tallies, failure_cache::FailureCache, place::Placer, preempt},
    snapshot::{Cursor, PodId, Snapshot},
    time::backoff,
};

/// Changes, outcomes and the time go in; writes, notes and the next deadline come out.
///
/// A driver repeats these steps, with a time that never goes back:
///
/// 1. Feed it all that has arrived, through [`handle_change`](Self::handle_change) and
///    [`handle_outcome`](Self::handle_outcome). While a watch is not in sync, go no further than to send
///    what [`poll_fence`](Self::poll_fence) yields.
/// 2. While there is room for a write, send what [`poll_write`](Self::poll_write) yields, and call
///    [`step`](Self::step) when it yields nothing. Deciding no sooner keeps decisions fresh.
/// 3. With the room left, send what [`poll_report`](Self::poll_report) yields.
/// 4. Drain [`poll_event`](Self::poll_event).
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
    pending: PendingPods,
    binder: Binder,
    evictor: Evictor,
    status: StatusSync,
    foreign: ForeignPods,
    contests: Contests,
    fences: Fences,
    fence_policy: FencePolicy,
    /// Which nodes have changed since their fences were reviewed, and whether all are due in any case.
    fence_cursor: Cursor,
    all_fences_due: bool,
    /// For each profile with a limit on evictions, when its latest victims were chosen.
    recent_evictions: FxHashMap<Name, VecDeque<Time>>,
    doubts: Vec<devices::UnconfirmedWrite>,
    /// The gangs that have had a member parked since they last changed.
    parked_gangs: FxHashSet<Key>,
    tallies: Tallies,
    failure_cache: FailureCache,
    hold: Option<startup_hold::Hold>,
    is_stopping: bool,

    out: Output,
    recheck: Option<Recheck>,
    in_flight: FxHashMap<WriteId, InFlight>,
    last_write: u64,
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

    /// Checks one waiting write again, handles one timer or decides one pod. False if there was nothing to do.
    pub fn step(&mut self, now: Time) -> bool {
        if !self.config.caches {
            self.snapshot.forget_caches();
            (self.tallies, self.failure_cache) = Default::default();
        }
        self.out.revision += 1;
        let stepped =
            self.run_recheck(now) || (!self.is_stopping && (self.run_timer(now) || self.decide_next(now)));
        self.out.revision -= u64::from(!stepped);
        stepped
    }

    fn run_recheck(&mut self, now: Time) -> bool {
        match self.recheck.take() {
            Some(Recheck::Bind(pod)) => self.review_bind(pod, now),
            Some(Recheck::Plan(pod)) if self.evictor.has_plan(pod) => self.attempt(pod, now),
            Some(Recheck::Plan(_)) => {}
            None => return false,
        }
        true
    }

    fn run_timer(&mut self, now: Time) -> bool {
        let Some(timer) = self.out.timers.pop_due(now) else { return false };
        self.failure_cache.forget();
        match timer {
            Timer::Bind(pod) => self.review_bind(pod, now),
            Timer::Activate(pod) => self.queue.activate(pod),
            Timer::SettleDoubts => self.settle_doubts(now),
            Timer::Report(pod) => {
                if let Some(state) = self.snapshot.get_pod(pod) {
                    self.status.retry(pod, &state.pod, &mut self.out);
                }
            }
            Timer::Disband(_) if self.hold.is_some() => self.out.timers.set(timer, now + backoff(1)),
            Timer::Disband(pod) => self.evict_partial_gang(pod, now),
        }
        true
    }

    fn decide_next(&mut self, now: Time) -> bool {
        if self.hold.as_ref().is_some_and(startup_hold::Hold::is_full) {
            return false;
        }
        let could_host =
            |node, group: &_| requeue::could_host(&self.snapshot, &self.config, node, group, now);
        let Some(pod) = self.queue.pop(now, could_host) else { return false };
        if !self.is_seated(pod) {
            self.attempt(pod, now);
        }
        true
    }

    pub fn poll_event(&mut self) -> Option<EngineEvent> {
        self.out.events.pop_front()
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.next_awaited().into_iter().chain(self.queue.next_refresh()).min()
    }

    /// The next deadline other than the periodic retry of waiting pods, which never ends.
    pub fn next_awaited(&self) -> Option<Time> {
        [self.out.timers.next_due(), self.fences.next_due(), self.queue.next_alarm()]
            .into_iter()
            .flatten()
            .min()
    }

    pub fn snapshot(&self) -> &Snapshot {
        &self.snapshot
    }

    pub fn queue_sizes(&self) -> QueueSizes {
        self.queue.sizes()
    }

    pub fn fenced_nodes(&self) -> usize {
        self.fences.count_up()
    }

    pub fn overdue_fences(&self, now: Time) -> usize {
        self.fences.count_overdue(now)
    }

    fn pod_ref(&self, id: PodId) -> PodRef {
        PodRef::from(&self.snapshot.pod(id).pod)
    }
}
