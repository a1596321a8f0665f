//! The tally of each shape that fits nowhere, kept up to date node by node.
//!
//! It covers the local filters alone, whose result for a node is valid until that node changes.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::Tally;
use crate::{
    model::Shape,
    plugins::filter::{PreparedFilters, Refusal},
    snapshot::{Cursor, NodeId},
};

const MAX_SHAPES: usize = 256;

#[derive(Default)]
pub struct Tallies(FxHashMap<Arc<Shape>, Row>);

/// The refusals of one shape.
#[derive(Default)]
struct Row {
    cursor: Cursor,
    /// Each refusal that has been given, with its index in `counts`.
    kinds: FxHashMap<Refusal, u32>,
    /// How many nodes give each refusal now.
    counts: Vec<usize>,
    /// The index of each node's refusal, which is far smaller than the refusal.
    by_node: Vec<Option<u32>>,
}

impl Tallies {
    pub fn of(&mut self, filters: &PreparedFilters) -> Tally {
        if !filters.is_local() {
            return filters
                .snapshot
                .nodes()
                .filter_map(|state| filters.check(&filters.view(state)).err())
                .collect();
        }
        if self.0.len() >= MAX_SHAPES && !self.0.contains_key(&filters.pod.shape) {
            self.0.clear();
        }
        let row = self.0.entry(filters.pod.shape.clone()).or_default();
        row.update(filters);
        let counted = row.kinds.iter().map(|(refusal, &kind)| (refusal.clone(), row.counts[kind as usize]));
        Tally(counted.filter(|(_, nodes)| *nodes > 0).collect())
    }
}

impl Row {
    fn update(&mut self, filters: &PreparedFilters) {
        let limit = filters.snapshot.node_id_limit();
        // Each combination of short resources is a refusal of its own, so old ones could pile up.
        match self.cursor.advance(filters.snapshot) {
            Some(changed) if self.kinds.len() <= limit => {
                self.by_node.resize(limit, None);
                changed.for_each(|node| self.recount(node, filters));
            }
            _ => {
                (self.kinds, self.counts, self.by_node) =
                    (FxHashMap::default(), Vec::new(), vec![None; limit]);
                filters.snapshot.node_ids().iter().for_each(|&node| self.recount(node, filters));
            }
        }
    }

    fn recount(&mut self, node: NodeId, filters: &PreparedFilters) {
        let refusal =
            filters.snapshot.existing_node(node).and_then(|state| filters.check(&filters.view(state)).err());
        let kind = refusal.map(|refusal| {
            *self.kinds.entry(refusal).or_insert_with(|| {
                self.counts.push(0);
                self.counts.len() as u32 - 1
            })
        });
        let before = std::mem::replace(&mut self.by_node[node], kind);
        if let Some(kind) = kind {
            self.counts[kind as usize] += 1;
        }
        if let Some(kind) = before {
            self.counts[kind as usize] -= 1;
        }
    }
}
