//! The nodes in the order of their floors, kept from one plan to the next. Each node is a rung, and each
//! pass from the lowest floor up is a climb.
//!
//! A kept floor is never above the present one: it is redone when its node changes, when it expires, and
//! when a victim that it took to be stranded has somewhere to go. A node is handed out only once its
//! present floor is the lowest, so the order is the same whatever was kept.

use std::{cmp::Reverse, sync::Arc};

use priority_queue::PriorityQueue;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::{
    cost::Cost,
    lower_bound::{BoundQuery, LowerBound},
    reschedulable::{self, Reschedulable},
};
use crate::{
    Time,
    model::{Label, Name, Shape},
    policy::PolicyVersion,
    snapshot::{Cursor, NodeId, PodState},
};

/// Ladders times nodes that are kept, at about 200 bytes each.
const MAX_ENTRIES: usize = 1 << 17;
const MIN_ORDERS: usize = 4;
const MAX_ORDERS: usize = 32;
/// Past this many stranded shapes, starting afresh is no dearer than watching them.
const MAX_UNRESCHEDULABLE: usize = 4096;

/// A ladder for each recent kind of preemptor, the latest last.
#[derive(Default)]
pub struct NodeOrders {
    keep: bool,
    recent: Vec<NodeOrder>,
}

#[derive(Default)]
pub struct NodeOrder {
    shape: Arc<Shape>,
    policy: PolicyVersion,
    domain: Option<Label>,
    cursor: Cursor,
    last_pass: Time,
    passes: u64,
    entries: PriorityQueue<NodeId, Reverse<Entry>, FxBuildHasher>,
    /// Taken off during the last climb.
    handed_out: Vec<(NodeId, Reverse<Entry>)>,
    /// When a node's floor may drop, because a protection ends.
    expiries: PriorityQueue<NodeId, Reverse<Time>, FxBuildHasher>,
    /// By the address of the shape.
    unreschedulable: FxHashMap<usize, Unreschedulable>,
}

/// A shape of victim that the floors of these nodes take to have no room elsewhere.
struct Unreschedulable {
    shape: Arc<Shape>,
    nodes: FxHashSet<NodeId>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Entry {
    lower_bound: Cost,
    node: Name,
    /// The climb for which this is the present floor, if any.
    pass: Option<u64>,
}

impl NodeOrders {
    pub fn new(keep: bool) -> Self {
        Self { keep, recent: Vec::new() }
    }

    /// Starts from the lowest floor.
    pub(super) fn pass(&mut self, query: &BoundQuery) -> &mut NodeOrder {
        let BoundQuery { snapshot, shape, policy, domain } = *query;
        if !self.keep {
            self.recent.clear();
        }
        let (policy, domain) = (policy.version(), domain.map(|domain| domain.label.clone()));
        let matches =
            |known: &NodeOrder| known.shape == *shape && known.policy == policy && known.domain == domain;
        let mut node_order = match self.recent.iter().position(matches) {
            Some(index) => self.recent.remove(index),
            None => NodeOrder { shape: shape.clone(), policy, domain, ..NodeOrder::default() },
        };
        node_order.refresh(query);
        let limit = (MAX_ENTRIES / snapshot.node_ids().len().max(1)).clamp(MIN_ORDERS, MAX_ORDERS);
        self.recent.drain(..(self.recent.len() + 1).saturating_sub(limit));
        let index = self.recent.len();
        self.recent.push(node_order);
        &mut self.recent[index]
    }
}

impl NodeOrder {
    /// The next node by floor and name. What is not `worth` a search must be followed by nothing that is.
    pub(super) fn next(
        &mut self,
        query: &BoundQuery,
        reschedulable: &mut Reschedulable,
        worth: impl Fn(&Cost, &Name) -> bool,
    ) -> Option<NodeId> {
        loop {
            let (&id, Reverse(entry)) =
                self.entries.peek().filter(|(_, entry)| worth(&entry.0.lower_bound, &entry.0.node))?;
            if entry.pass == Some(self.passes) {
                self.handed_out.extend(self.entries.pop());
                return Some(id);
            }
            // Where volumes can be reached is not in the change log, so no floor rests on a pod that has any.
            let is_unreschedulable = |state: &PodState| {
                let (pod, shape) = (&state.pod, &state.pod.shape);
                let unreschedulable =
                    pod.claims().next().is_none() && !reschedulable.has_room_elsewhere(state, query.snapshot);
                if unreschedulable {
                    let new = || Unreschedulable { shape: shape.clone(), nodes: FxHashSet::default() };
                    self.unreschedulable
                        .entry(Arc::as_ptr(shape).addr())
                        .or_insert_with(new)
                        .nodes
                        .insert(id);
                }
                unreschedulable
            };
            let lower_bound = query.lower_bound(query.snapshot.node(id), is_unreschedulable);
            self.set(id, lower_bound, Some(self.passes), query);
        }
    }

    /// Begins a climb: no kept floor is above the present one afterwards.
    fn refresh(&mut self, query: &BoundQuery) {
        let (snapshot, now) = (query.snapshot, query.policy.now);
        self.passes += 1;
        for (id, entry) in self.handed_out.drain(..) {
            self.entries.push(id, entry);
        }
        let mut due = self.outdated(query).unwrap_or_else(|| {
            self.entries.clear();
            self.expiries.clear();
            self.unreschedulable.clear();
            query.domain.map_or(snapshot.node_ids(), |domain| &domain.node_ids).to_vec()
        });
        while let Some((id, _)) = self.expiries.pop_if(|_, expires| expires.0 <= now) {
            due.push(id);
        }
        // Stranding is dear to find out, so it waits until the node is near its turn.
        for id in due {
            let lower_bound = snapshot.existing_node(id).map(|state| query.lower_bound(state, |_| false));
            self.set(id, lower_bound.unwrap_or_default(), None, query);
        }
    }

    /// The nodes whose floors a change may have lowered. `None` if that could be any.
    fn outdated(&mut self, BoundQuery { snapshot, policy, .. }: &BoundQuery) -> Option<Vec<NodeId>> {
        let changed = self.cursor.read(snapshot);
        let last_pass = std::mem::replace(&mut self.last_pass, policy.now);
        if policy.now < last_pass || self.unreschedulable.len() > MAX_UNRESCHEDULABLE {
            return None;
        }
        let changed: FxHashSet<_> = changed?.collect();
        let is_reschedulable =
            |shape: &Shape| changed.iter().any(|&id| reschedulable::has_room(shape, id, snapshot));
        let rescued =
            self.unreschedulable.extract_if(|_, unreschedulable| is_reschedulable(&unreschedulable.shape));
        let mut outdated: FxHashSet<_> =
            rescued.flat_map(|(_, unreschedulable)| unreschedulable.nodes).collect();
        outdated.extend(changed);
        Some(outdated.into_iter().collect())
    }

    fn set(
        &mut self,
        id: NodeId,
        LowerBound { cost, expires }: LowerBound,
        pass: Option<u64>,
        query: &BoundQuery,
    ) {
        match cost {
            Some(lower_bound) => {
                let node = query.snapshot.node(id).node.name.clone();
                self.entries.push(id, Reverse(Entry { lower_bound, node, pass }));
            }
            None => _ = self.entries.remove(&id),
        }
        match expires {
            Some(time) => _ = self.expiries.push(id, Reverse(time)),
            None => _ = self.expiries.remove(&id),
        }
    }
}
