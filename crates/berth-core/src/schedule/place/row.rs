//! The results of the local filters and scores for one shape, on every node.

use std::sync::Arc;

use crate::{
    config::Placement,
    model::Shape,
    plugins::{filter, score},
    snapshot::{Cursor, NodeId, Snapshot},
};

pub struct Row {
    /// Held so that no other shape can take its address.
    shape: Arc<Shape>,
    pub placement: Placement,
    /// By node: the local score, or `None` where a local filter refuses.
    pub scores: Vec<Option<u16>>,
    pub feasible: usize,
    cursor: Cursor,
}

impl Row {
    pub fn new(shape: Arc<Shape>, placement: Placement) -> Self {
        Self { shape, placement, scores: Vec::new(), feasible: 0, cursor: Cursor::default() }
    }

    pub fn refresh(&mut self, snapshot: &Snapshot) {
        let limit = snapshot.node_id_limit();
        self.scores.resize(limit, None);
        match self.cursor.advance(snapshot) {
            Some(changed) => changed.for_each(|id| self.evaluate(id, snapshot)),
            None => (0..limit).for_each(|id| self.evaluate(id, snapshot)),
        }
    }

    fn evaluate(&mut self, id: NodeId, snapshot: &Snapshot) {
        let shape = &self.shape;
        let score = (snapshot.existing_node(id))
            .filter(|state| filter::fits_locally(shape, state, snapshot))
            .map(|state| u16::try_from(score::local(shape, state, self.placement)).unwrap_or(u16::MAX));
        self.feasible += usize::from(score.is_some());
        self.feasible -= usize::from(self.scores[id].is_some());
        self.scores[id] = score;
    }
}
