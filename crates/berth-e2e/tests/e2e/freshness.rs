//! berth binds only on what it has just seen, and says when a kubelet disagrees.

use crate::harness::*;

tests![
    a_silent_watch_stops_all_binds,
    a_watch_that_lags_our_binds_pauses_them,
    a_kubelets_rejection_is_reported
];

fn a_silent_watch_stops_all_binds() {
    let cluster = Cluster::with([node("a", 1)]);
    let (proxy, berth) = cluster.berth_behind_a_proxy(&[]);
    proxy.stall_watches("nodes");
    cluster.patch("/api/v1/nodes/a", json!({"spec": {"unschedulable": true}}));

    berth.reports("berth_watch_stale", &["\"Node\""], 1.0);
    assert_eq!(berth.get("/readyz").0, 503);
    cluster.create(pod("web", 1));
    consistently("the cordoned node gets no pod", || cluster.pod("web").node_name().is_none());
    proxy.resume_watches("nodes");
    assert!(cluster.unschedulable("web").contains("unschedulable"));
}

fn a_watch_that_lags_our_binds_pauses_them() {
    let cluster = Cluster::with([pod("first", 1), pod("second", 2)]);
    let (proxy, berth) = cluster.berth_behind_a_proxy(&[]);
    cluster.unschedulable("second");
    proxy.stall_watches("pods");
    cluster.create(node("a", 1));
    cluster.bound("first");

    berth.reports("berth_watch_stale", &["\"Pod\""], 1.0);
    cluster.create(pod("unseen", 2).on("b"));
    cluster.create(node("b", 2));
    consistently("the full node gets no pod", || cluster.pod("second").node_name().is_none());
    proxy.resume_watches("pods");
    cluster.create(node("c", 2));
    assert_eq!(cluster.bound("second"), "c");
}

fn a_kubelets_rejection_is_reported() {
    let cluster = Cluster::with([node("a", 1), pod("web", 1)]);
    let berth = cluster.berth(&[]);
    cluster.bound("web");
    let (web, message) = (cluster.pod("web"), "Pod was rejected: Node didn't have enough resource: cpu");
    cluster.patch(
        &(web.path() + "/status"),
        json!({"status": {"phase": "Failed", "reason": "OutOfcpu", "message": message}}),
    );

    assert!(cluster.event(&web, "RejectedByKubelet")["note"].as_str().unwrap().contains("OutOfcpu"));
    berth.reports("berth_kubelet_rejections_total", &["berth\""], 1.0);
    cluster.create(pod("next", 1));
    assert_eq!(cluster.bound("next"), "a");
}
