//! Time as a value, so that every decision can be replayed.

use std::{ops::Add, time::Duration};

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
