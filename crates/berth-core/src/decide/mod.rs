//! The decision about a unit: one pod, or the waiting members of a gang.
//!
//! Members are seated one after another on the snapshot itself, so that each sees those before it.
//! Every seat is taken back before the decision is returned; the engine alone makes lasting changes.

mod domains;
mod holding;
mod trimming;
mod unit;
mod view;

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

pub struct Trial<'a> {
    snapshot: &'a mut Snapshot,
    placer: &'a mut Placer,
    memory: &'a mut preempt::Memory,
    unit: &'a Unit,
    rules: Rules<'a>,
    seats: Vec<Seat>,
    /// The longest that any seat so far has to wait.
    patience: Duration,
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
        self.seat_together(&[Self::at_home, Self::anywhere], usize::MAX);
        let result = if self.is_complete() { Ok(()) } else { Err(self.diagnose(tallies)) };
        let seats = self.take_back();
        result.map(|()| seats)
    }

    /// Seats for the minimum, in room that is free, is being freed, or that victims can free. With
    /// `may_plan` false, only nominations that still stand are kept.
    pub fn preempt(mut self, may_plan: bool) -> Result<Vec<Seat>, Option<NoPlan>> {
        // Twice, since a member may count on the victim of one that comes after it.
        let ways: &[Way] = &[Self::still_waiting, Self::still_waiting, Self::anywhere, Self::by_plan];
        self.seat_together(&ways[..if may_plan { 4 } else { 3 }], self.unit.needed);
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

    /// Tries each way in turn for every member that is left, up to `wanted` seats.
    fn seat_all(&mut self, ways: &[Way<'a>], wanted: usize) {
        let mut standing: Vec<&Member> = self.unit.members.iter().collect();
        loop {
            let seated = self.seats.len();
            for way in ways {
                // A member that is just like one that found no seat would find none either.
                let mut failed: Option<PodId> = None;
                standing.retain(|member| {
                    let hopeless = failed.is_some_and(|other| member.is_like(other, self.snapshot));
                    let seat = (self.seats.len() < wanted && !hopeless).then(|| way(self, member)).flatten();
                    if seat.is_none() && member.before == Place::Nowhere {
                        failed = Some(member.id);
                    }
                    seat.map(|seat| self.sit(seat)).is_none()
                });
            }
            // A member may have had to wait for another, which it wants beside it or spreads against.
            let related =
                |member: &&Member| *self.snapshot.pod(member.id).pod.relations != Default::default();
            if self.seats.len() == seated || !standing.iter().any(related) {
                return;
            }
        }
    }

    fn at_home(&mut self, member: &Member) -> Option<Seat> {
        let home = self.snapshot.existing_node(member.before.node()?)?;
        let fit = fit(self.snapshot, member.id)?.outside(&self.ruled_out);
        let site = fit.site(home);
        fit.check(&site).is_ok().then(|| Seat { needs: fit.needs(&site), ..Seat::new(member.id, home.id) })
    }

    fn anywhere(&mut self, member: &Member) -> Option<Seat> {
        let fit = fit(self.snapshot, member.id)?.outside(&self.ruled_out);
        let node = self.placer.best(&fit)?;
        Some(Seat { needs: fit.needs(&fit.site(self.snapshot.node(node))), ..Seat::new(member.id, node) })
    }

    /// A nomination stands while the pod would fit once the leaving pods and its victims have gone.
    fn still_waiting(&mut self, member: &Member) -> Option<Seat> {
        let home = self.snapshot.existing_node(member.before.nominated_to()?)?;
        let fit = fit(self.snapshot, member.id)?.outside(&self.ruled_out);
        let victims = member.planned.iter().filter_map(|victim| self.still_evictable(victim)).collect();
        let seat = Seat { victims, new: false, ..Seat::new(member.id, home.id) };
        if !preempt::is_still_fair(&seat.victims, self.snapshot, self.unit.priority) {
            return None;
        }
        let site = fit.site(home);
        let mut gone = self.leaving(&fit, &site, Duration::MAX);
        let waits = gone.iter().filter_map(|&id| self.rules.leaves_in(self.snapshot.pod(id)));
        let waits = waits.chain(seat.victim_pods().map(|id| self.snapshot.pod(id).pod.grace_period));
        let patience = waits.fold(self.patience, Duration::max);
        gone.extend(seat.victim_pods());
        // Until its evictions are sent, a plan is judged as it was made: nothing has been left behind yet.
        // What victims do leave behind, such as an attached volume, gets as long as a stuck victim.
        let settling = member.planned.is_empty()
            && self.rules.now < member.room_due + self.rules.settings.stuck_victim_timeout;
        fit.check(&Site { settling, ..site.without(&gone) }).ok()?;
        self.patience = patience;
        Some(seat)
    }

    fn by_plan(&mut self, member: &Member) -> Option<Seat> {
        let fit = fit(self.snapshot, member.id)
            .filter(|fit| !fit.pod.shape.never_preempts)?
            .outside(&self.ruled_out);
        match preempt::plan(&fit, self.rules, member.before.node(), self.patience, self.memory) {
            Ok(plan) => {
                self.patience = self.patience.max(plan.wait);
                Some(Seat { victims: plan.victims, ..Seat::new(member.id, plan.node) })
            }
            Err(no_plan) => {
                self.no_plan = Some(no_plan);
                None
            }
        }
    }

    /// The pods in the way on a site that will be gone within `horizon`.
    fn leaving(&self, fit: &Fit, site: &Site, horizon: Duration) -> Vec<PodId> {
        let in_the_way = site.state.residents.iter().copied().chain(fit.obstacles(site));
        in_the_way
            .filter(|&id| self.rules.leaves_in(self.snapshot.pod(id)).is_some_and(|wait| wait <= horizon))
            .collect()
    }

    /// Why the first member without a seat has none, while the others keep theirs.
    fn diagnose(&self, tallies: &mut Tallies) -> Diagnosis {
        let standing =
            self.unit.members.iter().find(|member| self.snapshot.pod(member.id).place == Place::Nowhere);
        let mut diagnosis = standing
            .map(|member| Diagnosis::of(&self.snapshot.pod(member.id).pod, self.snapshot, tallies))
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

    fn sit(&mut self, seat: Seat) {
        self.occupy(&seat, true);
        self.seats.push(seat);
    }

    fn take_back(&mut self) -> Vec<Seat> {
        let seats = std::mem::take(&mut self.seats);
        seats.iter().for_each(|seat| self.occupy(seat, false));
        seats
    }

    fn occupy(&mut self, seat: &Seat, taken: bool) {
        self.snapshot.set_place(seat.pod, if taken { Place::Assumed(seat.node) } else { Place::Nowhere });
        let node = self.snapshot.node(seat.node).node.name.clone();
        seat.needs.iter().for_each(|need| need.reserve(self.snapshot, &node, if taken { 1 } else { -1 }));
        seat.victim_pods().for_each(|victim| self.condemn(victim, taken));
    }

    fn condemn(&mut self, victim: PodId, doomed: bool) {
        let gone_by = self.rules.now + self.snapshot.pod(victim).pod.grace_period;
        self.snapshot.suppose_gone_by(victim, doomed.then_some(gone_by));
    }
}

/// `None` if the pod is refused outright.
fn fit(snapshot: &Snapshot, id: PodId) -> Option<Fit<'_>> {
    Fit::new(&snapshot.pod(id).pod, snapshot).ok()
}
