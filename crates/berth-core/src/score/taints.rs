//! Prefers the node with the fewest `PreferNoSchedule` taints that the pod does not tolerate.

use super::{Contest, MAX, Scores, scaled_to_highest};

pub fn score(contest: &Contest) -> Scores {
    if contest.snapshot.topology.discouraging == 0 {
        return None;
    }
    let untolerated = contest.nodes().map(|node| {
        node.taints.iter().filter(|taint| !taint.is_hard() && !contest.pod.shape.tolerates(taint)).count()
            as i64
    });
    Some(scaled_to_highest(untolerated)?.into_iter().map(|score| MAX - score).collect())
}
