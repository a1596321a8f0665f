//! Prefers the node on which the pod's claims get their earlier choices of `firstAvailable`.
//! Ports the score of `dynamicresources/dynamicresources.go`.

use super::{Relative, ScoreInput, Scores, scaled_to_highest};
use crate::{model::Pod, plugins::filter, snapshot::Snapshot};

pub const PLUGIN: Relative = Relative { applies, score };

fn applies(pod: &Pod, snapshot: &Snapshot) -> bool {
    snapshot
        .claims_of(pod)
        .filter(|claim| claim.allocation.is_none())
        .flat_map(|claim| &claim.requests)
        .any(|choices| choices.len() > 1)
}

fn score(&ScoreInput { pod, snapshot, feasible, .. }: &ScoreInput) -> Scores {
    scaled_to_highest(filter::preferences_met(pod, feasible, snapshot)?.into_iter())
}
