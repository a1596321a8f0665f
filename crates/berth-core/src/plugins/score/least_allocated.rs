//! Prefers the node with the largest share of its CPU and memory left.
//! Ports `noderesources/least_allocated.go`.

use super::MAX;
use crate::{
    model::{Amount, Shape},
    snapshot::NodeState,
};

pub fn score(shape: &Shape, state: &NodeState) -> i64 {
    let allocatable = [state.node.allocatable.cpu, state.node.allocatable.memory];
    let (mut sum, mut count) = (0, 0);
    for (index, total) in allocatable.into_iter().enumerate().filter(|(_, total)| *total > 0) {
        let left = total - state.scoring_requested[index] - shape.scoring_requests[index];
        sum += (Amount::from(MAX) * left.max(0) / total) as i64;
        count += 1;
    }
    sum / count.max(1)
}
