//! Wakes the pods that a change could help, and no others.
//!
//! A pod is *activated*, or its group *offered* the room, when the change is known to help. It is *deferred*
//! when the change only may: see [`queue`](crate::queue).

use super::Engine;
use crate::{
    Config, Time,
    model::{Node, Pod, Relations, Shape},
    plugins::{
        filter,
        filter::{ClusterEvent, NodeView},
    },
    queue::Group,
    schedule::preempt::{Eligibility, Rules},
    snapshot::{NodeId, NodeState, Place, PodId, Snapshot},
};

/// How many of a group are woken for a new message, or for a node to hold. Neither is urgent, and the
/// periodic retry gets to the rest.
const FEW: usize = 16;

/// What a pod may wait for if it was refused node by node. Only a refusal of the pod itself holds on
/// every node.
const ON_NODES: ClusterEvent =
    ClusterEvent::all().difference(ClusterEvent::STORAGE).difference(ClusterEvent::DEVICES);

impl Engine {
    /// Moves a pod, and wakes those that this concerns.
    pub(super) fn move_pod(&mut self, id: PodId, place: Place, now: Time) {
        let before = self.snapshot.set_place(id, place);
        self.pod_moved(id, before, place, now);
    }

    pub(super) fn pod_moved(&mut self, id: PodId, from: Place, to: Place, now: Time) {
        if from.counts_as(to) {
            return;
        }
        let came = if to.node().is_some() { ClusterEvent::ARRIVAL } else { ClusterEvent::empty() };
        let went = if from.node().is_some() { ClusterEvent::DEPARTURE } else { ClusterEvent::empty() };
        self.wake_related(id, None, came | went);
        if let Place::Reserved(_) = from {
            self.defer_chosen(ClusterEvent::RESERVATIONS, |_, _| FEW);
        }
        // Turning a nomination into a bind on the same node frees nothing.
        if let Some(node) = from.node().filter(|_| from.node() != to.resident_on()) {
            self.room_freed(node, now);
        }
        // A nominee may have lost its room.
        if let Some(node) = to.node() {
            self.wake_nominees(node);
        }
    }

    /// A pod has been resized or relabelled, or has begun to terminate.
    pub(super) fn pod_changed(&mut self, id: PodId, before: &Pod, now: Time) {
        if let Some(node) = self.snapshot.pod(id).place.node() {
            self.wake_related(id, Some(before), ClusterEvent::ARRIVAL | ClusterEvent::DEPARTURE);
            self.room_freed(node, now);
        }
    }

    /// There is more room on a node, or there will be.
    pub(super) fn room_freed(&mut self, node: NodeId, now: Time) {
        self.offer_room(node, now);
        self.wake_nominees(node);
    }

    /// `before` is `None` for a new node.
    pub(super) fn node_changed(&mut self, node: NodeId, before: Option<Node>, now: Time) {
        let after = &self.snapshot.node(node).node;
        let moved =
            before.as_ref().is_none_or(|old| old.labels != after.labels || old.taints != after.taints);
        self.activate_hosted(node, now);
        self.offer_room(node, now);
        self.defer_misinformed(node, before);
        if moved {
            self.defer_parked(ClusterEvent::TOPOLOGY, |_| true);
        }
        self.wake_nominees(node);
    }

    /// Pods that do not wait for room would not hear of the node again once others have filled it, so all
    /// that it could host are woken at once.
    fn activate_hosted(&mut self, node: NodeId, now: Time) {
        let helped = self.queue.waiting_for(ON_NODES).filter(|group| {
            !group.requeue_on.contains(ClusterEvent::ROOM)
                && could_host(&self.snapshot, &self.config, node, group, now)
        });
        let helped: Vec<_> = helped.flat_map(Group::pods).collect();
        helped.into_iter().for_each(|id| self.queue.activate(id));
    }

    /// A pod that the node still cannot host is owed a new message if the reason is now another.
    fn defer_misinformed(&mut self, node: NodeId, before: Option<Node>) {
        let before = before.map(NodeState::empty);
        let after = NodeState::empty(self.snapshot.node(node).node.clone());
        self.defer_chosen(ON_NODES, |snapshot, Group { shape, requeue_on, .. }| {
            let verdict = |state| filter::check_local(shape, &NodeView::new(snapshot, state, shape.priority));
            let misinformed = match &before {
                Some(before) => verdict(before) != verdict(&after),
                // A pod that no node could ever host has not been listening for room.
                None => {
                    (!requeue_on.contains(ClusterEvent::ROOM) && verdict(&after).is_ok())
                        || snapshot.node_ids().len() == 1
                }
            };
            match misinformed {
                true if requeue_on.contains(ClusterEvent::ROOM) => FEW,
                true => usize::MAX,
                false => 0,
            }
        });
    }

    fn offer_room(&mut self, node: NodeId, now: Time) {
        let helped = self.queue.waiting_for(ClusterEvent::ROOM);
        let helped = helped.filter(|group| could_host(&self.snapshot, &self.config, node, group, now));
        let helped: Vec<_> = helped.map(|group| group.id).collect();
        helped.into_iter().for_each(|group| self.queue.offer(group, node));
    }

    pub(super) fn wake_nominees(&mut self, node: NodeId) {
        for &nominee in self.snapshot.existing_node(node).map_or(&[][..], |state| &state.nominees) {
            self.queue.activate(nominee);
        }
    }

    /// Wakes the pods that wait for such a change and that it `concerns`.
    pub(super) fn defer_parked(&mut self, change: ClusterEvent, concerns: impl Fn(&Pod) -> bool) {
        let waiting = self.queue.waiting_for(change).flat_map(Group::pods);
        let concerned: Vec<_> = waiting.filter(|&id| concerns(&self.snapshot.pod(id).pod)).collect();
        concerned.into_iter().for_each(|id| self.queue.defer(id));
    }

    /// Wakes the first so many of each group that waits for such a change.
    fn defer_chosen(&mut self, change: ClusterEvent, how_many: impl Fn(&Snapshot, &Group) -> usize) {
        let groups = self.queue.waiting_for(change);
        let chosen: Vec<_> =
            groups.flat_map(|group| group.pods().take(how_many(&self.snapshot, group))).collect();
        chosen.into_iter().for_each(|id| self.queue.defer(id));
    }

    /// Wakes the pods whose hard constraints involve this one, as it is or as it was.
    pub(super) fn wake_related(&mut self, id: PodId, before: Option<&Pod>, change: ClusterEvent) {
        let versions = before.into_iter().chain([&self.snapshot.pod(id).pod]);
        let related: Vec<_> = versions.flat_map(|pod| self.parked_related_to(pod, change)).collect();
        related.into_iter().for_each(|id| self.queue.defer(id));
    }

    /// The pods that wait for such a change, and whose hard constraints involve `other`.
    fn parked_related_to(&self, other: &Pod, change: ClusterEvent) -> Vec<PodId> {
        let selects_other = |own: &Relations| {
            let spread = own.spread.iter().filter(|spread| spread.hard).map(|spread| &spread.term);
            let mut terms = own.affinity.iter().chain(&own.anti_affinity).chain(spread);
            terms.any(|term| self.snapshot.selects(&term.pods, other))
        };
        let is_rival = |pod: &Pod| {
            other.relations.anti_affinity.iter().any(|term| self.snapshot.selects(&term.pods, pod))
                || pod.claim_keys().any(|claim| other.claim_keys().any(|theirs| theirs == claim))
        };
        let has_rivals = !other.relations.anti_affinity.is_empty() || other.claims().next().is_some();
        let mut related = Vec::new();
        for group in self.queue.waiting_for(change) {
            let all = selects_other(&group.relations);
            if all || has_rivals {
                related.extend(group.pods().filter(|&id| {
                    let pod = &self.snapshot.pod(id).pod;
                    pod.key != other.key && (all || is_rival(pod))
                }));
            }
        }
        related
    }
}

/// Whether the local filters pass, after evictions if the group waits for victims.
pub(super) fn could_host(
    snapshot: &Snapshot,
    config: &Config,
    node: NodeId,
    group: &Group,
    now: Time,
) -> bool {
    let Some(state) = snapshot.existing_node(node) else { return false };
    let shape: &Shape = &group.shape;
    let mut gone = Vec::new();
    if let Some(profile) =
        config.profile(&shape.scheduler_name).filter(|_| group.requeue_on.contains(ClusterEvent::VICTIMS))
    {
        let rules = Rules { settings: &profile.preemption, priority: shape.priority, gang: None, now };
        let could_go = |&&id: &&PodId| !matches!(rules.eligibility(snapshot.pod(id)), Eligibility::Stays);
        gone.extend(state.residents.iter().filter(could_go));
    }
    filter::check_local(shape, &NodeView::new(snapshot, state, shape.priority).without(&gone)).is_ok()
}
