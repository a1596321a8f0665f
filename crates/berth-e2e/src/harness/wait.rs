//! Assertions that poll.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

/// The timeout of every wait. It is long enough for a loaded machine, and only a failing test reaches it.
pub const PATIENCE: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(50);

/// Waits until `find` finds something.
#[track_caller]
pub fn wait_for<T>(what: &str, mut find: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(found) = find() {
            return found;
        }
        assert!(Instant::now() < deadline, "expected within {PATIENCE:?}: {what}");
        sleep(POLL);
    }
}

/// Waits until something is true.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

/// Checks that something stays true for longer than a scheduler's first back-off.
#[track_caller]
pub fn consistently(what: &str, mut holds: impl FnMut() -> bool) {
    let end = Instant::now() + Duration::from_secs(2);
    loop {
        assert!(holds(), "expected all along: {what}");
        if Instant::now() > end {
            return;
        }
        sleep(POLL);
    }
}
