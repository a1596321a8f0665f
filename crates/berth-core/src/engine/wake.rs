//! Wakes the pods that a change could help, and no others.

use super::Engine;
use crate::{
    Time,
    filter::{self, Site, Wake},
    model::{Node, Pod, Shape},
    preempt::{Prospect, Rules},
    snapshot::{NodeId, NodeState, Place, PodId},
};

impl Engine {
    /// Moves a pod, and wakes those that this concerns.
    pub(super) fn move_pod(&mut self, id: PodId, place: Place, now: Time) {
        let before = self.snapshot.set_place(id, place);
        self.pod_moved(id, before, place, now);
    }

    pub(super) fn pod_moved(&mut self, id: PodId, from: Place, to: Place, now: Time) {
        if from == to || from.resident_on().is_some() && from.resident_on() == to.resident_on() {
            return;
        }
        let came = if to.node().is_some() { Wake::ARRIVAL } else { Wake::empty() };
        let went = if from.node().is_some() { Wake::DEPARTURE } else { Wake::empty() };
        self.wake_related(id, None, came | went);
        if let Place::Holding(_) = from {
            self.defer_parked(Wake::HOLDS, |_| true);
        }
        from.node().into_iter().for_each(|node| self.fence_may_change(node, now));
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
            self.wake_related(id, Some(before), Wake::ARRIVAL | Wake::DEPARTURE);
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
        let moved = before
            .as_ref()
            .is_none_or(|old| old.labels != state.node.labels || old.taints != state.node.taints);
        // Only a refusal of the pod itself holds on every node.
        let on_nodes = Wake::all() - Wake::STORAGE - Wake::DEVICES;
        let helped = self.parked_where(|shape, wake| {
            wake.intersects(on_nodes) && self.could_host(state, shape, wake, now)
        });

        // A pod that the node still cannot host is owed a new message if the reason is now another.
        let verdict = |node: &Node, shape: &Shape| {
            let empty = NodeState::empty(node.clone());
            filter::check_local(shape, &Site::new(&self.snapshot, &empty, shape.priority))
        };
        let misinformed = self.parked_where(|shape, wake| {
            wake.intersects(on_nodes)
                && match &before {
                    Some(before) => verdict(before, shape) != verdict(&state.node, shape),
                    // A pod that no node could ever host has not been listening for room.
                    None if !wake.contains(Wake::ROOM) && verdict(&state.node, shape).is_ok() => true,
                    None => self.snapshot.node_ids().len() == 1,
                }
        });
        helped.into_iter().for_each(|id| self.queue.activate(id));
        misinformed.into_iter().for_each(|id| self.queue.defer(id));
        if moved {
            self.defer_parked(Wake::TOPOLOGY, |_| true);
        }
        self.wake_nominees(node);
    }

    pub(super) fn wake_nominees(&mut self, node: NodeId) {
        for &nominee in self.snapshot.existing_node(node).map_or(&[][..], |state| &state.nominees) {
            self.queue.activate(nominee);
        }
    }

    /// Wakes the pods that wait for such a change and that it `concerns`.
    pub(super) fn defer_parked(&mut self, change: Wake, concerns: impl Fn(&Pod) -> bool) {
        self.parked_for(change, concerns).into_iter().for_each(|id| self.queue.defer(id));
    }

    fn parked_for(&self, change: Wake, concerns: impl Fn(&Pod) -> bool) -> Vec<PodId> {
        let mut pods = self.parked_where(|_, wake| wake.intersects(change));
        pods.retain(|&id| concerns(&self.snapshot.pod(id).pod));
        pods
    }

    /// Wakes the pods whose hard constraints involve this one, as it is or as it was.
    pub(super) fn wake_related(&mut self, id: PodId, before: Option<&Pod>, change: Wake) {
        let versions = before.into_iter().chain([&self.snapshot.pod(id).pod]);
        let related: Vec<_> = versions.flat_map(|pod| self.parked_related_to(pod, change)).collect();
        related.into_iter().for_each(|id| self.queue.defer(id));
    }

    /// The pods that wait for such a change, and whose hard constraints involve `other`.
    fn parked_related_to(&self, other: &Pod, change: Wake) -> Vec<PodId> {
        self.parked_for(change, |pod| {
            let own = &pod.relations;
            let spread = own.spread.iter().filter(|spread| spread.hard).map(|spread| &spread.term);
            let mut terms = own.affinity.iter().chain(&own.anti_affinity).chain(spread);
            pod.key != other.key
                && (terms.any(|term| self.snapshot.selects(&term.pods, other))
                    || other
                        .relations
                        .anti_affinity
                        .iter()
                        .any(|term| self.snapshot.selects(&term.pods, pod))
                    || pod.claims().any(|(claim, _)| other.claims().any(|(theirs, _)| theirs == claim)))
        })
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
        if let Some(profile) =
            self.config.profile(&shape.scheduler_name).filter(|_| wake.contains(Wake::VICTIMS))
        {
            let rules = Rules { settings: &profile.preemption, priority: shape.priority, gang: None, now };
            gone.extend(
                state
                    .residents
                    .iter()
                    .filter(|&&id| !matches!(rules.prospect(self.snapshot.pod(id)), Prospect::Stays)),
            );
        }
        filter::check_local(shape, &Site::new(&self.snapshot, state, shape.priority).without(&gone)).is_ok()
    }
}
