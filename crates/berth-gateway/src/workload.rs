//! The state that the proxy's threads and the control loop share: the routes, and each Deployment's throttle.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::{Mutex, MutexGuard, RwLock};
use rustc_hash::FxHashMap;
use tokio::sync::{Notify, Semaphore, mpsc, oneshot};

use crate::{
    hosts,
    leader::Leader,
    metrics::Series,
    peers::{Reply, Report},
    refusal::Refusal,
    throttle::Throttle,
    upstream::Endpoint,
};

/// How much of the bodies of one Deployment's waiting requests is read ahead.
const READ_AHEAD_BYTES: usize = 32 << 20;

/// Where the proxy takes a request.
pub struct Routes {
    /// The workload for each host. The control loop writes them.
    pub(crate) workloads: RwLock<FxHashMap<String, Arc<Workload>>>,
    /// A report counts only with this token, which the other gateways read on the Lease.
    pub(crate) token: String,
    pub(crate) reports: mpsc::Sender<(Report, oneshot::Sender<Reply>)>,
}

impl Routes {
    pub(crate) fn find(&self, host: &str) -> Option<Arc<Workload>> {
        if host.bytes().any(|byte| byte.is_ascii_uppercase()) {
            return self.find(&host.to_ascii_lowercase());
        }
        let routes = self.workloads.read();
        hosts::names(host).find_map(|name| routes.get(name)).cloned()
    }
}

pub struct Workload {
    state: Mutex<State>,
    pub series: Series,
    pub read_ahead: Arc<Semaphore>,
    leader: Arc<Leader>,
    /// Tells the control loop that a request has found no replica.
    cold_start: Arc<Notify>,
}

pub struct State {
    pub throttle: Throttle<Endpoint, oneshot::Sender<Endpoint>>,
    /// `None` while its annotations have never been valid.
    pub request_timeout: Option<Duration>,
    /// Since when requests have waited with no replica at all.
    cold_since: Option<Instant>,
}

/// Counts a request from its arrival until it is dropped, and holds its place in the queue or its slot.
pub struct Admission {
    pub workload: Arc<Workload>,
    pub deadline: Instant,
    place: u64,
    slot: Slot,
}

enum Slot {
    QueueIsFull,
    Awaited(oneshot::Receiver<Endpoint>),
    Taken(Endpoint),
}

impl Workload {
    pub fn new(series: Series, leader: Arc<Leader>, cold_start: Arc<Notify>) -> Self {
        let state =
            State { throttle: Throttle::new(Instant::now()), request_timeout: None, cold_since: None };
        let read_ahead = Semaphore::new(READ_AHEAD_BYTES).into();
        Self { state: Mutex::new(state), series, read_ahead, leader, cold_start }
    }

    /// Changes the state while no request can take or release a slot, and then hands out the slots that are free.
    pub fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let result = change(&mut state);
        self.hand_out(state, Instant::now());
        result
    }

    pub fn fill_slots(&self) {
        self.hand_out(self.state.lock(), Instant::now());
    }

    pub fn admit(self: Arc<Self>) -> Result<Admission, Refusal> {
        let now = Instant::now();
        let mut state = self.state.lock();
        let timeout = state.request_timeout.ok_or(Refusal::MISCONFIGURED)?;
        let place = state.throttle.arrive(now);
        let slot = self.take_or_wait(&mut state, place, false, now);
        drop(state);
        Ok(Admission { workload: self, deadline: now + timeout, place, slot })
    }

    fn take_or_wait(&self, state: &mut State, place: u64, has_had_slot: bool, now: Instant) -> Slot {
        if self.may_fill(state, now)
            && let Some(pod) = state.throttle.take(place, now)
        {
            return Slot::Taken(pod);
        }
        if let Some(leader) = self.passes_to(state).filter(|_| state.throttle.waiting() == 0) {
            return Slot::Taken(leader);
        }
        let (waker, awaited) = oneshot::channel();
        if !state.throttle.wait(place, waker, has_had_slot) {
            return Slot::QueueIsFull;
        }
        if state.cold_since.is_none() && !state.throttle.has_available_replica() {
            state.cold_since = Some(now);
            self.cold_start.notify_one();
        }
        Slot::Awaited(awaited)
    }

    fn hand_out(&self, mut state: MutexGuard<State>, now: Instant) {
        while state.throttle.waiting() > 0
            && self.may_fill(&state, now)
            && let Some((waker, pod)) = state.throttle.next_in_line(now)
        {
            if let Some(since) = state.cold_since.take() {
                self.series.cold_starts.observe(now.duration_since(since).as_secs_f64());
            }
            if let Err(pod) = waker.send(pod) {
                state.throttle.release(&pod);
            }
        }
        while state.throttle.waiting() > 0
            && let Some(leader) = self.passes_to(&state)
            && let Some(waker) = state.throttle.pop_waiting()
        {
            _ = waker.send(leader);
        }
        if state.throttle.waiting() == 0 {
            state.cold_since = None;
        }
    }

    fn may_fill(&self, state: &State, now: Instant) -> bool {
        state.throttle.limit == 0 || self.leader.may_fill_slots(now)
    }

    /// The gateway that this one passes its requests on to.
    fn passes_to(&self, state: &State) -> Option<Endpoint> {
        if state.throttle.limit == 0 { None } else { self.leader.other() }
    }
}

impl Admission {
    /// Waits for a slot.
    pub async fn pod(&mut self) -> Result<Endpoint, Refusal> {
        let pod = match &mut self.slot {
            Slot::QueueIsFull => return Err(Refusal::QUEUE_IS_FULL),
            Slot::Taken(pod) => return Ok(pod.clone()),
            Slot::Awaited(awaited) => awaited.await.map_err(|_| Refusal::REJECTED_FROM_QUEUE)?,
        };
        self.slot = Slot::Taken(pod.clone());
        Ok(pod)
    }

    /// Gives back the slot of a pod that could not be reached, and asks for another. Returns whether every pod
    /// has failed.
    pub fn try_again(&mut self) -> bool {
        let (now, mut state) = (Instant::now(), self.workload.state.lock());
        let Slot::Taken(pod) = &self.slot else { return false };
        state.throttle.release(pod);
        let is_leader = self.workload.leader.other().as_ref() == Some(pod);
        if is_leader {
            self.workload.leader.set_other(None);
        }
        let all_have_failed = !is_leader && state.throttle.refused(pod, now);
        self.slot = self.workload.take_or_wait(&mut state, self.place, true, now);
        self.workload.hand_out(state, now);
        all_have_failed
    }

    pub fn is_waiting(&self) -> bool {
        matches!(self.slot, Slot::Awaited(_))
    }

    pub fn current_pod(&self) -> Option<&Endpoint> {
        if let Slot::Taken(pod) = &self.slot { Some(pod) } else { None }
    }
}

impl Drop for Admission {
    fn drop(&mut self) {
        let (now, mut state) = (Instant::now(), self.workload.state.lock());
        // Slots are sent under the lock, so one that was sent has arrived by now.
        match &mut self.slot {
            Slot::QueueIsFull => {}
            Slot::Awaited(awaited) => {
                if let Ok(pod) = awaited.try_recv() {
                    state.throttle.release(&pod)
                }
            }
            Slot::Taken(pod) => state.throttle.release(pod),
        }
        state.throttle.leave(self.place, now);
        self.workload.hand_out(state, now);
    }
}
