//! One Deployment's slots, the queue for them, and the count of its requests.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use crate::scaler::Load;

/// How long a pod that has refused a connection is avoided, if there is another.
const SHUNNED: Duration = Duration::from_secs(1);

/// `P` stands for a pod, and `W` wakes a request that waits.
///
/// A request [`arrive`](Self::arrive)s, [`take`](Self::take)s a slot or [`wait`](Self::wait)s for one,
/// [`release`](Self::release)s it, and [`leave`](Self::leave)s. After anything that may have freed a slot,
/// call [`next_in_line`](Self::next_in_line) until it yields nothing.
pub struct Throttle<P, W> {
    /// For each pod. 0 is none.
    pub limit: usize,
    pub queue_length: usize,
    pub replicas: Vec<Replica<P>>,
    /// By the order of arrival.
    queue: BTreeMap<u64, W>,
    arrivals: u64,
    meter: Meter,
}

pub struct Replica<P> {
    pub pod: P,
    pub in_flight: usize,
    pub is_ready: bool,
    /// It is about to be scaled away.
    pub is_withheld: bool,
    refused_at: Option<Instant>,
}

struct Meter {
    present: usize,
    changed: Instant,
    /// Of the present reading.
    began: Instant,
    request_seconds: f64,
    arrivals_before: u64,
}

impl<P> Replica<P> {
    pub fn new(pod: P) -> Self {
        Self { pod, in_flight: 0, is_ready: false, is_withheld: false, refused_at: None }
    }

    fn is_open(&self) -> bool {
        self.is_ready && !self.is_withheld
    }

    fn is_shunned(&self, now: Instant) -> bool {
        self.refused_at.is_some_and(|at| now < at + SHUNNED)
    }
}

impl<P: Clone + PartialEq, W> Throttle<P, W> {
    pub fn new(now: Instant) -> Self {
        let meter = Meter { present: 0, changed: now, began: now, request_seconds: 0.0, arrivals_before: 0 };
        Self { limit: 0, queue_length: 0, replicas: Vec::new(), queue: BTreeMap::new(), arrivals: 0, meter }
    }

    /// Returns the request's place in line.
    pub fn arrive(&mut self, now: Instant) -> u64 {
        self.meter.catch_up(now);
        self.meter.present += 1;
        self.arrivals += 1;
        self.arrivals
    }

    /// A slot, unless an earlier request waits.
    pub fn take(&mut self, place: u64, now: Instant) -> Option<P> {
        if self.queue.first_key_value().is_some_and(|(&first, _)| first < place) {
            return None;
        }
        self.least_busy(place, now)
    }

    /// False if the queue is full. A request that had a slot before keeps its place, and is never turned away.
    pub fn wait(&mut self, place: u64, waker: W, has_had_slot: bool) -> bool {
        let has_room = has_had_slot || self.queue.len() < self.queue_length;
        if has_room {
            self.queue.insert(place, waker);
        }
        has_room
    }

    pub fn next_in_line(&mut self, now: Instant) -> Option<(W, P)> {
        let pod = self.least_busy(*self.queue.first_key_value()?.0, now)?;
        Some((self.queue.pop_first()?.1, pod))
    }

    pub fn release(&mut self, pod: &P) {
        self.replica(pod)
            .into_iter()
            .for_each(|replica| replica.in_flight = replica.in_flight.saturating_sub(1));
    }

    /// A pod has not taken a connection. Returns whether no pod is left that might.
    pub fn refused(&mut self, pod: &P, now: Instant) -> bool {
        self.replica(pod).into_iter().for_each(|replica| replica.refused_at = Some(now));
        self.has_open_replica() && self.all_are_shunned(now)
    }

    pub fn leave(&mut self, place: u64, now: Instant) {
        self.queue.remove(&place);
        self.meter.catch_up(now);
        self.meter.present = self.meter.present.saturating_sub(1);
    }

    pub fn turn_the_queue_away(&mut self) {
        self.queue.clear();
    }

    pub fn waiting(&self) -> usize {
        self.queue.len()
    }

    pub fn present(&self) -> usize {
        self.meter.present
    }

    pub fn has_open_replica(&self) -> bool {
        self.replicas.iter().any(Replica::is_open)
    }

    /// Since the last call.
    pub fn take_load(&mut self, now: Instant) -> Load {
        let meter = &mut self.meter;
        meter.catch_up(now);
        // A shorter reading would make a single arrival seem a flood.
        let seconds = now.duration_since(std::mem::replace(&mut meter.began, now)).as_secs_f64().max(0.5);
        let arrivals = self.arrivals - std::mem::replace(&mut meter.arrivals_before, self.arrivals);
        let concurrency = std::mem::take(&mut meter.request_seconds) / seconds;
        Load { concurrency, per_second: arrivals as f64 / seconds }
    }

    /// Among equals, each request starts at another.
    fn least_busy(&mut self, place: u64, now: Instant) -> Option<P> {
        let (count, is_desperate) = (self.replicas.len(), self.all_are_shunned(now));
        let has_slot = |replica: &Replica<P>| {
            replica.is_open()
                && (is_desperate || !replica.is_shunned(now))
                && (self.limit == 0 || replica.in_flight < self.limit)
        };
        let in_turn = (0..count).map(|step| (place as usize % count + step) % count);
        let index = in_turn
            .filter(|&index| has_slot(&self.replicas[index]))
            .min_by_key(|&index| self.replicas[index].in_flight)?;
        self.replicas[index].in_flight += 1;
        Some(self.replicas[index].pod.clone())
    }

    fn all_are_shunned(&self, now: Instant) -> bool {
        self.replicas.iter().filter(|replica| replica.is_open()).all(|replica| replica.is_shunned(now))
    }

    fn replica(&mut self, pod: &P) -> Option<&mut Replica<P>> {
        self.replicas.iter_mut().find(|replica| replica.pod == *pod)
    }
}

impl Meter {
    fn catch_up(&mut self, now: Instant) {
        self.request_seconds += self.present as f64 * now.duration_since(self.changed).as_secs_f64();
        self.changed = self.changed.max(now);
    }
}
