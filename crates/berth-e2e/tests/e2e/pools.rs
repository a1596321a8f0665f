//! `--node-selector`: instances that own separate pools of nodes.

use crate::harness::*;

tests![
    two_instances_keep_to_their_own_pools,
    a_relabelled_node_joins_the_pool_with_its_gpus,
    a_bad_selector_is_named,
];

fn two_instances_keep_to_their_own_pools() {
    let cluster = Cluster::with([
        node("a", 2).label("pool", "blue"),
        node("b", 2),
        pod("cheap", 1).on("a"),
        pod("dear", 1).on("b").priority(5),
    ]);
    let _blue = cluster.berth(&["--scheduler-name", "blue", "--node-selector", "pool in (blue, navy)"]);
    let _rest = cluster.berth(&["--scheduler-name", "rest", "--node-selector", "!pool"]);

    cluster.create(urgent(2).scheduler("rest"));
    assert_eq!(cluster.bound("urgent"), "b");
    cluster.create(pod("web", 1).scheduler("rest"));
    assert!(cluster.unschedulable("web").contains("1 node(s) didn't match the scheduler's node selector"));
    cluster.create(pod("train", 1).scheduler("blue"));
    assert_eq!(cluster.bound("train"), "a");
    assert_eq!(cluster.victims(), ["dear"]);
}

fn a_relabelled_node_joins_the_pool_with_its_gpus() {
    let with_gpus = |name| node(name, 1).offers("nvidia.com/gpu", "4");
    let cluster = Cluster::with([
        with_gpus("a").label("pool", "gpu"),
        with_gpus("b"),
        pod("old", 1).on("a"),
        pod("new", 1),
    ]);
    let configuration = "apiVersion: berth.dev/v1\nkind: Configuration\nnodeSelector: pool=gpu";
    let berth = Berth::spawn_configured(&cluster.scheduler, configuration).ready();
    cluster.unschedulable("new");
    berth.reports("berth_gpus_free", &[], 4.0);

    cluster.patch("/api/v1/nodes/b", json!({"metadata": {"labels": {"pool": "gpu"}}}));
    assert_eq!(cluster.bound("new"), "b");
    berth.reports("berth_gpus_free", &[], 8.0);
}

fn a_bad_selector_is_named() {
    let message =
        Berth::spawn(&Kubeconfig::plain_http(free_port()), &["--node-selector", "a,pool in gpu"]).refusal();
    assert!(
        message.contains("--node-selector") && message.contains("\"pool in gpu\": expected"),
        "{message}"
    );
}
