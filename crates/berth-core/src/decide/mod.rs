//! The decision about a unit: one pod, or the waiting members of a gang.
//!
//! Members are seated one after another on the snapshot itself, so that each sees those before it.
//! Every seat is taken back before the decision is returned; the engine alone makes lasting changes.

mod domains;
mod holding;
mod trimming;
mod unit;
mod view;
mod ways;

use std::time::Duration;

pub use self::{
    unit::{Member, Unit},
    view::View,
};
use crate::{
    Time,
    config::Profile,
    diagnosis::{Diagnosis, Tallies},
    filter::{Fit, Site, Wake},
    model::Label,
    need::Need,
    placer::Placer,
    preempt::{self, NoPlan, Rules, Victim},
    snapshot::{NodeId, Place, PodId, Snapshot},
};

/// A member's node, and what it takes to have it.
#[derive(Clone)]
pub struct Seat {
    pub pod: PodId,
    pub node: NodeId,
    pub needs: Vec<Need>,
    /// Those that are not evicted yet.
    pub victims: Vec<Victim>,
    /// False for a nomination that stands as it was.
    pub new: bool,
}

impl Seat {
    fn new(pod: PodId, node: NodeId) -> Self {
        Self { pod, node, needs: Vec::new(), victims: Vec::new(), new: true }
    }

    pub fn victim_pods(&self) -> impl Iterator<Item = PodId> {
        self.victims.iter().flat_map(|victim| &victim.pods).copied()
    }
}

/// One try at seating a unit: [`place`](Self::place), [`preempt`](Self::preempt) or [`hold`](Self::hold).
pub struct Trial<'a> {
    snapshot: &'a mut Snapshot,
    placer: &'a mut Placer,
    memory: &'a mut preempt::Memory,
    unit: &'a Unit,
    rules: Rules<'a>,
    seats: Vec<Seat>,
    /// The longest that any seat so far has to wait.
    patience: Duration,
    /// Why the planner last failed.
    no_plan: Option<NoPlan>,
    /// The domains that the unit has been found not to fit.
    ruled_out: Vec<Label>,
}

/// One way to find a member a seat.
type Way<'a> = fn(&mut Trial<'a>, &Member) -> Option<Seat>;

impl<'a> Trial<'a> {
    /// The members must be nowhere, and their planned victims not doomed.
    pub fn new(
        snapshot: &'a mut Snapshot,
        placer: &'a mut Placer,
        memory: &'a mut preempt::Memory,
        unit: &'a Unit,
        profile: &'a Profile,
        now: Time,
    ) -> Self {
        let rules =
            Rules { settings: &profile.preemption, priority: unit.priority, gang: unit.gang.as_ref(), now };
        Self {
            snapshot,
            placer,
            memory,
            unit,
            rules,
            seats: Vec::new(),
            patience: Duration::ZERO,
            no_plan: None,
            ruled_out: Vec::new(),
        }
    }

    /// Seats in room that is free now, for as many members as fit, if that is enough of them.
    pub fn place(mut self, tallies: &mut Tallies) -> Result<Vec<Seat>, Diagnosis> {
        self.seat_in_free_room();
        let result = if self.is_complete() { Ok(()) } else { Err(self.diagnose(tallies)) };
        let seats = self.take_back();
        result.map(|()| seats)
    }

    /// Seats for the minimum, in room that is free, is being freed, or that victims can free. With
    /// `may_plan` false, no new victims are chosen.
    pub fn preempt(mut self, may_plan: bool) -> Result<Vec<Seat>, Option<NoPlan>> {
        // Twice, since a member may count on the victim of one that comes after it.
        let mut ways: Vec<Way<'a>> = vec![Self::still_waiting, Self::still_waiting, Self::anywhere];
        if may_plan {
            ways.push(Self::by_plan);
        }
        self.seat_together(&ways, self.unit.needed);
        if !self.is_complete() {
            self.take_back();
            return Err(self.no_plan);
        }
        self.trim();
        if !self.keeps_company() {
            self.take_back();
            return Err(Some(NoPlan::of_gang()));
        }
        Ok(self.take_back())
    }

    fn is_complete(&self) -> bool {
        self.seats.len() >= self.unit.needed
    }

    fn first_unseated(&self) -> Option<PodId> {
        self.unit.ids().find(|&id| self.snapshot.pod(id).place == Place::Nowhere)
    }

    fn seat_in_free_room(&mut self) {
        self.seat_together(&[Self::at_home, Self::anywhere], usize::MAX);
    }

    /// Tries each way in turn for every member that is left, up to `wanted` seats.
    fn seat_all(&mut self, ways: &[Way<'a>], wanted: usize) {
        let mut unseated: Vec<&Member> = self.unit.members.iter().collect();
        loop {
            let seated = self.seats.len();
            for &way in ways {
                self.seat_by(way, &mut unseated, wanted);
            }
            // A member may have had to wait for another, which it wants beside it or spreads against.
            let related = |member: &&Member| !self.snapshot.pod(member.id).pod.relations.is_empty();
            if self.seats.len() == seated || !unseated.iter().any(related) {
                return;
            }
        }
    }

    fn seat_by(&mut self, way: Way<'a>, unseated: &mut Vec<&Member>, wanted: usize) {
        // A member that is just like one that found no seat would find none either.
        let mut failed: Option<PodId> = None;
        unseated.retain(|member| {
            let hopeless = failed.is_some_and(|other| member.is_like(other, self.snapshot));
            if self.seats.len() < wanted
                && !hopeless
                && let Some(seat) = way(self, member)
            {
                self.sit(seat);
                return false;
            }
            if member.before == Place::Nowhere {
                failed = Some(member.id);
            }
            true
        });
    }

    /// The pods in the way on a site that will be gone within `horizon`.
    fn leaving(&self, fit: &Fit, site: &Site, horizon: Duration) -> Vec<PodId> {
        fit.in_the_way(site)
            .filter(|&id| self.rules.leaves_in(self.snapshot.pod(id)).is_some_and(|wait| wait <= horizon))
            .collect()
    }

    /// Why the first member without a seat has none, while the others keep theirs.
    fn diagnose(&self, tallies: &mut Tallies) -> Diagnosis {
        let mut diagnosis = (self.first_unseated())
            .map(|id| Diagnosis::of(&self.snapshot.pod(id).pod, self.snapshot, tallies))
            .unwrap_or_default();
        if let Some(gang) = &self.unit.gang {
            let (fitting, needed) = (self.seats.len(), self.unit.needed);
            diagnosis.message +=
                &format!(" gang {gang}: {fitting} of the {needed} members that it needs would fit.");
            // A change that suits any one member can let the rest be seated differently.
            diagnosis.wake |= Wake::all() - Wake::VICTIMS;
        }
        diagnosis
    }

    /// Makes the snapshot show the seat as taken, for the members that follow.
    fn sit(&mut self, seat: Seat) {
        self.snapshot.set_place(seat.pod, Place::Assumed(seat.node));
        self.reserve_needs(&seat, 1);
        seat.victim_pods().for_each(|victim| self.condemn(victim));
        self.seats.push(seat);
    }

    fn vacate(&mut self, seat: &Seat) {
        self.snapshot.set_place(seat.pod, Place::Nowhere);
        self.reserve_needs(seat, -1);
        seat.victim_pods().for_each(|victim| self.spare(victim));
    }

    fn take_back(&mut self) -> Vec<Seat> {
        let seats = std::mem::take(&mut self.seats);
        seats.iter().for_each(|seat| self.vacate(seat));
        seats
    }

    fn reserve_needs(&mut self, seat: &Seat, sign: i32) {
        let node = self.snapshot.node(seat.node).node.name.clone();
        seat.needs.iter().for_each(|need| need.reserve(self.snapshot, &node, sign));
    }

    fn condemn(&mut self, victim: PodId) {
        let gone_by = self.rules.now + self.snapshot.pod(victim).pod.grace_period;
        self.snapshot.suppose_gone_by(victim, Some(gone_by));
    }

    fn spare(&mut self, victim: PodId) {
        self.snapshot.suppose_gone_by(victim, None);
    }
}

/// `None` if the pod is refused outright.
fn fit(snapshot: &Snapshot, id: PodId) -> Option<Fit<'_>> {
    Fit::new(&snapshot.pod(id).pod, snapshot).ok()
}
