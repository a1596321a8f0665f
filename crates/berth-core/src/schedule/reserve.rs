//! Reserves room for a job that has waited long, so that smaller pods cannot take each piece as it comes free.

use std::time::Duration;

use rustc_hash::FxHashSet;

use super::{
    Assignment, Job, Plan, Scheduler, Task, Unplaced,
    assign::Goal,
    cycle::{SchedulingCycle, filters},
    diagnosis::Diagnosis,
    failure_cache::Failures,
    preempt::Tier,
    prospect::{Departure, Outlook, Prospect},
};
use crate::{
    Profile, Time,
    config::Backfill,
    model::Pod,
    plugins::{
        filter,
        filter::{ClusterEvent, NodeView, PreparedFilters},
    },
    policy::Policy,
    snapshot::{NodeId, NodeState, Place, PodId, Snapshot},
};

/// The share of the pool's nodes that may be reserved. The first job to ask gets as many as it needs.
const ONE_NODE_IN: usize = 10;
/// Deadlines that are more seconds away than this tell less than how empty a node is, since jobs end well before theirs.
const FORESEEABLE: u64 = 6 * 3600;
/// In the order of reservations, a gang counts as this much older for each further member, since it has fewer chances to
/// start by itself.
const HEAD_START: Duration = Duration::from_mins(15);
const MAX_HEAD_STARTS: usize = 32;

impl Scheduler {
    /// The plan is empty if nothing may be reserved yet. Adds to the diagnosis when to try again.
    pub(super) fn reserve(
        &mut self,
        Unplaced { job, policy, since }: Unplaced,
        diagnosis: &mut Diagnosis,
        failures: &mut Failures,
        snapshot: &mut Snapshot,
    ) -> Plan {
        let Some(wait) = policy.profile.reserve_after else { return Plan::default() };
        // Room that is kept for a borrower would be kept from the queues that it belongs to.
        let is_borrowing = self.is_exposed_to_reclaim(diagnosis.standing.as_deref());
        if !diagnosis.requeue_on.contains(ClusterEvent::ROOM) || diagnosis.is_at_limit || is_borrowing {
            return Plan::default();
        }
        diagnosis.reservation =
            job.tasks.iter().map(|task| task.history.reservation).max().unwrap_or_default();
        let was_overtaken = job.tasks.iter().any(|task| task.history.overtaken);
        if since + wait > policy.now && !was_overtaken {
            diagnosis.retry_at(Some(since + wait));
            return Plan::default();
        }
        if diagnosis.reservation.rests_until > policy.now {
            diagnosis.refresh = Some(diagnosis.reservation.rests_until);
            return Plan::default();
        }
        let displaced = displaced_by(job, policy.profile, snapshot).filter(|_| !failures.no_reservation);
        let plan = displaced
            .map(|pods| self.cycle(job, policy, &mut snapshot.without_reservations(pods)).reserve())
            .unwrap_or_default();
        failures.no_reservation = plan.assignments.is_empty();
        diagnosis.requeue_on.set(ClusterEvent::RESERVATIONS, failures.no_reservation);
        if failures.no_reservation {
            return plan;
        }
        let places: Vec<_> = plan.assignments.iter().map(|it| (it.pod, it.node)).collect();
        let prospect = Prospect::of(&places, &policy, snapshot);
        let timeout = policy.profile.reservation_timeout;
        // Room that is open to guests is not kept idle.
        let is_open = policy.profile.backfill == Backfill::Any
            && diagnosis.preemption_tried
            && job.ids().all(|id| !snapshot.pod(id).pod.shape.never_preempts);
        let lapses =
            if is_open { None } else { diagnosis.reservation.observe(&prospect, timeout, policy.now) };
        if lapses.is_some_and(|time| time <= policy.now) {
            diagnosis.refresh = Some(diagnosis.reservation.rests_until);
            return Plan::default();
        }
        diagnosis.refresh = lapses;
        diagnosis.retry_at(lapses.filter(|_| diagnosis.reservation.rests_until == Time::default()));
        diagnosis.add_reservation(&plan, prospect.free_by);
        plan
    }
}

impl SchedulingCycle<'_> {
    /// Assigns the job's minimum to the nodes that will have room soonest. The plan is empty if the room would never
    /// come free, or if too many nodes are reserved already.
    pub fn reserve(mut self) -> Plan {
        let others = self
            .snapshot
            .reservations()
            .filter(|&(id, _)| !self.job.rank.outranks(&self.snapshot.pod(id).pod));
        let mut nodes: FxHashSet<_> = others.map(|(_, node)| node).collect();
        let limit = if nodes.is_empty() { usize::MAX } else { most_nodes(&self.snapshot) };
        let found = nodes.len() < limit && self.assign_minimum(Goal::Reservation);
        nodes.extend(self.plan.assignments.iter().map(|assignment| assignment.node));
        if found && nodes.len() <= limit { self.plan } else { Plan::default() }
    }

    pub(super) fn soonest_free(&mut self, task: &Task) -> Option<Assignment> {
        let filters = filters(&self.snapshot, task.id, &self.confinement)?;
        let policy = self.policy.of_task(filters.pod);
        if policy.is_filler() {
            return None;
        }
        let mut soonest = None;
        for state in filters.node_ids().iter().map(|&id| self.snapshot.node(id)) {
            let Some(outlook) = Outlook::of(filters.pod, &filters.view(state), &policy) else { continue };
            // Where deadlines tell, the node that is free first. Else the one that lacks least.
            let wait = outlook
                .free_by
                .map(|time| time.since(policy.now).as_secs())
                .filter(|&wait| wait < FORESEEABLE);
            let score = wait.unwrap_or(FORESEEABLE + outlook.shortfall);
            // A tie goes to the node that it has already.
            let order = (score, task.before.node() != Some(state.id));
            if soonest.is_none_or(|(least, _)| order < least) && may_reserve(&filters, state, &policy) {
                soonest = Some((order, state.id));
            }
        }
        let ((score, _), node) = soonest?;
        let mut assignment = Assignment::new(task.id, node);
        assignment.wait.add_work(Tier::of_leaving(self.snapshot.pod(task.id), &policy), score);
        Some(assignment)
    }
}

/// Jobs that could use the same nodes reserve in turn, the oldest first. With `backfill: any` only one does at a time, since
/// each reservation makes guests that may lose their work. Returns the reservations that yield to the job, or `None` if it
/// has to wait for its turn.
pub fn displaced_by(job: &Job, profile: &Profile, snapshot: &Snapshot) -> Option<Vec<PodId>> {
    let pods = || job.ids().map(|id| &snapshot.pod(id).pod);
    let turn = |pod: &Pod| {
        let members = snapshot.min_members(pod).unwrap_or(1).clamp(1, MAX_HEAD_STARTS + 1);
        pod.created + HEAD_START * (MAX_HEAD_STARTS + 1 - members) as u32
    };
    let (first, own) = pods().next().zip(pods().map(turn).max())?;
    let is_rival = |&(_, node): &(PodId, NodeId)| {
        let view = NodeView::new(snapshot, snapshot.node(node), job.rank);
        filter::check_local(&first.shape, &view).err().is_none_or(|it| it.resolvable)
    };
    let yields = |&id: &PodId| {
        let rival = &snapshot.pod(id).pod;
        // A higher priority keeps its turn in any queue, or three jobs could displace each other in a circle.
        job.rank.outranks(rival) || (own < turn(rival) && rival.priority() <= job.rank.priority)
    };
    let (later, earlier): (Vec<_>, Vec<_>) =
        snapshot.reservations().filter(is_rival).map(|(id, _)| id).partition(yields);
    (earlier.is_empty() || profile.backfill != Backfill::Any).then_some(later)
}

/// The other pods whose reservations may not stand, now that the job has made this one. Deciding one again reads every pod
/// of the cluster, so all are returned only if they have become too many.
pub fn may_be_displaced(job: &Job, reservation: &Plan, profile: &Profile, snapshot: &Snapshot) -> Vec<PodId> {
    if reservation.assignments.is_empty() || job.tasks.iter().any(|task| task.before.reserved_on().is_some())
    {
        return Vec::new();
    }
    let are_too_many = profile.backfill == Backfill::Any || snapshot.reserved_nodes() > most_nodes(snapshot);
    let (own, taken): (FxHashSet<_>, FxHashSet<_>) =
        reservation.assignments.iter().map(|it| (it.pod, it.node)).unzip();
    let others = snapshot.reservations().filter(|(id, _)| !own.contains(id));
    others.filter(|(_, node)| are_too_many || taken.contains(node)).map(|(id, _)| id).collect()
}

fn most_nodes(snapshot: &Snapshot) -> usize {
    snapshot.nodes().filter(|state| !state.node.outside_pool).count() / ONE_NODE_IN
}

fn may_reserve(filters: &PreparedFilters, state: &NodeState, policy: &Policy) -> bool {
    // Reserving a nominee's node would waste the evictions that were made for it.
    let yields = |&id: &PodId| {
        let nominee = filters.snapshot.pod(id);
        matches!(nominee.place, Place::Reserved(_)) && policy.rank.outranks(&nominee.pod)
    };
    let ending = || {
        let residents = state.residents.iter().copied();
        residents
            .filter(|&id| {
                Departure::of(filters.snapshot.pod(id), filters.pod, policy, filters.snapshot)
                    != Departure::Never
            })
            .collect::<Vec<_>>()
    };
    state.nominees.iter().all(yields) && filters.could_be_cleared(&filters.view(state), &ending()).is_ok()
}
