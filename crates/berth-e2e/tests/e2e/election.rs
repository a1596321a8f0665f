//! Two replicas, and the moments at which one takes over from the other.

use std::{thread::sleep, time::Duration};

use crate::harness::*;

tests![
    a_standby_writes_nothing_and_takes_over_without_a_list,
    a_stopping_leader_settles_its_binds_first,
    a_standby_catches_up_with_the_leader_before_it_binds,
    a_standby_keeps_the_nomination_of_a_killed_leader,
    a_paused_leader_writes_nothing_more,
    a_leader_that_cannot_renew_stops_until_it_can,
    a_start_waits_for_a_predecessors_late_bind,
    a_plan_from_the_hold_is_checked_before_its_evictions,
    a_lease_that_berth_may_not_use_is_named,
];

const ELECT: &[&str] = &["--leader-elect=true"];
const LEASE: &str = "/apis/coordination.k8s.io/v1/namespaces/berth-system/leases/berth";
const LEADING: &str = "leader_election_master_status";

/// Everything but questions, and the Lease.
fn writes(proxy: &Proxy) -> Vec<String> {
    let harmless =
        |line: &String| line.starts_with("GET") || line.contains("accessreviews") || line.contains("/leases");
    proxy.requests("").into_iter().filter(|line| !harmless(line)).collect()
}

/// The writes of a leader that has had nothing to do but publish its configuration.
fn writes_at_the_start(proxy: &Proxy) -> Vec<String> {
    eventually("the configuration is published", || {
        writes(proxy).iter().any(|line| line.starts_with("POST") && line.contains("/configmaps"))
    });
    writes(proxy)
}

fn a_standby_writes_nothing_and_takes_over_without_a_list() {
    let cluster = Cluster::with([node("a", 2)]);
    let mut leader = cluster.berth(ELECT);
    let (proxy, standby) = cluster.berth_behind_a_proxy(ELECT);
    cluster.create(pod("first", 1));
    cluster.create(pod("large", 4));
    cluster.bound("first");
    cluster.unschedulable("large");
    standby.reports("scheduler_cache_size", &["pods"], 2.0);
    assert_eq!((leader.metric(LEADING, &[]), standby.metric(LEADING, &[])), (Some(1.0), Some(0.0)));
    assert_eq!(writes(&proxy), [""; 0]);

    // The standby is kept from the Lease for a moment, to show that it was released and did not expire.
    proxy.hold_requests("/leases");
    leader.process.signal("TERM");
    assert!(leader.process.wait().success());
    assert!(cluster.api.get(LEASE)["spec"]["holderIdentity"].is_null());
    proxy.release_requests();
    cluster.create(pod("second", 1));
    assert_eq!(cluster.bound("second"), "a");
    assert_eq!(proxy.lists("pods"), 1);
}

fn a_stopping_leader_settles_its_binds_first() {
    let cluster = Cluster::with([node("a", 1)]);
    let (proxy, mut leader) = cluster.berth_behind_a_proxy(ELECT);
    proxy.hold_requests("/binding");
    cluster.create(pod("web", 1));
    proxy.wait_for_request("/binding");

    leader.process.signal("TERM");
    eventually("it is stopping", || leader.get("/readyz").0 == 503);
    assert!(cluster.api.get(LEASE)["spec"]["holderIdentity"].is_string());
    proxy.release_requests();
    assert!(leader.process.wait().success());
    let seen = &cluster.api.get(LEASE)["metadata"]["annotations"]["berth.dev/pods-seen"];
    assert!(seen.is_string() && cluster.pod("web").node_name() == Some("a"));
}

fn a_standby_catches_up_with_the_leader_before_it_binds() {
    let cluster = Cluster::with([pod("plain", 1)]);
    let mut leader = cluster.berth(ELECT);
    let (proxy, standby) = cluster.berth_behind_a_proxy(ELECT);

    // The standby sees the new node, but not the pod that the leader fills it with.
    proxy.stall_watches("pods");
    cluster.create(urgent(1));
    cluster.unschedulable("urgent");
    cluster.create(node("a", 1));
    cluster.bound("urgent");
    leader.process.signal("TERM");
    standby.reports(LEADING, &[], 1.0);
    consistently("the node holds one pod", || cluster.pod("plain").node_name().is_none());

    proxy.resume_watches("pods");
    cluster.create(node("b", 1));
    assert_eq!(cluster.bound("plain"), "b");
}

fn a_standby_keeps_the_nomination_of_a_killed_leader() {
    let cluster = Cluster::with([node("a", 2), pod("old", 2).on("a").grace(LONG)]);
    let leader = cluster.berth(ELECT);
    let standby = cluster.berth(ELECT);
    cluster.create(urgent(2));
    cluster.terminating("old");

    drop(leader);
    standby.reports(LEADING, &[], 1.0);
    cluster.stays_pending("urgent");
    // A new plan would have been counted.
    assert_eq!(standby.metric("scheduler_preemption_victims_count", &[]), Some(0.0));
    cluster.remove_pod("old");
    assert_eq!(cluster.bound("urgent"), "a");
    assert_eq!(cluster.victims(), ["old"]);
}

fn a_paused_leader_writes_nothing_more() {
    let cluster = Cluster::with([node("a", 2)]);
    let (proxy, mut leader) = cluster.berth_behind_a_proxy(ELECT);
    let (mut standby, before) = (cluster.berth(ELECT), writes_at_the_start(&proxy));
    leader.process.signal("STOP");
    // These wait on the paused leader's watch, ahead of the news that they are bound.
    let names = ["one", "two", "three"];
    names.iter().for_each(|name| _ = cluster.create(pod(name, 1)));
    cluster.unschedulable("three");

    leader.process.signal("CONT");
    eventually("it stands by", || {
        leader.process.log().contains("lost the Lease") && leader.get("/readyz").0 == 200
    });
    assert_eq!(writes(&proxy), before);

    standby.process.signal("TERM");
    leader.reports(LEADING, &[], 1.0);
    cluster.create(node("b", 1));
    assert_eq!(cluster.bound("three"), "b");
}

fn a_leader_that_cannot_renew_stops_until_it_can() {
    let cluster = Cluster::with([node("a", 1)]);
    let (proxy, leader) = cluster.berth_behind_a_proxy(ELECT);
    let before = writes_at_the_start(&proxy);
    proxy.hold_requests("/leases");
    leader.reports(LEADING, &[], 0.0);
    cluster.create(pod("web", 1));
    consistently("nothing is written", || writes(&proxy) == before);

    proxy.release_requests();
    assert_eq!(cluster.bound("web"), "a");
}

fn a_start_waits_for_a_predecessors_late_bind() {
    let cluster =
        Cluster::with([node("a", 1), pod("late", 1), urgent(1).spec("preemptionPolicy", json!("Never"))]);
    let berth = Berth::spawn(&cluster.scheduler, &["--startup-hold=10s"]);
    eventually("berth holds", || berth.process.log().contains("predecessor"));
    sleep(Duration::from_millis(500));
    assert_eq!(berth.get("/readyz").0, 503);

    let binding = json!({"metadata": {"name": "late"}, "target": {"name": "a"}});
    cluster.api.call("POST", &(cluster.pod("late").path() + "/binding"), &binding);
    assert!(cluster.unschedulable("urgent").contains("Insufficient cpu"));
}

fn a_plan_from_the_hold_is_checked_before_its_evictions() {
    let preemptor = |name, priority| pod(name, 2).priority(priority);
    let cluster = Cluster::with([
        node("a", 2),
        node("b", 2),
        node("c", 1),
        pod("cheap", 2).on("a"),
        pod("dear", 2).on("b").priority(1),
        preemptor("first", 20).selects("kubernetes.io/hostname", "a"),
        preemptor("second", 10),
        pod("small", 1),
    ]);
    let proxy = Proxy::to(&cluster.scheduler);
    let berth = Berth::spawn(&proxy.kubeconfig, &["--startup-hold=10s"]);
    assert_eq!(["first", "second"].map(|name| cluster.nominated(name)), ["a", "b"]);

    // The predecessor had found room for one of them after all.
    cluster.create(node("d", 2));
    let binding = json!({"metadata": {"name": "second"}, "target": {"name": "d"}});
    cluster.api.call("POST", &(cluster.pod("second").path() + "/binding"), &binding);
    consistently("nothing is bound or evicted", || {
        proxy.requests("/binding").is_empty() && proxy.requests("DELETE").is_empty()
    });
    assert_eq!(berth.get("/readyz").0, 503);

    assert_eq!(["first", "small"].map(|name| cluster.bound(name)), ["a", "c"]);
    cluster.comes_to_rest();
    assert_eq!(cluster.victims(), ["cheap"]);
}

fn a_lease_that_berth_may_not_use_is_named() {
    let cluster = Cluster::with([]);
    let message =
        Berth::spawn(&cluster.scheduler, &["--leader-elect=true", "--scheduler-name=other"]).refusal();
    assert!(
        message.contains("Lease berth-system/other") && message.contains("--leader-elect=false"),
        "{message}"
    );
}
