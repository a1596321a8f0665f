//! The nodes in the order of their lower bounds, cached from one plan to the next. Each plan makes one pass.
//!
//! A cached bound is never above the current one: it is recomputed when its node changes, when it expires, and
//! when a victim that it took to be unreschedulable gets room elsewhere. A node is handed out only once its
//! current bound is the lowest, so the cache never changes the order.

use std::{cmp::Reverse, sync::Arc};

use priority_queue::PriorityQueue;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::{
    cost::Cost,
    lower_bound::{BoundQuery, Claimed, LowerBound},
    reschedulable::{self, Reschedulable},
};
use crate::{
    Time,
    model::{Name, Shape},
    policy::PolicyVersion,
    snapshot::{Cursor, NodeId, PodState},
};

/// Orders times nodes that are kept, at about 200 bytes each.
const MAX_ENTRIES: usize = 1 << 17;
const MIN_ORDERS: usize = 4;
const MAX_ORDERS: usize = 32;
/// Past this many unreschedulable shapes, starting afresh costs no more than watching them.
const MAX_UNRESCHEDULABLE: usize = 4096;

/// An order for each recent kind of preemptor, the latest last.
#[derive(Default)]
pub struct NodeOrders {
    keep: bool,
    recent: Vec<NodeOrder>,
}

#[derive(Default)]
pub struct NodeOrder {
    shape: Arc<Shape>,
    claimed: Claimed,
    policy: PolicyVersion,
    domain: Option<Vec<NodeId>>,
    cursor: Cursor,
    last_pass: Time,
    passes: u64,
    entries: PriorityQueue<NodeId, Reverse<Entry>, FxBuildHasher>,
    /// The entries that the last pass took out.
    handed_out: Vec<(NodeId, Reverse<Entry>)>,
    /// When a node's bound may drop, because a protection ends.
    expiries: PriorityQueue<NodeId, Reverse<Time>, FxBuildHasher>,
    /// Keyed by the address of the shape.
    unreschedulable: FxHashMap<usize, Unreschedulable>,
}

/// A shape of victim that the bounds of these nodes take to have no room elsewhere.
struct Unreschedulable {
    shape: Arc<Shape>,
    nodes: FxHashSet<NodeId>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Entry {
    lower_bound: Cost,
    node: Name,
    /// The pass for which this bound is current, if any.
    pass: Option<u64>,
}

impl NodeOrders {
    pub fn new(keep: bool) -> Self {
        Self { keep, recent: Vec::new() }
    }

    /// Starts a pass from the lowest bound.
    pub(super) fn pass(&mut self, query: &BoundQuery) -> &mut NodeOrder {
        let BoundQuery { snapshot, shape, claimed, policy, domain, .. } = *query;
        if !self.keep {
            self.recent.clear();
        }
        let (policy, domain) = (policy.version(), domain.map(|domain| domain.node_ids.clone()));
        let rounded = rounded(shape);
        let has_same_terms =
            |known: &NodeOrder| known.claimed == claimed && known.policy == policy && known.domain == domain;
        let position_of =
            |shape: &Shape| self.recent.iter().position(|it| *it.shape == *shape && has_same_terms(it));
        let mut node_order = match position_of(shape).or_else(|| position_of(&rounded)) {
            Some(index) => self.recent.remove(index),
            None => {
                let is_second =
                    self.recent.iter().any(|it| has_same_terms(it) && self::rounded(&it.shape) == rounded);
                NodeOrder {
                    shape: if is_second { rounded.into() } else { shape.clone() },
                    claimed,
                    policy,
                    domain,
                    ..NodeOrder::default()
                }
            }
        };
        node_order.refresh(&BoundQuery { shape: &node_order.shape.clone(), ..*query });
        let limit = (MAX_ENTRIES / snapshot.node_ids().len().max(1)).clamp(MIN_ORDERS, MAX_ORDERS);
        self.recent.drain(..(self.recent.len() + 1).saturating_sub(limit));
        let index = self.recent.len();
        self.recent.push(node_order);
        &mut self.recent[index]
    }
}

impl NodeOrder {
    /// The next node by bound and name. The pass ends at the first node that is not `worth` a search.
    pub(super) fn next(
        &mut self,
        query: &BoundQuery,
        reschedulable: &mut Reschedulable,
        worth: impl Fn(&Cost, &Name) -> bool,
    ) -> Option<NodeId> {
        let shape = self.shape.clone();
        let query = &BoundQuery { shape: &shape, ..*query };
        loop {
            let (&id, Reverse(entry)) =
                self.entries.peek().filter(|(_, entry)| worth(&entry.0.lower_bound, &entry.0.node))?;
            if entry.pass == Some(self.passes) {
                self.handed_out.extend(self.entries.pop());
                return Some(id);
            }
            // Where volumes can be reached is not in the change log, so no bound rests on a pod that has any.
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

    /// Begins a pass. Afterwards no cached bound is above the current one.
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
        // Looking for room elsewhere is slow, so `next` does that only for the nodes that reach the front.
        for id in due {
            let lower_bound = snapshot.existing_node(id).map(|state| query.lower_bound(state, |_| false));
            self.set(id, lower_bound.unwrap_or_default(), None, query);
        }
    }

    /// The nodes whose bounds a change may have lowered. `None` if that could be any.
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

/// A shape that asks for a little less, and whose bounds therefore hold for this one. Preemptors that differ only slightly
/// share its order.
fn rounded(shape: &Shape) -> Shape {
    let (images, scoring_requests, preferred_node_affinity) = Default::default();
    Shape {
        requests: shape.requests.rounded_down(),
        images,
        scoring_requests,
        preferred_node_affinity,
        ..shape.clone()
    }
}
