//! What holds a drain up, and what a plan says of it.

use super::{
    cloud::{NODES, node_path, set_status},
    pool::{LEASES, Pool, RECORDS, owned},
};
use crate::harness::*;

tests![
    a_spent_budget_fails_the_cycle_until_it_is_forced,
    pods_that_would_be_lost_are_reported_before_any_cordon,
    a_pod_with_nowhere_to_go_is_not_evicted,
    a_node_stays_until_its_volumes_are_detached,
    a_workload_that_does_not_recover_stops_the_cycle_until_it_does,
    a_node_critical_pod_leaves_last,
    a_node_that_is_back_in_service_is_drained_again_before_it_is_removed,
];

fn a_spent_budget_fails_the_cycle_until_it_is_forced() {
    let pool = Pool::of(1).serving(1);
    let web = pool.cluster.pods().remove(0);

    pool.cycle(&["--drain-timeout=1s"]).fails(&[web.name(), "udget default/web"]);
    assert_eq!(pool.cluster.victims(), [""; 0]);
    assert_eq!(pool.cloud.calls(), ["resize 2"]);

    pool.cycle(&["--drain-timeout=1s", "--force"]).succeeds();
    pool.ends_as(&["new-1"], 1..=2);
    assert_eq!(pool.cluster.victims(), [web.name()]);
}

fn pods_that_would_be_lost_are_reported_before_any_cordon() {
    let pool = Pool::of(2);
    let (cluster, scratch) = (&pool.cluster, json!([{"name": "scratch", "emptyDir": {}}]));
    cluster.create(owned("cache", "ReplicaSet", "old-1").spec("volumes", scratch.clone()));
    cluster.create(pod("bare", 1).grace(0).on("old-2"));
    cluster.create(owned("agent", "DaemonSet", "old-1").spec("volumes", scratch));
    let nodes = cluster.api.get(NODES)["items"].clone();
    let complaints = ["default/cache", "--delete-emptydir-data", "default/bare", "--delete-unmanaged"];
    let consent = ["--delete-emptydir-data", "--delete-unmanaged", "--max-surge=2"];

    let blocked = pool.berth_cycle("pool=a", &["--plan"]).prints(1);
    assert!(complaints.iter().all(|words| blocked.contains(words)) && !blocked.contains("agent"));
    let plan = pool.cycle(&[&consent[..], &["--plan", "-o", "json"]].concat()).prints(0);
    assert!(serde_json::from_str::<serde_json::Value>(&plan).is_ok() && plan.contains("default/cache"));
    assert_eq!(cluster.api.list(LEASES).len(), 0);

    pool.cycle(&["--force"]).fails(&complaints);
    assert_eq!(cluster.api.get(NODES)["items"], nodes);
    assert_eq!((cluster.api.list(RECORDS).len(), pool.cloud.calls()), (0, vec![]));

    pool.cycle(&consent).succeeds();
    pool.ends_as(&["new-1", "new-2"], 2..=4);
    assert_eq!(cluster.victims(), ["bare", "cache"]);
}

fn a_pod_with_nowhere_to_go_is_not_evicted() {
    let pool = Pool::of(1);
    pool.cluster.create(owned("big", "ReplicaSet", "old-1").requests("cpu", "4"));
    let without_surge = |timeout| pool.cycle(&["--max-surge=0", "--max-unavailable=1", timeout]);

    without_surge("--drain-timeout=1s").fails(&["default/big"]);
    assert_eq!((pool.cordoned(), pool.cluster.victims(), pool.cloud.calls()), (vec![], vec![], vec![]));

    pool.cluster.create(node("spare", 4));
    let mut progress = without_surge("--drain-timeout=1m").succeeds();
    pool.ends_as(&["new-1"], 0..=1);

    // Whether these are seen depends on timing.
    progress.retain(|line| !line.starts_with("waiting for") && !line.ends_with("has registered"));
    assert_eq!(
        progress[1..],
        [
            "0 of 1 done",
            "draining node old-1",
            "evicted pod default/big",
            "removing node old-1",
            "node old-1 has gone",
            "resizing the pool to 1",
            "node new-1 is Ready",
            "1 of 1 done",
        ]
    );
}

fn a_node_stays_until_its_volumes_are_detached() {
    let pool = Pool::of(1);
    let cluster = &pool.cluster;
    let source = json!({"persistentVolumeName": "data"});
    let attachment = cluster.create(
        Object::new("storage.k8s.io/v1", "VolumeAttachment", "data")
            .with("spec", json!({"attacher": DRIVER, "nodeName": "old-1", "source": source})),
    );
    let run = pool.cycle(&[]);
    eventually("the node is cordoned", || pool.cordoned() == ["old-1"]);
    consistently("the attachment holds it", || pool.cloud.calls() == ["resize 2"]);

    let attached = json!([{"name": format!("kubernetes.io/csi/{DRIVER}^data"), "devicePath": ""}]);
    set_status(&cluster.api, "old-1", json!({"volumesAttached": attached}));
    // The two kinds have watches of their own, which may show these changes in either order.
    consistently("both hold it", || pool.cloud.calls() == ["resize 2"]);
    cluster.api.remove(&attachment.path());
    consistently("its status holds it", || pool.cloud.calls() == ["resize 2"]);

    set_status(&cluster.api, "old-1", json!({"volumesAttached": null}));
    run.succeeds();
    pool.ends_as(&["new-1"], 1..=2);
}

fn a_workload_that_does_not_recover_stops_the_cycle_until_it_does() {
    let mut pool = Pool::of(2).serving(0);
    // With no scheduler, no replacement turns Ready.
    pool.scheduler = None;
    for _ in 0..2 {
        pool.cycle(&["--drain-timeout=3s"]).fails(&["Deployment default/web has 1 of 2 pods Ready"]);
        assert_eq!(pool.cluster.victims().len(), 1);
    }
    pool.scheduler = Some(pool.cluster.berth(&[]));
    pool.cycle(&[]).succeeds();
    pool.ends_as(&["new-1", "new-2"], 2..=3);
}

fn a_node_critical_pod_leaves_last() {
    let pool = Pool::of(1);
    let mounter = owned("mounter", "ReplicaSet", "old-1").priority(2_000_001_000);
    pool.cluster.create(mounter);
    pool.cluster.create(owned("reader", "ReplicaSet", "old-1").grace(LONG));

    let run = pool.cycle(&[]);
    pool.cluster.terminating("reader");
    consistently("the mounter stays", || pool.cluster.victims() == ["reader"]);
    pool.cluster.remove_pod("reader");
    run.succeeds();
    assert_eq!(pool.cluster.victims(), ["mounter", "reader"]);
}

fn a_node_that_is_back_in_service_is_drained_again_before_it_is_removed() {
    let pool = Pool::of(1);
    pool.cloud.turn_on("fail-remove");
    pool.cycle(&[]).fails(&["remove old-1"]);
    pool.cloud.turn_off("fail-remove");
    pool.cluster.patch(&node_path("old-1"), json!({"spec": {"unschedulable": false}}));
    pool.cluster.create(owned("late", "ReplicaSet", "old-1").grace(LONG));

    let run = pool.cycle(&[]);
    pool.cluster.terminating("late");
    assert_eq!(pool.cloud.calls(), ["resize 2", "remove old-1"]);
    pool.cluster.remove_pod("late");
    run.succeeds();
    pool.ends_as(&["new-1"], 1..=2);
}
