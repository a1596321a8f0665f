//! The wait of a new leader for its predecessor's last binds. The API server checks no capacity, so a
//! bind that lands unseen would overcommit the room that the new leader gives to another pod.

use std::time::{Duration, Instant};

/// A list shows the cluster as it was when it began, and the watch then has to catch up.
pub const CATCH_UP: Duration = Duration::from_millis(500);
/// How much longer binds that keep landing, or a watch that is behind, can make the hold.
const LONGEST_EXTENSION: Duration = Duration::from_secs(10);

#[derive(Debug, PartialEq)]
pub enum StartupHold {
    /// The predecessor saw all its binds land, and had seen pods up to this version.
    ForVersion { version: u64, limit: Instant },
    /// The predecessor did not hand over, so the hold lasts until no bind has landed for the `quiet` period.
    ForQuiet { quiet: Duration, until: Instant, limit: Instant },
}

impl StartupHold {
    /// For a lead that began at `since`, with the watches in sync from `now`.
    pub fn new(handover: Option<u64>, quiet: Duration, since: Instant, now: Instant) -> Self {
        let until = (since + quiet).max(now + CATCH_UP.min(quiet));
        match handover {
            Some(version) => Self::ForVersion { version, limit: now + LONGEST_EXTENSION },
            None => Self::ForQuiet { quiet, until, limit: until + LONGEST_EXTENSION },
        }
    }

    /// A pod of ours has been bound by somebody else.
    pub fn bind_landed(&mut self, now: Instant) {
        if let Self::ForQuiet { quiet, until, limit } = self {
            *until = (now + *quiet).clamp(*until, *limit);
        }
    }

    /// When to look again, or `None` if the hold is over. `newest` gives the newest version of any pod.
    pub fn lasts_until(&self, newest: impl FnOnce() -> u64, now: Instant) -> Option<Instant> {
        match *self {
            Self::ForVersion { version, limit } => (now < limit && newest() < version).then_some(limit),
            Self::ForQuiet { until, .. } => (now < until).then_some(until),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn each_late_bind_starts_the_quiet_again_up_to_a_limit() {
        let start = Instant::now();
        let mut hold = StartupHold::new(None, 2 * SECOND, start, start);
        assert_eq!(hold.lasts_until(|| 0, start), Some(start + 2 * SECOND));
        hold.bind_landed(start + SECOND);
        assert_eq!(hold.lasts_until(|| 0, start), Some(start + 3 * SECOND));
        (2..12).for_each(|second| hold.bind_landed(start + second * SECOND));
        assert_eq!(hold.lasts_until(|| 0, start + 12 * SECOND), None);
    }

    #[test]
    fn a_long_list_still_leaves_the_watch_time_to_catch_up() {
        let (start, synced) = (Instant::now(), Instant::now() + 30 * SECOND);
        assert_eq!(
            StartupHold::new(None, 2 * SECOND, start, synced).lasts_until(|| 0, synced),
            Some(synced + CATCH_UP)
        );
    }

    #[test]
    fn after_a_handover_the_hold_ends_as_soon_as_the_watch_has_caught_up() {
        let start = Instant::now();
        let hold = StartupHold::new(Some(40), 2 * SECOND, start, start);
        assert!(hold.lasts_until(|| 39, start + 5 * SECOND).is_some());
        assert_eq!(hold.lasts_until(|| 40, start), None);
    }
}
