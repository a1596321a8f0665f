//! Who goes first, who may start, and who may evict whom. Every comparison of priorities is made here.
//!
//! Without queues, the rules are kube-scheduler's (`pkg/scheduler/framework/plugins/queuesort` and
//! `defaultpreemption`), with the protections that a [`Profile`] adds: see [`rank`] and [`order`]. In a queue, a job also
//! has a [`standing`] against its quota and [`limits`], which may let it [`reclaim`] from other queues.
//! [`backfill`] says who may use room that is reserved.

pub mod backfill;
mod limits;
mod order;
mod rank;
mod reclaim;
mod standing;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

pub use self::{
    limits::Overrun,
    order::{FairOrder, QueueOrder, goes_first},
    rank::pods_ahead,
    reclaim::{Reclaim, Reclaimed},
    standing::Standing,
};
pub use crate::model::Rank;
use crate::{
    Time,
    config::{Preemption, Profile},
    model::{Key, Pod},
    snapshot::{PodId, PodState, Snapshot, queues::ResourceSet},
};

/// What one job may do at one moment.
#[derive(Clone, Copy)]
pub struct Policy<'a> {
    pub profile: &'a Profile,
    pub rank: Rank,
    /// The job's own gang, whose members it never evicts.
    pub gang: Option<&'a Key>,
    pub now: Time,
    /// The GPU models on which the job would be borrowing.
    borrows_on: ResourceSet,
    pub reclaim: Option<&'a Arc<Reclaim>>,
    pub displaceable: Option<&'a Arc<Displaceable>>,
}

/// The pods that a job may evict whatever their priority and queue: its guests, or the pods that it may move.
#[derive(PartialEq)]
pub struct Displaceable {
    pub pods: BTreeSet<PodId>,
    pub ground: Ground,
}

/// All that [`Policy::eligibility`] reads beside the pod, the gang and the time. A cache of its answers must be
/// dropped when this differs.
#[derive(Default, PartialEq)]
pub struct PolicyVersion(Rank, Preemption, ResourceSet, Option<Arc<Reclaim>>, Option<Arc<Displaceable>>);

/// Why a pod may be evicted. Any victim on a lesser ground is preferred to every victim on a greater one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ground {
    /// It has another node to go to.
    Moved,
    /// It uses room that is reserved for the job.
    Guest,
    /// It is a filler, and the job could reclaim instead.
    Filler,
    /// Its queue is borrowing.
    Borrowed,
    Priority,
}

/// Whether a job can have a pod's room.
pub enum Eligibility {
    /// The pod is protected, or has outstayed its grace period by too long to count on.
    Stays,
    /// The pod is terminating, or is another plan's victim.
    LeavesIn(Duration),
    Evictable,
    /// The pod is protected until then.
    EvictableFrom(Time),
}

impl<'a> Policy<'a> {
    /// For a job that neither borrows nor reclaims.
    pub fn new(profile: &'a Profile, rank: Rank, gang: Option<&'a Key>, now: Time) -> Self {
        Self { profile, rank, gang, now, borrows_on: ResourceSet::EMPTY, reclaim: None, displaceable: None }
    }

    pub fn in_queue(self, standing: Option<&Standing>, reclaim: Option<&'a Arc<Reclaim>>) -> Self {
        let borrows_on = standing.map(|it| ResourceSet::ALL.without(it.within_quota)).unwrap_or_default();
        Self { borrows_on, reclaim, ..self }
    }

    pub fn displacing(self, displaceable: Option<&'a Arc<Displaceable>>) -> Self {
        Self { displaceable, ..self }
    }

    /// For the bounds that gangs of one shape share, in which a gang's own members count as possible victims.
    pub fn without_gang(self) -> Self {
        Self { gang: None, ..self }
    }

    pub fn preemption(&self) -> &'a Preemption {
        &self.profile.preemption
    }

    /// A task that ranks below its job, such as a spare member, has only its own rank.
    pub fn of_task(self, pod: &Pod) -> Self {
        Self { rank: Rank { priority: self.rank.priority.min(pod.priority()), ..self.rank }, ..self }
    }

    /// The grace period that the pod would get as a victim.
    pub fn grace_period(&self, pod: &Pod) -> Duration {
        self.preemption().max_grace_period.map_or(pod.grace_period, |max| max.min(pod.grace_period))
    }

    pub fn version(&self) -> PolicyVersion {
        PolicyVersion(
            self.rank,
            self.preemption().clone(),
            self.borrows_on,
            self.reclaim.cloned(),
            self.displaceable.cloned(),
        )
    }

    /// A filler only takes room that is free. It evicts nobody and reserves nothing.
    pub fn is_filler(&self) -> bool {
        self.rank.priority < self.profile.fillers_below
    }

    /// The ground on which the job may displace the pod, if any.
    pub fn displaces(&self, state: &PodState) -> Option<Ground> {
        self.displaceable.filter(|it| it.pods.contains(&state.id)).map(|it| it.ground)
    }

    /// Whether the job has a ground to evict the pod, whatever else protects that.
    pub fn has_ground(&self, state: &PodState) -> bool {
        let pod = &state.pod;
        if self.displaces(state).is_some() {
            return true;
        }
        if !self.rank.outranks(pod) {
            return self.reclaim.is_some_and(|reclaim| reclaim.may_take(state, self.rank));
        }
        // Else a borrower could evict a pod in no queue, which evicts a job within its quota, which reclaims the borrower.
        pod.shape.queue.is_some()
            || !self.borrows_on.contains(state.model)
            || pod.priority() < self.profile.fillers_below
    }

    /// Whether it has a ground against every member that stays. If not, the gang cannot be evicted whole, and its lower
    /// members are evicted one by one: else one urgent pod would shield any number of fillers.
    pub fn has_ground_against_gang(&self, gang: &Key, snapshot: &Snapshot) -> bool {
        let is_exposed = |state: &PodState| {
            self.rank.outranks(&state.pod)
                || self.displaces(state).is_some()
                || self.reclaim.is_some_and(|it| it.is_borrower(&state.pod))
        };
        self.rank.staying_members(gang, snapshot).all(|id| is_exposed(snapshot.pod(id)))
    }

    /// The ground on which the pod would go, and where it stands among those on that ground: the lower, the sooner.
    pub fn ground(&self, state: &PodState) -> (Ground, i32) {
        if let Some(ground) = self.displaces(state) {
            return (ground, 0);
        }
        let pod = &state.pod;
        match self.reclaim {
            Some(reclaim) if pod.shape.queue.is_some_and(|queue| Some(queue) != self.rank.queue) => {
                reclaim.ground(pod)
            }
            Some(_) if pod.priority() < self.profile.fillers_below => (Ground::Filler, pod.priority()),
            _ => (Ground::Priority, pod.priority()),
        }
    }

    /// For a pod on any node. One outside the pool may leave by itself, but is never a victim.
    pub fn eligibility_in(&self, snapshot: &Snapshot, state: &PodState) -> Eligibility {
        let is_outside = || state.place.node().is_some_and(|node| snapshot.node(node).node.outside_pool);
        match self.eligibility(state) {
            Eligibility::Evictable | Eligibility::EvictableFrom(_) if is_outside() => Eligibility::Stays,
            eligibility => eligibility,
        }
    }

    /// For a pod in the pool.
    pub fn eligibility(&self, state: &PodState) -> Eligibility {
        let (pod, settings) = (&state.pod, self.preemption());
        // The kubelet replaces a mirror pod that is deleted, so its room never comes free.
        if pod.mirror {
            return Eligibility::Stays;
        }
        if let Some(time) = self.rank.departure_of(state) {
            let is_stuck = time + settings.stuck_victim_timeout <= self.now;
            return if is_stuck { Eligibility::Stays } else { Eligibility::LeavesIn(time.since(self.now)) };
        }
        if !self.has_ground(state)
            || (pod.do_not_preempt && settings.honor_do_not_preempt)
            || (self.gang.is_some() && pod.gang_key().as_ref() == self.gang)
        {
            return Eligibility::Stays;
        }
        let mut from = state.left_alone_until;
        if !settings.min_runtime.is_zero() {
            from = from.max(pod.started.unwrap_or(pod.created) + settings.min_runtime);
        }
        if from > self.now { Eligibility::EvictableFrom(from) } else { Eligibility::Evictable }
    }

    pub fn leaves_in(&self, state: &PodState) -> Option<Duration> {
        if let Eligibility::LeavesIn(wait) = self.eligibility(state) { Some(wait) } else { None }
    }
}
