//! The state machine that carries out the scheduler's decisions.
//!
//! [`Engine`] routes. The state is in its parts: [`pending`], [`binder`], [`evictor`], [`status`], [`neighbours`],
//! [`short_gangs`], [`group_status`], [`queue_status`] and [`startup_hold`]. They ask for API calls and timers through
//! [`output`]. The other files route one thing each: a change, a decision, a write or an outcome.

mod attempt;
mod binder;
mod binding;
mod changes;
mod eviction;
mod evictor;
mod gangs;
mod group_status;
mod handover;
mod neighbours;
mod output;
mod pending;
mod pod_groups;
mod pods;
mod queue_status;
mod queues;
mod short_gangs;
mod startup_hold;
mod status;
mod unconfirmed_writes;
mod writes;

use std::sync::Arc;

use rustc_hash::FxHashMap;

pub(crate) use self::status::condition_for;
pub use self::unconfirmed_writes::LATEST_LANDING;
use self::{
    binder::Binder,
    evictor::Evictor,
    group_status::GroupStatus,
    neighbours::Neighbours,
    output::{Output, Timer},
    pending::{Pending, PendingPods},
    queue_status::QueueStatus,
    short_gangs::ShortGangs,
    startup_hold::StartupHold,
    status::StatusSync,
    writes::{InFlight, Recheck},
};
pub use crate::queue::QueueSizes;
use crate::{
    Config, EngineEvent, Time, WriteId,
    model::Key,
    protocol::PodRef,
    queue::{Requeue, SchedulingQueue},
    schedule::Scheduler,
    snapshot::{Place, PodId, Snapshot},
    time::{Timers, backoff},
};

/// Changes, outcomes and the time go in; writes, events and the next deadline come out.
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
    queue: SchedulingQueue,
    scheduler: Scheduler,
    pending: PendingPods,
    binder: Binder,
    evictor: Evictor,
    status: StatusSync,
    neighbours: Neighbours,
    short_gangs: ShortGangs,
    group_status: GroupStatus,
    /// When each gang's status or awaited room is looked at next.
    group_timers: Timers<Key>,
    queue_status: QueueStatus,
    startup_hold: StartupHold,
    is_stopping: bool,

    out: Output,
    recheck: Option<Recheck>,
    in_flight: FxHashMap<WriteId, InFlight>,
    last_write: u64,
}

impl Engine {
    pub fn new(config: Config) -> Self {
        let config = Arc::new(config);
        let mut snapshot = Snapshot::default();
        snapshot.topology.levels.clone_from(&config.topology_levels);
        Self { scheduler: Scheduler::new(config.clone()), config, snapshot, ..Self::default() }
    }

    /// Checks one waiting write again, handles one timer or decides one pod. False if there was nothing to do.
    pub fn step(&mut self, now: Time) -> bool {
        if !self.config.caches {
            self.snapshot.forget_caches();
            self.scheduler.forget_failures();
        }
        self.out.revision += 1;
        let stepped = self.refresh_queues(now)
            || self.run_recheck(now)
            || (!self.is_stopping && (self.run_timer(now) || self.decide_next(now)));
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
        if let Some(gang) = self.short_gangs.deadlines.pop_due(now) {
            self.give_up_gang(gang, now);
            return true;
        }
        if let Some(gang) = self.group_timers.pop_due(now) {
            self.review_group(&gang, now);
            return true;
        }
        let Some(timer) = self.out.timers.pop_due(now) else { return false };
        match timer {
            Timer::Bind(pod) => self.review_bind(pod, now),
            Timer::Activate(pod) => self.queue.activate(pod),
            Timer::HeldPlace(victim) => self.release_held_place(victim, now),
            Timer::UnconfirmedWrites => self.expire_unconfirmed_writes(now),
            Timer::QueueStatus => self.queue_status.review(&self.snapshot, &mut self.out, now),
            Timer::Report(pod) => {
                if let Some(state) = self.snapshot.get_pod(pod) {
                    self.status.retry(pod, &state.pod, &mut self.out);
                }
            }
        }
        true
    }

    fn decide_next(&mut self, now: Time) -> bool {
        if self.startup_hold.is_full() {
            return false;
        }
        self.next_in_line(now).map(|pod| self.attempt(pod, now)).is_some()
    }

    pub(crate) fn next_in_line(&mut self, now: Time) -> Option<PodId> {
        loop {
            let pod = self.requeue(now).pop()?;
            if self.is_in_queue(pod) {
                return Some(pod);
            }
        }
    }

    /// Brings the queues up to date, for a caller that reads the snapshot without a step.
    pub fn catch_up(&mut self, now: Time) {
        self.refresh_queues(now);
    }

    pub(crate) fn config(&self) -> &Config {
        &self.config
    }

    pub fn poll_event(&mut self) -> Option<EngineEvent> {
        self.out.events.pop_front()
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.next_awaited().into_iter().chain(self.queue.next_refresh()).min()
    }

    /// The next deadline other than the periodic retry of waiting pods, which never ends.
    pub fn next_awaited(&self) -> Option<Time> {
        let due = [
            self.out.timers.next_due(),
            self.neighbours.fences.next_due(),
            self.queue.next_retry(),
            self.short_gangs.deadlines.next_due(),
            self.group_timers.next_due(),
        ];
        due.into_iter().flatten().min()
    }

    pub fn snapshot(&self) -> &Snapshot {
        &self.snapshot
    }

    pub fn queue_sizes(&self) -> QueueSizes {
        self.queue.sizes()
    }

    pub fn fenced_nodes(&self) -> usize {
        self.neighbours.fences.count_up()
    }

    pub fn overdue_fences(&self, now: Time) -> usize {
        self.neighbours.fences.count_overdue(now)
    }

    /// Hands over what `explain` and `status` need in order to decide a job by itself.
    pub(crate) fn into_parts(mut self, now: Time) -> (Arc<Config>, Snapshot, Scheduler) {
        self.refresh_queues(now);
        (self.config, self.snapshot, self.scheduler)
    }

    fn requeue(&mut self, now: Time) -> Requeue<'_> {
        Requeue { queue: &mut self.queue, snapshot: &self.snapshot, config: &self.config, now }
    }

    /// Moves a pod, and requeues the pods that the move could help.
    fn move_pod(&mut self, id: PodId, place: Place, now: Time) {
        let before = self.snapshot.set_place(id, place);
        self.requeue(now).pod_moved(id, before);
    }

    fn is_in_queue(&self, id: PodId) -> bool {
        self.pending.get(&id).is_some_and(Pending::is_in_queue)
    }

    /// Has a pod back off after a failed write. Returns how many failures it has had.
    fn back_off(&mut self, id: PodId, now: Time) -> u32 {
        let Some(pending) = self.pending.get_mut(&id) else { return 0 };
        pending.failures = pending.failures.saturating_add(1);
        self.queue.back_off(id, now + backoff(pending.failures));
        pending.failures
    }

    fn pod_ref(&self, id: PodId) -> PodRef {
        PodRef::from(&self.snapshot.pod(id).pod)
    }
}
