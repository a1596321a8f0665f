//! Time as a value, so that every decision can be replayed.

use std::{cmp::Reverse, fmt, hash::Hash, ops::Add, time::Duration};

use jiff::Timestamp;
use priority_queue::PriorityQueue;
use rustc_hash::FxBuildHasher;

/// Milliseconds since the Unix epoch. Arithmetic saturates, since objects can carry any timestamp.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(i64);

impl Time {
    pub const fn from_millis(millis: i64) -> Self {
        Self(millis)
    }

    pub const fn as_millis(self) -> i64 {
        self.0
    }

    /// Zero if `earlier` is in fact later.
    pub fn since(self, earlier: Time) -> Duration {
        Duration::from_millis(u64::try_from(self.0.saturating_sub(earlier.0)).unwrap_or(0))
    }
}

/// RFC 3339, to the second.
impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.0}", Timestamp::from_millisecond(self.0).unwrap_or(Timestamp::MAX))
    }
}

impl Add<Duration> for Time {
    type Output = Time;

    fn add(self, span: Duration) -> Time {
        Time(self.0.saturating_add(i64::try_from(span.as_millis()).unwrap_or(i64::MAX)))
    }
}

/// The wait after this many failures in a row: 1 s, doubling up to 10 s, as in kube-scheduler.
pub(crate) fn backoff(failures: u32) -> Duration {
    Duration::from_secs((1 << failures.saturating_sub(1).min(4)).min(10))
}

/// At most one deadline for each key. The key breaks ties, so that runs repeat.
pub(crate) struct Timers<K>(PriorityQueue<K, Reverse<(Time, K)>, FxBuildHasher>);

impl<K: Clone + Ord + Hash> Default for Timers<K> {
    fn default() -> Self {
        Self(PriorityQueue::default())
    }
}

impl<K: Clone + Ord + Hash> Timers<K> {
    pub fn set(&mut self, key: K, due: Time) {
        self.0.push(key.clone(), Reverse((due, key)));
    }

    pub fn set_if_sooner(&mut self, key: K, due: Time) {
        self.0.push_increase(key.clone(), Reverse((due, key)));
    }

    pub fn cancel(&mut self, key: K) {
        self.0.remove(&key);
    }

    pub fn pop_due(&mut self, now: Time) -> Option<K> {
        self.0.pop_if(|_, Reverse((due, _))| *due <= now).map(|(key, _)| key)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn next_due(&self) -> Option<Time> {
        self.0.peek().map(|(_, Reverse((due, _)))| *due)
    }
}
