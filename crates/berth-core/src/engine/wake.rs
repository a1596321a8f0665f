//! Wakes the pods that a change could help, and no others.

use super::Engine;
use crate::{
    Time,
    filter::{self, Site, Wake},
    model::{Node, Shape},
    snapshot::{NodeId, NodeState, Place, PodId},
};

impl Engine {
    /// Moves a pod, and wakes those that this concerns.
    pub(super) fn move_pod(&mut self, id: PodId, place: Place, now: Time) {
        let before = self.snapshot.set_place(id, place);
        self.pod_moved(before, place, now);
    }

    pub(super) fn pod_moved(&mut self, from: Place, to: Place, now: Time) {
        if from == to || from.resident_on().is_some() && from.resident_on() == to.resident_on() {
            return;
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
    pub(super) fn pod_changed(&mut self, id: PodId, now: Time) {
        if let Some(node) = self.snapshot.pod(id).place.node() {
            self.room_freed(node, now);
        }
    }

    /// There is more room on a node, or there will be.
    pub(super) fn room_freed(&mut self, node: NodeId, now: Time) {
        let Some(state) = self.snapshot.existing_node(node) else { return };
        let helped = self.parked_where(|shape, wake| {
            wake.contains(Wake::ROOM) && self.could_host(state, shape, wake, now)
        });
        helped.into_iter().for_each(|id| self.queue.activate(id));
        self.wake_nominees(node);
    }

    pub(super) fn node_changed(&mut self, node: NodeId, before: Option<Node>, now: Time) {
        let state = self.snapshot.node(node);
        let helped =
            self.parked_where(|shape, wake| !wake.is_empty() && self.could_host(state, shape, wake, now));

        // A pod that the node still cannot host is owed a new message if the reason is now another.
        let verdict = |node: &Node, shape: &Shape| {
            let empty = NodeState::empty(node.clone());
            filter::check_local(shape, &Site::new(&self.snapshot, &empty, shape.priority))
        };
        let misinformed = self.parked_where(|shape, wake| {
            wake.contains(Wake::NODE)
                && match &before {
                    Some(before) => verdict(before, shape) != verdict(&state.node, shape),
                    // A pod that no node could ever host has not been listening for room.
                    None if !wake.contains(Wake::ROOM) && verdict(&state.node, shape).is_ok() => true,
                    None => self.snapshot.node_ids().len() == 1,
                }
        });
        helped.into_iter().for_each(|id| self.queue.activate(id));
        misinformed.into_iter().for_each(|id| self.queue.defer(id));
        self.wake_nominees(node);
    }

    pub(super) fn wake_nominees(&mut self, node: NodeId) {
        for &nominee in self.snapshot.existing_node(node).map_or(&[][..], |state| &state.nominees) {
            self.queue.activate(nominee);
        }
    }

    /// Asks once for each group of parked pods.
    fn parked_where(&self, concerned: impl Fn(&Shape, Wake) -> bool) -> Vec<PodId> {
        let groups = self.queue.parked().filter(|(wake, pods)| {
            pods.first().is_some_and(|&id| concerned(&self.snapshot.pod(id).pod.shape, *wake))
        });
        groups.flat_map(|(_, pods)| pods).copied().collect()
    }

    /// Whether the local filters pass, after evictions if the pod waits for victims.
    fn could_host(&self, state: &NodeState, shape: &Shape, wake: Wake, now: Time) -> bool {
        let mut gone = Vec::new();
        if let Some(rules) = self.rules(shape, now).filter(|_| wake.contains(Wake::VICTIMS)) {
            gone.extend(state.residents.iter().filter(|&&id| rules.could_use(id, self.snapshot.pod(id))));
        }
        filter::check_local(shape, &Site::new(&self.snapshot, state, shape.priority).without(&gone)).is_ok()
    }
}
