//! Scores: the soft preferences. Each is a file here and a line in a list below, with
//! kube-scheduler's formula and weight.

mod balanced;
mod least_allocated;

use crate::{model::Shape, snapshot::NodeState};

/// Every plugin scores from 0 to this.
const MAX: i64 = 100;

type Local = fn(&Shape, &NodeState) -> i64;

/// Scores that read only a shape and one node, so that they can be kept until that node changes.
const LOCAL: [(i64, Local); 2] = [(1, least_allocated::score), (1, balanced::score)];

pub fn local(shape: &Shape, node: &NodeState) -> i64 {
    LOCAL.iter().map(|(weight, score)| weight * score(shape, node)).sum()
}
