//! Weighs the pod's preferences about other pods, and their preferences about it.
//! Ports `interpodaffinity/scoring.go`.

use std::collections::BTreeMap;

use super::{MAX, Relative, ScoreInput, Scores};
use crate::{
    model::Pod,
    snapshot::{ByDomain, Query, Snapshot, TermEffect},
};

pub const PLUGIN: Relative = Relative { applies, score };

fn applies(pod: &Pod, snapshot: &Snapshot) -> bool {
    !pod.relations.preferred.is_empty()
        || snapshot.terms_about(pod).any(|((effect, _), _)| *effect != TermEffect::Forbids)
}

fn score(&ScoreInput { pod, snapshot, feasible, .. }: &ScoreInput) -> Scores {
    let mut by_key = BTreeMap::new();
    for (weight, term) in &pod.relations.preferred {
        let sums = by_key.entry(&term.topology_key).or_insert_with_key(|key| ByDomain::new(snapshot, key));
        let add = |node, count| sums.add(node, i64::from(*weight) * i64::from(count));
        snapshot.count_by_node(&Query::any_matching(&term.pods), add);
    }
    for ((effect, term), carriers) in snapshot.terms_about(pod) {
        let TermEffect::Weighs(weight) = *effect else { continue };
        let sums = by_key.entry(&term.topology_key).or_insert_with_key(|key| ByDomain::new(snapshot, key));
        for (node, count) in carriers.iter() {
            sums.add(node, i64::from(weight) * i64::from(count));
        }
    }

    let sums: Vec<i64> =
        feasible.iter().map(|&node| by_key.values().filter_map(|sums| sums.at(node)).sum()).collect();
    let (least, most) = (*sums.iter().min()?, *sums.iter().max()?);
    (most > least).then(|| sums.iter().map(|sum| MAX * (sum - least) / (most - least)).collect())
}
