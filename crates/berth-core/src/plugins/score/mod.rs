//! Scores: the soft preferences. Each is a file here and a line in a list below, with
//! kube-scheduler's formula and weight.

mod balanced;
mod first_available;
mod image_locality;
mod least_allocated;
mod most_allocated;
mod node_affinity;
mod node_class;
mod pod_affinity;
mod storage_capacity;
mod taints;
mod topology_spread;

pub use self::node_class::{Criteria, Distinction, NodeClass};
use crate::{
    config::Placement,
    model::{Node, Pod, Shape},
    snapshot::{NodeId, NodeState, Snapshot},
};

/// Every plugin scores from 0 to this.
const MAX: i64 = 100;

/// A plugin's name, weight and formula.
type Plugin<F> = (&'static str, i64, F);

type Local = fn(&Shape, &NodeState) -> i64;

/// Scores that read only a shape and one node, so that they can be cached until that node changes.
const SPREADING: &[Plugin<Local>] =
    &[("LeastAllocated", 1, least_allocated::score), ("BalancedAllocation", 1, balanced::score)];
const PACKING: &[Plugin<Local>] = &[("MostAllocated", 1, most_allocated::score)];

/// A score that depends on the other nodes. What it reads of a node must be in [`NodeClass`], or else it
/// must be named in [`Distinction::of`].
pub struct Relative {
    /// False if it scores every node alike for this pod. It must not look at each node.
    applies: fn(&Pod, &Snapshot) -> bool,
    score: fn(&ScoreInput) -> Scores,
}

/// Scores for the preferences that users have written. They compare the feasible nodes with each
/// other, or read the rest of the cluster.
pub const STATED: &[Plugin<Relative>] = &[
    ("TaintToleration", 3, taints::PLUGIN),
    ("NodeAffinity", 2, node_affinity::PLUGIN),
    ("PodTopologySpread", 2, topology_spread::STATED),
    ("InterPodAffinity", 2, pod_affinity::PLUGIN),
    ("DynamicResources", 2, first_available::PLUGIN),
];
/// Scores that apply by default. GPU packing outweighs them.
pub const IMPLIED: &[Plugin<Relative>] = &[
    ("DefaultSpread", 2, topology_spread::IMPLIED),
    ("ImageLocality", 1, image_locality::PLUGIN),
    ("VolumeBinding", 1, storage_capacity::PLUGIN),
];

/// The nodes that a pod fits.
pub struct ScoreInput<'a> {
    pub pod: &'a Pod,
    pub snapshot: &'a Snapshot,
    pub feasible: &'a [NodeId],
    /// How many more nodes it fits, which are left out because their [`NodeClass`] has a better node.
    pub outdone: usize,
}

/// A score for each feasible node, or `None` if the plugin has no preference.
type Scores = Option<Vec<i64>>;

impl ScoreInput<'_> {
    /// Adds these scores to the total of each feasible node.
    pub fn add_scores(&self, scores: &[Plugin<Relative>], totals: &mut [i64]) {
        for (_, weight, plugin) in scores {
            for (total, score) in totals.iter_mut().zip(self.scores(plugin).unwrap_or_default()) {
                *total += weight * score;
            }
        }
    }

    /// Each plugin that has a preference, with its score for each feasible node.
    pub fn by_plugin(&self, placement: Placement) -> Vec<Plugin<Vec<i64>>> {
        let on_each = |score: Local| {
            self.feasible.iter().map(|&id| score(&self.pod.shape, self.snapshot.node(id))).collect()
        };
        let local =
            local_plugins(placement).iter().map(|&(name, weight, score)| (name, weight, on_each(score)));
        let relative = STATED.iter().chain(IMPLIED);
        local
            .chain(relative.filter_map(|(name, weight, plugin)| Some((*name, *weight, self.scores(plugin)?))))
            .collect()
    }

    fn scores(&self, plugin: &Relative) -> Scores {
        if (plugin.applies)(self.pod, self.snapshot) { (plugin.score)(self) } else { None }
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
    local_plugins(placement).iter().map(|(_, weight, score)| weight * score(shape, node)).sum()
}

fn local_plugins(placement: Placement) -> &'static [Plugin<Local>] {
    if placement == Placement::Pack { PACKING } else { SPREADING }
}
