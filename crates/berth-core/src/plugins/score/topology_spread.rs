//! Prefers the domains with the fewest of the pod's peers: by its `ScheduleAnyway` constraints, or, if
//! it has no constraints at all, by host and zone among the replicas of its workload.
//! Ports `podtopologyspread/scoring.go`.

use super::{MAX, Relative, ScoreInput, Scores};
use crate::{
    model::{HOSTNAME, Pod, PodSelector, PodTerm, Spread, ZONE},
    plugins::spread::SpreadCounts,
    snapshot::Snapshot,
};

pub const STATED: Relative =
    Relative { applies: |pod, _| pod.relations.spread.iter().any(|spread| !spread.hard), score };
pub const IMPLIED: Relative = Relative { applies: |pod, snapshot| peers(pod, snapshot).is_some(), score };

/// The pod's `ScheduleAnyway` constraints or else kube-scheduler's defaults, and whether they are its own.
pub fn constraints(pod: &Pod, snapshot: &Snapshot) -> (Vec<Spread>, bool) {
    let Some(pods) = peers(pod, snapshot) else {
        return (pod.relations.spread.iter().filter(|spread| !spread.hard).cloned().collect(), true);
    };
    let constraint = |(key, max_skew): (&str, i32)| Spread {
        term: PodTerm { pods: pods.clone(), topology_key: key.into() },
        hard: false,
        max_skew,
        min_domains: 1,
        honor_node_affinity: true,
        honor_taints: false,
    };
    ([(HOSTNAME, 3), (ZONE, 5)].map(constraint).into(), false)
}

fn score(&ScoreInput { pod, snapshot, feasible, outdone }: &ScoreInput) -> Scores {
    let (constraints, are_stated) = constraints(pod, snapshot);
    let stated: Vec<_> = constraints.iter().filter(|_| are_stated).collect();
    let spreads: Vec<_> = constraints
        .iter()
        .map(|constraint| SpreadCounts::around(Some(feasible), constraint, &stated, pod, snapshot))
        .collect();
    // A node that lacks the key of a stated constraint scores 0.
    let has_keys =
        |node| stated.is_empty() || spreads.iter().all(|spread| spread.counts.domain_of(node).is_some());
    let mut crowding: Vec<Option<f64>> = feasible.iter().map(|&node| has_keys(node).then_some(0.0)).collect();
    for SpreadCounts { constraint, counts, .. } in &spreads {
        let present = counts.spanned_by(feasible.iter().copied().filter(|&node| has_keys(node)))
            + if constraint.term.topology_key == HOSTNAME { outdone } else { 0 };
        // The more domains there are to choose from, the more one peer weighs.
        let weight = (present as f64 + 2.0).ln();
        for (sum, &node) in crowding.iter_mut().zip(feasible) {
            if let Some((sum, count)) = sum.as_mut().zip(counts.at(node)) {
                *sum += count as f64 * weight + f64::from(constraint.max_skew) - 1.0;
            }
        }
    }
    let crowding: Vec<_> = crowding.into_iter().map(|sum| Some(sum?.round() as i64)).collect();
    let (least, most) = (*crowding.iter().flatten().min()?, *crowding.iter().flatten().max()?);
    let score = |sum: i64| if most == 0 { MAX } else { MAX * (most + least - sum) / most };
    Some(crowding.into_iter().map(|sum| sum.map_or(0, score)).collect())
}

/// The replicas of the pod's workload, if it has no spread constraint of its own.
fn peers(pod: &Pod, snapshot: &Snapshot) -> Option<PodSelector> {
    if !pod.relations.spread.is_empty() {
        return None;
    }
    Some(PodSelector::within(&pod.key.namespace, Some(snapshot.workload_selector(pod)?)))
}
