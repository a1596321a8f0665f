//! Between the decision and the bind, for a pod with [`Need`]s. It holds its room meanwhile, and the
//! queue goes on without it.

use std::time::Duration;

use super::{Engine, InFlight, Note, Outcome, Timer, Write};
use crate::{
    Time,
    filter::{self, Site},
    model::Name,
    need::{Need, Progress},
    snapshot::PodId,
};

/// As long as kube-scheduler waits for a volume.
const TIMEOUT: Duration = Duration::from_secs(600);
/// How often a waiting pod's node is looked at, and a write with an unknown outcome is sent again.
const RECHECK: Duration = Duration::from_secs(2);

/// How far the pods that are bound together have come.
enum Cohort {
    Ready,
    Waiting,
    /// One of them has lost its place.
    Broken,
}

impl Engine {
    /// Takes the next step for each need, and binds the pod once all are met.
    pub(super) fn prepare(&mut self, id: PodId, now: Time) {
        let Some(binding) = self.binding_mut(id).filter(|binding| binding.preparing) else { return };
        let (needs, node, deadline) =
            (binding.needs.clone(), binding.node.clone(), binding.decided + TIMEOUT);
        let (mut ready, mut writes) = (true, Vec::new());
        for need in &needs {
            match need.progress(&self.snapshot, &node) {
                Progress::Ready => continue,
                Progress::Wait => {}
                Progress::Write(write) => writes.push(*write),
                Progress::Broken(why) => return self.stop_preparing(id, why, now),
            }
            ready = false;
        }
        // A volume that is half made can confuse the other filters, so they wait for the end.
        let suitable = match ready {
            true => self.still_fits(id),
            false => self.judge_afresh(id, |pod, site: &Site| filter::check_local(&pod.shape, site).is_ok()),
        };
        if !suitable {
            return self.stop_preparing(id, format!("node {node} no longer suits the pod"), now);
        }
        match self.tell_cohort(id, ready, now) {
            Cohort::Ready => self.send_bind(id),
            Cohort::Broken => {
                self.stop_preparing(id, "another member of its gang has lost its place".into(), now)
            }
            Cohort::Waiting if now >= deadline => {
                self.stop_preparing(id, format!("its claims were not ready within {TIMEOUT:?}"), now);
            }
            Cohort::Waiting => {
                writes.into_iter().for_each(|write| self.send_once(id, write));
                self.set_timer(Timer::Prepare(id), now + RECHECK);
            }
        }
    }

    /// Records whether the pod's needs are `met`. If it was the last that the others waited for, wakes them.
    fn tell_cohort(&mut self, id: PodId, met: bool, now: Time) -> Cohort {
        let Some(binding) = self.binding_mut(id) else { return Cohort::Broken };
        let (was_met, cohort) = (std::mem::replace(&mut binding.met, met), binding.cohort.clone());
        let node_of = |other: PodId| self.snapshot.get_pod(other)?.place.resident_on();
        if cohort.iter().any(|&other| node_of(other).is_none()) {
            return Cohort::Broken;
        }
        if !cohort.iter().all(|&other| self.binding_mut(other).is_none_or(|binding| binding.met)) {
            return Cohort::Waiting;
        }
        if !was_met {
            cohort.iter().for_each(|&other| self.set_timer(Timer::Prepare(other), now));
        }
        Cohort::Ready
    }

    fn send_once(&mut self, id: PodId, write: Write) {
        if let Some(binding) = self.binding_mut(id).filter(|binding| !binding.sent.contains(&write)) {
            binding.sent.push(write.clone());
            self.send(write.clone(), InFlight::Prepare(id, Box::new(write)));
        }
    }

    pub(super) fn prepare_write_ended(&mut self, id: PodId, write: &Write, outcome: Outcome, now: Time) {
        let Some(binding) = self.binding_mut(id).filter(|binding| binding.preparing) else { return };
        let (error, in_doubt) = match outcome {
            // The watch will show what came of it.
            Outcome::Done | Outcome::Conflict | Outcome::Gone => return,
            Outcome::Unknown(error) => (error, true),
            Outcome::Refused(error) | Outcome::Throttled(error) => (error, false),
        };
        binding.sent.retain(|sent| sent != write);
        if in_doubt {
            binding.doubt(now);
        }
        if binding.is_in_doubt(now) {
            self.notes.push_back(Note::Failed { pod: self.pod_ref(id), write: "claim", error });
        } else {
            self.stop_preparing(id, error, now);
        }
    }

    pub(super) fn stop_preparing(&mut self, id: PodId, error: String, now: Time) {
        self.notes.push_back(Note::Failed { pod: self.pod_ref(id), write: "claim", error: error.clone() });
        if let Some(pending) = self.pending.get_mut(&id) {
            pending.failures = pending.failures.saturating_add(1);
        }
        self.abandon_bind(id, &error, now);
    }

    /// Has every pod that waits for a need look again.
    pub(super) fn claims_changed(&mut self, now: Time) {
        for id in self.preparing.clone() {
            self.set_timer(Timer::Prepare(id), now);
        }
    }

    pub(super) fn reserve(&mut self, needs: &[Need], node: &Name, sign: i32) {
        needs.iter().for_each(|need| need.reserve(&mut self.snapshot, node, sign));
    }
}
