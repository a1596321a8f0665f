//! Binding volumes together with the real persistentvolume-binder.

use crate::harness::*;

tests![
    each_pod_goes_to_the_smallest_local_volume_that_is_left,
    a_pod_that_awaits_its_volume_holds_its_room_and_blocks_nobody,
    the_provisioner_can_ask_for_another_node,
    a_node_cordoned_during_the_wait_gets_no_pod,
    a_restart_during_the_wait_keeps_the_selected_node,
    an_ephemeral_volume_is_awaited_and_provisioned,
    a_claim_with_a_selected_node_gives_the_reason_first,
];

const BINDER: &str = "persistentvolume-binder";

fn each_pod_goes_to_the_smallest_local_volume_that_is_left() {
    let class = storage_class("local").with("provisioner", json!("kubernetes.io/no-provisioner"));
    let cluster = Cluster::with([node("a", 8), node("b", 8), class]);
    for (name, node, size) in [("tiny", "a", 1), ("snug", "b", 5), ("vast", "b", 50)] {
        cluster.create(volume(name, "local", size).local_to(node));
    }
    let _controllers = cluster.controllers(BINDER);
    let is_available = |volume: &Object| volume["status"]["phase"] == "Available";
    eventually("the volumes are available", || {
        cluster.api.list("/api/v1/persistentvolumes").iter().all(is_available)
    });
    let claims = [("first", 3), ("second", 2), ("third", 1)].map(|(name, priority)| {
        cluster.create(pod(name, 1).priority(priority).mounts(name));
        cluster.create(claim(name, "local", 4))
    });
    let _berth = cluster.berth(&[]);
    let volume_of = |claim: &Object| cluster.api.get(&claim.path())["spec"]["volumeName"].clone();

    assert_eq!([cluster.bound("first"), cluster.bound("second")], ["b", "b"]);
    assert_eq!([volume_of(&claims[0]), volume_of(&claims[1])], ["snug", "vast"]);
    assert!(cluster.unschedulable("third").contains("2 node(s) didn't find available persistent volumes"));

    cluster.create(volume("late", "local", 4).local_to("a"));
    assert_eq!(cluster.bound("third"), "a");
}

/// The pod `db`, which takes 3 of a node's 4 CPUs, and its claim, which has to be provisioned.
fn database(nodes: &[&str]) -> (Cluster, Object, Process) {
    let cluster = Cluster::with(nodes.iter().map(|name| node(name, 4)).chain([storage_class("disk")]));
    let data = cluster.create(claim("data", "disk", 1));
    cluster.create(pod("db", 3).mounts("data"));
    let binder = cluster.controllers(BINDER);
    (cluster, data, binder)
}

fn cordon(cluster: &Cluster, node: &str, cordoned: bool) {
    cluster.patch(&format!("/api/v1/nodes/{node}"), json!({"spec": {"unschedulable": cordoned}}));
}

fn a_pod_that_awaits_its_volume_holds_its_room_and_blocks_nobody() {
    let (cluster, data, _binder) = database(&["a"]);
    let _berth = cluster.berth(&[]);
    assert_eq!(cluster.selected_node(&data), "a");

    cluster.create(pod("too-large", 2));
    cluster.create(pod("small", 1));
    assert!(cluster.unschedulable("too-large").contains("1 Insufficient cpu"));
    cluster.bound("small");
    cluster.stays_pending("db");

    cluster.provision(&data, "a");
    assert_eq!(cluster.bound("db"), "a");
}

fn the_provisioner_can_ask_for_another_node() {
    let (cluster, data, _binder) = database(&["a"]);
    let _berth = cluster.berth(&[]);
    assert_eq!(cluster.selected_node(&data), "a");

    // Emptier than `a`, so that it wins the next attempt.
    cluster.create(node("b", 64));
    cluster.stays_pending("db");
    cluster.patch(&data.path(), json!({"metadata": {"annotations": {SELECTED_NODE: null}}}));
    assert_eq!(cluster.selected_node(&data), "b");

    cluster.create(pod("heir", 4).selects("kubernetes.io/hostname", "a"));
    cluster.bound("heir");
    cluster.provision(&data, "b");
    assert_eq!(cluster.bound("db"), "b");
}

fn a_node_cordoned_during_the_wait_gets_no_pod() {
    let (cluster, data, _binder) = database(&["a"]);
    let _berth = cluster.berth(&[]);
    cluster.selected_node(&data);

    cordon(&cluster, "a", true);
    cluster.stays_pending("db");
    cluster.provision(&data, "a");
    eventually("the claim is bound", || cluster.api.get(&data.path())["status"]["phase"] == "Bound");
    cluster.stays_pending("db");
    assert!(cluster.unschedulable("db").contains("1 node(s) were unschedulable"));

    cordon(&cluster, "a", false);
    assert_eq!(cluster.bound("db"), "a");
}

fn a_restart_during_the_wait_keeps_the_selected_node() {
    let (cluster, data, _binder) = database(&["a"]);
    let berth = cluster.berth(&[]);
    cluster.selected_node(&data);
    drop(berth);

    cluster.create(node("b", 64));
    let _berth = cluster.berth(&[]);
    cluster.stays_pending("db");
    assert_eq!(cluster.selected_node(&data), "a");

    cluster.provision(&data, "a");
    assert_eq!(cluster.bound("db"), "a");
}

fn an_ephemeral_volume_is_awaited_and_provisioned() {
    let scratch =
        json!({"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": claim_spec("disk", 1)}}});
    let job = pod("job", 1).spec("volumes", json!([scratch]));
    let cluster = Cluster::with([node("a", 1), storage_class("disk"), job]);
    let _berth = cluster.berth(&[]);
    assert!(cluster.unschedulable("job").contains("waiting for ephemeral volume controller"));

    let _controllers = cluster.controllers(&format!("{BINDER},ephemeral-volume"));
    let path = claim("job-scratch", "disk", 1).path();
    let scratch = wait_for("the claim is created", || cluster.api.try_call("GET", &path, &json!(null)));
    cluster.provision(&scratch, &cluster.selected_node(&scratch));
    assert_eq!(cluster.bound("job"), "a");
}

fn a_claim_with_a_selected_node_gives_the_reason_first() {
    let cluster = Cluster::with([
        node("a", 1),
        Object::new("storage.k8s.io/v1", "CSIDriver", DRIVER).spec("storageCapacity", json!(true)),
        storage_class("disk"),
        storage_class("local").with("provisioner", json!("kubernetes.io/no-provisioner")),
        claim("small", "local", 1),
        claim("large", "disk", 9).meta("annotations", json!({SELECTED_NODE: "a"})),
        pod("db", 1).mounts("small").mounts("large"),
    ]);
    let _berth = cluster.berth(&[]);

    assert!(cluster.unschedulable("db").contains("1 node(s) did not have enough free storage"));
}
