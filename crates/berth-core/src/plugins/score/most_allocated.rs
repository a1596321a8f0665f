//! Prefers the fullest node, so that others can empty and be removed.
//! Ports `noderesources/most_allocated.go`, and adds GPUs with the greatest weight.

use super::MAX;
use crate::{
    model::{Amount, Shape},
    snapshot::NodeState,
};

const GPU_WEIGHT: Amount = 10;

pub fn score(shape: &Shape, state: &NodeState) -> i64 {
    let (allocatable, gpus) = (&state.node.allocatable, shape.requests.gpus());
    let used = |index: usize| state.scoring_requested[index] + shape.scoring_requests[index];
    let parts = [
        (1, used(0), allocatable.cpu),
        (1, used(1), allocatable.memory),
        (GPU_WEIGHT * gpus.signum(), state.requested.gpus() + gpus, allocatable.gpus()),
    ];
    let (mut sum, mut weights) = (0, 0);
    for (weight, used, total) in parts.into_iter().filter(|(_, _, total)| *total > 0) {
        sum += weight * Amount::from(MAX) * used.min(total) / total;
        weights += weight;
    }
    (sum / weights.max(1)) as i64
}
