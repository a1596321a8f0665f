//! A bind, from the decision until the watch shows it.
//!
//! The pod is assumed on its node all that time. If a reply is lost, the bind may land at any moment,
//! so the room is kept and the same bind is sent again: that is harmless, and gets a definite answer.

use std::time::Duration;

use super::{Engine, InFlight, Note, Outcome, Timer, Write};
use crate::{
    Time,
    filter::{Fit, Site},
    model::Condition,
    snapshot::{Place, PodId},
    time::backoff,
};

/// The API server gives up on a request after a minute, so no bind lands later than this.
const LATEST_LANDING: Duration = Duration::from_secs(70);
/// A preemptor keeps the room that its victims paid for through this many refused binds.
const FAILURES_FORGIVEN: u32 = 5;

pub(super) struct Binding {
    decided: Time,
    was_nominated: bool,
    /// Until when a bind whose outcome is unknown could still land.
    in_doubt_until: Option<Time>,
    error: String,
    announced: bool,
}

impl Engine {
    /// For a pod that has just been assumed.
    pub(super) fn bind(&mut self, id: PodId, was_nominated: bool, now: Time) {
        let Some(pending) = self.pending.get_mut(&id) else { return };
        let error = String::new();
        pending.binding =
            Some(Binding { decided: now, was_nominated, in_doubt_until: None, error, announced: false });
        pending.report.cancel();
        self.send_bind(id);
    }

    fn send_bind(&mut self, id: PodId) {
        if let Place::Assumed(node) = self.snapshot.pod(id).place {
            let node = self.snapshot.node(node).node.name.clone();
            self.send(Write::Bind { pod: self.pod_ref(id), node }, InFlight::Bind(id));
        }
    }

    pub(super) fn bind_ended(&mut self, id: PodId, outcome: Outcome, now: Time) {
        let (error, in_doubt) = match outcome {
            Outcome::Done => return self.announce_bind(id),
            Outcome::Gone => ("the pod was not found".to_owned(), false),
            // Often our own earlier bind, so the room stays taken until the watch tells.
            Outcome::Conflict => ("the pod is already bound, or is being deleted".to_owned(), true),
            Outcome::Refused(error) => (error, false),
            Outcome::Unknown(error) => (error, true),
        };
        let Some(pending) = self.pending.get_mut(&id) else { return };
        let Some(binding) = &mut pending.binding else { return };
        pending.failures = pending.failures.saturating_add(1);
        binding.error.clone_from(&error);
        if in_doubt {
            binding.in_doubt_until = Some(now + LATEST_LANDING);
        }
        match binding.in_doubt_until {
            Some(until) if until > now => {
                let retry = now + backoff(pending.failures);
                self.set_timer(Timer::Rebind(id), retry);
            }
            _ => self.abandon_bind(id, now),
        }
        self.notes.push_back(Note::Failed { pod: self.pod_ref(id), write: "bind", error });
    }

    /// Sends a bind in doubt again, unless the node has stopped being right for the pod.
    pub(super) fn rebind(&mut self, id: PodId, now: Time) {
        let Some(pending) = self.pending.get(&id) else { return };
        let Some(until) = pending.binding.as_ref().and_then(|binding| binding.in_doubt_until) else { return };
        let retry = now + backoff(pending.failures);
        if self.still_fits(id) {
            self.send_bind(id);
        } else if until > now {
            self.set_timer(Timer::Rebind(id), retry);
        } else {
            self.abandon_bind(id, now);
        }
    }

    fn still_fits(&mut self, id: PodId) -> bool {
        let place = self.snapshot.pod(id).place;
        let Some(node) = place.node().filter(|&node| self.snapshot.existing_node(node).is_some()) else {
            return false;
        };
        self.snapshot.set_place(id, Place::Nowhere);
        let state = self.snapshot.pod(id);
        let site = Site::new(&self.snapshot, self.snapshot.node(node), state.pod.priority());
        let fits = state.doomed.is_none()
            && Fit::new(&state.pod, &self.snapshot).is_ok_and(|fit| fit.check(&site).is_ok());
        self.snapshot.set_place(id, place);
        fits
    }

    fn abandon_bind(&mut self, id: PodId, now: Time) {
        let Some(pending) = self.pending.get_mut(&id) else { return };
        let Some(binding) = pending.binding.take() else { return };
        let keeps_room = binding.was_nominated && pending.failures <= FAILURES_FORGIVEN;
        self.queue.back_off(id, now + backoff(pending.failures));
        let node = self.snapshot.pod(id).place.node().filter(|_| keeps_room);
        self.snapshot.set_doomed(id, None);
        self.move_pod(id, node.map_or(Place::Nowhere, Place::Nominated), now);
        let message = format!("binding rejected: {}", binding.error);
        self.report(id, Some(Condition::new(Condition::SCHEDULER_ERROR, &message)));
    }

    /// The watch shows the pod bound, which can come before the reply or in its place.
    pub(super) fn confirm_bind(&mut self, id: PodId) {
        let state = self.snapshot.pod(id);
        if let Place::Assumed(node) = state.place
            && state.pod.node_name.as_ref() == Some(&self.snapshot.node(node).node.name)
        {
            self.announce_bind(id);
        }
    }

    fn announce_bind(&mut self, id: PodId) {
        let Some(pending) = self.pending.get_mut(&id) else { return };
        let Some(binding) = pending.binding.as_mut().filter(|binding| !binding.announced) else { return };
        binding.announced = true;
        let state = self.snapshot.pod(id);
        let Some(node) = state.place.node() else { return };
        self.notes.push_back(Note::Bound {
            pod: (&state.pod).into(),
            node: self.snapshot.node(node).node.name.clone(),
            attempts: pending.attempts,
            queued: pending.queued.unwrap_or(binding.decided),
            decided: binding.decided,
        });
    }
}
