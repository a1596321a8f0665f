//! Writes each Queue's status. It is for people, so it may lag, and it is never read back.

use std::time::Duration;

use rustc_hash::FxHashMap;

use super::output::{Call, Output, Timer};
use crate::{
    Time, Write,
    model::{Name, QueueReport},
    snapshot::Snapshot,
};

/// The queues are looked at this long after a change, so that a burst of pods comes to one write.
const DELAY: Duration = Duration::from_secs(2);
/// The shortest time between two writes to one Queue.
const INTERVAL: Duration = Duration::from_secs(10);
const MAX_WRITES_AT_ONCE: usize = 20;

#[derive(Default)]
pub struct QueueStatus(FxHashMap<Name, Written>);

#[derive(Default)]
struct Written {
    /// `None` if the write has failed.
    report: Option<QueueReport>,
    next_at: Time,
}

impl QueueStatus {
    /// Has the queues reviewed soon, if there are any.
    pub fn may_have_changed(&self, snapshot: &Snapshot, out: &mut Output, now: Time) {
        if !snapshot.queues.specs.is_empty() || !self.0.is_empty() {
            out.timers.set_if_sooner(Timer::QueueStatus, now + DELAY);
        }
    }

    /// Queues the writes that are due, those that have waited longest first.
    pub fn review(&mut self, snapshot: &Snapshot, out: &mut Output, now: Time) {
        self.0.retain(|name, _| snapshot.queues.specs.contains_key(name));
        let mut changed: Vec<_> = snapshot.queue_reports().collect();
        changed.retain(|report| self.0.get(&report.name).is_none_or(|it| it.report.as_ref() != Some(report)));
        changed.sort_by_key(|report| self.0.get(&report.name).map(|written| written.next_at));
        for (position, report) in changed.into_iter().enumerate() {
            let next_at = self.0.get(&report.name).map_or(now, |written| written.next_at);
            if position == MAX_WRITES_AT_ONCE || next_at > now {
                return out.timers.set(Timer::QueueStatus, next_at.max(now + DELAY));
            }
            out.reports.push(Call::QueueStatus(report.name.clone()), &Name::default(), 0);
            self.0.insert(report.name.clone(), Written { report: Some(report), next_at: now + INTERVAL });
        }
    }

    /// The write for a [`Call::QueueStatus`], unless the Queue has gone.
    pub fn write(&self, name: &Name) -> Option<Write> {
        Some(Write::QueueStatus(Box::new(self.0.get(name)?.report.clone()?)))
    }

    pub fn write_failed(&mut self, name: &Name, out: &mut Output, now: Time) {
        self.0.entry(name.clone()).and_modify(|written| written.report = None);
        out.timers.set_if_sooner(Timer::QueueStatus, now + INTERVAL);
    }
}
