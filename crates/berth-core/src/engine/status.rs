//! Keeps a pending pod's condition and nomination in the API server in step with the engine.
//!
//! Only the latest wish is written, and only if it differs from what is stored. Each write names the
//! version that it changes, so after one the next waits for the watch to show a newer version.

use super::{Engine, InFlight, Note, Outcome, Timer, Write, WriteId};
use crate::{
    Time,
    model::{Condition, Name, Status},
    snapshot::PodId,
    time::backoff,
};

/// One pod's status, on its way to the API server.
#[derive(Default)]
pub(super) struct Report {
    /// What is yet to be written.
    wanted: Option<Status>,
    stored: Status,
    /// The version on which a write has been spent.
    spent: Option<Name>,
    in_flight: bool,
    /// A write whose outcome is unknown may yet replace what is stored.
    in_doubt: bool,
    failures: u32,
}

impl Report {
    pub fn cancel(&mut self) {
        self.wanted = None;
    }

    pub fn has_stored_nomination(&self, node: &Name) -> bool {
        self.stored.nominated_node_name.as_ref() == Some(node) && !self.in_flight && !self.in_doubt
    }
}

impl Engine {
    /// The next condition to write. These can wait until binds and evictions leave room.
    pub fn poll_report(&mut self) -> Option<(WriteId, Write)> {
        while let Some(id) = self.reports.pop_first() {
            if let Some(write) = self.status_write(id) {
                return Some(write);
            }
        }
        None
    }

    /// Has the pod's status show its present nomination, and this condition or else its last one.
    pub(super) fn report(&mut self, id: PodId, condition: Option<Condition>) {
        let Some(pending) = self.pending.get_mut(&id) else { return };
        let report = &mut pending.report;
        // Whatever else keeps it or its gang waiting, no autoscaler should buy a node for a refused pod.
        let refused = self.snapshot.pod(id).pod.shape.refused.as_ref();
        let refusal = refused.map(|why| Condition::new(Condition::REQUESTS_REFUSED, why));
        let condition = refusal
            .or(condition)
            .or_else(|| report.wanted.as_ref().unwrap_or(&report.stored).condition.clone());
        let node = self.snapshot.pod(id).place.nominated_to();
        let nominated_node_name = node.map(|node| self.snapshot.node(node).node.name.clone());
        report.wanted = Some(Status { condition, nominated_node_name });
        self.flush(id);
    }

    /// The watch has shown a new version of the pod.
    pub(super) fn status_seen(&mut self, id: PodId) {
        if let Some(pending) = self.pending.get_mut(&id) {
            pending.report.stored = self.snapshot.pod(id).pod.status.clone();
            pending.report.in_doubt = false;
            self.flush(id);
        }
    }

    pub(super) fn status_ended(&mut self, id: PodId, written: Status, outcome: Outcome, now: Time) {
        let Some(pending) = self.pending.get_mut(&id) else { return };
        let (report, pod) = (&mut pending.report, &self.snapshot.pod(id).pod);
        let watch_is_behind = report.spent.as_ref() == Some(&pod.resource_version);
        report.in_flight = false;
        report.in_doubt |= watch_is_behind && matches!(outcome, Outcome::Unknown(_));
        match outcome {
            Outcome::Done => {
                report.failures = 0;
                report.in_doubt = false;
                let note = |condition| Note::Reported { pod: pod.into(), condition };
                self.notes.extend(written.condition.clone().map(note));
                if watch_is_behind {
                    report.stored = written;
                }
            }
            Outcome::Gone | Outcome::Conflict => {}
            Outcome::Refused(error) | Outcome::Throttled(error) | Outcome::Unknown(error) => {
                report.failures = report.failures.saturating_add(1);
                let retry = now + backoff(report.failures);
                self.notes.push_back(Note::Failed { pod: pod.into(), write: "status", error });
                self.set_timer(Timer::Report(id), retry);
            }
        }
        self.flush(id);
    }

    pub(super) fn retry_report(&mut self, id: PodId) {
        if let Some(pending) = self.pending.get_mut(&id).filter(|pending| !pending.report.in_flight) {
            pending.report.spent = None;
            self.flush(id);
        }
    }

    /// Takes the next step towards the wanted status.
    fn flush(&mut self, id: PodId) {
        let Some(pending) = self.pending.get_mut(&id) else { return };
        let report = &mut pending.report;
        let Some(wanted) = report.wanted.as_ref().filter(|_| !report.in_flight) else { return };
        // Evictions that wait for this nomination are sent by the pod's next attempt.
        if pending.holds_evictions
            && wanted.nominated_node_name.as_ref().is_some_and(|node| report.has_stored_nomination(node))
        {
            self.queue.activate(id);
        }
        if *wanted == report.stored && !report.in_doubt {
            report.wanted = None;
        } else if wanted.nominated_node_name == report.stored.nominated_node_name && !pending.holds_evictions
        {
            // A condition alone can wait for slack.
            self.reports.insert(id);
        } else {
            let write = self.status_write(id);
            self.writes.extend(write);
        }
    }

    fn status_write(&mut self, id: PodId) -> Option<(WriteId, Write)> {
        let report = &mut self.pending.get_mut(&id)?.report;
        let pod = &self.snapshot.pod(id).pod;
        let status = report.wanted.clone()?;
        if report.in_flight || report.spent.as_ref() == Some(&pod.resource_version) {
            return None;
        }
        report.in_flight = true;
        report.spent = Some(pod.resource_version.clone());
        let write = Write::Status {
            pod: pod.into(),
            resource_version: pod.resource_version.clone(),
            status: status.clone(),
            transition: report.stored.condition.is_none(),
        };
        Some((self.track(InFlight::Status(id, status)), write))
    }
}
