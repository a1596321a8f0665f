//! The results of the local filters and scores for one shape, on every node.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::{
    config::Placement,
    model::Shape,
    plugins::{
        filter::{self, NodeView, Refusal},
        score,
    },
    policy::Rank,
    snapshot::{Cursor, NodeId, Snapshot},
};

pub struct Row {
    /// Held so that no other shape can take its address.
    shape: Arc<Shape>,
    pub placement: Placement,
    by_node: Vec<Verdict>,
    pub feasible: usize,
    /// Each refusal that has been given, with its index in `refused`.
    refusals: FxHashMap<Refusal, u32>,
    /// How many nodes give each refusal now.
    refused: Vec<usize>,
    cursor: Cursor,
}

#[derive(Clone, Copy)]
enum Verdict {
    NoNode,
    Score(u16),
    /// The index of the refusal, which is far smaller than the refusal.
    Refused(u32),
}

impl Row {
    pub fn new(shape: Arc<Shape>, placement: Placement) -> Self {
        let (by_node, refusals, refused, cursor) = Default::default();
        Self { shape, placement, by_node, feasible: 0, refusals, refused, cursor }
    }

    /// `None` where a local filter refuses.
    pub fn score(&self, id: NodeId) -> Option<u16> {
        if let Verdict::Score(score) = self.by_node[id] { Some(score) } else { None }
    }

    /// Each refusal, with how many nodes give it.
    pub fn refusals(&self) -> impl Iterator<Item = (Refusal, usize)> {
        let counted = self.refusals.iter().map(|(refusal, &index)| (refusal, self.refused[index as usize]));
        counted.filter(|(_, nodes)| *nodes > 0).map(|(refusal, nodes)| (refusal.clone(), nodes))
    }

    pub fn refresh(&mut self, snapshot: &Snapshot) {
        let limit = snapshot.node_id_limit();
        // Each combination of short resources is a refusal of its own, so old ones could pile up.
        if self.refusals.len() > limit {
            *self = Self::new(self.shape.clone(), self.placement);
        }
        self.by_node.resize(limit, Verdict::NoNode);
        match self.cursor.advance(snapshot) {
            Some(changed) => changed.for_each(|id| self.update(id, snapshot)),
            None => (0..limit).for_each(|id| self.update(id, snapshot)),
        }
    }

    fn update(&mut self, id: NodeId, snapshot: &Snapshot) {
        let verdict = self.evaluate(id, snapshot);
        let before = std::mem::replace(&mut self.by_node[id], verdict);
        for (verdict, change) in [(verdict, 1), (before, -1)] {
            let count = match verdict {
                Verdict::NoNode => continue,
                Verdict::Score(_) => &mut self.feasible,
                Verdict::Refused(index) => &mut self.refused[index as usize],
            };
            *count = count.saturating_add_signed(change);
        }
    }

    fn evaluate(&mut self, id: NodeId, snapshot: &Snapshot) -> Verdict {
        let (shape, Some(state)) = (&self.shape, snapshot.existing_node(id)) else { return Verdict::NoNode };
        match filter::check_local(shape, &NodeView::new(snapshot, state, Rank::of(shape))) {
            Ok(()) => {
                Verdict::Score(score::local(shape, state, self.placement).try_into().unwrap_or(u16::MAX))
            }
            Err(refusal) => Verdict::Refused(*self.refusals.entry(refusal).or_insert_with(|| {
                self.refused.push(0);
                self.refused.len() as u32 - 1
            })),
        }
    }
}
