//! A node or a pod, together with what the engine derives about it.

use super::{
    Delta, NodeId, PodId,
    devices::{Cards, DeviceCount},
    queues::{OTHER_MODEL, ResourceIndex},
};
use crate::{
    Time,
    model::{Amount, Footprint, Name, Node, Pod, Rank, Resources},
};

/// The node that a pod takes room on, and by what right.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Nowhere,
    /// Pending, and holding room there against pods of lower or equal priority.
    Nominated(NodeId),
    /// Like `Nominated`, but the pod evicts nobody and waits for others to end.  Other schedulers do not count it.
    Reserved(NodeId),
    /// Charged to the node by our decision, until the watch shows it bound or the bind fails.
    Assumed(NodeId),
    Bound(NodeId),
}

impl Place {
    pub fn node(self) -> Option<NodeId> {
        match self {
            Place::Nowhere => None,
            Place::Nominated(node) | Place::Reserved(node) | Place::Assumed(node) | Place::Bound(node) => {
                Some(node)
            }
        }
    }

    pub fn resident_on(self) -> Option<NodeId> {
        match self {
            Place::Assumed(node) | Place::Bound(node) => Some(node),
            Place::Nowhere | Place::Nominated(_) | Place::Reserved(_) => None,
        }
    }

    /// Whether a move between the two changes nothing for other pods, as from assumed to bound.
    pub fn counts_as(self, other: Place) -> bool {
        self == other || self.resident_on().is_some_and(|node| other.resident_on() == Some(node))
    }

    pub fn reserved_on(self) -> Option<NodeId> {
        if let Place::Reserved(node) = self { Some(node) } else { None }
    }

    pub fn nominated_to(self) -> Option<NodeId> {
        if let Place::Nominated(node) = self { Some(node) } else { None }
    }
}

#[derive(Debug)]
pub struct PodState {
    pub id: PodId,
    pub pod: Pod,
    pub place: Place,
    /// Kept because the planner asks for the size of every pod.
    pub size_of_requests: f64,
    /// The GPU model of its node, if queues ration that.
    pub(crate) model: ResourceIndex,
    pub eviction: Option<PendingEviction>,
    /// The pod is not chosen as a victim until then, because its eviction was refused.
    pub left_alone_until: Time,
    /// The waiting pods for which its predecessors have been moved.
    pub(crate) moved_for: Vec<PodId>,
}

/// The mark of a victim that is not terminating yet.
#[derive(Clone, Copy, Debug)]
pub struct PendingEviction {
    pub gone_by: Time,
    /// The preemptor and its rank, until the eviction is sent.
    pub planned_by: Option<(PodId, Rank)>,
}

impl PodState {
    pub(super) fn new(id: PodId, pod: Pod) -> Self {
        Self {
            id,
            size_of_requests: Footprint::of_requests(&pod.shape.requests).size(),
            pod,
            place: Place::Nowhere,
            model: OTHER_MODEL,
            eviction: None,
            left_alone_until: Time::default(),
            moved_for: Vec::new(),
        }
    }

    /// When a pod that is terminating, or about to be, should be gone.
    pub fn leaves_by(&self) -> Option<Time> {
        self.pod.deletion.or(self.eviction.map(|eviction| eviction.gone_by))
    }
}

#[derive(Debug, Default)]
pub struct NodeState {
    pub id: NodeId,
    pub node: Node,
    /// False for a node that is known only because pods name it.
    pub(super) exists: bool,
    /// Bound and assumed pods, terminating ones included.
    pub residents: Vec<PodId>,
    /// Pods that are nominated to it, or have reserved room on it.
    pub nominees: Vec<PodId>,
    /// The moved pods for whose replacements it holds room.
    pub(super) held: Vec<PodId>,
    /// The node's own `allocatable`, and the extended resources that its DRA devices stand for.
    pub allocatable: Resources,
    /// The sum over the residents.
    pub requested: Resources,
    pub scoring_requested: [Amount; 2],
    /// The GPUs that DRA offers here.
    pub cards: Cards,
    /// The DRA devices that it can reach. `None` if they have not been counted, or if some can be shared.
    pub devices: Option<DeviceCount>,
    /// How many volumes the residents have, shared ones counted each time.
    pub volumes: i32,
    /// Residents whose needs are unknown.
    pub unreadable: i32,
}

impl NodeState {
    /// A node with no pods.
    pub(crate) fn empty(node: Node) -> Self {
        Self { allocatable: node.allocatable.clone(), node, ..Self::default() }
    }

    pub(super) fn absent(id: NodeId, name: Name) -> Self {
        Self { id, node: Node { name, ..Node::default() }, ..Self::default() }
    }

    /// Whether it has a nominee, a reservation or a held place.
    pub fn has_room_set_aside(&self) -> bool {
        !self.nominees.is_empty() || !self.held.is_empty()
    }

    pub fn has_gpus(&self) -> bool {
        self.node.allocatable.gpus() > 0 || !self.cards.left.is_empty()
    }

    pub(super) fn is_unused(&self) -> bool {
        !self.exists && self.residents.is_empty() && self.nominees.is_empty() && self.held.is_empty()
    }

    pub(super) fn count(&mut self, id: PodId, state: &PodState, delta: Delta) {
        let resident = state.place.resident_on().is_some();
        let list = if resident { &mut self.residents } else { &mut self.nominees };
        if delta == Delta::Add {
            list.push(id);
        } else {
            list.retain(|&other| other != id);
        }
        if resident {
            let shape = &state.pod.shape;
            self.requested.add(&shape.requests, delta as Amount);
            for (sum, amount) in self.scoring_requested.iter_mut().zip(shape.scoring_requests) {
                *sum += amount * delta as Amount;
            }
            self.volumes += delta as i32 * state.pod.volumes.len() as i32;
            self.unreadable += delta as i32 * i32::from(shape.unreadable.is_some());
        }
    }
}
