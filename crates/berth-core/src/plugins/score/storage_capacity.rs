//! Prefers the node on which the pod's new volumes leave the largest part of their storage free.
//! Ports `volumebinding/scorer.go`.

use super::{MAX, Relative, ScoreInput, Scores};
use crate::{model::Pod, plugins::filter, snapshot::Snapshot};

pub const PLUGIN: Relative = Relative { applies, score };

fn applies(pod: &Pod, snapshot: &Snapshot) -> bool {
    snapshot.storage.capacities().next().is_some()
        && pod.claim_keys().any(|key| snapshot.storage.claim(&key).is_some_and(|claim| !claim.bound))
}

fn score(input: &ScoreInput) -> Scores {
    let parts = filter::storage_left(input.pod, input.nodes(), input.snapshot)?;
    Some(parts.into_iter().map(|part| (MAX as f64 * part).round() as i64).collect())
}
