//! The best plan on the nodes that have been searched, and what it takes to replace it.

use rustc_hash::FxHashMap;

use super::{cost::Cost, search::Found};
use crate::{
    model::Name,
    plugins::filter::Refusal,
    snapshot::{NodeId, Snapshot},
};

pub struct BestSoFar<'a> {
    snapshot: &'a Snapshot,
    preferred: Option<NodeId>,
    found: Option<(NodeId, Found)>,
    /// The refusals of the nodes that were searched while there was no plan.
    refusals: FxHashMap<NodeId, Refusal>,
}

impl<'a> BestSoFar<'a> {
    pub fn new(snapshot: &'a Snapshot, preferred: Option<NodeId>) -> Self {
        Self { snapshot, preferred, found: None, refusals: FxHashMap::default() }
    }

    /// What a plan on this node must cost less than. A tie goes to the preferred node, and then to the first by name.
    pub fn cost_to_beat(&self, name: &Name) -> Option<Cost> {
        let (node, found) = self.found.as_ref()?;
        let loses_ties = Some(*node) != self.preferred && *name < self.snapshot.node(*node).node.name;
        Some(found.cost.losing_ties(loses_ties))
    }

    /// Whether a node with this lower bound is worth a search. Out of steps, a saving in work is given up, but
    /// not one in budgets or priority.
    pub fn may_lose_to(&self, lower_bound: &Cost, name: &Name, steps_left: usize) -> bool {
        self.cost_to_beat(name).is_none_or(|best| match steps_left {
            0 => lower_bound.severity() < best.severity(),
            _ => *lower_bound < best,
        })
    }

    /// Takes the result of a search that was given the cost to beat.
    pub fn record(&mut self, node: NodeId, result: Result<Found, Refusal>) {
        match result {
            Ok(found) => self.found = Some((node, found)),
            Err(refusal) if self.found.is_none() => _ = self.refusals.insert(node, refusal),
            Err(_) => {}
        }
    }

    pub fn finish(self) -> Result<(NodeId, Found), FxHashMap<NodeId, Refusal>> {
        self.found.ok_or(self.refusals)
    }
}
