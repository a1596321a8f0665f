//! Prefers the node that matches the greatest weight of the pod's preferred terms.
//! Ports `nodeaffinity/node_affinity.go`.

use super::{Relative, ScoreInput, Scores, scaled_to_highest};
use crate::model::{Node, Shape};

pub const PLUGIN: Relative =
    Relative { applies: |pod, _| !pod.shape.preferred_node_affinity.is_empty(), score };

fn score(input: &ScoreInput) -> Scores {
    scaled_to_highest(input.nodes().map(|node| matching_weight(&input.pod.shape, node)))
}

pub fn matching_weight(shape: &Shape, node: &Node) -> i64 {
    let matching = shape.preferred_node_affinity.iter().filter(|(_, term)| term.matches(node));
    matching.map(|(weight, _)| i64::from(*weight)).sum()
}
