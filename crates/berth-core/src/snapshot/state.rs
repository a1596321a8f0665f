//! A node or a pod, together with what the engine derives about it.

use super::{NodeId, PodId};
use crate::{
    Time,
    model::{Amount, Name, Node, Pod, Resources},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Nowhere,
    /// Pending, and holding room there against pods of lower or equal priority.
    Nominated(NodeId),
    /// Charged to the node by our decision, until the watch shows it bound or the bind fails.
    Assumed(NodeId),
    Bound(NodeId),
}

impl Place {
    pub fn node(self) -> Option<NodeId> {
        self.resident_on().or(self.nominated_to())
    }

    pub fn resident_on(self) -> Option<NodeId> {
        match self {
            Place::Assumed(node) | Place::Bound(node) => Some(node),
            Place::Nowhere | Place::Nominated(_) => None,
        }
    }

    pub fn nominated_to(self) -> Option<NodeId> {
        if let Place::Nominated(node) = self { Some(node) } else { None }
    }
}

#[derive(Debug)]
pub struct PodState {
    pub pod: Pod,
    pub place: Place,
    /// Chosen as a victim, and expected to be gone by then.
    pub doomed: Option<Time>,
}

impl PodState {
    /// When a pod that is terminating, or about to be, should be gone.
    pub fn leaves_by(&self) -> Option<Time> {
        self.pod.deletion.or(self.doomed)
    }
}

#[derive(Debug, Default)]
pub struct NodeState {
    pub id: NodeId,
    pub node: Node,
    pub(super) exists: bool,
    /// Bound and assumed pods, terminating ones included.
    pub residents: Vec<PodId>,
    pub nominees: Vec<PodId>,
    /// The sum over the residents.
    pub requested: Resources,
    pub scoring_requested: [Amount; 2],
    /// How many volumes the residents have, shared ones counted each time.
    pub volumes: i32,
    /// Residents whose needs are unknown.
    pub unreadable: i32,
}

impl NodeState {
    /// A node with no pods.
    pub(crate) fn empty(node: Node) -> Self {
        Self { node, ..Self::default() }
    }

    pub(super) fn absent(id: NodeId, name: Name) -> Self {
        Self { id, node: Node { name, ..Node::default() }, ..Self::default() }
    }

    pub(super) fn is_unused(&self) -> bool {
        !self.exists && self.residents.is_empty() && self.nominees.is_empty()
    }

    pub(super) fn count(&mut self, id: PodId, state: &PodState, sign: i32) {
        let resident = state.place.resident_on().is_some();
        let list = if resident { &mut self.residents } else { &mut self.nominees };
        if sign > 0 {
            list.push(id);
        } else {
            list.retain(|&other| other != id);
        }
        if resident {
            let shape = &state.pod.shape;
            self.requested.add(&shape.requests, sign.into());
            for (sum, amount) in self.scoring_requested.iter_mut().zip(shape.scoring_requests) {
                *sum += amount * Amount::from(sign);
            }
            self.volumes += sign * state.pod.volumes.len() as i32;
            self.unreadable += sign * i32::from(shape.unreadable.is_some());
        }
    }
}
