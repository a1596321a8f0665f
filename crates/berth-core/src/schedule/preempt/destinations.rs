//! Finds the pods that a plan moves their places, all at once, in room that is free now.

use std::{cell::RefCell, rc::Rc, sync::Arc};

use rustc_hash::FxHashMap;

use crate::{
    model::{Rank, Resources, Shape},
    plugins::filter::{self, NodeView},
    snapshot::{NodeId, PodId, Snapshot},
};

/// How many nodes with room are kept for each shape.
const MAX_NODES: usize = 512;
/// How many nodes one search may try.
const MAX_STEPS: usize = 10_000;

/// Reads the local filters alone. The snapshot must not change while it lives.
pub struct Destinations<'a> {
    snapshot: &'a Snapshot,
    /// By the address of the shape, the fullest first, so that moves break up no empty node.
    nodes: RefCell<FxHashMap<usize, Rc<[NodeId]>>>,
}

/// A search by backtracking.
struct Search<'a> {
    destinations: &'a Destinations<'a>,
    vacated: Vec<NodeId>,
    taken: FxHashMap<NodeId, Resources>,
    chosen: Vec<(PodId, NodeId)>,
    steps: usize,
}

impl<'a> Destinations<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        Self { snapshot, nodes: RefCell::default() }
    }

    /// A node for each of these residents, other than the nodes that they leave.
    pub fn of(&self, mut pods: Vec<PodId>) -> Option<Vec<(PodId, NodeId)>> {
        let state = |id: PodId| self.snapshot.pod(id);
        pods.sort_by(|&a, &b| {
            state(b)
                .size_of_requests
                .total_cmp(&state(a).size_of_requests)
                .then(state(a).pod.key.cmp(&state(b).pod.key))
        });
        let vacated = pods.iter().filter_map(|&id| state(id).place.node()).collect();
        let mut search = Search {
            destinations: self,
            vacated,
            taken: FxHashMap::default(),
            chosen: Vec::new(),
            steps: MAX_STEPS,
        };
        search.place(&pods, 0).then_some(search.chosen)
    }

    /// A moved pod takes no nominee's room, whatever its priority.
    fn view(&self, node: NodeId) -> NodeView<'a> {
        NodeView::new(self.snapshot, self.snapshot.node(node), Rank::of_priority(i32::MIN))
    }

    fn with_room(&self, shape: &Arc<Shape>) -> Rc<[NodeId]> {
        let mut known = self.nodes.borrow_mut();
        let nodes = known.entry(Arc::as_ptr(shape).addr()).or_insert_with(|| {
            let mut nodes = self.snapshot.node_ids().to_vec();
            nodes.retain(|&id| filter::check_local(shape, &self.view(id)).is_ok());
            nodes.sort_by_cached_key(|&id| self.view(id).capacity_for(shape));
            nodes.into_iter().take(MAX_NODES).collect()
        });
        nodes.clone()
    }
}

impl Search<'_> {
    /// The first pod tries its nodes from position `first` on, since replicas need not try each other's places.
    fn place(&mut self, pods: &[PodId], first: usize) -> bool {
        let Some((&pod, rest)) = pods.split_first() else { return true };
        let shape_of = |id: PodId| &self.destinations.snapshot.pod(id).pod.shape;
        let (shape, next) = (shape_of(pod), rest.first().map(|&id| shape_of(id)));
        for (position, &node) in self.destinations.with_room(shape).iter().enumerate().skip(first) {
            let Some(steps) = self.steps.checked_sub(1) else { return false };
            self.steps = steps;
            let (view, taken) = (self.destinations.view(node), self.taken.entry(node).or_default());
            let fits =
                shape.requests.iter().all(|(name, request)| taken.get(name) + request <= view.free(name));
            if !fits || self.vacated.contains(&node) {
                continue;
            }
            taken.add(&shape.requests, 1);
            self.chosen.push((pod, node));
            if self.place(rest, if next == Some(shape) { position } else { 0 }) {
                return true;
            }
            self.chosen.pop();
            self.taken.entry(node).or_default().add(&shape.requests, -1);
        }
        false
    }
}
