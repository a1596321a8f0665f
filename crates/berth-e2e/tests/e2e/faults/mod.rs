//! Trouble around berth. Besides what each test asserts, the auditor judges every bind and eviction.

pub mod backlog;
pub mod bursts;
pub mod crashes;
pub mod late_writes;
pub mod lost_replies;
pub mod refusals;
pub mod rival;
pub mod unreadable;
pub mod vanishing;
pub mod watches;

use std::collections::BTreeMap;

use crate::harness::*;

/// Whether a request changes a pod, a node or a claim. Events and access reviews do not.
fn is_write(request: &str) -> bool {
    !request.starts_with("GET")
        && ["/events", "reviews", "/configmaps"].iter().all(|part| !request.contains(part))
}

fn bound_pods(cluster: &Cluster) -> usize {
    cluster.pods().iter().filter(|pod| pod.node_name().is_some()).count()
}

fn pods_by_node<'a>(pods: impl IntoIterator<Item = &'a Object>) -> BTreeMap<String, usize> {
    let mut counts = BTreeMap::new();
    for node in pods.into_iter().filter_map(Object::node_name) {
        *counts.entry(node.to_owned()).or_default() += 1;
    }
    counts
}

/// For `urgent(2)`, both pods on `a` have to go, and the node has to be fenced. `bystander` is there
/// for a scheduler that loses track of that plan.
fn contested_cluster() -> Cluster {
    Cluster::with([
        node("a", 2),
        node("b", 2),
        pod("foreign", 1).scheduler("default-scheduler").on("a"),
        pod("own", 1).on("a"),
        pod("bystander", 2).priority(50).on("b"),
    ])
}

#[track_caller]
fn assert_contest_is_won(cluster: &Cluster) {
    assert_eq!(cluster.bound("urgent"), "a");
    cluster.comes_to_rest();
    assert_eq!(cluster.victims(), ["foreign", "own"]);
}
