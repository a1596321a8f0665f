//! Decisions with more writes than can be in flight, while the cluster changes.

use super::bound_pods;
use crate::harness::*;

tests![
    a_deleted_preemptor_evicts_nobody_more,
    a_bind_that_waited_out_a_failed_watch_is_checked_again,
    a_fence_comes_down_on_time_while_a_watch_fails,
    an_eviction_whose_reply_is_lost_is_still_reported,
];

/// The requests that berth has in flight at once.
const WINDOW: usize = 32;

fn break_a_watch(proxy: &Proxy, berth: &Berth) {
    proxy.spoil(|request| request.contains("csidrivers").then_some(Fault::Status(500)));
    proxy.cut_watches("csidrivers");
    berth.reports("berth_watch_stale", &[r#"kind="CSIDriver""#], 1.0);
}

fn a_deleted_preemptor_evicts_nobody_more() {
    let victims = (0..50).map(|index| pod(&format!("victim-{index}"), 1).grace(LONG).on("a"));
    let cluster = Cluster::with([node("a", 50)].into_iter().chain(victims));
    let (proxy, berth) = cluster.berth_behind_a_proxy(&[]);
    proxy.hold_requests("/pods/victim");
    cluster.create(urgent(50));
    eventually("the window is full", || proxy.requests("/pods/victim").len() == WINDOW);

    cluster.remove_pod("urgent");
    berth.reports("scheduler_pending_pods", &[], 0.0);
    proxy.release_requests();
    berth.reports("berth_victims_total", &[], WINDOW as f64);
    consistently("the others are spared", || proxy.requests("DELETE").len() == WINDOW);
    // The auditor knows nothing of requests in flight, and blames those that could not be called back.
    assert!(cluster.take_faults().len() <= WINDOW);
}

fn a_bind_that_waited_out_a_failed_watch_is_checked_again() {
    const MEMBERS: usize = WINDOW + 3;
    let cluster = Cluster::with((0..MEMBERS).map(|index| node(&format!("n{index}"), 1)));
    let (proxy, berth) = cluster.berth_behind_a_proxy(&[]);
    proxy.hold_requests("/binding");
    (0..MEMBERS).for_each(|index| _ = cluster.create(pod(&format!("p{index}"), 1).gang("g", MEMBERS)));
    eventually("the window is full", || proxy.requests("/binding").len() == WINDOW);
    break_a_watch(&proxy, &berth);
    proxy.release_requests();
    eventually("the first binds land", || bound_pods(&cluster) == WINDOW);

    let pods = cluster.pods();
    let mut free = (0..MEMBERS)
        .map(|index| format!("n{index}"))
        .filter(|name| pods.iter().all(|pod| pod.node_name() != Some(name)));
    let [filled, cordoned, deleted] = [(); 3].map(|()| free.next().unwrap());
    cluster.create(pod("other", 1).scheduler("default-scheduler").on(&filled));
    cluster.patch(&format!("/api/v1/nodes/{cordoned}"), json!({"spec": {"unschedulable": true}}));
    cluster.api.remove(&format!("/api/v1/nodes/{deleted}"));
    proxy.spoil(|_| None);
    let late = pods.iter().find(|pod| pod.node_name().is_none()).unwrap();
    eventually("the rest of the gang waits", || {
        cluster.pod(late.name()).to_string().contains("0 of the 3 members")
    });
    assert_eq!(proxy.requests("/binding").len(), WINDOW);
}

fn a_fence_comes_down_on_time_while_a_watch_fails() {
    let stuck =
        pod("batch", 1).scheduler("default-scheduler").meta("finalizers", json!(["example.com/stuck"]));
    let cluster = Cluster::with([node("a", 1), stuck.on("a")]);
    let proxy = Proxy::to(&cluster.scheduler);
    let berth = cluster.berth_with_preemption(&proxy.kubeconfig, json!({"fenceTimeout": "3s"}));
    cluster.create(urgent(1));
    cluster.terminating("batch");

    break_a_watch(&proxy, &berth);
    eventually("the fence is down", || cluster.api.get("/api/v1/nodes/a").items("/spec/taints").count() == 0);
    assert_eq!(berth.get("/readyz").0, 503);
}

fn an_eviction_whose_reply_is_lost_is_still_reported() {
    let cluster = Cluster::with([node("a", 1), pod("batch", 1).on("a")]);
    let (proxy, berth) = cluster.berth_behind_a_proxy(&[]);
    proxy.spoil(|request| request.starts_with("DELETE").then_some(Fault::LoseReply));
    let victim = cluster.pod("batch");
    cluster.create(urgent(1));

    cluster.bound("urgent");
    cluster.event(&victim, "Preempted");
    berth.reports("berth_victims_total", &[], 1.0);
    assert_eq!(berth.process.log().matches("INFO evicted").count(), 1);
}
