//! Whose room a pod may take by its priority.

use crate::{
    Time,
    model::{Key, Pod, Rank, Shape},
    snapshot::{NodeId, NodeState, Place, PodId, PodState, Snapshot},
};

impl Rank {
    /// It yields to no nominee.
    pub const HIGHEST: Self = Self::of_priority(i32::MAX);

    /// In no queue, as other schedulers rank every pod.
    pub const fn of_priority(priority: i32) -> Self {
        Self { priority, queue: None }
    }

    pub fn of(shape: &Shape) -> Self {
        Self { priority: shape.priority, queue: shape.queue }
    }

    /// Priority counts for nothing between two queues, so a tenant gains nothing by naming a high class.
    pub fn is_above(self, other: Self) -> bool {
        self.priority > other.priority && self.queue.zip(other.queue).is_none_or(|(own, other)| own == other)
    }

    /// Whether it may take the pod's room, by evicting it or by ignoring its nomination.
    pub fn outranks(self, pod: &Pod) -> bool {
        self.is_above(Self::of(&pod.shape))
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
        let is_lesser = |(_, planner)| self.is_above(planner);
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
