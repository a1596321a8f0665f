//! A victim, from the plan until it is terminating.
//!
//! A victim is doomed at once, so that no other plan pays for its room again. It is evicted only when
//! every nomination of the plan is stored and its fences are up, so that a restart finds out whom the
//! room is for, and no other scheduler takes it.

use std::time::Duration;

use super::{Engine, Eviction, InFlight, Note, Outcome, Timer, Write};
use crate::{
    Time,
    config::Profile,
    decide::{Seat, Unit},
    filter::Wake,
    preempt::Victim,
    snapshot::{Doom, PodId},
    time::backoff,
};

/// A refused eviction is sent this often, and then the pod is left alone for a while.
const TRIES: u32 = 3;
const LEFT_ALONE: Duration = Duration::from_secs(10);

pub(super) struct Sent {
    eviction: Eviction,
    victim: PodId,
    preemptor: PodId,
    /// The rest of its gang is being evicted too.
    committed: bool,
}

impl Engine {
    /// Evicts the victims of a unit that has been nominated, or holds them until that is safe.
    pub(super) fn doom(&mut self, unit: &Unit, seats: &[Seat], profile: &Profile, now: Time) {
        for seat in seats {
            let planned_by = Some((seat.pod, unit.priority));
            for id in seat.victim_pods() {
                let gone_by = now + self.snapshot.pod(id).pod.grace_period;
                // A lesser preemptor that had chosen it too has to think again.
                if let Some((rival, _)) = self.snapshot.pod(id).doom.and_then(|doom| doom.planned_by) {
                    self.queue.activate(rival);
                }
                self.snapshot.set_doom(id, Some(Doom { gone_by, planned_by }));
            }
        }
        seats.iter().for_each(|seat| self.review_fence(seat.node, now));
        let is_safe = |seat: &Seat| {
            let node = &self.snapshot.node(seat.node).node.name;
            self.pending.get(&seat.pod).is_some_and(|pending| pending.report.has_stored_nomination(node))
                && !self.awaits_fence(seat.node)
        };
        let held = seats.iter().any(|seat| !seat.victims.is_empty())
            && (self.hold.is_some() || !seats.iter().all(is_safe));
        for seat in seats {
            let Some(pending) = self.pending.get_mut(&seat.pod) else { continue };
            pending.holds_evictions = held;
            if held {
                pending.victims = seat.victims.clone();
            } else {
                seat.victims.iter().for_each(|victim| self.evict(victim, seat.pod, false, profile, now));
            }
        }
    }

    pub(super) fn evict(
        &mut self,
        victim: &Victim,
        preemptor: PodId,
        disbanding: bool,
        profile: &Profile,
        now: Time,
    ) {
        for (index, &id) in victim.pods.iter().enumerate() {
            let state = self.snapshot.pod(id);
            let Some(node) = state.place.resident_on() else { continue };
            let eviction = Eviction {
                victim: self.pod_ref(id),
                preemptor: self.pod_ref(preemptor),
                node: self.snapshot.node(node).node.name.clone(),
                why: victim.why.clone(),
                within_budget: profile.preemption.strict_budgets,
                breaks_budget: index < victim.violations,
                disbanding,
                requests: state.pod.shape.requests.clone(),
                ran: state.pod.run_time(now),
            };
            self.snapshot
                .set_doom(id, Some(Doom { gone_by: now + state.pod.grace_period, planned_by: None }));
            if self.preparing.contains(&id) {
                // It has not started, so it only loses its place.
                self.stop_preparing(id, format!("pod {} needs its room", eviction.preemptor.key), now);
                self.set_timer(Timer::Wake(preemptor), now);
                continue;
            }
            let committed = victim.committed || victim.pods.len() > 1;
            let sent = Sent { eviction: eviction.clone(), victim: id, preemptor, committed };
            self.send(Write::Evict(Box::new(eviction)), InFlight::Evict(Box::new(sent)));
        }
    }

    pub(super) fn eviction_ended(&mut self, sent: Sent, outcome: Outcome, now: Time) {
        self.precedents.forget();
        let Sent { eviction, victim: id, preemptor, committed } = sent;
        let (error, refused) = match outcome {
            Outcome::Done => {
                self.pending
                    .entry(preemptor)
                    .and_modify(|pending| pending.losses.at_stake |= !eviction.disbanding);
                return self.notes.push_back(Note::Evicted(Box::new(eviction)));
            }
            // A conflict means that the name now belongs to another pod.
            Outcome::Gone | Outcome::Conflict => return,
            Outcome::Refused(error) => (error, true),
            // Neither says anything against this victim.
            Outcome::Throttled(error) | Outcome::Unknown(error) => (error, false),
        };
        self.notes.push_back(Note::Failed { pod: eviction.victim, write: "evict", error });
        let Some(doom) = self
            .snapshot
            .get_pod(id)
            .filter(|state| state.pod.deletion.is_none())
            .and_then(|state| state.doom)
        else {
            return;
        };

        if let Some(pending) = self.pending.get_mut(&preemptor).filter(|pending| pending.binding.is_none()) {
            pending.failures = pending.failures.saturating_add(1);
            self.queue.back_off(preemptor, now + backoff(pending.failures));
            // Choosing another victim now could end with two evicted, or waste those that have gone.
            if !eviction.disbanding && (!refused || pending.failures < TRIES) {
                pending.victims.push(Victim {
                    pods: vec![id],
                    why: eviction.why,
                    violations: eviction.breaks_budget.into(),
                    committed,
                });
                let planned_by = Some((preemptor, eviction.preemptor.priority));
                self.snapshot.set_doom(id, Some(Doom { planned_by, ..doom }));
                return self.wake_for_spared(&[id]);
            }
        }
        if refused {
            self.snapshot.leave_alone(id, now + LEFT_ALONE);
        }
        self.snapshot.set_doom(id, None);
        self.wake_for_spared(&[id]);
    }

    /// Takes back the victims that a pod has not evicted yet, and that no other has taken over.
    pub(super) fn release_victims(&mut self, preemptor: PodId) -> Vec<Victim> {
        let Some(pending) = self.pending.get_mut(&preemptor) else { return Vec::new() };
        pending.holds_evictions = false;
        let victims = std::mem::take(&mut pending.victims);
        for &id in victims.iter().flat_map(|victim| &victim.pods) {
            let planned_by = self.snapshot.get_pod(id).and_then(|state| state.doom?.planned_by);
            if planned_by.is_some_and(|(owner, _)| owner == preemptor) {
                self.snapshot.set_doom(id, None);
            }
        }
        victims
    }

    /// Other nominees may have counted on the room of those among these pods that stay after all.
    pub(super) fn wake_for_spared(&mut self, pods: &[PodId]) {
        for &id in pods {
            let spared = self.snapshot.get_pod(id).filter(|state| state.leaves_by().is_none());
            if let Some((node, gang)) =
                spared.and_then(|state| Some((state.place.resident_on()?, state.pod.gang_key())))
            {
                self.wake_nominees(node);
                self.wake_related(id, None, Wake::ARRIVAL);
                self.defer_parked(Wake::PROTECTION, |_| true);
                self.gang_changed(gang);
            }
        }
    }
}
