//! One attempt to schedule a pod, or its whole gang: a decision, and then its effects.
//!
//! An attempt starts from what the snapshot shows, not from what earlier attempts did. That is why a
//! restart needs no recovery, and why a needless wake-up is harmless.

use super::{
    Engine, Note, Timer,
    precedents::{Case, Precedent},
};
use crate::{
    Time,
    config::Profile,
    decide::{Member, Seat, Trial, Unit},
    diagnosis::Diagnosis,
    filter::Wake,
    model::Condition,
    snapshot::{NodeId, Place, PodId},
};

pub enum Decision {
    Bind(Vec<Seat>),
    /// With why the unit cannot run yet.
    Nominate(Vec<Seat>, Diagnosis),
    /// With the room that is held for it meanwhile.
    Reject(Vec<Seat>, Diagnosis),
}

impl Engine {
    pub(super) fn attempt(&mut self, id: PodId, now: Time) {
        let config = self.config.clone();
        let Some(profile) = config.profile(&self.snapshot.pod(id).pod.shape.scheduler_name) else { return };
        let (unit, unready) = self.unit_of(id);
        let decision = match unready {
            Some(problem) => {
                Decision::Reject(Vec::new(), Diagnosis::of_gang(&problem, self.snapshot.node_ids().len()))
            }
            None => {
                self.limit_half_start(&unit, profile, now);
                self.decide(&unit, profile, now)
            }
        };
        match decision {
            Decision::Bind(seats) if self.hold.is_some() => self.seat_until_release(&unit, &seats, now),
            Decision::Bind(seats) => self.bind_unit(&unit, seats, now),
            Decision::Nominate(seats, diagnosis) => self.nominate(&unit, seats, &diagnosis, profile, now),
            Decision::Reject(held, diagnosis) => self.reject(&unit, &held, &diagnosis, profile, now),
        }
        for member in &unit.members {
            member.planned.iter().for_each(|victim| self.wake_for_spared(&victim.pods));
        }
    }

    /// A pod's own nomination and victims must not stand in its way, so they are lifted while it is decided.
    pub(super) fn lift(&mut self, id: PodId) -> Member {
        self.queue.take_out(id);
        let planned = self.evictor.cancel_plan(id, &mut self.snapshot);
        let mut room_due = Time::default();
        if let Some(pending) = self.pending.get_mut(id) {
            pending.attempts = pending.attempts.saturating_add(1);
            room_due = pending.room_due;
        }
        Member { id, before: self.snapshot.set_place(id, Place::Nowhere), planned, room_due }
    }

    pub(super) fn decide(&mut self, unit: &Unit, profile: &Profile, now: Time) -> Decision {
        // Most pods fit, and are spared the look-up.
        let case = self.precedents.review(&self.snapshot).then(|| Case::of(unit, &self.snapshot));
        let mut precedent =
            case.iter().flatten().find_map(|case| self.precedents.take(case)).unwrap_or_default();
        let decision = self.decide_after(&mut precedent, unit, profile, now);
        if matches!(decision, Decision::Reject(..))
            && let Some(case) = case.unwrap_or_else(|| Case::of(unit, &self.snapshot))
        {
            self.precedents.set(case, precedent);
        }
        decision
    }

    /// Skips what the precedent says will fail, and adds to it what else does.
    fn decide_after(
        &mut self,
        precedent: &mut Precedent,
        unit: &Unit,
        profile: &Profile,
        now: Time,
    ) -> Decision {
        let revision = self.snapshot.revision();
        let mut diagnosis = match precedent.no_place.take().filter(|(as_of, _)| *as_of == revision) {
            Some((_, diagnosis)) => diagnosis,
            None => match self.place(unit, profile, now) {
                Ok(seats) => return Decision::Bind(seats),
                Err(diagnosis) => diagnosis,
            },
        };
        precedent.no_place = Some((revision, diagnosis.clone()));
        if self.hold.is_none() && self.release_stale_claims(unit)
            || !diagnosis.about_nodes
            || unit.priority < profile.fillers_below
        {
            return Decision::Reject(Vec::new(), diagnosis);
        }
        let since = self.waiting_since(unit, now);
        if profile.preemption.enabled
            && let Some(seats) = self.preempt(precedent, unit, profile, since, &mut diagnosis, now)
        {
            return Decision::Nominate(seats, diagnosis);
        }
        let mut held = Vec::new();
        let is_overtaken = unit.ids().any(|id| self.pending.get(id).is_some_and(|pending| pending.overtaken));
        let due = profile.reserve_after.map(|wait| if is_overtaken { now } else { since + wait });
        match due.filter(|_| diagnosis.wake.contains(Wake::ROOM)) {
            Some(due) if due <= now => {
                if !precedent.no_hold {
                    held = self.trial(unit, profile, now).hold();
                }
                precedent.no_hold = held.is_empty();
                diagnosis.wake.set(Wake::HOLDS, held.is_empty());
            }
            due => diagnosis.retry_at(due),
        }
        Decision::Reject(held, diagnosis)
    }

    fn place(&mut self, unit: &Unit, profile: &Profile, now: Time) -> Result<Vec<Seat>, Diagnosis> {
        let mut tallies = std::mem::take(&mut self.tallies);
        let seats = self.trial(unit, profile, now).place(&mut tallies);
        self.tallies = tallies;
        seats
    }

    /// Adds to the diagnosis if preemption is no way out.
    fn preempt(
        &mut self,
        precedent: &mut Precedent,
        unit: &Unit,
        profile: &Profile,
        since: Time,
        diagnosis: &mut Diagnosis,
        now: Time,
    ) -> Option<Vec<Seat>> {
        diagnosis.preemption_tried = true;
        if unit.ids().all(|id| self.snapshot.pod(id).pod.shape.never_preempts) {
            diagnosis.add_preemption("not eligible due to preemptionPolicy=Never.", Wake::empty(), None);
            return None;
        }
        let brake = self.brake(unit, profile, since, now);
        let plan = match precedent.no_plan(now).filter(|_| brake.is_none()) {
            Some(no_plan) => Err(Some(no_plan)),
            None => self.trial(unit, profile, now).preempt(brake.is_none()).inspect_err(|no_plan| {
                no_plan
                    .iter()
                    .for_each(|no_plan| precedent.set_no_plan(no_plan, &self.snapshot, profile, now))
            }),
        };
        let brake = match plan {
            Ok(seats) => match self.rate_limit(&seats, profile, now) {
                None => return Some(seats),
                limit => limit,
            },
            Err(None) => brake,
            Err(Some(no_plan)) => {
                diagnosis.add_preemption(&no_plan.reasons, no_plan.wake, no_plan.retry);
                return None;
            }
        }?;
        diagnosis.add_preemption(brake.why, Wake::empty(), Some(brake.until));
        None
    }

    pub(super) fn trial<'a>(&'a mut self, unit: &'a Unit, profile: &'a Profile, now: Time) -> Trial<'a> {
        Trial::new(&mut self.snapshot, &mut self.placer, &mut self.planning, unit, profile, now)
    }

    fn bind_unit(&mut self, unit: &Unit, seats: Vec<Seat>, now: Time) {
        self.settle_members(unit, &seats, Place::Assumed, now);
        for id in unit.ids().filter(|&id| self.snapshot.pod(id).place == Place::Nowhere).collect::<Vec<_>>() {
            // A member above the minimum is on its own from now on.
            self.queue.admit(id, &self.snapshot);
        }
        self.bind(unit, seats, now);
    }

    fn nominate(
        &mut self,
        unit: &Unit,
        seats: Vec<Seat>,
        diagnosis: &Diagnosis,
        profile: &Profile,
        now: Time,
    ) {
        self.settle_members(unit, &seats, Place::Nominated, now);
        let is_new = seats.iter().any(|seat| seat.new);
        if is_new {
            self.announce_plan(unit, &seats, profile, now);
        }
        for id in unit.ids() {
            let condition = is_new.then(|| Condition::new(Condition::UNSCHEDULABLE, &diagnosis.message));
            self.status.report(id, condition, &self.snapshot, &mut self.out);
        }
        self.mark_victims(unit, &seats, now);
        let alarm = seats.iter().filter_map(|seat| self.give_up_time(seat, profile, now)).min();
        self.evict_if_safe(&seats, profile, now);
        for seat in seats.iter().filter(|seat| seat.new) {
            // What the victims leave over may spare another pod its own.
            let nodes: Vec<_> =
                seat.victim_pods().filter_map(|id| self.snapshot.pod(id).place.node()).collect();
            nodes.into_iter().for_each(|node| self.room_freed(node, now));
        }

        // A nominee takes room wherever it appears, but has no use for other victims.
        self.park(unit, Wake::all() - Wake::VICTIMS - Wake::PROTECTION - Wake::HOLDS, alarm, now);
        if let Some(id) = unit.ids().next().filter(|_| is_new && unit.gang.is_some()) {
            // Seated in this order, the members may fit at once.
            self.out.timers.set(Timer::Wake(id), now);
        }
    }

    /// When a nominee next stops counting on something that it waits for.
    fn give_up_time(&mut self, seat: &Seat, profile: &Profile, now: Time) -> Option<Time> {
        let awaited = self.snapshot.node(seat.node).residents.iter().copied().chain(seat.victim_pods());
        let mut due: Vec<_> = awaited.filter_map(|id| self.snapshot.pod(id).leaves_by()).collect();
        let pending = self.pending.get_mut(seat.pod)?;
        due.push(pending.room_due);
        pending.room_due = due.iter().copied().max()?;
        due.into_iter()
            .map(|due| due + profile.preemption.stuck_victim_timeout)
            .filter(|&limit| limit > now)
            .min()
    }

    fn announce_plan(&mut self, unit: &Unit, seats: &[Seat], profile: &Profile, now: Time) {
        self.count_lost_room(unit, now);
        self.count_evictions(seats, profile, now);
        for seat in seats {
            self.out
                .notes
                .push_back(Note::Unschedulable { pod: self.pod_ref(seat.pod), preemption_tried: true });
            if let Some(pending) = self.pending.get_mut(seat.pod).filter(|_| seat.new) {
                pending.nominated = Some(now);
            }
        }
        let nominee = |seat: &Seat| (self.pod_ref(seat.pod), self.snapshot.node(seat.node).node.name.clone());
        self.out.notes.push_back(Note::Preempting {
            nominees: seats.iter().map(nominee).collect(),
            victims: seats.iter().flat_map(Seat::victim_pods).map(|id| self.pod_ref(id)).collect(),
        });
    }

    fn reject(&mut self, unit: &Unit, held: &[Seat], diagnosis: &Diagnosis, profile: &Profile, now: Time) {
        self.settle_members(unit, held, Place::Holding, now);
        self.count_lost_room(unit, now);
        let refused = unit.ids().filter(|&id| self.snapshot.pod(id).pod.shape.refused.is_some()).count();
        let reason = if refused > 0 && unit.members.len() - refused < unit.needed {
            Condition::REQUESTS_REFUSED
        } else if unit.priority < profile.fillers_below {
            Condition::WAITING_FOR_ROOM
        } else {
            Condition::UNSCHEDULABLE
        };
        let condition = match diagnosis.autoscaler_hint.filter(|_| reason == Condition::UNSCHEDULABLE) {
            Some(hint) => Condition::new(reason, &format!("{} {hint}", diagnosis.message)),
            None => Condition::new(reason, &diagnosis.message),
        };
        for id in unit.ids() {
            self.out.notes.push_back(Note::Unschedulable {
                pod: self.pod_ref(id),
                preemption_tried: diagnosis.preemption_tried,
            });
            self.pending.update(id, |pending| (pending.nominated, pending.evicts) = (None, false));
            self.status.report(id, Some(condition.clone()), &self.snapshot, &mut self.out);
        }
        self.park(unit, diagnosis.wake, diagnosis.retry, now);
    }

    /// Gives each member its seat, or no place, and wakes the pods that this concerns.
    pub(super) fn settle_members(
        &mut self,
        unit: &Unit,
        seats: &[Seat],
        place: fn(NodeId) -> Place,
        now: Time,
    ) {
        for seat in seats {
            self.snapshot.set_place(seat.pod, place(seat.node));
        }
        for member in &unit.members {
            self.pod_moved(member.id, member.before, self.snapshot.pod(member.id).place, now);
        }
    }

    fn park(&mut self, unit: &Unit, wake: Wake, alarm: Option<Time>, now: Time) {
        for id in unit.ids() {
            let pod = &self.snapshot.pod(id).pod;
            self.queue.park(id, pod, wake, alarm, now);
            self.parked_gangs.extend(pod.gang_key());
        }
    }
}
