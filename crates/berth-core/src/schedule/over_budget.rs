//! What becomes of a job that uses up its budget of work, and of its namespace.

use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::{Time, model::Name, work_budget::STEPS_PER_DECISION};

/// The waits after the first times. Later ones end with the periodic retry of all waiting pods.
const BACKOFF: [Duration; 2] = [Duration::from_secs(10), Duration::from_secs(60)];
/// For this long, a namespace's jobs get a twentieth of the budget, so that a thousand costly pods are not a thousand
/// times the stall. That is over by the time of the job's own first retry, and ordinary jobs need far less.
const RATIONED: Duration = Duration::from_secs(9);

/// Until when each namespace is rationed.
#[derive(Default)]
pub struct Rations(FxHashMap<Name, Time>);

impl Rations {
    pub fn steps_for(&mut self, namespace: &Name, now: Time) -> usize {
        self.0.retain(|_, until| now < *until);
        if self.0.contains_key(namespace) { STEPS_PER_DECISION / 20 } else { STEPS_PER_DECISION }
    }

    pub fn ration(&mut self, namespace: Name, now: Time) {
        self.0.entry(namespace).or_insert(now + RATIONED);
    }
}

/// When to try a job again that has run out this many `times` before.
pub fn retry(times: u32, now: Time) -> Option<Time> {
    BACKOFF.get(times as usize).map(|&wait| now + wait)
}
