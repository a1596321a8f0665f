//! Prefers the node on which the pod brings the shares of CPU and memory closest together, so that neither is stranded.
//! Ports `noderesources/balanced_allocation.go`.

use super::MAX;
use crate::{
    model::{CPU, MEMORY, Resources, Shape},
    snapshot::NodeState,
};

pub fn score(shape: &Shape, state: &NodeState) -> i64 {
    if shape.requests.cpu == 0 && shape.requests.memory == 0 {
        return 0;
    }
    MAX / 2 + (MAX / 2 + balance(&shape.requests, state) - balance(&Resources::default(), state)) / 2
}

fn balance(added: &Resources, state: &NodeState) -> i64 {
    let share = |resource| {
        let total = state.node.allocatable.get(resource);
        let used = state.requested.get(resource) + added.get(resource);
        (total > 0).then(|| (used as f64 / total as f64).min(1.0))
    };
    let gap = share(CPU).zip(share(MEMORY)).map_or(0.0, |(cpu, memory)| (cpu - memory).abs());
    (MAX as f64 * (1.0 - gap / 2.0)) as i64
}
