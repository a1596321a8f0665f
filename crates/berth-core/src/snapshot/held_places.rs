//! The room that is held for the replacement of a pod that consolidation moves. The replacement does not exist until the
//! pod has been evicted, so it cannot be nominated yet.

use super::{NodeId, NodeState, PodId, Snapshot, transaction::Undo};
use crate::model::Pod;

#[derive(Clone, Debug)]
pub struct HeldPlace {
    pub node: NodeId,
    /// The pod that is moved. It counts there as a nominee would.
    pub pod: Pod,
    /// The waiting pods that it and its predecessors have been moved for.
    pub moved_for: Vec<PodId>,
}

impl Snapshot {
    pub fn held_places(&self) -> impl Iterator<Item = &HeldPlace> {
        self.held_places.values()
    }

    pub(crate) fn held_on<'a>(&'a self, state: &'a NodeState) -> impl Iterator<Item = &'a Pod> {
        state.held.iter().map(|victim| &self.held_places[victim].pod)
    }

    pub(crate) fn hold_place(&mut self, victim: PodId, node: NodeId, preemptor: PodId) {
        let state = self.pod(victim);
        let earlier = state
            .moved_for
            .iter()
            .copied()
            .filter(|&id| self.get_pod(id).is_some_and(|it| it.pod.node_name.is_none()));
        let place =
            HeldPlace { node, pod: state.pod.clone(), moved_for: earlier.chain([preemptor]).collect() };
        self.set_held_place(victim, Some(place));
    }

    /// Returns the place that was held before.
    pub(crate) fn set_held_place(&mut self, victim: PodId, place: Option<HeldPlace>) -> Option<HeldPlace> {
        let before = self.held_places.remove(&victim);
        if let Some(&HeldPlace { node, .. }) = before.as_ref() {
            self.nodes[node].held.retain(|&other| other != victim);
            self.changes.record(node);
        }
        if before.is_some() || place.is_some() {
            self.undo.record(|| Undo::SetHeldPlace(victim, before.clone().map(Box::new)));
        }
        if let Some(place) = place {
            self.nodes[place.node].held.push(victim);
            self.changes.record(place.node);
            self.held_places.insert(victim, place);
        }
        before
    }

    /// If a new pod replaces one that has been moved, ends the hold and returns its node.
    pub(crate) fn take_held_place(&mut self, id: PodId) -> Option<NodeId> {
        let new = &self.pod(id).pod;
        let is_replaced = |&(&victim, HeldPlace { pod, .. }): &(&PodId, &HeldPlace)| {
            (&pod.controller, &pod.shape.requests) == (&new.controller, &new.shape.requests)
                && pod.key.namespace == new.key.namespace
                && self.planned_by(victim).is_none()
        };
        let (&victim, _) = self.held_places.iter().find(is_replaced)?;
        let place = self.set_held_place(victim, None)?;
        self.pods[id].moved_for = place.moved_for;
        Some(place.node)
    }
}
