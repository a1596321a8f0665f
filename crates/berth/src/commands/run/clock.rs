//! The engine's time.

use std::time::Instant;

use berth_core::Time;

/// The wall clock as it was at the start, advanced by the monotonic one, so that it never goes back.
pub struct Clock {
    origin: Time,
    started: Instant,
}

impl Clock {
    pub fn start() -> Self {
        Self { origin: Time::from_millis(jiff::Timestamp::now().as_millisecond()), started: Instant::now() }
    }

    pub fn now(&self) -> Time {
        self.origin + self.started.elapsed()
    }
}
