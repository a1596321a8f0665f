//! Decides a [`Job`]: a job goes in, a [`Decision`] comes out, and the snapshot is left as it was.
//!
//! The steps are those of a scheduling cycle, and each is tried only if the one before has failed:
//!
//! 1. [`place`] the job in room that is free, or make a [`diagnosis`] of why it does not fit;
//! 2. [`backfill`] room that is reserved for others;
//! 3. [`preempt`], or else [`consolidate`], unless one of the [`preemption_limits`] holds the job back;
//! 4. [`reserve`] room, if the job has waited long.
//!
//! A gang is a tree of [`groups`]. In each step, [`assign`] tries its groups in their [`domains`], one task at a time.
//! [`packing`] and [`joint_victims`] then search for what that misses.

mod assign;
mod backfill;
mod consolidate;
mod cycle;
pub mod diagnosis;
mod domains;
mod failure_cache;
mod groups;
mod job;
mod joint_victims;
mod over_budget;
mod packing;
pub mod place;
mod plan;
pub mod preempt;
pub mod preemption_limits;
mod prospect;
mod ranks;
mod reprieve;
mod reserve;
mod stale_claims;
mod strategies;
mod task_view;

use std::sync::Arc;

use self::{
    backfill::OpenRoom,
    cycle::SchedulingCycle,
    diagnosis::Diagnosis,
    failure_cache::{EquivalenceKey, FailureCache, Failures},
    over_budget::Rations,
    place::Placer,
    preempt::NoPlan,
    preemption_limits::RecentEvictions,
};
pub use self::{
    job::{History, Job, Task},
    plan::{Assignment, Decision, Plan},
    reserve::may_be_displaced,
    task_view::TaskView,
};
use crate::{
    Config, Time,
    config::{Profile, ReclaimUpTo},
    plugins::filter::ClusterEvent,
    policy::{Policy, Reclaim, Standing},
    snapshot::{Place, PodId, Snapshot, Transaction},
    work_budget::STEPS_PER_DECISION,
};

/// Holds the caches, which save time and change no decision, and the records of recent evictions and of costly
/// decisions.
#[derive(Default)]
pub struct Scheduler {
    pub recent_evictions: RecentEvictions,
    config: Arc<Config>,
    placer: Placer,
    planner_cache: preempt::Cache,
    failure_cache: FailureCache,
    rations: Rations,
}

/// A job that has found no free room.
#[derive(Clone, Copy)]
struct Unplaced<'a> {
    job: &'a Job,
    policy: Policy<'a>,
    /// When it first found none.
    since: Time,
}

impl Scheduler {
    pub fn new(config: Arc<Config>) -> Self {
        Self {
            planner_cache: preempt::Cache::new(config.caches),
            placer: Placer::new(config.clone()),
            config,
            ..Self::default()
        }
    }

    pub fn decide(&mut self, job: &Job, profile: &Profile, snapshot: &mut Snapshot, now: Time) -> Decision {
        if let Some(problem) = &job.incomplete {
            return Decision::Wait(Plan::default(), Diagnosis::of_gang(problem, snapshot.node_ids().len()));
        }
        let namespace =
            job.ids().next().map(|id| snapshot.pod(id).pod.key.namespace.clone()).unwrap_or_default();
        snapshot.work_budget.open(self.rations.steps_for(&namespace, now));
        let decision = self.decide_within_budget(job, job.policy(profile, now), snapshot);
        if snapshot.work_budget.close().is_ok() {
            return decision;
        }
        // Whatever was worked out after the budget ran out rests on nodes and victims that were never checked.
        self.failure_cache.clear();
        self.rations.ration(namespace, now);
        let times = job.tasks.iter().map(|task| task.history.over_budget).max().unwrap_or(0);
        Decision::Wait(
            Plan::default(),
            Diagnosis::over_budget(snapshot.node_ids().len(), over_budget::retry(times, now)),
        )
    }

    fn decide_within_budget(&mut self, job: &Job, policy: Policy, snapshot: &mut Snapshot) -> Decision {
        let snapshot = &mut without_own_nominations(job, snapshot);
        // Most pods fit, and then no key need be made.
        let key = if self.failure_cache.refresh(snapshot) { EquivalenceKey::of(job, snapshot) } else { None };
        let mut failures = key.as_ref().and_then(|key| self.failure_cache.take(key)).unwrap_or_default();
        let decision = self.try_each_step(&mut failures, job, policy, snapshot);
        if matches!(decision, Decision::Wait(..))
            && let Some(key) = key.or_else(|| EquivalenceKey::of(job, snapshot))
        {
            self.failure_cache.insert(key, failures);
        }
        decision
    }

    /// Skips the steps that are known `failures`, and adds those that fail now.
    fn try_each_step(
        &mut self,
        failures: &mut Failures,
        job: &Job,
        policy: Policy,
        snapshot: &mut Snapshot,
    ) -> Decision {
        let standing = self.standing(job, snapshot);
        // A gang with a choice of unlike members may stay within the limit by starting with others.
        let has_choice = || job.needed < job.tasks.len() && !job.is_of_replicas(snapshot);
        let overrun =
            standing.as_ref().and_then(|standing| standing.overrun(snapshot)).filter(|_| !has_choice());
        let mut diagnosis = match overrun {
            Some((overrun, could_be_freed)) => {
                Diagnosis::at_limit(overrun.message(snapshot), could_be_freed, snapshot.node_ids().len())
            }
            None => match self
                .place(failures, job, policy, snapshot)
                .or_else(|diagnosis| self.backfill(job, policy, snapshot).ok_or(diagnosis))
            {
                Ok(mut plan) => {
                    backfill::unmark_former_guests(&mut plan, snapshot);
                    return Decision::Bind(plan);
                }
                Err(diagnosis) => *diagnosis,
            },
        };
        if diagnosis.about_nodes || diagnosis.is_at_limit {
            diagnosis.standing = standing.map(Box::new);
        }
        let stale_claims = stale_claims::of(job, snapshot);
        if !stale_claims.is_empty() {
            return Decision::Deallocate(stale_claims, diagnosis);
        }
        if !diagnosis.about_nodes || policy.is_filler() || snapshot.work_budget.is_spent() {
            return Decision::Wait(Plan::default(), diagnosis);
        }
        diagnosis.lacks_room = true;
        let standing = diagnosis.standing.as_deref().filter(|_| !diagnosis.is_at_limit);
        if let Some(text) = standing.and_then(|standing| standing.message(self.config.reclaim, snapshot)) {
            diagnosis.add_quota(text);
        }
        let since =
            job.tasks.iter().map(|task| task.waiting_since(snapshot, policy.now)).min().unwrap_or(policy.now);
        // Guests are evicted only for a job that still has its room.
        let has_room = job.tasks.iter().any(|task| task.before.node().is_some());
        let guests = has_room.then(|| prospect::guests_of(&Vec::from_iter(job.ids()), snapshot)).flatten();
        let unplaced = Unplaced { job, policy: policy.displacing(guests.as_ref()), since };
        if policy.preemption().enabled
            && let Some(plan) = self.preempt(unplaced, &mut diagnosis, failures, snapshot)
        {
            return Decision::Nominate(plan, diagnosis);
        }
        Decision::Wait(self.reserve(unplaced, &mut diagnosis, failures, snapshot), diagnosis)
    }

    /// `None` for a job that is in no queue, or that its queue does not take.
    fn standing(&self, job: &Job, snapshot: &Snapshot) -> Option<Standing> {
        job.rank
            .queue
            .filter(|_| job.ids().all(|id| snapshot.pod(id).pod.shape.queue_refusal.is_none()))
            .and_then(|_| Standing::of(&job.needed_tasks(snapshot), job.rank, self.config.reclaim, snapshot))
    }

    fn place(
        &mut self,
        failures: &mut Failures,
        job: &Job,
        policy: Policy,
        snapshot: &mut Snapshot,
    ) -> Result<Plan, Box<Diagnosis>> {
        let revision = snapshot.revision();
        if let Some((_, diagnosis)) = failures.no_place.as_ref().filter(|(as_of, _)| *as_of == revision) {
            return Err(diagnosis.clone());
        }
        let cycle = SchedulingCycle::new(snapshot, &mut self.placer, &mut self.planner_cache, job, policy);
        cycle.place().inspect_err(|diagnosis| failures.no_place = Some((revision, diagnosis.clone())))
    }

    fn backfill(&mut self, job: &Job, policy: Policy, snapshot: &mut Snapshot) -> Option<Plan> {
        let open = OpenRoom::to(job, &self.config, snapshot, policy.now)?;
        let mut plan =
            self.cycle(job, policy, &mut snapshot.without_reservations(open.hosts())).place_quietly()?;
        open.mark(&mut plan, snapshot);
        Some(plan)
    }

    /// Plans with the pods that may be moved.
    fn consolidate(
        &mut self,
        job: &Job,
        policy: Policy,
        standing: Option<&Standing>,
        may_evict_more: bool,
        snapshot: &mut Snapshot,
    ) -> Option<Plan> {
        let is_borrowing = self.is_exposed_to_reclaim(standing);
        let movable = Arc::new(consolidate::movable(
            job,
            &policy,
            is_borrowing,
            &self.config,
            snapshot,
            &mut self.planner_cache,
        ));
        let policy = policy.in_queue(standing, None).displacing(Some(&movable));
        (!movable.pods.is_empty()).then(|| self.cycle(job, policy, snapshot).preempt(may_evict_more).ok())?
    }

    fn is_exposed_to_reclaim(&self, standing: Option<&Standing>) -> bool {
        self.config.reclaim != ReclaimUpTo::Never && standing.is_some_and(Standing::is_borrowing)
    }

    /// Plans with the victims that the job's standing in its queue allows.
    fn plan(
        &mut self,
        job: &Job,
        policy: Policy,
        standing: Option<&Standing>,
        may_evict_more: bool,
        snapshot: &mut Snapshot,
    ) -> Result<Plan, NoPlan> {
        let up_to = self.config.reclaim;
        let mut plan_with = |standing: Option<&Standing>, may_evict_more, snapshot: &mut Snapshot| {
            let reclaim = standing.and_then(|standing| Reclaim::of(standing, &self.config, snapshot));
            self.cycle(job, policy.in_queue(standing, reclaim.as_ref()), snapshot).preempt(may_evict_more)
        };
        if let Some(standing) = standing.filter(|_| job.tasks.iter().any(|task| !task.planned.is_empty()))
            && let Ok(kept) = plan_with(Some(&standing.ahead_of_nominees(up_to, snapshot)), false, snapshot)
        {
            return Ok(kept);
        }
        let plan = plan_with(standing, may_evict_more, snapshot)?;
        // The members that an elastic gang starts with may be larger than those that its standing was judged by.
        let pods: Vec<_> = plan.assignments.iter().map(|assignment| assignment.pod).collect();
        let actual = standing.and_then(|_| Standing::of(&pods, job.rank, up_to, snapshot));
        match standing.zip(actual) {
            Some((judged, actual))
                if plan.victim_pods().next().is_some() && judged.allows_more_than(&actual) =>
            {
                Err(NoPlan::above_quota())
            }
            _ => Ok(plan),
        }
    }

    /// If there is no plan, adds the reason to the diagnosis.
    fn preempt(
        &mut self,
        unplaced: Unplaced,
        diagnosis: &mut Diagnosis,
        failures: &mut Failures,
        snapshot: &mut Snapshot,
    ) -> Option<Plan> {
        let Unplaced { job, policy, since } = unplaced;
        diagnosis.preemption_tried = true;
        if job.ids().all(|id| snapshot.pod(id).pod.shape.never_preempts) {
            diagnosis.add_preemption(
                "not eligible due to preemptionPolicy=Never.",
                ClusterEvent::empty(),
                None,
            );
            return None;
        }
        let delay = preemption_limits::delay(job, policy, since, snapshot);
        let standing = diagnosis.standing.as_deref();
        let result = match (&delay, failures.no_plan(policy.now)) {
            (None, Some(no_plan)) => Err(no_plan),
            _ => self.plan(job, policy, standing, delay.is_none(), snapshot).or_else(|no_plan| {
                let may_move = policy.profile.consolidate && !diagnosis.is_at_limit;
                may_move
                    .then(|| self.consolidate(job, policy, standing, delay.is_none(), snapshot))
                    .flatten()
                    .ok_or(no_plan)
            }),
        };
        let delay = match (result, delay) {
            (Ok(plan), _) => match self.recent_evictions.delay(&plan, policy.profile, policy.now) {
                None => return Some(plan),
                Some(delay) => delay,
            },
            (Err(_), Some(delay)) => delay,
            (Err(no_plan), None) => {
                if !no_plan.reasons.is_empty() {
                    diagnosis.add_preemption(&no_plan.reasons, no_plan.requeue_on, no_plan.retry);
                }
                failures.set_no_plan(no_plan, snapshot, policy);
                return None;
            }
        };
        diagnosis.add_preemption(delay.why, ClusterEvent::empty(), Some(delay.until));
        None
    }

    /// Where a job would go in the room that is free now.
    pub fn place_now(&mut self, job: &Job, policy: Policy, snapshot: &mut Snapshot) -> Option<Plan> {
        snapshot.work_budget.open(STEPS_PER_DECISION);
        let plan = self.cycle(job, policy, snapshot).place_quietly();
        snapshot.work_budget.close().ok().and(plan)
    }

    /// Shows the cluster as one of the job's tasks finds it.
    pub fn inspect<T>(
        &mut self,
        id: PodId,
        job: &Job,
        policy: Policy,
        snapshot: &mut Snapshot,
        look: impl FnOnce(TaskView) -> T,
    ) -> T {
        snapshot.work_budget.open(STEPS_PER_DECISION);
        let snapshot = &mut without_own_nominations(job, snapshot);
        let standing = self.standing(job, snapshot);
        let reclaim = standing.as_ref().and_then(|standing| Reclaim::of(standing, &self.config, snapshot));
        let guests = prospect::guests_of(&Vec::from_iter(job.ids()), snapshot);
        let policy = policy.in_queue(standing.as_ref(), reclaim.as_ref()).displacing(guests.as_ref());
        let seen = self.cycle(job, policy, snapshot).view(id, look);
        _ = snapshot.work_budget.close();
        seen
    }

    /// Clears the failure cache, after a change that the snapshot's log of nodes does not show.
    pub fn forget_failures(&mut self) {
        self.failure_cache.clear();
    }

    /// Has GPU packing learn the mix of pods again, as it does after a restart.
    pub fn forget_gpu_mix(&mut self) {
        self.placer.forget_mix();
    }

    fn cycle<'a>(
        &'a mut self,
        job: &'a Job,
        policy: Policy<'a>,
        snapshot: &'a mut Snapshot,
    ) -> SchedulingCycle<'a> {
        SchedulingCycle::new(snapshot, &mut self.placer, &mut self.planner_cache, job, policy)
    }
}

/// A job's own nominations, reservations and planned victims must not stand in its way while it is decided.
fn without_own_nominations<'a>(job: &Job, snapshot: &'a mut Snapshot) -> Transaction<'a> {
    let mut transaction = snapshot.begin();
    for task in &job.tasks {
        for &victim in task.planned.iter().flat_map(|victim| &victim.pods) {
            if transaction.planned_by(victim) == Some(task.id) {
                transaction.set_eviction(victim, None);
            }
        }
        transaction.set_place(task.id, Place::Nowhere);
    }
    transaction
}
