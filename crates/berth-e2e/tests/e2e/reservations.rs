//! Reservations, guests and moves on a real API server.

use crate::harness::*;

tests![a_guest_is_marked_and_gives_way_across_a_change_of_leader, a_moved_pod_goes_through_the_eviction_api];

fn berth(cluster: &Cluster, settings: &str) -> Berth {
    let profile = format!("{{schedulerName: berth, {settings}}}");
    let configuration = format!("{{apiVersion: berth.dev/v1, kind: Configuration, profiles: [{profile}]}}");
    Berth::spawn_configured(&cluster.scheduler, &configuration).ready()
}

fn a_guest_is_marked_and_gives_way_across_a_change_of_leader() {
    let cluster = Cluster::with([node("a", 8), pod("blocker", 1).on("a")]);
    let first = berth(&cluster, "reserveAfter: 1s, backfill: any");
    let big = cluster.create(pod("big", 8));
    eventually("room is reserved", || {
        cluster.pod("big").condition("berth.dev/RoomReserved")["reason"] == "a"
    });
    drop(first);

    let _second = berth(&cluster, "reserveAfter: 1s, backfill: any");
    let guest = cluster.create(pod("guest", 4));
    assert_eq!(cluster.bound("guest"), "a");
    assert_eq!(cluster.pod("guest").condition("berth.dev/Guest")["reason"], big.uid());
    cluster.remove_pod("blocker");
    assert_eq!(cluster.bound("big"), "a");
    assert!(cluster.event(&guest, "Preempted").text("/note").unwrap().contains("it was a guest"));
}

fn a_moved_pod_goes_through_the_eviction_api() {
    let owner = json!([{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "web", "controller": true}]);
    let replica = |name| pod(name, 2).meta("ownerReferences", owner.clone());
    let cluster =
        Cluster::with([node("a", 4), node("b", 4), replica("web-1").on("a"), pod("bare", 2).on("b")]);
    let _berth = berth(&cluster, "consolidate: true");
    cluster.create(pod("big", 4));
    assert_eq!(cluster.bound("big"), "a");
    cluster.create(pod("rival", 2));
    cluster.unschedulable("rival");
    cluster.create(replica("web-2"));
    assert_eq!(cluster.bound("web-2"), "b");
    assert_eq!(cluster.victims(), ["web-1"]);
}
