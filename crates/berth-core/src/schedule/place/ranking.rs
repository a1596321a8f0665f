//! The nodes that one shape fits, in classes that the relative scores cannot tell apart, each from its
//! best node down.
//!
//! A node's class and sort key depend on that node alone, so a bind moves one entry.

use std::{cmp::Reverse, collections::BTreeSet};

use rustc_hash::FxHashMap;

use crate::{
    plugins::{
        gpu::Waste,
        score::{Criteria, NodeClass},
    },
    snapshot::{Cursor, NodeId, Snapshot},
};

/// The least comes first. A node without GPUs has no waste.
pub type SortKey = (Option<Waste>, Reverse<u16>);

/// A class's number, and the sort key within it.
type Entry = (u32, SortKey);

#[derive(Default)]
pub struct Ranking {
    /// Each entry has the node's position among all by name, which breaks ties.
    order: BTreeSet<(Entry, u32)>,
    /// The entries of `order`, indexed by node.
    entries: Vec<(Option<Entry>, u32)>,
    classes: FxHashMap<NodeClass, u32>,
    /// The versions of the set of nodes and of the GPU mix. A new one can move every entry.
    basis: (u64, u64),
    cursor: Cursor,
}

/// A ranking for each of the criteria that a shape's pods have had of late, the latest last.
#[derive(Default)]
pub struct Rankings(Vec<(Criteria, Ranking)>);

impl Rankings {
    const MAX: usize = 4;

    pub fn by(&mut self, criteria: &Criteria) -> &mut Ranking {
        let known = self.0.iter().position(|(known, _)| known == criteria);
        let entry =
            known.map_or_else(|| (criteria.clone(), Ranking::default()), |index| self.0.remove(index));
        self.0.drain(..(self.0.len() + 1).saturating_sub(Self::MAX));
        let last = self.0.len();
        self.0.push(entry);
        &mut self.0[last].1
    }
}

impl Ranking {
    /// `evaluate` gives `None` for a node that the shape does not fit.
    pub fn refresh(
        &mut self,
        snapshot: &Snapshot,
        mix: u64,
        mut evaluate: impl FnMut(NodeId) -> Option<(NodeClass, SortKey)>,
    ) {
        let basis = (snapshot.topology.node_set_version, mix);
        // Only a rebuild drops the classes that have emptied.
        let is_current = std::mem::replace(&mut self.basis, basis) == basis
            && self.classes.len() <= 2 * self.entries.len();
        let (Some(changed), true) = (self.cursor.advance(snapshot), is_current) else {
            return self.rebuild(snapshot, evaluate);
        };
        for id in changed {
            // Pods can be bound to a node that does not exist.
            let Some(&(known, position)) = self.entries.get(id) else { continue };
            let current = evaluate(id).map(|evaluated| self.rank(evaluated));
            if known != current {
                if let Some(known) = known {
                    self.order.remove(&(known, position));
                }
                self.order.extend(current.map(|current| (current, position)));
                self.entries[id].0 = current;
            }
        }
    }

    /// The best node of each class among those that are `eligible`.
    pub fn best_of_each_class(&self, snapshot: &Snapshot, eligible: impl Fn(NodeId) -> bool) -> Vec<NodeId> {
        let start = |class| ((class, (None, Reverse(u16::MAX))), 0);
        let best = |&class: &u32| {
            let members = self.order.range(start(class)..start(class + 1));
            members.map(|&(_, position)| snapshot.node_ids()[position as usize]).find(|&id| eligible(id))
        };
        self.classes.values().filter_map(best).collect()
    }

    pub fn sort_by_name(&self, nodes: &mut [NodeId]) {
        nodes.sort_unstable_by_key(|&id| self.entries[id].1);
    }

    fn rank(&mut self, (node_class, sort_key): (NodeClass, SortKey)) -> Entry {
        let next = self.classes.len() as u32;
        (*self.classes.entry(node_class).or_insert(next), sort_key)
    }

    fn rebuild(
        &mut self,
        snapshot: &Snapshot,
        mut evaluate: impl FnMut(NodeId) -> Option<(NodeClass, SortKey)>,
    ) {
        self.classes.clear();
        self.entries = vec![(None, 0); snapshot.node_id_limit()];
        for (position, &id) in (0..).zip(snapshot.node_ids()) {
            self.entries[id] = (evaluate(id).map(|evaluated| self.rank(evaluated)), position);
        }
        self.order = self.entries.iter().filter_map(|&(rank, position)| Some((rank?, position))).collect();
    }
}
