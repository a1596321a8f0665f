//! Prefers the node that matches the greatest weight of the pod's preferred terms.

use super::{Contest, Scores, scaled_to_highest};

pub fn score(contest: &Contest) -> Scores {
    let terms = &contest.pod.shape.preferred_node_affinity;
    if terms.is_empty() {
        return None;
    }
    scaled_to_highest(contest.nodes().map(|node| {
        terms.iter().filter(|(_, term)| term.matches(node)).map(|(weight, _)| i64::from(*weight)).sum()
    }))
}
