//! Keeps each pending pod's condition, nomination and reservation in the API server in step with the engine.
//!
//! Only the latest status is written, and only if it differs from what is stored. Each write has the pod's
//! `resourceVersion` as a precondition, so the next one waits until the watch shows a newer version.

use rustc_hash::FxHashMap;

use super::output::{Call, Output, Timer};
use crate::{
    Time,
    model::{Condition, Name, Pod, Status},
    policy::Policy,
    protocol::{EngineEvent, Outcome, Write},
    schedule::{Job, diagnosis::Diagnosis},
    snapshot::{PodId, Snapshot},
    time::backoff,
};

#[derive(Default)]
pub struct StatusSync(FxHashMap<PodId, PodStatus>);

/// Every pending pod has one, and most are bound without a write, so what only a write needs is boxed.
#[derive(Default)]
struct PodStatus {
    /// The status that is yet to be written.
    wanted: Option<Box<Status>>,
    stored: Status,
    /// The `resourceVersion` that the last write had as its precondition.
    written_on: Option<Name>,
    in_flight: Option<Box<Status>>,
    /// A write whose outcome is unknown may yet replace what is stored.
    in_doubt: bool,
    failures: u32,
}

/// The `PodScheduled` condition for a job that gets no node. Only `Unschedulable` makes autoscalers add nodes.
pub fn condition_for(job: &Job, diagnosis: &Diagnosis, policy: Policy, snapshot: &Snapshot) -> Condition {
    let refused = job.ids().filter(|&id| snapshot.pod(id).pod.shape.refused.is_some()).count();
    if refused > 0 && job.tasks.len() - refused < job.needed {
        Condition::new(Condition::REQUESTS_REFUSED, &diagnosis.message)
    } else if diagnosis.is_at_limit || job.ids().any(|id| snapshot.pod(id).pod.shape.queue_refusal.is_some())
    {
        Condition::new(Condition::WAITING_FOR_QUEUE, &diagnosis.message)
    } else if policy.is_filler() {
        Condition::new(Condition::WAITING_FOR_ROOM, &diagnosis.message)
    } else {
        Condition::new(Condition::UNSCHEDULABLE, &diagnosis.with_autoscaler_hint())
    }
}

impl StatusSync {
    /// The watch has shown a pending pod, or a new version of it.
    pub fn seen(&mut self, id: PodId, pod: &Pod, out: &mut Output) {
        let status = self.0.entry(id).or_default();
        (status.stored, status.in_doubt) = (pod.status.clone(), false);
        status.queue_write(id, pod, out);
    }

    /// Has the pod's status show its present nomination or reservation, and this condition or else its last one.
    pub fn report(&mut self, id: PodId, condition: Option<Condition>, snapshot: &Snapshot, out: &mut Output) {
        let (Some(status), state) = (self.0.get_mut(&id), snapshot.pod(id)) else { return };
        // Whatever else keeps it or its gang waiting, no autoscaler should buy a node for a refused pod.
        let refusal =
            state.pod.shape.refused.as_ref().map(|why| Condition::new(Condition::REQUESTS_REFUSED, why));
        let last = || status.wanted.as_deref().unwrap_or(&status.stored).condition.clone();
        let condition = refusal.or(condition).or_else(last);
        let [nominated_node_name, reserved_node_name] =
            [state.place.nominated_to(), state.place.reserved_on()]
                .map(|node| Some(snapshot.node(node?).node.name.clone()));
        status.wanted = Some(Status { condition, nominated_node_name, reserved_node_name }.into());
        status.queue_write(id, &state.pod, out);
    }

    /// Has an assumed pod's status name its node, so that an autoscaler keeps that while the bind waits.
    pub fn report_assumed(&mut self, id: PodId, snapshot: &Snapshot, out: &mut Output) {
        let (Some(status), state) = (self.0.get_mut(&id), snapshot.pod(id)) else { return };
        let nominated_node_name = state.place.node().map(|node| snapshot.node(node).node.name.clone());
        status.wanted = Some(Status { nominated_node_name, ..status.stored.clone() }.into());
        status.queue_write(id, &state.pod, out);
    }

    /// Drops what is yet to be written, for a pod that is about to be bound.
    pub fn cancel(&mut self, id: PodId, out: &mut Output) {
        self.0.entry(id).and_modify(|status| status.wanted = None);
        out.calls.remove(&Call::Status(id));
        out.reports.remove(&Call::Status(id));
    }

    pub fn remove(&mut self, id: PodId, out: &mut Output) {
        self.cancel(id, out);
        self.0.remove(&id);
    }

    /// Whether the API server has the nomination that the pod has in the snapshot.
    pub fn has_stored_nomination(&self, id: PodId, snapshot: &Snapshot) -> bool {
        let Some((status, node)) = self.0.get(&id).zip(snapshot.pod(id).place.nominated_to()) else {
            return false;
        };
        status.stored.nominated_node_name.as_ref() == Some(&snapshot.node(node).node.name)
            && status.in_flight.is_none()
            && !status.in_doubt
    }

    /// The write for a [`Call::Status`], unless there is nothing to write on this version of the pod.
    pub fn take_write(&mut self, id: PodId, pod: &Pod) -> Option<Write> {
        let status = self.0.get_mut(&id)?;
        let wanted = status.wanted.clone()?;
        if status.in_flight.is_some() || status.written_on.as_ref() == Some(&pod.resource_version) {
            return None;
        }
        status.in_flight = Some(wanted.clone());
        status.written_on = Some(pod.resource_version.clone());
        let resource_version = pod.resource_version.clone();
        let (transition, was_reserved) =
            (status.stored.condition.is_none(), status.stored.reserved_node_name.is_some());
        Some(Write::Status { pod: pod.into(), resource_version, status: *wanted, transition, was_reserved })
    }

    pub fn write_ended(&mut self, id: PodId, pod: &Pod, outcome: Outcome, out: &mut Output, now: Time) {
        let Some(status) = self.0.get_mut(&id) else { return };
        let Some(written) = status.in_flight.take() else { return };
        let watch_is_behind = status.written_on.as_ref() == Some(&pod.resource_version);
        status.in_doubt |= watch_is_behind && matches!(outcome, Outcome::Unknown(_));
        if outcome == Outcome::Done {
            (status.failures, status.in_doubt) = (0, false);
            if let Some(condition) = written.condition.clone() {
                out.emit(EngineEvent::Reported { pod: pod.into(), condition });
            }
            if watch_is_behind {
                status.stored = *written;
            }
        } else if let Some(error) = outcome.into_error() {
            status.failures = status.failures.saturating_add(1);
            out.write_failed(pod, "status", error);
            out.timers.set(Timer::Report(id), now + backoff(status.failures));
        }
        status.queue_write(id, pod, out);
    }

    /// Allows another write on the same version, after one has failed.
    pub fn retry(&mut self, id: PodId, pod: &Pod, out: &mut Output) {
        if let Some(status) = self.0.get_mut(&id).filter(|status| status.in_flight.is_none()) {
            status.written_on = None;
            status.queue_write(id, pod, out);
        }
    }
}

impl PodStatus {
    fn queue_write(&mut self, id: PodId, pod: &Pod, out: &mut Output) {
        let (Some(wanted), None) = (&self.wanted, &self.in_flight) else { return };
        // Evictions may be waiting for a nomination. A condition alone can wait until there is slack.
        let is_urgent = wanted.nominated_node_name != self.stored.nominated_node_name
            || (self.in_doubt && wanted.nominated_node_name.is_some());
        if **wanted == self.stored && !self.in_doubt {
            self.wanted = None;
        } else if is_urgent {
            out.calls.push_for(Call::Status(id), pod);
        } else {
            out.reports.push_for(Call::Status(id), pod);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{fixtures::*, snapshot::Place};

    fn nominee() -> (StatusSync, Snapshot, PodId, Output) {
        let (mut sync, mut out, mut snapshot) = (StatusSync::default(), Output::default(), one_node(4));
        let id = add(&mut snapshot, pod("p", 1), Place::Nominated(NODE));
        sync.seen(id, &snapshot.pod(id).pod, &mut out);
        sync.report(id, None, &snapshot, &mut out);
        (sync, snapshot, id, out)
    }

    #[test]
    fn a_nomination_counts_as_stored_only_once_the_server_has_said_so() {
        let (mut sync, snapshot, id, mut out) = nominee();
        let pod = &snapshot.pod(id).pod;
        assert_eq!(out.calls.peek(|_| true), Some(Call::Status(id)));
        sync.take_write(id, pod).unwrap();
        assert!(!sync.has_stored_nomination(id, &snapshot));
        sync.write_ended(id, pod, Outcome::Done, &mut out, at(0));
        assert!(sync.has_stored_nomination(id, &snapshot));
    }

    #[test]
    fn a_failed_write_is_repeated_only_after_its_back_off() {
        let (mut sync, snapshot, id, mut out) = nominee();
        let pod = &snapshot.pod(id).pod;
        let write = sync.take_write(id, pod);
        sync.write_ended(id, pod, Outcome::Unknown("timed out".into()), &mut out, at(0));
        assert_eq!((sync.take_write(id, pod), out.timers.next_due()), (None, Some(at(1))));
        sync.retry(id, pod, &mut out);
        assert_eq!(sync.take_write(id, pod), write);
    }
}
