//! Pods with volumes.

use serde_json::Value;

use crate::{build::*, scenario::Scenario, storage::*};

/// Left to itself, a pod goes to node a.
fn cluster(objects: impl IntoIterator<Item = Value>) -> Scenario {
    let nodes = [("a", "cpu=8", "x"), ("b", "cpu=4", "y")].map(|(name, size, zone)| {
        node(name, size).labels(&format!("zone={zone} topology.kubernetes.io/zone={zone}"))
    });
    Scenario::new(nodes.into_iter().chain(classes()).chain(objects))
}

fn user(name: &str, claim: &str) -> Value {
    pod(name, "cpu=1").mounts(claim)
}

#[test]
fn a_pod_waits_for_its_claim_and_then_follows_the_volume() {
    let mut cluster = cluster([user("p", "c")]);
    cluster.expect_message("p", r#"persistentvolumeclaim "c" not found"#);
    cluster
        .add(claim("c", "", "1Gi"))
        .wait(10)
        .expect_message("p", "unbound immediate PersistentVolumeClaims");
    cluster.add(volume("v", "", "1Gi").in_zone("y")).wait(10).expect("p=b");
    cluster
        .add(user("q", "c").selects("zone=x"))
        .expect_message("q", "didn't match PersistentVolume's node affinity");
}

#[test]
fn a_volumes_zone_label_binds_like_node_affinity() {
    let labelled = volume("v", "immediate", "1Gi").labels("topology.kubernetes.io/zone=y__z");
    cluster([claim("c", "immediate", "1Gi"), labelled, user("p", "c"), user("q", "c").selects("zone=x")])
        .expect("p=b")
        .expect_message("q", "1 node(s) had no available volume zone");
}

#[test]
fn each_claim_gets_the_smallest_free_volume_that_will_do() {
    let volumes = ["1Gi", "3Gi", "9Gi"].map(|size| volume(size, "local", size).in_zone("y"));
    let mut cluster = cluster(volumes.into_iter().chain([claim("p", "local", "2Gi"), user("p", "p")]));
    assert_eq!(
        cluster.0.store.get("PersistentVolumeClaim", "default/p").unwrap()["spec"]["volumeName"],
        "3Gi"
    );
    for name in ["q", "r"] {
        cluster.add(claim(name, "local", "2Gi")).add(user(name, name));
    }
    cluster
        .expect("p=b q=b")
        .expect_message("r", "2 node(s) didn't find available persistent volumes to bind");
    cluster.add(volume("new", "local", "2Gi")).wait(10).expect("r=a");
}

#[test]
fn provisioning_needs_an_allowed_topology_and_capacity() {
    let mut cluster = cluster([pod("p", "cpu=1").scratch("zonal")]);
    cluster.expect("p=b").add(metered_driver()).add(capacity("late", "x", "1Gi"));
    cluster
        .add(claim("c", "late", "2Gi"))
        .add(user("q", "c"))
        .expect_message("q", "did not have enough free storage");
    cluster.add(capacity("late", "y", "2Gi")).wait(10).expect("q=b").delete("p").wait(30);
    assert_eq!(cluster.0.store.get("PersistentVolumeClaim", "default/p-scratch"), None);
}

#[test]
fn a_pod_that_waits_for_its_volume_holds_its_room_and_loses_it_unharmed() {
    let mut cluster = cluster([]);
    cluster.0.store.stall_volumes(true);
    cluster.add(pod("p", "cpu=8").scratch("late")).add(pod("peer", "cpu=5")).add(pod("small", "cpu=1"));
    cluster.expect("p=waits peer=waits small=b");
    cluster.add(pod("urgent", "cpu=8").priority(1)).wait(10).expect("urgent=a p=waits");
    cluster.0.store.stall_volumes(false);
    cluster.delete("peer").delete("urgent").wait(40).expect("p=a");
}

#[test]
fn the_node_is_checked_again_once_the_volume_is_there() {
    let mut cluster = cluster([]);
    cluster.0.store.stall_volumes(true);
    cluster.add(pod("p", "cpu=8").scratch("late")).add(pod("intruder", "cpu=1").on("a"));
    cluster.0.store.stall_volumes(false);
    cluster.wait(10).expect("p=waits").delete("intruder").wait(30).expect("p=a");
}

#[test]
fn a_single_pod_claim_passes_from_pod_to_pod() {
    let mut cluster =
        cluster([claim("c", "immediate", "1Gi").single_pod(), user("x", "c").on("b"), user("p", "c")]);
    cluster.expect_message("p", "ReadWriteOncePod access mode already in-use by another pod");
    cluster.delete("x").wait(30).expect("p=a").add(user("q", "c").priority(1)).wait(30).expect("p=gone q=a");
}

#[test]
fn an_inline_disk_is_shared_only_by_readers() {
    let on_a = |name, read_only| pod(name, "").selects("zone=x").disk(read_only);
    let mut cluster = cluster([on_a("x", true).on("a"), on_a("reader", true), on_a("p", false)]);
    cluster.expect("reader=a").expect_message("p", "1 node(s) had no available disk");
    cluster.add(on_a("q", false).priority(1)).wait(30).expect("x=gone reader=gone q=a");
    cluster.delete("q").wait(30).expect("p=a");
}

#[test]
fn attach_limits_count_distinct_volumes() {
    let on_a = |name, claim| user(name, claim).selects("zone=x");
    let claims = ["c", "d", "e"].map(|name| claim(name, "immediate", "1Gi"));
    let mut cluster = cluster(claims.into_iter().chain([attach_limit("a", 1), on_a("x", "c")]));
    cluster.add(on_a("y", "c").priority(1)).add(on_a("p", "d")).expect("x=a y=a");
    cluster.expect_message("p", "1 node(s) exceed max volume count").add(attach_limit("a", 2)).wait(10);
    cluster.expect("p=a").add(on_a("q", "e").priority(1)).wait(30).expect("x=a p=gone q=a");
}

#[test]
fn a_volume_that_is_still_attached_does_not_spare_a_victim() {
    let claims = ["c", "d"].map(|name| claim(name, "immediate", "1Gi"));
    let stale = [volume("v", "local", "1Gi"), attachment("v", "a"), attach_limit("a", 2)];
    let mut cluster = cluster(claims.into_iter().chain(stale).chain([user("x", "c").on("a")]));
    cluster.add(user("p", "d").selects("zone=x").priority(1)).wait(30).expect("x=gone p=a");
}

#[test]
fn sharing_a_nominees_volume_does_not_lift_the_attach_limit() {
    let claims = ["c", "d"].map(|name| claim(name, "immediate", "1Gi"));
    let nominee = user("nominee", "d").with("spec.schedulerName", "other").nominated("a");
    let mut cluster =
        cluster(claims.into_iter().chain([attach_limit("a", 1), user("x", "c").on("a"), nominee]));
    cluster.add(user("p", "d")).expect("p=b");
}

#[test]
fn a_nominee_gives_up_on_a_volume_that_is_never_detached() {
    let stale = [volume("v", "local", "1Gi"), attachment("v", "a"), attach_limit("a", 1)];
    let nominee = user("p", "d").selects("zone=x").nominated("a");
    let mut cluster = cluster(stale.into_iter().chain([claim("d", "immediate", "1Gi"), nominee]));
    cluster.expect("p=nominated:a").wait(121).expect("p=waits");
}

#[test]
fn claims_that_are_yet_to_be_provisioned_share_a_capacity() {
    let space = [metered_driver(), capacity("late", "x", "100Gi"), capacity("late", "y", "200Gi")];
    let claims = || ["c", "d"].map(|name| claim(name, "late", "60Gi"));
    cluster(space.clone().into_iter().chain(claims())).add(user("p", "c").mounts("d")).expect("p=b");

    let mut two_pods = cluster(space.into_iter().chain(claims()));
    two_pods.0.store.stall_volumes(true);
    two_pods
        .add(user("p", "c").selects("zone=x"))
        .add(user("q", "d").selects("zone=x"))
        .expect_message("q", "enough free storage");
}

#[test]
fn the_node_with_the_most_free_storage_is_preferred() {
    for (x, y, node) in [("100Gi", "2Ti", "b"), ("2Ti", "100Gi", "a")] {
        let space = [
            metered_driver(),
            capacity("late", "x", x),
            capacity("late", "y", y),
            claim("c", "late", "90Gi"),
        ];
        cluster(space).add(user("p", "c")).expect(&format!("p={node}"));
    }
}

#[test]
fn a_ready_made_volume_counts_towards_the_attach_limit_before_it_is_bound() {
    let volumes = [volume("va", "local", "1Gi").in_zone("x"), volume("vb", "local", "1Gi").in_zone("y")];
    let first = [attach_limit("a", 1), claim("c", "immediate", "1Gi"), user("x", "c").on("a")];
    let mut cluster = cluster(volumes.into_iter().chain(first));
    cluster.add(claim("d", "local", "1Gi")).add(user("p", "d")).expect("p=b");
}

#[test]
fn a_preemptor_keeps_the_volume_that_it_has_evicted_for() {
    let claims = ["c", "d"].map(|name| claim(name, "local", "1Gi"));
    let only = [volume("v", "local", "1Gi").in_zone("y"), pod("x", "cpu=3").on("b")];
    let mut cluster = cluster(claims.into_iter().chain(only));
    cluster.add(pod("p", "cpu=2").mounts("c").priority(5)).add(pod("q", "").mounts("d")).expect("q=waits");
    cluster.delete("p").wait(10).expect("q=b");
}

#[test]
fn a_victims_replacement_does_not_keep_the_slot_that_was_freed() {
    let disks =
        [volume("v", "", "1Gi"), claim("c", "", "1Gi"), claim("d", "immediate", "1Gi"), attach_limit("a", 1)];
    let mut cluster = cluster(disks.into_iter().chain([attachment("v", "a"), user("x", "c").on("a")]));
    cluster.add(user("p", "d").selects("zone=x").priority(5)).add(user("again", "c").selects("zone=x"));
    cluster.wait(30).expect("x=gone p=nominated:a again=waits");
}

#[test]
fn a_claim_that_is_handed_back_goes_to_another_node_and_then_round_again() {
    let mut cluster = cluster([claim("c", "late", "1Gi")]);
    cluster.0.store.stall_volumes(true);
    cluster.add(user("p", "c"));
    let mut tried = Vec::new();
    for _ in 0..3 {
        let claim = cluster.0.store.get("PersistentVolumeClaim", "default/c").unwrap().clone();
        tried.push(claim["metadata"]["annotations"]["volume.kubernetes.io/selected-node"].clone());
        cluster.stage([claim.annotated("")]).play(20, |_| false);
    }
    assert_eq!(tried, ["a", "b", "a"]);
}

#[test]
fn a_pod_whose_volume_is_being_made_goes_before_one_that_can_go_anywhere() {
    let tied = claim("c", "late", "1Gi").annotated("volume.kubernetes.io/selected-node=a");
    cluster([tied, pod("free", "cpu=4").created(-9), pod("p", "cpu=8").mounts("c")]).expect("free=b p=a");
}
