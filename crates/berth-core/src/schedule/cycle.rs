//! One try at giving a job's tasks their nodes.
//!
//! The tasks are assumed one after another in a transaction, so that each sees those before it.

use std::time::Duration;

use super::{
    Assignment, Job, Plan, Task,
    assign::Goal,
    diagnosis::Diagnosis,
    domains::Confinement,
    place::Placer,
    preempt::{self, NoPlan},
};
use crate::{
    plugins::filter::{ClusterEvent, NodeView, PreparedFilters},
    policy::Policy,
    snapshot::{PendingEviction, Place, PodId, Savepoint, Snapshot, Transaction},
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
    pub confinement: Confinement<'a>,
}

/// A point to which a cycle can go back.
#[derive(Clone, Copy)]
pub struct Mark {
    savepoint: Savepoint,
    pub assigned: usize,
    max_wait: Duration,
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
        let ((plan, max_wait, no_plan), confinement) = (Default::default(), Confinement::new(job));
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

    /// Places the job's minimum in room that is free now.
    pub fn place(mut self) -> Result<Plan, Box<Diagnosis>> {
        if self.assign_in_free_room() { Ok(self.plan) } else { Err(self.diagnose().into()) }
    }

    /// Like [`Self::place`], with no diagnosis.
    pub fn place_quietly(mut self) -> Option<Plan> {
        self.assign_in_free_room().then_some(self.plan)
    }

    /// Places the job's minimum in room that is free, is being freed, or that victims can free. Unless it
    /// `may_evict_more`, no new victims are chosen.
    pub fn preempt(mut self, may_evict_more: bool) -> Result<Plan, NoPlan> {
        let mut found = self.assign_minimum(Goal::Victims { may_evict_more });
        if found {
            self.reprieve();
            found = self.still_holds();
            if !found {
                self.no_plan = NoPlan::of_gang();
            }
        }
        if may_evict_more {
            found = self.choose_victims_jointly(found);
        }
        if !found {
            return Err(self.no_plan);
        }
        self.order_ranks(true);
        Ok(self.plan)
    }

    /// The first task without a node in the group that has fallen short.
    pub fn first_unassigned(&self) -> Option<PodId> {
        let unassigned = || self.job.ids().filter(|&id| self.snapshot.pod(id).place == Place::Nowhere);
        unassigned().find(|&id| self.confinement.is_stuck(id)).or_else(|| unassigned().next())
    }

    /// If the job does not fit, this leaves the tasks that do in the domain that is nearest to fitting.
    pub fn assign_in_free_room(&mut self) -> bool {
        let found = self.assign_minimum(Goal::FreeRoom) || self.pack_in_free_room();
        if found {
            self.order_ranks(false);
        }
        found
    }

    /// Tries each strategy in turn for every task that is left, until the plan has `wanted` assignments.
    pub fn assign_tasks(&mut self, mut unassigned: Vec<&Task>, strategies: &[Strategy<'a>], wanted: usize) {
        loop {
            let before = unassigned.len();
            for &strategy in strategies {
                self.assign_by(strategy, &mut unassigned, wanted);
            }
            // A task may have had to wait for another, which it wants beside it or spreads against.
            let has_relations = |task: &&Task| !self.snapshot.pod(task.id).pod.relations.is_empty();
            if unassigned.len() == before || !unassigned.iter().any(has_relations) {
                return;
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
                && self.snapshot.work_budget.spend(self.confinement.steps_for(task.id)).is_ok()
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
    fn diagnose(&mut self) -> Diagnosis {
        let stuck = self.first_unassigned();
        let domain = stuck.and_then(|id| self.confinement.domain_of(id));
        let of_task = |id| Diagnosis::of(&self.snapshot.pod(id).pod, domain, &self.snapshot, self.placer);
        let mut diagnosis = stuck.map(of_task).unwrap_or_default();
        if let Some(gang) = &self.job.gang {
            let (fitting, needed) = (self.plan.assignments.len(), self.job.needed);
            diagnosis.message +=
                &format!(" gang {gang}: {fitting} of the {needed} members that it needs would fit.");
        }
        if let Some(domain) = domain {
            diagnosis.message += &match domain.node_ids.is_empty() {
                true => format!(
                    " It requires one domain of {}, and no node with that label is open to it.",
                    domain.name
                ),
                false => format!(" It requires one domain, and {} is the nearest to fitting.", domain.name),
            };
            diagnosis.about_domain = Some(match domain.node_ids.is_empty() {
                true => format!("no node with the label {} is open to it", domain.name),
                false => format!("none has room; {} is nearest", domain.name),
            });
        }
        if self.job.groups.is_some() && !self.job.is_of_replicas(&self.snapshot) {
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

    pub fn mark(&self) -> Mark {
        Mark {
            savepoint: self.snapshot.savepoint(),
            assigned: self.plan.assignments.len(),
            max_wait: self.max_wait,
        }
    }

    /// Takes back the assignments that were made since the mark, and returns them.
    pub fn back_to(&mut self, mark: Mark) -> Vec<Assignment> {
        self.snapshot.rollback_to(mark.savepoint);
        self.max_wait = mark.max_wait;
        self.plan.assignments.split_off(mark.assigned)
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
    confinement: &'a Confinement<'_>,
) -> Option<PreparedFilters<'a>> {
    Some(PreparedFilters::new(&snapshot.pod(id).pod, snapshot).ok()?.within(confinement.domain_of(id)))
}
