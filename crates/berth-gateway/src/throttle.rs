//! One Deployment's slots, the queue for them, and the count of its requests.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use crate::scaler::Load;

/// How long a pod that has refused a connection is avoided, if there is another.
const EJECTION_TIME: Duration = Duration::from_secs(1);

/// `P` stands for a pod, and `W` wakes a request that waits.
///
/// A request [`arrive`](Self::arrive)s, [`take`](Self::take)s a slot or [`wait`](Self::wait)s for one,
/// [`release`](Self::release)s it, and [`leave`](Self::leave)s. After anything that may have freed a slot,
/// call [`next_in_line`](Self::next_in_line) until it yields nothing.
pub struct Throttle<P, W> {
    /// The most requests that one pod is sent at once. 0 means no limit.
    pub limit: usize,
    pub queue_length: usize,
    pub replicas: Vec<Replica<P>>,
    /// The waiting requests, by their place in the order of arrival.
    queue: BTreeMap<u64, W>,
    arrivals: u64,
    meter: Meter,
}

pub struct Replica<P> {
    pub pod: P,
    pub in_flight: usize,
    /// The requests that other gateways have reported for it. They count towards the limit.
    pub elsewhere: usize,
    pub is_ready: bool,
    /// It gets no new request, because it is about to be scaled away.
    pub is_draining: bool,
    refused_at: Option<Instant>,
}

/// Sums the concurrency over time.
struct Meter {
    concurrency: usize,
    changed: Instant,
    /// When the present reading began.
    began: Instant,
    request_seconds: f64,
    arrivals_before: u64,
}

impl<P> Replica<P> {
    pub fn new(pod: P) -> Self {
        Self { pod, in_flight: 0, elsewhere: 0, is_ready: false, is_draining: false, refused_at: None }
    }

    fn is_available(&self) -> bool {
        self.is_ready && !self.is_draining
    }

    fn is_ejected(&self, now: Instant) -> bool {
        self.refused_at.is_some_and(|at| now < at + EJECTION_TIME)
    }
}

impl<P: Clone + PartialEq, W> Throttle<P, W> {
    pub fn new(now: Instant) -> Self {
        let meter =
            Meter { concurrency: 0, changed: now, began: now, request_seconds: 0.0, arrivals_before: 0 };
        Self { limit: 0, queue_length: 0, replicas: Vec::new(), queue: BTreeMap::new(), arrivals: 0, meter }
    }

    /// Returns the request's place in line.
    pub fn arrive(&mut self, now: Instant) -> u64 {
        self.meter.catch_up(now);
        self.meter.concurrency += 1;
        self.arrivals += 1;
        self.arrivals
    }

    /// Takes a slot, unless an earlier request waits.
    pub fn take(&mut self, place: u64, now: Instant) -> Option<P> {
        if self.queue.first_key_value().is_some_and(|(&first, _)| first < place) {
            return None;
        }
        self.least_busy(place, now)
    }

    /// Returns false if the queue is full. A request that had a slot before keeps its place, and is never refused.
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

    /// Takes the request that has waited longest out of the queue, with no slot.
    pub fn pop_waiting(&mut self) -> Option<W> {
        self.queue.pop_first().map(|(_, waker)| waker)
    }

    pub fn release(&mut self, pod: &P) {
        if let Some(replica) = self.replica(pod) {
            replica.in_flight = replica.in_flight.saturating_sub(1);
        }
    }

    /// Notes that a pod has refused a connection. Returns whether every available pod has done so lately.
    pub fn refused(&mut self, pod: &P, now: Instant) -> bool {
        if let Some(replica) = self.replica(pod) {
            replica.refused_at = Some(now);
        }
        self.has_available_replica() && self.all_are_ejected(now)
    }

    pub fn leave(&mut self, place: u64, now: Instant) {
        self.queue.remove(&place);
        self.meter.catch_up(now);
        self.meter.concurrency = self.meter.concurrency.saturating_sub(1);
    }

    pub fn reject_waiting(&mut self) {
        self.queue.clear();
    }

    pub fn waiting(&self) -> usize {
        self.queue.len()
    }

    pub fn concurrency(&self) -> usize {
        self.meter.concurrency
    }

    pub fn has_available_replica(&self) -> bool {
        self.replicas.iter().any(Replica::is_available)
    }

    /// The load since the last call.
    pub fn take_load(&mut self, now: Instant) -> Load {
        let meter = &mut self.meter;
        meter.catch_up(now);
        // A shorter reading would make a single arrival seem a flood.
        let seconds = now.duration_since(std::mem::replace(&mut meter.began, now)).as_secs_f64().max(0.5);
        let arrivals = self.arrivals - std::mem::replace(&mut meter.arrivals_before, self.arrivals);
        let concurrency = std::mem::take(&mut meter.request_seconds) / seconds;
        Load { concurrency, per_second: arrivals as f64 / seconds }
    }

    /// Takes a slot of the least busy pod. Ties go round robin.
    fn least_busy(&mut self, place: u64, now: Instant) -> Option<P> {
        let (count, all_ejected) = (self.replicas.len(), self.all_are_ejected(now));
        let has_slot = |replica: &Replica<P>| {
            replica.is_available()
                && (all_ejected || !replica.is_ejected(now))
                && (self.limit == 0 || replica.in_flight.saturating_add(replica.elsewhere) < self.limit)
        };
        let in_turn = (0..count).map(|step| (place as usize % count + step) % count);
        let index = in_turn
            .filter(|&index| has_slot(&self.replicas[index]))
            .min_by_key(|&index| self.replicas[index].in_flight)?;
        self.replicas[index].in_flight += 1;
        Some(self.replicas[index].pod.clone())
    }

    fn all_are_ejected(&self, now: Instant) -> bool {
        self.replicas.iter().filter(|replica| replica.is_available()).all(|replica| replica.is_ejected(now))
    }

    fn replica(&mut self, pod: &P) -> Option<&mut Replica<P>> {
        self.replicas.iter_mut().find(|replica| replica.pod == *pod)
    }
}

impl Meter {
    fn catch_up(&mut self, now: Instant) {
        self.request_seconds += self.concurrency as f64 * now.duration_since(self.changed).as_secs_f64();
        self.changed = self.changed.max(now);
    }
}
