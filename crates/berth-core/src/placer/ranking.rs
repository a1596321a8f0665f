//! The nodes that one shape fits, kept in order from the best down.
//!
//! For a pod with no relative scores, a node's merit depends on that node alone. So a bind moves one
//! entry, and the best node is the first that passes the pod's other filters.

use std::{cmp::Reverse, collections::BTreeSet};

use crate::{
    gpu::Waste,
    snapshot::{Cursor, NodeId, Snapshot},
};

/// The least comes first. A node without GPUs has no waste, and so comes before all that have any.
pub type Merit = (Option<Waste>, Reverse<u16>);

#[derive(Default)]
pub struct Ranking {
    /// Each with the node's position among all by name, which breaks ties.
    order: BTreeSet<(Merit, u32)>,
    /// The same by node.
    entries: Vec<(Option<Merit>, u32)>,
    /// The versions of the set of nodes and of the GPU mix. A new one can move every entry.
    basis: (u64, u64),
    cursor: Cursor,
}

impl Ranking {
    /// `merit` is `None` for a node that the shape does not fit.
    pub fn refresh(&mut self, snapshot: &Snapshot, mix: u64, mut merit: impl FnMut(NodeId) -> Option<Merit>) {
        let basis = (snapshot.topology.roster, mix);
        let stands = std::mem::replace(&mut self.basis, basis) == basis;
        let Some(changed) = self.cursor.advance(snapshot).filter(|_| stands) else {
            return self.rebuild(snapshot, merit);
        };
        for id in changed {
            // Pods can be bound to a node that does not exist.
            let Some((known, position)) = self.entries.get_mut(id) else { continue };
            let current = merit(id);
            if *known != current {
                known.inspect(|&known| _ = self.order.remove(&(known, *position)));
                self.order.extend(current.map(|current| (current, *position)));
                *known = current;
            }
        }
    }

    pub fn best_first(&self, snapshot: &Snapshot) -> impl Iterator<Item = NodeId> {
        self.order.iter().map(|&(_, position)| snapshot.node_ids()[position as usize])
    }

    fn rebuild(&mut self, snapshot: &Snapshot, mut merit: impl FnMut(NodeId) -> Option<Merit>) {
        self.entries = vec![(None, 0); snapshot.node_id_limit()];
        for (position, &id) in (0..).zip(snapshot.node_ids()) {
            self.entries[id] = (merit(id), position);
        }
        self.order = self.entries.iter().filter_map(|&(merit, position)| Some((merit?, position))).collect();
    }
}
