//! Scores: the soft preferences. Each is a file here and a line in a list below, with
//! kube-scheduler's formula and weight.

mod balanced;
mod image_locality;
mod least_allocated;
mod node_affinity;
mod pod_affinity;
mod taints;
mod topology_spread;

use crate::{
    model::{Node, Pod, Shape},
    snapshot::{NodeId, NodeState, Snapshot},
};

/// Every plugin scores from 0 to this.
const MAX: i64 = 100;

type Local = fn(&Shape, &NodeState) -> i64;

/// Scores that read only a shape and one node, so that they can be kept until that node changes.
const LOCAL: [(i64, Local); 2] = [(1, least_allocated::score), (1, balanced::score)];

type Relative = fn(&Contest) -> Scores;

/// Scores that compare the feasible nodes with each other, or read the rest of the cluster.
const RELATIVE: &[(i64, Relative)] = &[
    (3, taints::score),
    (2, node_affinity::score),
    (2, topology_spread::score),
    (2, pod_affinity::score),
    (1, image_locality::score),
];

/// The nodes that a pod fits.
pub struct Contest<'a> {
    pub pod: &'a Pod,
    pub snapshot: &'a Snapshot,
    pub feasible: &'a [NodeId],
}

/// One for each feasible node, or `None` if the plugin has no preference.
type Scores = Option<Vec<i64>>;

impl Contest<'_> {
    /// Adds the relative scores to the total of each feasible node.
    pub fn add_scores(&self, totals: &mut [i64]) {
        for (weight, score) in RELATIVE {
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

pub fn local(shape: &Shape, node: &NodeState) -> i64 {
    LOCAL.iter().map(|(weight, score)| weight * score(shape, node)).sum()
}
