//! A bind, from the decision until the watch shows it.
//!
//! The pod is assumed on its node all that time. If a reply is lost, the bind may land at any moment,
//! so the room is kept and the same bind is sent again: that is harmless, and gets a definite answer.

use std::{sync::Arc, time::Duration};

use super::{Engine, InFlight, Note, Outcome, Timer, Write};
use crate::{
    Time,
    decide::{Seat, Unit},
    filter::{Fit, Site, Wake},
    model::{Condition, Name, Pod},
    need::Need,
    snapshot::{Place, PodId},
    time::backoff,
};

/// The API server gives up on a request after a minute, so no write lands later than this.
pub const LATEST_LANDING: Duration = Duration::from_secs(70);

#[derive(Default)]
pub(super) struct Binding {
    pub node: Name,
    pub decided: Time,
    pub needs: Vec<Need>,
    /// No bind has been sent yet.
    pub preparing: bool,
    /// The writes for the needs that are not to be repeated.
    pub sent: Vec<Write>,
    /// The gang's members that are bound along with it, once all their needs are `met`.
    pub cohort: Arc<[PodId]>,
    pub met: bool,
    /// Victims have paid for its room, or its gang depends on it.
    keeps_room: bool,
    /// Until when a write whose outcome is unknown could still land.
    in_doubt_until: Time,
    accepted: Option<Time>,
    announced: bool,
}

impl Binding {
    pub fn doubt(&mut self, now: Time) {
        self.in_doubt_until = now + LATEST_LANDING;
    }

    pub fn is_in_doubt(&self, now: Time) -> bool {
        self.in_doubt_until > now
    }
}

impl Engine {
    /// For members that have just been assumed on their seats.
    pub(super) fn bind(&mut self, unit: &Unit, seats: Vec<Seat>, now: Time) {
        let preparing = seats.iter().any(|seat| !seat.needs.is_empty());
        let cohort: Arc<[PodId]> = seats.iter().map(|seat| seat.pod).collect();
        for Seat { pod: id, node, needs, .. } in seats {
            let name = self.snapshot.node(node).node.name.clone();
            self.reserve(&needs, &name, 1);
            let Some(pending) = self.pending.get_mut(&id) else { continue };
            let keeps_room = unit.gang.is_some()
                || unit.members.iter().any(|member| member.before == Place::Nominated(node));
            let cohort = cohort.clone();
            pending.binding = Some(Binding {
                node: name,
                decided: now,
                needs,
                preparing,
                cohort,
                keeps_room,
                ..Binding::default()
            });
            pending.report.cancel();
            if preparing {
                self.preparing.insert(id);
            }
        }
        for &id in cohort.iter() {
            if preparing { self.prepare(id, now) } else { self.send_bind(id) }
        }
    }

    pub(super) fn send_bind(&mut self, id: PodId) {
        self.preparing.remove(&id);
        let Some(binding) = self.binding_mut(id) else { return };
        binding.preparing = false;
        let node = binding.node.clone();
        self.send(Write::Bind { pod: self.pod_ref(id), node }, InFlight::Bind(id));
    }

    pub(super) fn bind_ended(&mut self, id: PodId, outcome: Outcome, now: Time) {
        let (error, in_doubt) = match outcome {
            Outcome::Done => return self.bind_accepted(id, now),
            Outcome::Gone => ("the pod was not found".to_owned(), false),
            // Often our own earlier bind, so the room stays taken until the watch tells.
            Outcome::Conflict => ("the pod is already bound, or is being deleted".to_owned(), true),
            Outcome::Refused(error) | Outcome::Throttled(error) => (error, false),
            Outcome::Unknown(error) => (error, true),
        };
        let Some(pending) = self.pending.get_mut(&id) else { return };
        let Some(binding) = &mut pending.binding else { return };
        pending.failures = pending.failures.saturating_add(1);
        if in_doubt {
            binding.doubt(now);
        }
        if binding.is_in_doubt(now) {
            let retry = now + backoff(pending.failures);
            self.set_timer(Timer::Rebind(id), retry);
        } else {
            self.abandon_bind(id, &error, now);
        }
        self.notes.push_back(Note::Failed { pod: self.pod_ref(id), write: "bind", error });
    }

    fn bind_accepted(&mut self, id: PodId, now: Time) {
        let Some(binding) = self.binding_mut(id) else { return };
        let accepted = *binding.accepted.get_or_insert(now);
        self.unseen_binds.insert((accepted, id));
        self.announce_bind(id);
    }

    /// Sends a bind in doubt again, unless the node has stopped being right for the pod.
    pub(super) fn rebind(&mut self, id: PodId, now: Time) {
        let Some(pending) = self.pending.get(&id) else { return };
        let Some(binding) = &pending.binding else { return };
        let (in_doubt, retry) = (binding.is_in_doubt(now), now + backoff(pending.failures));
        if self.still_fits(id) {
            self.send_bind(id);
        } else if in_doubt {
            self.set_timer(Timer::Rebind(id), retry);
        } else {
            self.abandon_bind(id, "the API server gave no definite answer", now);
        }
    }

    pub(super) fn still_fits(&mut self, id: PodId) -> bool {
        self.judge_afresh(id, |pod, site| {
            Fit::new(pod, site.snapshot).is_ok_and(|fit| fit.check(site).is_ok())
        })
    }

    /// Judges an assumed pod's node as if the pod were not on it yet.
    pub(super) fn judge_afresh(&mut self, id: PodId, passes: impl Fn(&Pod, &Site) -> bool) -> bool {
        let place = self.snapshot.pod(id).place;
        let Some(node) = place.node().filter(|&node| self.snapshot.existing_node(node).is_some()) else {
            return false;
        };
        self.snapshot.set_place(id, Place::Nowhere);
        let state = self.snapshot.pod(id);
        let site = Site::new(&self.snapshot, self.snapshot.node(node), state.pod.priority());
        let fits = state.doom.is_none() && passes(&state.pod, &site);
        self.snapshot.set_place(id, place);
        fits
    }

    pub(super) fn abandon_bind(&mut self, id: PodId, error: &str, now: Time) {
        let Some(binding) = self.end_binding(id, now) else { return };
        let Some(pending) = self.pending.get(&id) else { return };
        let (state, failures) = (self.snapshot.pod(id), pending.failures);
        let keeps_room = binding.keeps_room && !pending.keeps_failing() && state.doom.is_none();
        let node = state.place.node().filter(|_| keeps_room);
        self.queue.back_off(id, now + backoff(failures));
        self.snapshot.set_doom(id, None);
        self.move_pod(id, node.map_or(Place::Nowhere, Place::Nominated), now);
        self.report(
            id,
            Some(Condition::new(Condition::SCHEDULER_ERROR, &format!("binding rejected: {error}"))),
        );
    }

    /// Gives up what the binding had reserved.
    pub(super) fn end_binding(&mut self, id: PodId, now: Time) -> Option<Binding> {
        let binding = self.pending.get_mut(&id)?.binding.take()?;
        self.preparing.remove(&id);
        if let Some(accepted) = binding.accepted {
            self.unseen_binds.remove(&(accepted, id));
        }
        self.hold_doubtful_devices(&binding.needs, now);
        self.reserve(&binding.needs, &binding.node, -1);
        if !binding.needs.is_empty() {
            self.defer_parked(Wake::STORAGE | Wake::DEVICES, |_| true);
        }
        Some(binding)
    }

    /// The watch shows the pod bound, which can come before the reply or in its place.
    pub(super) fn confirm_bind(&mut self, id: PodId) {
        let node = self.snapshot.pod(id).pod.node_name.clone();
        if self.binding_mut(id).is_some_and(|binding| Some(&binding.node) == node.as_ref()) {
            self.announce_bind(id);
        }
    }

    fn announce_bind(&mut self, id: PodId) {
        let Some(pending) = self.pending.get_mut(&id) else { return };
        let Some(binding) = pending.binding.as_mut().filter(|binding| !binding.announced) else { return };
        binding.announced = true;
        self.notes.push_back(Note::Bound {
            pod: (&self.snapshot.pod(id).pod).into(),
            node: binding.node.clone(),
            attempts: pending.attempts,
            queued: pending.queued.unwrap_or(binding.decided),
            decided: binding.decided,
            nominated: pending.nominated,
        });
    }

    pub(super) fn binding_mut(&mut self, id: PodId) -> Option<&mut Binding> {
        self.pending.get_mut(&id)?.binding.as_mut()
    }
}
