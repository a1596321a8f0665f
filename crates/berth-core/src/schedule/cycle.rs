//! One try at giving a job's tasks their nodes.
//!
//! The tasks are assumed one after another in a transaction, so that each sees those before it.

use std::time::Duration;

use super::{
    Assignment, Job, Plan, Task,
    diagnosis::{Diagnosis, Tallies},
    domains::Confinement,
    place::Placer,
    preempt::{self, NoPlan},
};
use crate::{
    plugins::filter::{ClusterEvent, NodeView, PreparedFilters},
    policy::Policy,
    snapshot::{PendingEviction, Place, PodId, Snapshot, Transaction},
};

/// Ends in [`place`](Self::place), [`preempt`](Self::preempt) or [`reserve`](Self::reserve).
pub struct SchedulingCycle<'a> {
    pub snapshot: Transaction<'a>,
    pub placer: &'a mut Placer,
    pub planner_cache: &'a mut preempt::Cache,
    pub job: &'a Job,
    pub policy: Policy<'a>,
    pub plan: Plan,
    /// The longest that any task so far has to wait for its room.
    pub max_wait: Duration,
    /// Why the planner last failed.
    pub no_plan: NoPlan,
    pub confinement: Confinement,
}

/// One way to find a task a node. It changes nothing in the snapshot.
pub type Strategy<'a> = fn(&mut SchedulingCycle<'a>, &Task) -> Option<Assignment>;

impl<'a> SchedulingCycle<'a> {
    /// The tasks must be nowhere, and their planned victims unmarked.
    pub fn new(
        snapshot: &'a mut Snapshot,
        placer: &'a mut Placer,
        planner_cache: &'a mut preempt::Cache,
        job: &'a Job,
        policy: Policy<'a>,
    ) -> Self {
        let (plan, max_wait, no_plan, confinement) = Default::default();
        Self {
            snapshot: snapshot.begin(),
            placer,
            planner_cache,
            job,
            policy,
            plan,
            max_wait,
            no_plan,
            confinement,
        }
    }

    /// Places as many tasks as fit in room that is free now, if that is enough of them.
    pub fn place(mut self, tallies: &mut Tallies) -> Result<Plan, Diagnosis> {
        if self.assign_in_free_room() { Ok(self.plan) } else { Err(self.diagnose(tallies)) }
    }

    /// Places the job's minimum in room that is free, is being freed, or that victims can free. Unless it
    /// `may_evict_more`, no new victims are chosen.
    pub fn preempt(mut self, may_evict_more: bool) -> Result<Plan, NoPlan> {
        // Nominations are tried twice, since a task may count on the victim of one that comes after it.
        let mut strategies: Vec<Strategy<'a>> =
            vec![Self::by_keeping_nomination, Self::by_keeping_nomination, Self::on_best_node];
        if may_evict_more {
            strategies.push(Self::by_preemption);
        }
        let found = self.in_cheapest_domain(|cycle| {
            if !cycle.assign_all(&strategies, cycle.job.needed) {
                return false;
            }
            cycle.reprieve();
            let holds = cycle.affinity_still_holds();
            if !holds {
                cycle.no_plan = NoPlan::of_gang();
            }
            holds
        });
        if found { Ok(self.plan) } else { Err(self.no_plan) }
    }

    pub fn first_unassigned(&self) -> Option<PodId> {
        self.job.ids().find(|&id| self.snapshot.pod(id).place == Place::Nowhere)
    }

    pub fn assign_in_free_room(&mut self) -> bool {
        self.in_cheapest_domain(|cycle| {
            cycle.assign_all(&[Self::on_nominated_node, Self::on_best_node], usize::MAX)
        })
    }

    /// Tries each strategy in turn for every task that is left, up to `wanted` tasks. Returns whether the job
    /// has as many as it needs.
    pub fn assign_all(&mut self, strategies: &[Strategy<'a>], wanted: usize) -> bool {
        let mut unassigned: Vec<&Task> = self.job.tasks.iter().collect();
        // A task that may run anywhere goes last, or it could draw the others out of their domain.
        unassigned.sort_by_key(|task| self.confinement.domain_of(task.id).is_none());
        loop {
            let before = unassigned.len();
            for &strategy in strategies {
                self.assign_by(strategy, &mut unassigned, wanted);
            }
            // A task may have had to wait for another, which it wants beside it or spreads against.
            let has_relations = |task: &&Task| !self.snapshot.pod(task.id).pod.relations.is_empty();
            if unassigned.len() == before || !unassigned.iter().any(has_relations) {
                return self.plan.assignments.len() >= self.job.needed;
            }
        }
    }

    fn assign_by(&mut self, strategy: Strategy<'a>, unassigned: &mut Vec<&Task>, wanted: usize) {
        // A task that is just like one that found no node would find none either.
        let mut failed: Option<PodId> = None;
        unassigned.retain(|task| {
            let is_hopeless = failed.is_some_and(|other| task.is_like(other, &self.snapshot));
            if self.plan.assignments.len() < wanted
                && !is_hopeless
                && self.snapshot.work_budget.spend(self.confinement.steps_per_task()).is_ok()
                && let Some(assignment) = strategy(self, task)
            {
                self.assume(assignment);
                return false;
            }
            if task.before == Place::Nowhere {
                failed = Some(task.id);
            }
            true
        });
    }

    /// The pods in the way on a node that will be gone within `horizon`.
    pub fn leaving(&self, filters: &PreparedFilters, view: &NodeView, horizon: Duration) -> Vec<PodId> {
        let leaves_in_time =
            |&id: &PodId| self.policy.leaves_in(self.snapshot.pod(id)).is_some_and(|wait| wait <= horizon);
        filters.in_the_way(view).filter(leaves_in_time).collect()
    }

    /// Why the first task without a node has none, while the others keep theirs.
    fn diagnose(&self, tallies: &mut Tallies) -> Diagnosis {
        let of_task = |id| Diagnosis::of(&self.snapshot.pod(id).pod, &self.snapshot, tallies);
        let mut diagnosis = self.first_unassigned().map(of_task).unwrap_or_default();
        if let Some(gang) = &self.job.gang {
            let (fitting, needed) = (self.plan.assignments.len(), self.job.needed);
            diagnosis.message +=
                &format!(" gang {gang}: {fitting} of the {needed} members that it needs would fit.");
            // A change that suits any one task can let the rest be placed differently.
            diagnosis.requeue_on |= ClusterEvent::all() - ClusterEvent::VICTIMS;
        }
        diagnosis
    }

    /// Adds to the plan, and makes the snapshot show that to the tasks that follow.
    pub fn assume(&mut self, assignment: Assignment) {
        self.snapshot.set_place(assignment.pod, Place::Assumed(assignment.node));
        for step in &assignment.steps {
            let node = self.snapshot.node(assignment.node).node.name.clone();
            self.snapshot.reserve(step, &node);
        }
        for victim in assignment.victim_pods() {
            let gone_by = self.policy.now + self.policy.grace_period(&self.snapshot.pod(victim).pod);
            self.snapshot.set_eviction(victim, Some(PendingEviction { gone_by, planned_by: None }));
        }
        self.plan.assignments.push(assignment);
    }

    /// Starts afresh, and returns the plan so far.
    pub fn rollback(&mut self) -> Plan {
        self.snapshot.rollback();
        self.max_wait = Duration::ZERO;
        std::mem::take(&mut self.plan)
    }
}

/// `None` if the pod is refused outright.
pub fn filters<'a>(
    snapshot: &'a Snapshot,
    id: PodId,
    confinement: &'a Confinement,
) -> Option<PreparedFilters<'a>> {
    Some(PreparedFilters::new(&snapshot.pod(id).pod, snapshot).ok()?.within(confinement.domain_of(id)))
}
