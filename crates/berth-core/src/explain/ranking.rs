//! The best nodes for a pod that fits, with each plugin's scores.

use std::cmp::Reverse;

use super::{Ranked, Ranking, Score};
use crate::{config::Placement, model::Name, plugins::score::ScoreInput, schedule::TaskView};

const MAX_RANKED: usize = 5;

/// `chosen` comes first even without the best score, which happens when the pod is nominated to it.
pub fn rank(TaskView { filters, placer, .. }: TaskView, placement: Placement, chosen: &Name) -> Ranking {
    let (feasible, totals) = placer.totals(&filters);
    let plugins =
        ScoreInput { pod: filters.pod, snapshot: filters.snapshot, feasible: &feasible, outdone: 0 }
            .by_plugin(placement);
    let name = |index: usize| &filters.snapshot.node(feasible[index]).node.name;
    let total = |index: usize| plugins.iter().map(|(_, weight, values)| weight * values[index]).sum::<i64>();

    let mut order: Vec<_> = (0..feasible.len()).collect();
    order.sort_by_cached_key(|&index| (name(index) != chosen, totals[index] < 0, Reverse(total(index))));
    let ranked = |index: usize| Ranked {
        node: name(index).clone(),
        total: total(index),
        passed_over: totals[index] < 0 && name(index) != chosen,
        scores: (plugins.iter())
            .map(|&(plugin, weight, ref values)| Score { plugin, weight, value: values[index] })
            .collect(),
    };
    Ranking { feasible: feasible.len(), best: order.into_iter().take(MAX_RANKED).map(ranked).collect() }
}
