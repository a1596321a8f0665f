//! Prefers the node with the fewest `PreferNoSchedule` taints that the pod does not tolerate.
//! Ports `tainttoleration/taint_toleration.go`.

use super::{MAX, Relative, ScoreInput, Scores, scaled_to_highest};
use crate::model::{Node, Shape};

pub const PLUGIN: Relative = Relative { applies: |_, snapshot| snapshot.topology.discouraging > 0, score };

fn score(input: &ScoreInput) -> Scores {
    let untolerated = input.nodes().map(|node| untolerated(&input.pod.shape, node));
    Some(scaled_to_highest(untolerated)?.into_iter().map(|score| MAX - score).collect())
}

pub fn untolerated(shape: &Shape, node: &Node) -> i64 {
    node.taints.iter().filter(|taint| !taint.is_hard() && !shape.tolerates(taint)).count() as i64
}
