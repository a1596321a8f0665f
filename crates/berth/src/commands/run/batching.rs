//! Takes replies in batches while the API server is busy.
//!
//! Replies come one by one, and a thread that wakes for each spends most of its time refilling the
//! processor's caches. While many requests wait at the server, a short nap leaves it no less to do.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

/// With fewer requests in flight, a nap could leave the server idle.
const BUSY: u32 = 16;
/// A nap is this share of a round trip, so it costs a fast server no more than a slow one.
const NAPS_PER_ROUND_TRIP: u32 = 3;
const LONGEST_NAP: Duration = Duration::from_millis(15);

#[derive(Clone, Default)]
pub struct Batching(Arc<Traffic>);

#[derive(Default)]
struct Traffic {
    in_flight: AtomicU32,
    /// A moving average, in which the latest request counts for an eighth.
    round_trip_micros: AtomicU32,
}

/// A request, until this is dropped.
struct Flight {
    traffic: Arc<Traffic>,
    started: Instant,
}

impl Batching {
    /// Counts the request as in flight from now until it ends.
    pub fn time<F: Future>(&self, request: F) -> impl Future<Output = F::Output> + use<F> {
        let flight = self.take_off();
        async move {
            let _flight = flight;
            request.await
        }
    }

    fn take_off(&self) -> Flight {
        self.0.in_flight.fetch_add(1, Relaxed);
        Flight { traffic: self.0.clone(), started: Instant::now() }
    }

    /// How long to nap when the thread has run out of work.
    pub fn nap(&self) -> Option<Duration> {
        let round_trip = Duration::from_micros(self.0.round_trip_micros.load(Relaxed).into());
        (self.0.in_flight.load(Relaxed) >= BUSY).then(|| (round_trip / NAPS_PER_ROUND_TRIP).min(LONGEST_NAP))
    }
}

impl Drop for Flight {
    fn drop(&mut self) {
        let Traffic { in_flight, round_trip_micros } = &*self.traffic;
        let took = u32::try_from(self.started.elapsed().as_micros()).unwrap_or(u32::MAX);
        round_trip_micros.store(round_trip_micros.load(Relaxed) / 8 * 7 + took / 8, Relaxed);
        in_flight.fetch_sub(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_naps_only_while_many_requests_are_in_flight() {
        let batching = Batching::default();
        batching.0.round_trip_micros.store(u32::MAX, Relaxed);
        let mut flights: Vec<_> = (0..BUSY).map(|_| batching.take_off()).collect();
        assert_eq!(batching.nap(), Some(LONGEST_NAP));
        flights.pop();
        assert_eq!(batching.nap(), None);
    }
}
