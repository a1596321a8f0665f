//! Prefers the node that matches the greatest weight of the pod's preferred terms.

use super::{Contest, Relative, Scores, scaled_to_highest};

pub const PLUGIN: Relative =
    Relative { applies: |pod, _| !pod.shape.preferred_node_affinity.is_empty(), score };

fn score(contest: &Contest) -> Scores {
    let terms = &contest.pod.shape.preferred_node_affinity;

    scaled_to_highest(contest.nodes().map(|node| {
        terms.iter().filter(|(_, term)| term.matches(node)).map(|(weight, _)| i64::from(*weight)).sum()
    }))
}
