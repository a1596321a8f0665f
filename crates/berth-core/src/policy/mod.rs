//! Who goes first, who may start, and who may evict whom. Every comparison of priorities is made here.
//!
//! The rules are kube-scheduler's (`pkg/scheduler/framework/plugins/queuesort` and `defaultpreemption`), with the
//! protections that a [`Profile`] adds.

use std::{cmp::Reverse, time::Duration};

use crate::{
    Time,
    config::{Preemption, Profile},
    model::{Key, Pod, Shape},
    snapshot::{NodeId, NodeState, Place, PodId, PodState, Snapshot},
};

/// Where a pod or a job stands against others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank(i32);

impl Rank {
    /// It yields to no nominee.
    pub const HIGHEST: Self = Self(i32::MAX);

    pub const fn of_priority(priority: i32) -> Self {
        Self(priority)
    }

    pub fn of(shape: &Shape) -> Self {
        Self(shape.priority)
    }

    pub fn priority(self) -> i32 {
        self.0
    }

    /// Whether it may take the pod's room, by evicting it or by ignoring its nomination.
    pub fn outranks(self, pod: &Pod) -> bool {
        self > Self::of(&pod.shape)
    }

    /// The nominees whose room it must leave alone, each with its node.
    pub fn nominees(self, snapshot: &Snapshot) -> impl Iterator<Item = (&Pod, NodeId)> {
        let counted =
            snapshot.nominees().map(|id| snapshot.pod(id)).filter(move |state| !self.outranks(&state.pod));
        counted.filter_map(|state| Some((&state.pod, snapshot.existing_node(state.place.node()?)?.id)))
    }

    /// When it can count on a pod to be gone. A job that ignores a lesser pod's nomination cannot count on the
    /// evictions that are only planned for that pod.
    pub fn departure_of(self, state: &PodState) -> Option<Time> {
        let is_lesser = |(_, priority)| self > Self(priority);
        let eviction = state.eviction.filter(|eviction| !eviction.planned_by.is_some_and(is_lesser));
        state.pod.deletion.or(eviction.map(|eviction| eviction.gone_by))
    }

    /// The members of a gang that have a node, and that it cannot count on to leave.
    pub fn staying_members<'a>(
        self,
        gang: &Key,
        snapshot: &'a Snapshot,
    ) -> impl Iterator<Item = PodId> + use<'a> {
        let stays =
            move |state: &PodState| state.place.resident_on().is_some() && self.departure_of(state).is_none();
        snapshot.gang_members(gang).filter(move |&id| stays(snapshot.pod(id)))
    }

    /// Whether it outranks every member that stays. If not, the gang cannot be evicted whole, and its lower members
    /// are evicted one by one: else one urgent pod would shield any number of fillers.
    pub fn outranks_gang(self, gang: &Key, snapshot: &Snapshot) -> bool {
        self.staying_members(gang, snapshot).all(|id| self.outranks(&snapshot.pod(id).pod))
    }
}

/// The greater goes first: the higher rank, then a pod that its job needs, then one that can run on one node only,
/// then the older.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct QueueOrder {
    rank: Rank,
    /// False once the pod has turned out to be a surplus member of a gang.
    pub is_needed: bool,
    is_pinned: bool,
    created: Reverse<Time>,
}

impl QueueOrder {
    pub fn of(id: PodId, snapshot: &Snapshot) -> Self {
        let pod = &snapshot.pod(id).pod;
        let (is_pinned, created) = (snapshot.is_pinned(pod), Reverse(pod.created));
        Self { rank: Rank::of(&pod.shape), is_needed: true, is_pinned, created }
    }
}

/// The pods that have a node to go to, but have yet to choose their volumes and devices there, and that this pod must
/// leave enough for: nominees, and the members of its gang that have been placed before it. They are sorted by name.
pub fn pods_ahead<'a>(pod: &Pod, snapshot: &'a Snapshot) -> Vec<(&'a Pod, &'a NodeState)> {
    let members =
        pod.gang_key().into_iter().flat_map(|gang| snapshot.gang_members(&gang)).map(|id| snapshot.pod(id));
    let assumed = members.filter_map(|state| match state.place {
        Place::Assumed(node) => Some((&state.pod, node)),
        _ => None,
    });
    let others = Rank::of(&pod.shape).nominees(snapshot).chain(assumed).filter(|(other, _)| {
        other.key != pod.key && !(other.volumes.is_empty() && other.device_claims.is_empty())
    });
    let mut ahead: Vec<_> = others.map(|(other, node)| (other, snapshot.node(node))).collect();
    ahead.sort_by_key(|(other, _)| &other.key);
    ahead
}

/// Whether another scheduler's pod has the first claim on room that one of berth's wants. A tie goes to the other
/// scheduler. If berth's pod `evicts` for the room, only a higher rank beats it.
pub fn goes_first(theirs: PodId, ours: PodId, evicts: bool, snapshot: &Snapshot) -> bool {
    let [theirs, ours] = [theirs, ours].map(|id| QueueOrder::of(id, snapshot));
    if evicts { theirs.rank > ours.rank } else { theirs >= ours }
}

/// What one job may do at one moment.
#[derive(Clone, Copy)]
pub struct Policy<'a> {
    pub profile: &'a Profile,
    pub rank: Rank,
    /// The job's own gang, whose members it never evicts.
    pub gang: Option<&'a Key>,
    pub now: Time,
}

/// All that [`Policy::eligibility`] reads beside the pod, the gang and the time. A cache of its answers must be
/// dropped when this differs.
#[derive(Default, PartialEq)]
pub struct PolicyVersion(Rank, Preemption);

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
    pub fn preemption(&self) -> &'a Preemption {
        &self.profile.preemption
    }

    /// A task that ranks below its job, such as a spare member, has only its own rank.
    pub fn of_task(self, pod: &Pod) -> Self {
        Self { rank: self.rank.min(Rank::of(&pod.shape)), ..self }
    }

    /// The grace period that the pod would get as a victim.
    pub fn grace_period(&self, pod: &Pod) -> Duration {
        self.preemption().max_grace_period.map_or(pod.grace_period, |max| max.min(pod.grace_period))
    }

    pub fn version(&self) -> PolicyVersion {
        PolicyVersion(self.rank, self.preemption().clone())
    }

    /// A filler only takes room that is free. It evicts nobody and reserves nothing.
    pub fn is_filler(&self) -> bool {
        self.rank < Rank(self.profile.fillers_below)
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
        if !self.rank.outranks(pod)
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
