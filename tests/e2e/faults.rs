//! Trouble between berth and the API server.

use crate::harness::*;

tests![
    a_bind_whose_reply_is_lost_keeps_its_room,
    a_refused_bind_is_tried_again,
    an_expired_watch_is_relisted_with_its_deletions,
    a_cut_watch_misses_nothing,
    the_kubelet_notices_what_no_scheduler_may_do,
];

fn a_bind_whose_reply_is_lost_keeps_its_room() {
    let cluster = Cluster::with([pod("one", 1), pod("other", 1)]);
    let (proxy, _berth) = cluster.berth_behind_a_proxy(&[]);
    cluster.unschedulable("one");
    cluster.unschedulable("other");
    let bound = || cluster.pods().iter().filter(|pod| pod.node_name().is_some()).count();

    // With the watch stalled as well, nothing tells berth that the bind was applied.
    proxy.stall_watches("pods");
    proxy.spoil_next("/binding", Fault::LoseReply);
    cluster.create(node("a", 1));
    eventually("a pod is bound", || bound() > 0);
    // A change that wakes the other pod, and gives it no room.
    cluster.patch("/api/v1/nodes/a/status", json!({"status": {"allocatable": {"cpu": "1500m"}}}));
    consistently("only one pod is bound", || bound() == 1);

    proxy.resume_watches("pods");
    cluster.create(node("b", 1));
    assert_ne!(cluster.bound("one"), cluster.bound("other"));
}

fn a_refused_bind_is_tried_again() {
    let cluster = Cluster::with([node("a", 1)]);
    let (proxy, _berth) = cluster.berth_behind_a_proxy(&[]);
    proxy.spoil_next("/binding", Fault::Status(429));
    proxy.spoil_next("/binding", Fault::Status(500));

    cluster.create(pod("web", 1));
    assert_eq!(cluster.bound("web"), "a");
    assert_eq!(proxy.requests("/binding").len(), 3);
}

/// Frees the node that `waiting` needs, while berth's watch is stalled.
fn a_missed_deletion() -> (Cluster, Proxy, Berth) {
    let cluster = Cluster::with([node("a", 1), pod("leaving", 1).on("a"), pod("waiting", 1)]);
    let (proxy, berth) = cluster.berth_behind_a_proxy(&[]);
    cluster.unschedulable("waiting");
    proxy.stall_watches("pods");
    cluster.remove_pod("leaving");
    (cluster, proxy, berth)
}

fn an_expired_watch_is_relisted_with_its_deletions() {
    let (cluster, proxy, _berth) = a_missed_deletion();
    let lists_before = proxy.lists("pods");

    proxy.expire_watches("pods");
    assert_eq!(cluster.bound("waiting"), "a");
    assert!(proxy.lists("pods") > lists_before);
}

fn a_cut_watch_misses_nothing() {
    let (cluster, proxy, _berth) = a_missed_deletion();

    proxy.cut_watches("pods");
    assert_eq!(cluster.bound("waiting"), "a");
}

/// Every other test relies on this judge.
fn the_kubelet_notices_what_no_scheduler_may_do() {
    let cluster = Cluster::with([node("a", 2), pod("batch", 2).on("a").grace(30)]);
    let intruder = cluster.create(pod("intruder", 1));

    let binding = json!({"metadata": {"name": "intruder"}, "target": {"name": "a"}});
    cluster.api.call("POST", &(intruder.path() + "/binding"), &binding);
    cluster.api.call("DELETE", &cluster.pod("batch").path(), &json!({"gracePeriodSeconds": 5}));

    let faults = [
        "binding intruder overcommitted cpu on a",
        "batch got 5 s of its 30 s of grace",
        "batch was deleted without a DisruptionTarget condition",
    ];
    assert_eq!(cluster.take_faults(), faults);
    assert_eq!(cluster.victims(), ["batch"]);
}
