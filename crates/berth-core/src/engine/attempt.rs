//! One attempt to schedule a job: the scheduler's decision, and then its effects.
//!
//! An attempt starts from what the snapshot shows, not from what earlier attempts did. That is why a restart
//! needs no recovery, and why a needless retry is harmless.

use std::{collections::BTreeSet, time::Duration};

use super::{
    Engine,
    output::{Call, Timer},
    pending::State,
    status,
};
use crate::{
    EngineEvent, Time,
    model::Condition,
    plugins::filter::ClusterEvent,
    policy::Policy,
    schedule::{Assignment, Decision, Job, Plan, Task, diagnosis::Diagnosis, may_be_displaced},
    snapshot::{NodeId, Place, PodId},
};

const PROVISIONING_RETRY: Duration = Duration::from_secs(10);

impl Engine {
    pub(super) fn attempt(&mut self, id: PodId, now: Time) {
        if let Some((job, decision)) = self.decide(id, now) {
            self.carry_out(id, &job, decision, now);
        }
    }

    /// `None` if the pod's turn has not come after all.
    pub(crate) fn decide(&mut self, id: PodId, now: Time) -> Option<(Job, Decision)> {
        let profile = self.config.profile(&self.snapshot.pod(id).pod.shape.scheduler_name)?;
        let job = Job::of(id, &self.snapshot, |id| self.is_waiting(id), |id| self.task(id));
        // Every gang's minimum comes before any gang's surplus.
        if job.is_surplus && self.queue.demote(id) {
            return None;
        }
        let decision = self.scheduler.decide(&job, profile, &mut self.snapshot, now);
        Some((job, decision))
    }

    pub(crate) fn carry_out(&mut self, id: PodId, job: &Job, decision: Decision, now: Time) {
        let config = self.config.clone();
        let Some(profile) = config.profile(&self.snapshot.pod(id).pod.shape.scheduler_name) else { return };
        let policy = job.policy(profile, now);
        let is_over_budget = matches!(&decision, Decision::Wait(_, diagnosis) if diagnosis.over_budget);
        let keeps_plan = matches!(&decision, Decision::Nominate(plan, _) if !plan.is_new());
        let abandons_plan = !keeps_plan && job.tasks.iter().any(|task| !task.planned.is_empty());
        for id in job.ids() {
            if abandons_plan {
                self.pending.entry(id).and_modify(|it| it.history.abandoned_plans.add(now));
            }
            self.queue.take_out(id);
            self.warn_of_missing_queue(id);
            self.evictor.cancel_plan(id, &mut self.snapshot);
            self.pending.entry(id).and_modify(|it| it.count_attempt(is_over_budget));
        }
        if is_over_budget {
            self.out.emit(EngineEvent::OverBudget { pod: self.pod_ref(id) });
        }
        match decision {
            Decision::Bind(plan) => self.assume(job, plan, now),
            Decision::Nominate(plan, diagnosis) => self.nominate(job, &plan, diagnosis, policy),
            Decision::Wait(reservation, mut diagnosis) => {
                if self.forget_hand_backs(job) {
                    diagnosis.retry_at(Some(now + PROVISIONING_RETRY));
                }
                self.reject(job, &reservation, &diagnosis, policy);
            }
            Decision::Deallocate(claims, diagnosis) => {
                // A predecessor's last bind may be using the claims. The job is tried again after the hold.
                if !self.startup_hold.is_on() {
                    for (id, claim) in claims {
                        self.snapshot.devices.claims.set_deallocating(&claim);
                        self.out.calls.push_for(Call::Deallocate(id, claim), &self.snapshot.pod(id).pod);
                    }
                }
                self.reject(job, &Plan::default(), &diagnosis, policy);
            }
        }
        for victim in job.tasks.iter().flat_map(|task| &task.planned) {
            self.victim_spared(victim, now);
        }
    }

    /// Whether a pod may be decided along with the other members of its gang.
    pub(super) fn is_waiting(&self, id: PodId) -> bool {
        self.is_in_queue(id) && !self.snapshot.pod(id).pod.gated
    }

    /// Once no other node is left, those on which a provisioner has failed get another chance.
    fn forget_hand_backs(&mut self, job: &Job) -> bool {
        let claims: Vec<_> = job.ids().flat_map(|id| self.snapshot.pod(id).pod.claim_keys()).collect();
        claims.iter().filter(|claim| self.snapshot.storage.forget_hand_backs(claim)).count() > 0
    }

    fn task(&self, id: PodId) -> Task {
        let history = self.pending.get(&id).map(|pending| pending.history).unwrap_or_default();
        let planned = self.evictor.victims_of(id).to_vec();
        Task { id, before: self.snapshot.pod(id).place, planned, history }
    }

    fn assume(&mut self, job: &Job, plan: Plan, now: Time) {
        self.move_tasks(job, &plan, Place::Assumed, now);
        for task in &job.tasks {
            if self.startup_hold.is_on() {
                self.startup_hold.hold_back(task.id, task.before);
                self.pending.entry(task.id).and_modify(|it| it.leave_queue(State::HeldBack));
            } else if self.snapshot.pod(task.id).place == Place::Nowhere {
                // A member above its gang's minimum is a job of its own from now on.
                self.queue.admit(task.id, &self.snapshot);
            }
        }
        if let Some(gang) = job.ids().next().and_then(|id| self.snapshot.pod(id).pod.gang_key()) {
            self.review_group(&gang, now);
            // Other pods of the gang may have waited for this start.
            self.requeue(now).activate_members(job.gang.as_ref());
        }
        if !self.startup_hold.is_on() {
            self.bind(job, plan, now);
        }
    }

    fn nominate(&mut self, job: &Job, plan: &Plan, mut diagnosis: Diagnosis, policy: Policy) {
        let (now, evicts) = (policy.now, plan.victim_pods().next().is_some());
        self.move_tasks(job, plan, Place::Nominated, now);
        if plan.is_new() {
            self.end_outranked_reservations(plan, policy);
            self.announce_plan(job, plan, policy);
        }
        let reason =
            if diagnosis.is_at_limit { Condition::WAITING_FOR_QUEUE } else { Condition::UNSCHEDULABLE };
        let condition = plan.is_new().then(|| Condition::new(reason, &diagnosis.message));
        for id in job.ids() {
            self.status.report(id, condition.clone(), &self.snapshot, &mut self.out);
        }
        for Assignment { pod, victims, new, .. } in &plan.assignments {
            self.pending.entry(*pod).and_modify(|it| it.nominate(*new, evicts, now));
            let policy = policy.of_task(&self.snapshot.pod(*pod).pod);
            for outbid in self.evictor.plan(*pod, policy, victims, &mut self.snapshot) {
                self.queue.activate(outbid);
            }
        }
        plan.assignments.iter().for_each(|assignment| self.hold_places(assignment));
        diagnosis.retry = plan.assignments.iter().filter_map(|it| self.give_up_time(it, policy)).min();
        self.evict_if_safe(plan, policy);
        // What the victims leave over may spare another pod its own victims.
        for victim in plan.new_victim_pods() {
            self.requeue(now).use_changed(victim);
            if let Some(node) = self.snapshot.pod(victim).place.node() {
                self.requeue(now).room_freed(node);
            }
        }
        // A nominee takes room wherever it appears, but has no use for other victims.
        let useless = ClusterEvent::VICTIMS | ClusterEvent::PROTECTION | ClusterEvent::RESERVATIONS;
        (diagnosis.requeue_on, diagnosis.standing) = (ClusterEvent::all() - useless, None);
        self.mark_unschedulable(job, &diagnosis, now);
        if job.gang.is_some()
            && plan.is_new()
            && let Some(id) = job.ids().next()
        {
            // The gang may fit without evictions when its tasks are placed in this plan's order.
            self.out.timers.set(Timer::Activate(id), now);
        }
    }

    /// The plan has taken their room, but other queues' nominees would count both, and give up their own plans.
    fn end_outranked_reservations(&mut self, plan: &Plan, policy: Policy) {
        let nominees = plan.assignments.iter().flat_map(|it| &self.snapshot.node(it.node).nominees).copied();
        let is_outranked = |&id: &PodId| {
            let state = self.snapshot.pod(id);
            state.place.reserved_on().is_some() && policy.rank.outranks(&state.pod)
        };
        for id in nominees.filter(is_outranked).collect::<BTreeSet<_>>() {
            self.move_pod(id, Place::Nowhere, policy.now);
            self.queue.activate(id);
        }
    }

    /// The next time at which a pod that the nominee waits for has been terminating for too long.
    fn give_up_time(&mut self, assignment: &Assignment, policy: Policy) -> Option<Time> {
        let awaited =
            self.snapshot.node(assignment.node).residents.iter().copied().chain(assignment.victim_pods());
        let mut due: Vec<_> = awaited.filter_map(|id| self.snapshot.pod(id).leaves_by()).collect();
        let history = &mut self.pending.get_mut(&assignment.pod)?.history;
        due.push(history.room_due);
        history.room_due = due.iter().copied().max()?;
        let limits = due.into_iter().map(|due| due + policy.preemption().stuck_victim_timeout);
        limits.filter(|&limit| limit > policy.now).min()
    }

    fn announce_plan(&mut self, job: &Job, plan: &Plan, policy: Policy) {
        self.count_lost_nominations(job, policy.now);
        self.scheduler.recent_evictions.count(plan, policy.profile, policy.now);
        let nominee = |it: &Assignment| (self.pod_ref(it.pod), self.snapshot.node(it.node).node.name.clone());
        let nominees: Vec<_> = plan.assignments.iter().map(nominee).collect();
        let victims = plan.victim_pods().map(|id| self.pod_ref(id)).collect();
        for (pod, _) in &nominees {
            self.out.emit(EngineEvent::Unschedulable { pod: pod.clone(), preemption_tried: true });
        }
        self.out.emit(EngineEvent::Preempting { nominees, victims });
    }

    fn reject(&mut self, job: &Job, reservation: &Plan, diagnosis: &Diagnosis, policy: Policy) {
        self.move_tasks(job, reservation, Place::Reserved, policy.now);
        // The jobs that it has displaced find that out when they are decided again.
        for id in may_be_displaced(job, reservation, policy.profile, &self.snapshot) {
            self.queue.activate(id);
        }
        self.count_lost_nominations(job, policy.now);
        let condition = status::condition_for(job, diagnosis, policy, &self.snapshot);
        for id in job.ids() {
            let preemption_tried = diagnosis.preemption_tried;
            self.out.emit(EngineEvent::Unschedulable { pod: self.pod_ref(id), preemption_tried });
            self.pending.entry(id).and_modify(|it| it.state = State::Waiting);
            self.status.report(id, Some(condition.clone()), &self.snapshot, &mut self.out);
        }
        self.mark_unschedulable(job, diagnosis, policy.now);
    }

    fn count_lost_nominations(&mut self, job: &Job, now: Time) {
        for id in job.ids() {
            if let Some(times) =
                self.pending.get_mut(&id).and_then(|it| it.history.lost_nominations.lose(now))
            {
                self.out.emit(EngineEvent::RoomLost { pod: self.pod_ref(id), times });
            }
        }
    }

    /// Gives each task its place in the plan, or none, and requeues the pods that the moves could help.
    fn move_tasks(&mut self, job: &Job, plan: &Plan, place: fn(NodeId) -> Place, now: Time) {
        for id in job.ids() {
            self.snapshot.set_place(id, Place::Nowhere);
        }
        for assignment in &plan.assignments {
            self.snapshot.set_place(assignment.pod, place(assignment.node));
        }
        for task in &job.tasks {
            self.requeue(now).pod_moved(task.id, task.before);
        }
    }

    /// Has the job wait for the events or the retry time that the diagnosis names.
    fn mark_unschedulable(&mut self, job: &Job, diagnosis: &Diagnosis, now: Time) {
        for task in &job.tasks {
            if diagnosis.lacks_room {
                let since = task.waiting_since(&self.snapshot, now);
                self.pending.entry(task.id).and_modify(|it| {
                    (it.history.waiting_since, it.history.reservation) = (Some(since), diagnosis.reservation)
                });
            }
            let pod = &self.snapshot.pod(task.id).pod;
            self.queue.reject(
                task.id,
                pod,
                diagnosis.requeue_on,
                diagnosis.standing.as_deref(),
                diagnosis.retry,
                now,
            );
            diagnosis.refresh.into_iter().for_each(|time| self.queue.refresh_by(task.id, time));
        }
    }
}
