//! The profile `berth-autopilot`, with no webhook before it.

use crate::harness::*;

tests![a_pod_that_missed_the_webhook_is_held_to_the_rules];

fn a_pod_that_missed_the_webhook_is_held_to_the_rules() {
    let machine = node("a", 32).offers("ephemeral-storage", "100Gi");
    let cluster = Cluster::with([machine, pod("batch", 28).on("a")]);
    let _berth = cluster.berth(&[]);
    let ruled = |name, cpus| pod(name, cpus).scheduler("berth-autopilot");

    cluster.create(ruled("huge", 31).priority(10));
    let condition = || cluster.pod("huge").condition("PodScheduled").clone();
    eventually("huge is refused", || condition()["reason"] == "RequestsRefused");
    assert!(condition()["message"].as_str().unwrap().contains("maximum of '30'"));

    // A core goes with at most 6.5 GiB, so this pod is charged all four that are left.
    cluster.create(ruled("cache", 1).requests("memory", "26Gi"));
    assert_eq!(cluster.bound("cache"), "a");
    cluster.create(pod("late", 1));
    assert!(cluster.unschedulable("late").contains("Insufficient cpu"));
    assert!(cluster.victims().is_empty());
}
