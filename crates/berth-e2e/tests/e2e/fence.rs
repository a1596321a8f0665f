//! The taint that keeps other schedulers off a node while berth's pods count on its room.

use crate::harness::*;

tests![
    kube_scheduler_cannot_refill_a_fenced_node,
    the_fence_goes_up_first_and_overwrites_no_taint,
    sigterm_lifts_the_fence,
    a_start_keeps_a_needed_fence_and_lifts_a_needless_one,
    the_fence_can_be_switched_off,
];

const NODE: &str = "/api/v1/nodes/a";

fn foreign(cpus: u32) -> Object {
    pod("batch", cpus).scheduler("default-scheduler").grace(LONG)
}

fn taints(cluster: &Cluster) -> Vec<String> {
    let node = cluster.api.get(NODE);
    node.items("/spec/taints").map(|taint| taint["key"].as_str().unwrap().to_owned()).collect()
}

fn contested_node() -> Cluster {
    Cluster::with([node("a", 2), foreign(2).on("a"), urgent(2)])
}

fn fenced_node() -> (Cluster, Berth) {
    let cluster = contested_node();
    let berth = cluster.berth(&[]);
    cluster.terminating("batch");
    assert_eq!(taints(&cluster), [FENCE]);
    (cluster, berth)
}

fn kube_scheduler_cannot_refill_a_fenced_node() {
    let cluster = Cluster::with([node("a", 2), deployment("batch", 2, foreign(1))]);
    let _others = [cluster.controllers("deployment,replicaset"), cluster.kube_scheduler()];
    let berth = cluster.berth(&[]);
    let placed = || cluster.pods().into_iter().filter(|pod| pod.node_name().is_some()).collect::<Vec<_>>();
    eventually("kube-scheduler fills the node", || placed().len() == 2);

    cluster.create(urgent(2));
    eventually("both are evicted", || cluster.victims().len() == 2);
    eventually("both have replacements", || cluster.pods().len() == 5);
    berth.reports("berth_fenced_nodes", &[], 1.0);
    let victims = cluster.victims();
    cluster.remove_pod(&victims[0]);
    consistently("the freed half stays empty", || placed().len() == 1);

    let freed = std::time::Instant::now();
    cluster.remove_pod(&victims[1]);
    assert_eq!(cluster.bound("urgent"), "a");
    eventually("the fence is down", || taints(&cluster).is_empty());
    assert!(freed.elapsed().as_secs() >= 2, "kube-scheduler had no time to see the bind");
    berth.reports("berth_fenced_nodes", &[], 0.0);
    assert_eq!(cluster.victims(), victims);
}

fn the_fence_goes_up_first_and_overwrites_no_taint() {
    let cluster = Cluster::with([node("a", 2), foreign(2).on("a")]);
    let (proxy, _berth) = cluster.berth_behind_a_proxy(&[]);
    let write = format!("PATCH {NODE}");
    proxy.hold_requests(&write);
    cluster.create(urgent(2));
    proxy.wait_for_request(&write);
    consistently("nobody is evicted before the fence is up", || cluster.victims().is_empty());

    // This falls between berth's read of the taints and its write.
    cluster.patch(NODE, json!({"spec": {"taints": [{"key": "spot", "effect": "PreferNoSchedule"}]}}));
    proxy.release_requests();
    cluster.terminating("batch");
    assert_eq!(taints(&cluster), ["spot", FENCE]);
    let fence = json!({"key": FENCE, "value": "berth", "effect": "NoSchedule"});
    assert_eq!(cluster.api.get(NODE)["spec"]["taints"][1], fence);

    cluster.remove_pod("batch");
    cluster.bound("urgent");
    eventually("only the fence is gone", || taints(&cluster) == ["spot"]);
}

fn sigterm_lifts_the_fence() {
    let (cluster, mut berth) = fenced_node();

    berth.process.signal("TERM");
    assert_eq!(berth.process.wait().code(), Some(0));
    assert_eq!(taints(&cluster), [""; 0]);
}

fn a_start_keeps_a_needed_fence_and_lifts_a_needless_one() {
    let (cluster, berth) = fenced_node();
    drop(berth);
    let (proxy, berth) = cluster.berth_behind_a_proxy(&[]);
    cluster.stays_pending("urgent");
    assert_eq!(proxy.requests(&format!("PATCH {NODE}")), [""; 0]);

    drop(berth);
    cluster.remove_pod("urgent");
    assert_eq!(taints(&cluster), [FENCE]);
    let _berth = cluster.berth(&[]);
    eventually("the fence is down", || taints(&cluster).is_empty());
}

fn the_fence_can_be_switched_off() {
    let cluster = contested_node();
    let _berth = cluster.berth_with_preemption(&cluster.scheduler, json!({"fence": false}));

    cluster.terminating("batch");
    consistently("there is no fence", || taints(&cluster).is_empty());
    cluster.remove_pod("batch");
    assert_eq!(cluster.bound("urgent"), "a");
}
