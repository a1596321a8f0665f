//! The decision about a unit: one pod, or the waiting members of a gang.
//!
//! Members are seated one after another on the snapshot itself, so that each sees those before it.
//! Every seat is taken back before the decision is returned; the engine alone makes lasting changes.

pub mod diagnosis;
mod domains;
pub mod failure_cache;
mod job;
pub mod place;
pub mod preempt;
mod reprieve;
mod reserve;
mod strategies;
mod view;

use std::time::Duration;

pub use self::{
    job::{Job, Task},
    view::TaskView,
};
use crate::{
    Time,
    config::Profile,
    model::Label,
    plugins::filter::{ClusterEvent, NodeView, PreparedFilters},
    schedule::{
        diagnosis::{Diagnosis, Tallies},
        place::Placer,
        preempt::{NoPlan, Rules, Victim},
    },
    snapshot::{NodeId, Place, PodId, PreBindStep, Snapshot},
};

/// A member's node, and what it takes to have it.
#[derive(Clone)]
pub struct Assignment {
    pub pod: PodId,
    pub node: NodeId,
    pub needs: Vec<PreBindStep>,
    /// Those that are not evicted yet.
    pub victims: Vec<Victim>,
    /// False for a nomination that stands as it was.
    pub new: bool,
}

impl Assignment {
    fn new(pod: PodId, node: NodeId) -> Self {
        Self { pod, node, needs: Vec::new(), victims: Vec::new(), new: true }
    }

    pub fn victim_pods(&self) -> impl Iterator<Item = PodId> {
        self.victims.iter().flat_map(|victim| &victim.pods).copied()
    }
}

/// One try at seating a unit: [`place`](Self::place), [`preempt`](Self::preempt) or [`hold`](Self::hold).
pub struct SchedulingCycle<'a> {
    snapshot: &'a mut Snapshot,
    placer: &'a mut Placer,
    memory: &'a mut preempt::Memory,
    job: &'a Job,
    rules: Rules<'a>,
    assignments: Vec<Assignment>,
    /// The longest that any seat so far has to wait.
    max_wait: Duration,
    /// Why the planner last failed.
    no_plan: Option<NoPlan>,
    /// The domains that the unit has been found not to fit.
    ruled_out: Vec<Label>,
}

/// One way to find a member a seat.
type Way<'a> = fn(&mut SchedulingCycle<'a>, &Task) -> Option<Assignment>;

impl<'a> SchedulingCycle<'a> {
    /// The members must be nowhere, and their planned victims not doomed.
    pub fn new(
        snapshot: &'a mut Snapshot,
        placer: &'a mut Placer,
        memory: &'a mut preempt::Memory,
        job: &'a Job,
        profile: &'a Profile,
        now: Time,
    ) -> Self {
        let rules =
            Rules { settings: &profile.preemption, priority: job.priority, gang: job.gang.as_ref(), now };
        Self {
            snapshot,
            placer,
            memory,
            job,
            rules,
            assignments: Vec::new(),
            max_wait: Duration::ZERO,
            no_plan: None,
            ruled_out: Vec::new(),
        }
    }

    /// Seats in room that is free now, for as many members as fit, if that is enough of them.
    pub fn place(mut self, tallies: &mut Tallies) -> Result<Vec<Assignment>, Diagnosis> {
        self.assign_in_free_room();
        let result = if self.is_complete() { Ok(()) } else { Err(self.diagnose(tallies)) };
        let assignments = self.take_back();
        result.map(|()| assignments)
    }

    /// Seats for the minimum, in room that is free, is being freed, or that victims can free. With
    /// `may_plan` false, no new victims are chosen.
    pub fn preempt(mut self, may_plan: bool) -> Result<Vec<Assignment>, Option<NoPlan>> {
        // Twice, since a member may count on the victim of one that comes after it.
        let mut ways: Vec<Way<'a>> = vec![Self::still_waiting, Self::still_waiting, Self::anywhere];
        if may_plan {
            ways.push(Self::by_plan);
        }
        self.assign_together(&ways, self.job.needed);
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
        self.assignments.len() >= self.job.needed
    }

    fn first_unassigned(&self) -> Option<PodId> {
        self.job.ids().find(|&id| self.snapshot.pod(id).place == Place::Nowhere)
    }

    fn assign_in_free_room(&mut self) {
        self.assign_together(&[Self::at_home, Self::anywhere], usize::MAX);
    }

    /// Tries each way in turn for every member that is left, up to `wanted` seats.
    fn assign_all(&mut self, ways: &[Way<'a>], wanted: usize) {
        let mut unassigned: Vec<&Task> = self.job.members.iter().collect();
        loop {
            let seated = self.assignments.len();
            for &way in ways {
                self.assign_by(way, &mut unassigned, wanted);
            }
            // A member may have had to wait for another, which it wants beside it or spreads against.
            let related = |task: &&Task| !self.snapshot.pod(task.id).pod.relations.is_empty();
            if self.assignments.len() == seated || !unassigned.iter().any(related) {
                return;
            }
        }
    }

    fn assign_by(&mut self, way: Way<'a>, unassigned: &mut Vec<&Task>, wanted: usize) {
        // A member that is just like one that found no seat would find none either.
        let mut failed: Option<PodId> = None;
        unassigned.retain(|task| {
            let hopeless = failed.is_some_and(|other| task.is_like(other, self.snapshot));
            if self.assignments.len() < wanted
                && !hopeless
                && let Some(assignment) = way(self, task)
            {
                self.sit(assignment);
                return false;
            }
            if task.before == Place::Nowhere {
                failed = Some(task.id);
            }
            true
        });
    }

    /// The pods in the way on a site that will be gone within `horizon`.
    fn leaving(&self, filters: &PreparedFilters, view: &NodeView, horizon: Duration) -> Vec<PodId> {
        filters
            .in_the_way(view)
            .filter(|&id| self.rules.leaves_in(self.snapshot.pod(id)).is_some_and(|wait| wait <= horizon))
            .collect()
    }

    /// Why the first member without a seat has none, while the others keep theirs.
    fn diagnose(&self, tallies: &mut Tallies) -> Diagnosis {
        let mut diagnosis = (self.first_unassigned())
            .map(|id| Diagnosis::of(&self.snapshot.pod(id).pod, self.snapshot, tallies))
            .unwrap_or_default();
        if let Some(gang) = &self.job.gang {
            let (fitting, needed) = (self.assignments.len(), self.job.needed);
            diagnosis.message +=
                &format!(" gang {gang}: {fitting} of the {needed} members that it needs would fit.");
            // A change that suits any one member can let the rest be seated differently.
            diagnosis.requeue_on |= ClusterEvent::all() - ClusterEvent::VICTIMS;
        }
        diagnosis
    }

    /// Makes the snapshot show the seat as taken, for the members that follow.
    fn sit(&mut self, assignment: Assignment) {
        self.snapshot.set_place(assignment.pod, Place::Assumed(assignment.node));
        self.reserve_needs(&assignment, 1);
        assignment.victim_pods().for_each(|victim| self.condemn(victim));
        self.assignments.push(assignment);
    }

    fn vacate(&mut self, assignment: &Assignment) {
        self.snapshot.set_place(assignment.pod, Place::Nowhere);
        self.reserve_needs(assignment, -1);
        assignment.victim_pods().for_each(|victim| self.spare(victim));
    }

    fn take_back(&mut self) -> Vec<Assignment> {
        let assignments = std::mem::take(&mut self.assignments);
        assignments.iter().for_each(|assignment| self.vacate(assignment));
        assignments
    }

    fn reserve_needs(&mut self, assignment: &Assignment, sign: i32) {
        let node = self.snapshot.node(assignment.node).node.name.clone();
        assignment.needs.iter().for_each(|need| need.reserve(self.snapshot, &node, sign));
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
fn filters(snapshot: &Snapshot, id: PodId) -> Option<PreparedFilters<'_>> {
    PreparedFilters::new(&snapshot.pod(id).pod, snapshot).ok()
}
