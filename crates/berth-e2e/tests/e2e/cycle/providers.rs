//! Whole cycles in each mode and through each provider, and providers that fail.

use std::path::Path;

use super::{
    audit::Audit,
    cloud::{set_ready, set_status},
    pool::{Pool, WEB, owned},
};
use crate::harness::*;

tests![
    a_hook_replaces_every_node_and_each_pod_moves_once,
    a_reimaged_node_is_back_before_the_next_one_goes,
    cluster_api_removes_the_drained_machines,
    an_older_cluster_api_is_reached_with_the_management_kubeconfig,
    a_machine_deployment_that_would_not_follow_is_refused,
    abort_takes_the_marks_off_a_machine_that_was_not_removed,
    a_node_that_was_down_is_replaced_without_losing_another,
    nothing_is_drained_for_a_node_that_never_turns_ready,
    a_hook_that_fails_or_hangs_fails_the_cycle_and_is_called_again,
];

fn a_hook_replaces_every_node_and_each_pod_moves_once() {
    let pool = Pool::of(3).serving(2);
    // So that a replacement would also fit on a node that has yet to be drained.
    for name in pool.names() {
        set_status(&pool.cluster.api, &name, json!({"allocatable": {"cpu": "8"}}));
    }
    let web = Audit::start(&pool.cluster.api, WEB);
    let first: Vec<_> = pool.cluster.pods().iter().map(|pod| pod.name().to_owned()).collect();

    pool.cycle(&["--max-surge=50%", "--allow-smaller-nodes"]).succeeds();
    pool.ends_as(&["new-1", "new-2", "new-3"], 3..=5);
    assert_eq!(pool.cluster.victims(), first);
    assert_eq!(*web.range().start(), 2);

    let calls = pool.cloud.calls();
    assert_eq!((calls.len(), calls[0].as_str()), (5, "resize 5"));
    let last = calls[4].strip_prefix("remove ").unwrap();
    assert_eq!(pool.cloud.environment(), format!("pool=a {last} fake://{last}"));
}

fn a_reimaged_node_is_back_before_the_next_one_goes() {
    let pool = Pool::of(2).serving(1);
    pool.cluster.create(node("spare", 4));

    pool.cycle(&["--mode=reimage"]).succeeds();
    pool.ends_as(&["old-1", "old-2"], 1..=2);
    let mut calls = pool.cloud.calls();
    calls.sort();
    assert_eq!(calls, ["reimage old-1", "reimage old-2"]);
    assert_eq!(pool.cluster.victims().len(), 2);
}

fn cluster_api_removes_the_drained_machines() {
    let (pool, machines) = Pool::of_machines(2, "v1beta2");
    let pool = pool.serving(1);

    // The selector leaves out one of the MachineDeployment's nodes.
    pool.berth_cycle("kubernetes.io/hostname=old-1", &["--cluster-api"]).fails(&["workers"]);
    assert_eq!(pool.marked(), [""; 0]);

    pool.berth_cycle("pool=a", &["--cluster-api"]).succeeds();
    pool.ends_as(&["new-1", "new-2"], 2..=3);
    assert_eq!(pool.cluster.api.get(&machines.deployment().path())["spec"]["replicas"], 2);
    assert_eq!(Vec::from_iter(machines.list().iter().map(Object::name)), ["machine-new-1", "machine-new-2"]);
    assert_eq!(pool.cluster.victims().len(), 2);
}

fn an_older_cluster_api_is_reached_with_the_management_kubeconfig() {
    let (pool, _) = Pool::of_machines(1, "v1beta1");
    let [nobody, admin] = [&pool.cluster.nobody, &pool.cluster.admin].map(Kubeconfig::save);
    let cycle = |file: &Path| {
        pool.berth_cycle("pool=a", &["--cluster-api", "--management-kubeconfig", file.to_str().unwrap()])
    };

    cycle(nobody.path()).fails(&["machines", "forbidden"]);
    cycle(admin.path()).succeeds();
    pool.ends_as(&["new-1"], 1..=2);
}

fn a_machine_deployment_that_would_not_follow_is_refused() {
    let (pool, machines) = Pool::of_machines(1, "v1beta2");
    let annotated =
        |key: &str, value| json!({"metadata": {"annotations": {format!("cluster.x-k8s.io/{key}"): value}}});
    let strategy = |kind| json!({"spec": {"rollout": {"strategy": {"type": kind}}}});
    let max_size = "cluster-api-autoscaler-node-group-max-size";
    machines.create_paused_cluster("frozen");
    for (change, undo, complaint) in [
        (annotated("paused", Some("")), annotated("paused", None), "it is paused"),
        (annotated(max_size, Some("5")), annotated(max_size, None), "Cluster Autoscaler"),
        (strategy("OnDelete"), strategy("RollingUpdate"), "OnDelete"),
        (json!({"spec": {"clusterName": "frozen"}}), json!({}), "Cluster frozen is paused"),
    ] {
        pool.cluster.patch(&machines.deployment().path(), change);
        pool.berth_cycle("pool=a", &["--cluster-api"]).fails(&[complaint]);
        pool.cluster.patch(&machines.deployment().path(), undo);
    }
    assert_eq!((pool.names(), pool.marked()), (vec!["old-1".to_owned()], vec![]));
}

fn abort_takes_the_marks_off_a_machine_that_was_not_removed() {
    let (pool, machines) = Pool::of_machines(1, "v1beta2");
    pool.cluster.create(owned("slow", "ReplicaSet", "old-1").grace(LONG));
    let mut run = pool.berth_cycle("pool=a", &["--cluster-api", "--force", "--node-timeout=3s"]);
    pool.cluster.terminating("slow");
    pool.cloud.turn_on("paused");
    pool.cluster.remove_pod("slow");
    assert_eq!(run.process.wait().code(), Some(1));
    let marks = || machines.list()[1]["metadata"]["annotations"].as_object().map_or(0, |marks| marks.len());
    assert_eq!(marks(), 3);

    pool.cluster.patch(&machines.deployment().path(), json!({"spec": {"replicas": 2}}));
    pool.berth_cycle("pool=a", &["--abort"]).succeeds();
    assert_eq!(marks(), 0);
}

fn a_node_that_was_down_is_replaced_without_losing_another() {
    let pool = Pool::of(2);
    set_ready(&pool.cluster.api, "old-2", false);

    pool.cycle(&["--max-surge=0", "--max-unavailable=1"]).succeeds();
    pool.ends_as(&["new-1", "new-2"], 1..=2);
    assert_eq!(pool.cloud.calls(), ["remove old-2", "resize 2", "remove old-1", "resize 2"]);
}

fn nothing_is_drained_for_a_node_that_never_turns_ready() {
    let pool = Pool::of(2).serving(1);
    pool.cloud.turn_on("broken-image");

    pool.cycle(&["--node-timeout=3s"]).fails(&["new-1", "Ready"]);
    assert_eq!((pool.cordoned(), pool.cluster.victims()), (vec![], vec![]));
    assert_eq!(pool.cloud.calls(), ["resize 3"]);

    pool.berth_cycle("pool=a", &["--abort"]).succeeds();
    pool.ends_as(&["new-1", "old-1", "old-2"], 2..=3);
}

fn a_hook_that_fails_or_hangs_fails_the_cycle_and_is_called_again() {
    let pool = Pool::of(1);
    pool.cloud.turn_on("paused");
    pool.cloud.turn_on("hang-resize");
    pool.cycle(&["--hook-timeout=1s"]).fails(&["resize 2", "--hook-timeout"]);

    pool.cloud.turn_off("hang-resize");
    pool.cloud.turn_on("fail-remove");
    let run = pool.cycle(&[]);
    eventually("resize is called again", || pool.cloud.calls().len() == 2);
    pool.cloud.turn_off("paused");
    run.fails(&["remove old-1", "the quota is used up"]);

    pool.cloud.turn_off("fail-remove");
    let progress = pool.cycle(&[]).succeeds();
    assert!(progress[0].starts_with("resuming the cycle of pool=a"), "{progress:?}");
    pool.ends_as(&["new-1"], 1..=2);
    assert_eq!(pool.cloud.calls(), ["resize 2", "resize 2", "remove old-1", "remove old-1"]);
}
