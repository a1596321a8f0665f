//! Placing pods, and saying why one cannot be placed.

use crate::harness::*;

tests![
    binds_only_its_own_pods,
    shares_a_node_with_kube_scheduler,
    higher_priority_goes_first,
    a_stuck_pod_blocks_nobody,
    a_gated_pod_waits_for_its_last_gate,
    a_new_node_wakes_a_pod,
    a_change_to_a_node_wakes_the_pod_that_it_helps,
    a_deleted_or_finished_pod_frees_its_room,
    gpus_are_matched_by_type_and_count,
    the_condition_tallies_why_each_node_refused,
    events_tell_of_the_refusal_and_the_bind,
    a_burst_fills_the_cluster_exactly,
];

fn binds_only_its_own_pods() {
    let cluster =
        Cluster::with([node("a", 4), pod("theirs", 1).scheduler("default-scheduler"), pod("ours", 1)]);
    let _berth = cluster.berth(&[]);

    assert_eq!(cluster.bound("ours"), "a");
    cluster.stays_pending("theirs");
    assert!(cluster.pod("theirs").condition("PodScheduled").is_null());
}

fn shares_a_node_with_kube_scheduler() {
    let cluster = Cluster::with([node("a", 4)]);
    let _kube_scheduler = cluster.kube_scheduler();
    let _berth = cluster.berth(&[]);

    let theirs = cluster.create(pod("theirs", 3).scheduler("default-scheduler"));
    assert_eq!(cluster.event(&theirs, "Scheduled")["reportingController"], "default-scheduler");
    cluster.create(pod("too-large", 2));
    let ours = cluster.create(pod("ours", 1));

    assert_eq!(cluster.event(&ours, "Scheduled")["reportingController"], "berth");
    assert!(cluster.unschedulable("too-large").contains("1 Insufficient cpu"));
}

fn higher_priority_goes_first() {
    let pods = [("low", 1), ("top", 900), ("middle", 30), ("high", 500)];
    let cluster = Cluster::with(pods.map(|(name, priority)| pod(name, 1).priority(priority)));
    cluster.create(node("a", 2));
    let _berth = cluster.berth(&[]);

    cluster.bound("top");
    cluster.bound("high");
    cluster.unschedulable("middle");
    cluster.unschedulable("low");
    assert!(cluster.victims().is_empty());
}

fn a_stuck_pod_blocks_nobody() {
    let cluster = Cluster::with([node("a", 2), pod("huge", 64).priority(100), pod("small", 1)]);
    let _berth = cluster.berth(&[]);

    assert_eq!(cluster.bound("small"), "a");
    cluster.unschedulable("huge");
}

fn a_gated_pod_waits_for_its_last_gate() {
    let cluster = Cluster::with([node("a", 1)]);
    let _berth = cluster.berth(&[]);
    let gates = json!([{"name": "example.com/quota"}, {"name": "example.com/data"}]);
    let gated = cluster.create(pod("gated", 1).spec("schedulingGates", gates));

    cluster.patch(&gated.path(), json!({"spec": {"schedulingGates": [{"name": "example.com/data"}]}}));
    cluster.stays_pending("gated");
    assert_eq!(cluster.pod("gated").condition("PodScheduled")["reason"], "SchedulingGated");

    cluster.patch(&gated.path(), json!({"spec": {"schedulingGates": null}}));
    assert_eq!(cluster.bound("gated"), "a");
}

fn a_new_node_wakes_a_pod() {
    let cluster = Cluster::with([pod("early", 1)]);
    let _berth = cluster.berth(&[]);
    assert_eq!(cluster.unschedulable("early"), "no nodes available to schedule pods");

    cluster.create(node("late", 1));
    assert_eq!(cluster.bound("early"), "late");
}

fn a_change_to_a_node_wakes_the_pod_that_it_helps() {
    let cluster = Cluster::with([]);
    let _berth = cluster.berth(&[]);
    let cases = [
        (
            node("cordoned", 2).spec("unschedulable", json!(true)),
            "",
            json!({"spec": {"unschedulable": false}}),
        ),
        (node("tainted", 2).taint("repair"), "", json!({"spec": {"taints": null}})),
        (
            node("small", 1),
            "/status",
            json!({"status": {"allocatable": {"cpu": "2"}, "capacity": {"cpu": "2"}}}),
        ),
        (node("foreign", 2).label("pool", "db"), "", json!({"metadata": {"labels": {"pool": "web"}}})),
    ];
    for (mut node, subresource, cure) in cases {
        if node.text("/metadata/labels/pool").is_none() {
            node = node.label("pool", "web");
        }
        let node = cluster.create(node);
        cluster.create(pod(node.name(), 2).selects("pool", "web"));
        cluster.unschedulable(node.name());

        cluster.patch(&(node.path() + subresource), cure);
        assert_eq!(cluster.bound(node.name()), node.name());
    }
}

fn a_deleted_or_finished_pod_frees_its_room() {
    let cluster = Cluster::with([node("a", 1), pod("first", 1).on("a"), pod("second", 1)]);
    let _berth = cluster.berth(&[]);
    cluster.unschedulable("second");

    cluster.remove_pod("first");
    cluster.bound("second");

    cluster.create(pod("third", 1));
    cluster.unschedulable("third");
    cluster.patch(&(cluster.pod("second").path() + "/status"), json!({"status": {"phase": "Succeeded"}}));
    cluster.bound("third");
}

fn gpus_are_matched_by_type_and_count() {
    let (gpu, product) = ("nvidia.com/gpu", "nvidia.com/gpu.product");
    let machine = |name, kind, count| node(name, 8).label(product, kind).offers(gpu, count);
    let trainer = |name| pod(name, 1).selects(product, "H100").requests(gpu, "4");
    let machines =
        [machine("other-type", "L4", "8"), machine("too-few", "H100", "2"), machine("right", "H100", "4")];
    let cluster = Cluster::with(machines);
    let _berth = cluster.berth(&[]);

    cluster.create(trainer("first"));
    assert_eq!(cluster.bound("first"), "right");
    cluster.create(trainer("second"));
    assert!(cluster.unschedulable("second").contains("2 Insufficient nvidia.com/gpu"));
}

fn the_condition_tallies_why_each_node_refused() {
    let cluster = Cluster::with([
        node("small-1", 1).label("pool", "web"),
        node("small-2", 1).label("pool", "web"),
        node("cordoned", 8).label("pool", "web").spec("unschedulable", json!(true)),
        node("elsewhere", 8),
        pod("web", 2).selects("pool", "web"),
    ]);
    let _berth = cluster.berth(&[]);

    let message = cluster.unschedulable("web");
    let tally = "0/4 nodes are available: 1 node(s) didn't match Pod's node affinity/selector, \
                 1 node(s) were unschedulable, 2 Insufficient cpu.";
    assert!(message.starts_with(tally), "{message}");
}

fn events_tell_of_the_refusal_and_the_bind() {
    let cluster = Cluster::with([node("small", 1)]);
    let _berth = cluster.berth(&[]);
    let web = cluster.create(pod("web", 2));

    let refusal = cluster.event(&web, "FailedScheduling");
    assert_eq!([&refusal["type"], &refusal["action"]], ["Warning", "Scheduling"]);
    assert_eq!(refusal["note"], cluster.unschedulable("web"));

    cluster.create(node("large", 2));
    let bind = cluster.event(&web, "Scheduled");
    assert_eq!([&bind["type"], &bind["action"]], ["Normal", "Binding"]);
    assert_eq!(bind["note"], "Successfully assigned default/web to large");
    assert_eq!(cluster.pod("web").condition("PodScheduled")["status"], "True");
}

fn a_burst_fills_the_cluster_exactly() {
    let cluster = Cluster::with((0..12).map(|n| node(&format!("node-{n}"), 10)));
    let _controllers = cluster.controllers("deployment,replicaset");
    let _berth = cluster.berth(&[]);

    cluster.create(deployment("burst", 63, pod("template", 2)));

    let count = |status| {
        cluster.pods().iter().filter(|pod| pod.condition("PodScheduled")["status"] == status).count()
    };
    eventually("60 pods are bound and 3 refused", || (count("True"), count("False")) == (60, 3));
}
