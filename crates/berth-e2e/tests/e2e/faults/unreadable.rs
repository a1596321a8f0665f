//! Objects that berth cannot decode, in a list and on a watch. The proxy spoils one quantity.

use crate::harness::*;

tests![
    an_unreadable_pod_waits_alone,
    an_unreadable_resident_closes_only_its_node,
    an_unreadable_node_gets_no_pods
];

const SPOILT: &str = "7777Mi";

fn berth_that_cannot_read(cluster: &Cluster) -> (Proxy, Berth) {
    let proxy = Proxy::to(&cluster.scheduler);
    proxy.corrupt(SPOILT, "plenty");
    let berth = Berth::spawn(&proxy.kubeconfig, &[]).ready();
    (proxy, berth)
}

fn an_unreadable_pod_waits_alone() {
    let unreadable = |name| pod(name, 1).requests("memory", SPOILT);
    let cluster = Cluster::with([node("a", 8), unreadable("listed")]);
    let (proxy, _berth) = berth_that_cannot_read(&cluster);
    cluster.create(unreadable("watched"));
    cluster.create(pod("sound", 1));

    assert_eq!(cluster.bound("sound"), "a");
    for name in ["listed", "watched"] {
        let message = cluster.unschedulable(name);
        assert!(message.contains("could not read this pod: spec.containers[0].resources"), "{message}");
    }
    consistently("each is told once", || proxy.requests("/status").len() == 2);
    assert_eq!(proxy.lists("pods"), 1);

    proxy.corrupt(SPOILT, SPOILT);
    cluster.patch(&cluster.pod("listed").path(), json!({"metadata": {"labels": {"touched": "true"}}}));
    assert_eq!(cluster.bound("listed"), "a");
}

fn an_unreadable_resident_closes_only_its_node() {
    let cluster =
        Cluster::with([node("a", 8), node("b", 1), pod("resident", 1).requests("memory", SPOILT).on("a")]);
    let _berth = berth_that_cannot_read(&cluster);
    cluster.create(pod("small", 1).priority(1000));
    cluster.create(urgent(2));

    assert_eq!(cluster.bound("small"), "b");
    assert!(cluster.unschedulable("urgent").contains("1 node(s) had a pod that berth could not read"));
    assert!(cluster.victims().is_empty());
    cluster.remove_pod("resident");
    assert_eq!(cluster.bound("urgent"), "a");
}

fn an_unreadable_node_gets_no_pods() {
    let cluster = Cluster::with([node("a", 8).offers("memory", SPOILT), node("b", 1)]);
    let (_proxy, berth) = berth_that_cannot_read(&cluster);
    cluster.create(pod("small", 1));
    cluster.create(pod("large", 2));

    assert_eq!(cluster.bound("small"), "b");
    cluster.unschedulable("large");
    assert!(berth.process.log().contains("status.allocatable"));
    cluster.patch("/api/v1/nodes/a/status", json!({"status": node("a", 8)["status"]}));
    assert_eq!(cluster.bound("large"), "a");
}
