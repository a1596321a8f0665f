//! Prefers a node that has the pod's images. An image counts by the share of nodes that have it, or
//! every replica would land on the first node to pull it. Ports `imagelocality/image_locality.go`.

use super::{MAX, Relative, ScoreInput, Scores};
use crate::model::Node;

const SMALLEST: i64 = 23 << 20;
const LARGEST_PER_CONTAINER: i64 = 1000 << 20;

pub const PLUGIN: Relative = Relative {
    applies: |pod, snapshot| {
        pod.shape.images.iter().any(|image| snapshot.topology.images.contains_key(image))
    },
    score,
};

fn score(input: &ScoreInput) -> Scores {
    let (snapshot, images) = (input.snapshot, &input.pod.shape.images);
    let share = |image| {
        Some((image, f64::from(*snapshot.topology.images.get(image)?) / snapshot.node_ids().len() as f64))
    };
    let pulled: Vec<_> = images.iter().filter_map(share).collect();

    let largest = LARGEST_PER_CONTAINER * images.len() as i64;
    let score = |node: &Node| {
        let bytes: f64 =
            pulled.iter().filter_map(|(image, share)| Some(node.image_size(**image)? as f64 * share)).sum();
        MAX * ((bytes as i64).clamp(SMALLEST, largest) - SMALLEST) / (largest - SMALLEST)
    };
    Some(input.nodes().map(score).collect())
}
