//! Prefers the node whose CPU and memory would be used in equal shares, so that neither is stranded.
//! Ports `noderesources/balanced_allocation.go`.

use super::MAX;
use crate::{
    model::{CPU, MEMORY, Shape},
    snapshot::NodeState,
};

pub fn score(shape: &Shape, state: &NodeState) -> i64 {
    if shape.requests.cpu == 0 && shape.requests.memory == 0 {
        return 0;
    }
    let share = |resource| {
        let total = state.node.allocatable.get(resource);
        let used = state.requested.get(resource) + shape.requests.get(resource);
        (total > 0).then(|| (used as f64 / total as f64).min(1.0))
    };
    let gap = share(CPU).zip(share(MEMORY)).map_or(0.0, |(cpu, memory)| (cpu - memory).abs());
    (MAX as f64 * (1.0 - gap / 2.0)) as i64
}
