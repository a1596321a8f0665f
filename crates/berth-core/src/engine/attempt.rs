//! One attempt to schedule a pod, or its whole gang: a decision, and then its effects.
//!
//! An attempt starts from what the snapshot shows, not from what earlier attempts did. That is why a
//! restart needs no recovery, and why a needless wake-up is harmless.

use super::{Engine, Timer};
use crate::{
    Time,
    config::Profile,
    model::Condition,
    plugins::filter::ClusterEvent,
    protocol::EngineEvent,
    schedule::{
        Assignment, Job, SchedulingCycle, Task,
        diagnosis::Diagnosis,
        failure_cache::{EquivalenceKey, Failures},
    },
    snapshot::{NodeId, Place, PodId},
};

pub enum Decision {
    Bind(Vec<Assignment>),
    /// With why the unit cannot run yet.
    Nominate(Vec<Assignment>, Diagnosis),
    /// With the room that is held for it meanwhile.
    Reject(Vec<Assignment>, Diagnosis),
}

impl Engine {
    pub(super) fn attempt(&mut self, id: PodId, now: Time) {
        let config = self.config.clone();
        let Some(profile) = config.profile(&self.snapshot.pod(id).pod.shape.scheduler_name) else { return };
        let (job, unready) = self.job_of(id);
        let decision = match unready {
            Some(problem) => {
                Decision::Reject(Vec::new(), Diagnosis::of_gang(&problem, self.snapshot.node_ids().len()))
            }
            None => {
                self.limit_half_start(&job, profile, now);
                self.decide(&job, profile, now)
            }
        };
        match decision {
            Decision::Bind(assignments) if self.hold.is_some() => {
                self.seat_until_release(&job, &assignments, now)
            }
            Decision::Bind(assignments) => self.bind_job(&job, assignments, now),
            Decision::Nominate(assignments, diagnosis) => {
                self.nominate(&job, assignments, &diagnosis, profile, now)
            }
            Decision::Reject(held, diagnosis) => self.reject(&job, &held, &diagnosis, profile, now),
        }
        for task in &job.members {
            task.planned.iter().for_each(|victim| self.wake_for_spared(&victim.pods));
        }
    }

    /// A pod's own nomination and victims must not stand in its way, so they are lifted while it is decided.
    pub(super) fn lift(&mut self, id: PodId) -> Task {
        self.queue.take_out(id);
        let planned = self.evictor.cancel_plan(id, &mut self.snapshot);
        let mut room_due = Time::default();
        if let Some(pending) = self.pending.get_mut(id) {
            pending.attempts = pending.attempts.saturating_add(1);
            room_due = pending.room_due;
        }
        Task { id, before: self.snapshot.set_place(id, Place::Nowhere), planned, room_due }
    }

    pub(super) fn decide(&mut self, job: &Job, profile: &Profile, now: Time) -> Decision {
        // Most pods fit, and are spared the look-up.
        let key = self.failure_cache.review(&self.snapshot).then(|| EquivalenceKey::of(job, &self.snapshot));
        let mut failures =
            key.iter().flatten().find_map(|key| self.failure_cache.take(key)).unwrap_or_default();
        let decision = self.decide_after(&mut failures, job, profile, now);
        if matches!(decision, Decision::Reject(..))
            && let Some(key) = key.unwrap_or_else(|| EquivalenceKey::of(job, &self.snapshot))
        {
            self.failure_cache.set(key, failures);
        }
        decision
    }

    /// Skips what the precedent says will fail, and adds to it what else does.
    fn decide_after(&mut self, failures: &mut Failures, job: &Job, profile: &Profile, now: Time) -> Decision {
        let revision = self.snapshot.revision();
        let mut diagnosis = match failures.no_place.take().filter(|(as_of, _)| *as_of == revision) {
            Some((_, diagnosis)) => diagnosis,
            None => match self.place(job, profile, now) {
                Ok(assignments) => return Decision::Bind(assignments),
                Err(diagnosis) => diagnosis,
            },
        };
        failures.no_place = Some((revision, diagnosis.clone()));
        if self.hold.is_none() && self.release_stale_claims(job)
            || !diagnosis.about_nodes
            || job.priority < profile.fillers_below
        {
            return Decision::Reject(Vec::new(), diagnosis);
        }
        let since = self.waiting_since(job, now);
        if profile.preemption.enabled
            && let Some(assignments) = self.preempt(failures, job, profile, since, &mut diagnosis, now)
        {
            return Decision::Nominate(assignments, diagnosis);
        }
        let mut held = Vec::new();
        let is_overtaken = job.ids().any(|id| self.pending.get(id).is_some_and(|pending| pending.overtaken));
        let due = profile.reserve_after.map(|wait| if is_overtaken { now } else { since + wait });
        match due.filter(|_| diagnosis.requeue_on.contains(ClusterEvent::ROOM)) {
            Some(due) if due <= now => {
                if !failures.no_hold {
                    held = self.cycle(job, profile, now).hold();
                }
                failures.no_hold = held.is_empty();
                diagnosis.requeue_on.set(ClusterEvent::RESERVATIONS, held.is_empty());
            }
            due => diagnosis.retry_at(due),
        }
        Decision::Reject(held, diagnosis)
    }

    fn place(&mut self, job: &Job, profile: &Profile, now: Time) -> Result<Vec<Assignment>, Diagnosis> {
        let mut tallies = std::mem::take(&mut self.tallies);
        let assignments = self.cycle(job, profile, now).place(&mut tallies);
        self.tallies = tallies;
        assignments
    }

    /// Adds to the diagnosis if preemption is no way out.
    fn preempt(
        &mut self,
        failures: &mut Failures,
        job: &Job,
        profile: &Profile,
        since: Time,
        diagnosis: &mut Diagnosis,
        now: Time,
    ) -> Option<Vec<Assignment>> {
        diagnosis.preemption_tried = true;
        if job.ids().all(|id| self.snapshot.pod(id).pod.shape.never_preempts) {
            diagnosis.add_preemption(
                "not eligible due to preemptionPolicy=Never.",
                ClusterEvent::empty(),
                None,
            );
            return None;
        }
        let brake = self.brake(job, profile, since, now);
        let plan = match failures.no_plan(now).filter(|_| brake.is_none()) {
            Some(no_plan) => Err(Some(no_plan)),
            None => self.cycle(job, profile, now).preempt(brake.is_none()).inspect_err(|no_plan| {
                no_plan.iter().for_each(|no_plan| failures.set_no_plan(no_plan, &self.snapshot, profile, now))
            }),
        };
        let brake = match plan {
            Ok(assignments) => match self.rate_limit(&assignments, profile, now) {
                None => return Some(assignments),
                limit => limit,
            },
            Err(None) => brake,
            Err(Some(no_plan)) => {
                diagnosis.add_preemption(&no_plan.reasons, no_plan.requeue_on, no_plan.retry);
                return None;
            }
        }?;
        diagnosis.add_preemption(brake.why, ClusterEvent::empty(), Some(brake.until));
        None
    }

    pub(super) fn cycle<'a>(
        &'a mut self,
        job: &'a Job,
        profile: &'a Profile,
        now: Time,
    ) -> SchedulingCycle<'a> {
        SchedulingCycle::new(&mut self.snapshot, &mut self.placer, &mut self.planning, job, profile, now)
    }

    fn bind_job(&mut self, job: &Job, assignments: Vec<Assignment>, now: Time) {
        self.settle_members(job, &assignments, Place::Assumed, now);
        for id in job.ids().filter(|&id| self.snapshot.pod(id).place == Place::Nowhere).collect::<Vec<_>>() {
            // A member above the minimum is on its own from now on.
            self.queue.admit(id, &self.snapshot);
        }
        self.bind(job, assignments, now);
    }

    fn nominate(
        &mut self,
        job: &Job,
        assignments: Vec<Assignment>,
        diagnosis: &Diagnosis,
        profile: &Profile,
        now: Time,
    ) {
        self.settle_members(job, &assignments, Place::Nominated, now);
        let is_new = assignments.iter().any(|assignment| assignment.new);
        if is_new {
            self.announce_plan(job, &assignments, profile, now);
        }
        for id in job.ids() {
            let condition = is_new.then(|| Condition::new(Condition::UNSCHEDULABLE, &diagnosis.message));
            self.status.report(id, condition, &self.snapshot, &mut self.out);
        }
        self.mark_victims(job, &assignments, now);
        let alarm =
            assignments.iter().filter_map(|assignment| self.give_up_time(assignment, profile, now)).min();
        self.evict_if_safe(&assignments, profile, now);
        for assignment in assignments.iter().filter(|assignment| assignment.new) {
            // What the victims leave over may spare another pod its own.
            let nodes: Vec<_> =
                assignment.victim_pods().filter_map(|id| self.snapshot.pod(id).place.node()).collect();
            nodes.into_iter().for_each(|node| self.room_freed(node, now));
        }

        // A nominee takes room wherever it appears, but has no use for other victims.
        self.park(
            job,
            ClusterEvent::all()
                - ClusterEvent::VICTIMS
                - ClusterEvent::PROTECTION
                - ClusterEvent::RESERVATIONS,
            alarm,
            now,
        );
        if let Some(id) = job.ids().next().filter(|_| is_new && job.gang.is_some()) {
            // Seated in this order, the members may fit at once.
            self.out.timers.set(Timer::Activate(id), now);
        }
    }

    /// When a nominee next stops counting on something that it waits for.
    fn give_up_time(&mut self, assignment: &Assignment, profile: &Profile, now: Time) -> Option<Time> {
        let awaited =
            self.snapshot.node(assignment.node).residents.iter().copied().chain(assignment.victim_pods());
        let mut due: Vec<_> = awaited.filter_map(|id| self.snapshot.pod(id).leaves_by()).collect();
        let pending = self.pending.get_mut(assignment.pod)?;
        due.push(pending.room_due);
        pending.room_due = due.iter().copied().max()?;
        due.into_iter()
            .map(|due| due + profile.preemption.stuck_victim_timeout)
            .filter(|&limit| limit > now)
            .min()
    }

    fn announce_plan(&mut self, job: &Job, assignments: &[Assignment], profile: &Profile, now: Time) {
        self.count_lost_room(job, now);
        self.count_evictions(assignments, profile, now);
        for assignment in assignments {
            self.out.events.push_back(EngineEvent::Unschedulable {
                pod: self.pod_ref(assignment.pod),
                preemption_tried: true,
            });
            if let Some(pending) = self.pending.get_mut(assignment.pod).filter(|_| assignment.new) {
                pending.nominated = Some(now);
            }
        }
        let nominee = |assignment: &Assignment| {
            (self.pod_ref(assignment.pod), self.snapshot.node(assignment.node).node.name.clone())
        };
        self.out.events.push_back(EngineEvent::Preempting {
            nominees: assignments.iter().map(nominee).collect(),
            victims: assignments
                .iter()
                .flat_map(Assignment::victim_pods)
                .map(|id| self.pod_ref(id))
                .collect(),
        });
    }

    fn reject(
        &mut self,
        job: &Job,
        held: &[Assignment],
        diagnosis: &Diagnosis,
        profile: &Profile,
        now: Time,
    ) {
        self.settle_members(job, held, Place::Reserved, now);
        self.count_lost_room(job, now);
        let refused = job.ids().filter(|&id| self.snapshot.pod(id).pod.shape.refused.is_some()).count();
        let reason = if refused > 0 && job.members.len() - refused < job.needed {
            Condition::REQUESTS_REFUSED
        } else if job.priority < profile.fillers_below {
            Condition::WAITING_FOR_ROOM
        } else {
            Condition::UNSCHEDULABLE
        };
        let condition = match diagnosis.autoscaler_hint.filter(|_| reason == Condition::UNSCHEDULABLE) {
            Some(hint) => Condition::new(reason, &format!("{} {hint}", diagnosis.message)),
            None => Condition::new(reason, &diagnosis.message),
        };
        for id in job.ids() {
            self.out.events.push_back(EngineEvent::Unschedulable {
                pod: self.pod_ref(id),
                preemption_tried: diagnosis.preemption_tried,
            });
            self.pending.update(id, |pending| (pending.nominated, pending.evicts) = (None, false));
            self.status.report(id, Some(condition.clone()), &self.snapshot, &mut self.out);
        }
        self.park(job, diagnosis.requeue_on, diagnosis.retry, now);
    }

    /// Gives each member its seat, or no place, and wakes the pods that this concerns.
    pub(super) fn settle_members(
        &mut self,
        job: &Job,
        assignments: &[Assignment],
        place: fn(NodeId) -> Place,
        now: Time,
    ) {
        for assignment in assignments {
            self.snapshot.set_place(assignment.pod, place(assignment.node));
        }
        for task in &job.members {
            self.pod_moved(task.id, task.before, self.snapshot.pod(task.id).place, now);
        }
    }

    fn park(&mut self, job: &Job, requeue_on: ClusterEvent, alarm: Option<Time>, now: Time) {
        for id in job.ids() {
            let pod = &self.snapshot.pod(id).pod;
            self.queue.park(id, pod, requeue_on, alarm, now);
            self.parked_gangs.extend(pod.gang_key());
        }
    }
}
