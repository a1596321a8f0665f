//! Scores: the soft preferences. Each is a file here and a line in a list below, with
//! kube-scheduler's formula and weight.

mod balanced;
mod image_locality;
mod least_allocated;
mod most_allocated;
mod node_affinity;
mod pod_affinity;
mod taints;
mod topology_spread;

use crate::{
    config::Placement,
    model::{Node, Pod, Shape},
    snapshot::{NodeId, NodeState, Snapshot},
};

/// Every plugin scores from 0 to this.
const MAX: i64 = 100;

type Local = fn(&Shape, &NodeState) -> i64;

/// Scores that read only a shape and one node, so that they can be kept until that node changes.
const SPREADING: &[(i64, Local)] = &[(1, least_allocated::score), (1, balanced::score)];
const PACKING: &[(i64, Local)] = &[(1, most_allocated::score)];

type Relative = fn(&Contest) -> Scores;

/// Scores for the preferences that users have written. They compare the feasible nodes with each
/// other, or read the rest of the cluster.
pub const STATED: &[(i64, Relative)] =
    &[(3, taints::score), (2, node_affinity::score), (2, topology_spread::stated), (2, pod_affinity::score)];
/// The same for preferences that nobody has asked for, which yield to GPU packing.
pub const IMPLIED: &[(i64, Relative)] = &[(2, topology_spread::implied), (1, image_locality::score)];

/// The nodes that a pod fits.
pub struct Contest<'a> {
    pub pod: &'a Pod,
    pub snapshot: &'a Snapshot,
    pub feasible: &'a [NodeId],
}

/// One for each feasible node, or `None` if the plugin has no preference.
type Scores = Option<Vec<i64>>;

impl Contest<'_> {
    /// Adds these scores to the total of each feasible node.
    pub fn add_scores(&self, scores: &[(i64, Relative)], totals: &mut [i64]) {
        for (weight, score) in scores {
            totals
                .iter_mut()
                .zip(score(self).unwrap_or_default())
                .for_each(|(total, score)| *total += weight * score);
        }
    }

    fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.feasible.iter().map(|&id| &self.snapshot.node(id).node)
    }
}

fn scaled_to_highest(values: impl Iterator<Item = i64>) -> Scores {
    let values: Vec<_> = values.collect();
    let highest = values.iter().copied().max().filter(|&highest| highest > 0)?;
    Some(values.into_iter().map(|value| MAX * value / highest).collect())
}

pub fn local(shape: &Shape, node: &NodeState, placement: Placement) -> i64 {
    let scores = if placement == Placement::Pack { PACKING } else { SPREADING };
    scores.iter().map(|(weight, score)| weight * score(shape, node)).sum()
}
