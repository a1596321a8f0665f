//! The profile `berth-autopilot`, for pods that have not passed the webhook.

use berth_objects::raw;
use serde_json::{Value, json};

use crate::{build::*, scenario::Scenario};

const CLASS: &str = "cloud.google.com/compute-class";
const L4: &str = "cloud.google.com/gke-accelerator=nvidia-l4";
const DAY: i64 = 86_400;

fn machine(name: &str, allocatable: &str) -> Value {
    node(name, &format!("memory=256Gi ephemeral-storage=100Gi {allocatable}"))
}

fn l4_machine(allocatable: &str) -> Value {
    machine("a", &format!("gpu=4 {allocatable}")).labels(L4)
}

fn ruled(name: &str, requests: &str) -> Value {
    pod(name, requests).with("spec.schedulerName", "berth-autopilot")
}

pub fn extended(pod: Value) -> Value {
    pod.with("spec.schedulerName", "berth-autopilot")
        .with("metadata.annotations", pairs("cluster-autoscaler.kubernetes.io/safe-to-evict=false"))
}

fn reason<'a>(cluster: &'a Scenario, pod: &str) -> &'a str {
    raw::text(&raw::condition(cluster.pod(pod), "PodScheduled")["reason"])
}

#[test]
fn a_pod_is_charged_its_adjusted_requests_before_and_after_its_bind() {
    let mut cluster = Scenario::new([machine("a", "cpu=900m"), ruled("p", "")]);
    cluster.add(ruled("q", "")).expect("p=a q=waits").expect_message("q", "Insufficient cpu");
    cluster.restart().add(pod("r", "cpu=401m")).add(pod("s", "cpu=400m")).expect("q=waits r=waits s=a");
}

#[test]
fn other_profiles_are_charged_what_they_ask() {
    Scenario::new([node("a", "cpu=100m"), pod("p", ""), pod("q", "")]).expect("p=a q=a");
}

#[test]
fn no_toleration_is_assumed() {
    let taint = json!([{"key": CLASS, "value": "Balanced", "effect": "NoSchedule"}]);
    let tainted = machine("a", "cpu=4").label(CLASS, "Balanced").with("spec.taints", taint);
    let mut cluster = Scenario::new([tainted, ruled("p", "").selects(&format!("{CLASS}=Balanced"))]);
    cluster.expect("p=waits").edit("p", |pod| pod.tolerates(CLASS)).wait(10).expect("p=a");
}

#[test]
fn a_refused_pod_waits_evicts_nobody_and_asks_for_no_node() {
    let mut cluster = Scenario::new([machine("a", "cpu=64"), pod("x", "cpu=64").on("a")]);
    cluster.add(ruled("p", "cpu=31").priority(10)).wait(3600).expect("x=a p=waits");
    cluster.expect_message("p", "higher than the Autopilot maximum of '30'");
    assert_eq!(reason(&cluster, "p"), "RequestsRefused");
    assert_eq!(reason(&Scenario::new([ruled("p", "cpu=31")]), "p"), "RequestsRefused");
}

#[test]
fn an_invalid_gpu_count_is_refused() {
    let asks = |count: &str| {
        let resources = json!({"requests": pairs(count), "limits": pairs(count)});
        ruled("p", "").with("spec.containers", json!([{"name": "main", "resources": resources}])).selects(L4)
    };
    Scenario::new([l4_machine("cpu=48"), asks("gpu=4")]).expect("p=a");
    assert_eq!(reason(&Scenario::new([l4_machine("cpu=48"), asks("gpu=3")]), "p"), "RequestsRefused");
}

#[test]
fn a_gang_that_needs_a_refused_member_asks_for_no_node() {
    let members = [ruled("p", "cpu=8"), ruled("q", "cpu=31")].map(|pod| pod.member("g", 2).priority(10));
    let mut cluster =
        Scenario::new([machine("a", "cpu=64"), pod("x", "cpu=64").on("a")].into_iter().chain(members));
    cluster.expect("x=a p=waits q=waits");
    assert_eq!([reason(&cluster, "p"), reason(&cluster, "q")], ["RequestsRefused"; 2]);
}

#[test]
fn a_bound_pod_that_would_be_refused_keeps_its_room_and_its_node_open() {
    let mut cluster = Scenario::new([machine("a", "cpu=32"), ruled("x", "cpu=31").on("a")]);
    cluster.add(pod("p", "cpu=2")).add(pod("q", "cpu=1")).expect("x=a p=waits q=a");
}

#[test]
fn a_class_selects_its_nodes_and_other_pods_prefer_the_rest() {
    let mut cluster = Scenario::new([machine("a", "cpu=64").label(CLASS, "Balanced"), machine("b", "cpu=2")]);
    cluster.add(ruled("p", "cpu=1").selects(&format!("{CLASS}=Balanced")));
    cluster.add(ruled("q", "cpu=2")).add(ruled("r", "cpu=2")).expect("p=a q=b r=a");
}

#[test]
fn the_daemon_set_allowance_is_left_to_daemon_sets() {
    let mut cluster = Scenario::new([l4_machine("cpu=8"), pod("x", "cpu=500m").daemon().on("a")]);
    cluster.add(ruled("p", "cpu=6")).add(ruled("q", "cpu=1")).expect("p=a q=waits");
    cluster.expect_message("q", "DaemonSet allowance");
    cluster.add(ruled("d", "cpu=1").daemon()).add(pod("r", "cpu=500m")).expect("d=a r=a q=waits");
    cluster.delete("p").wait(30).expect("q=a");
}

#[test]
fn the_allowance_covers_memory_and_follows_the_label() {
    let mut cluster = Scenario::new([l4_machine("cpu=8 memory=20Gi"), ruled("p", "cpu=2 memory=7Gi")]);
    cluster.expect("p=waits").add(machine("a", "cpu=8 memory=20Gi")).expect("p=a");
}

#[test]
fn a_pod_that_a_daemon_set_adopts_uses_the_allowance() {
    let mut cluster = Scenario::new([l4_machine("cpu=8"), pod("x", "cpu=2").on("a"), ruled("p", "cpu=6")]);
    cluster.expect("p=waits").edit("x", Build::daemon).expect("p=a");
}

#[test]
fn victims_make_room_for_the_allowance_too() {
    let residents =
        [pod("d", "cpu=1").daemon(), pod("x", "cpu=2").priority(1), pod("y", "cpu=2").priority(2)];
    let start =
        || Scenario::new(residents.clone().map(|pod| pod.on("a")).into_iter().chain([l4_machine("cpu=8")]));
    start().add(ruled("p", "cpu=3").priority(10)).expect("d=a x=leaving y=a").wait(30).expect("p=a");
    start().add(ruled("p", "cpu=5").priority(10)).expect("d=a x=leaving y=leaving").wait(30).expect("p=a");
    start().add(ruled("p", "cpu=7").priority(10)).expect("d=a x=a y=a p=waits");
}

/// `x` would lose less work than `y`.
fn contest(x: Value, y: Value) -> Scenario {
    let mut cluster =
        Scenario::new([machine("a", "cpu=4"), machine("b", "cpu=4"), x.on("a"), y.on("b").started(-7 * DAY)]);
    cluster.add(pod("p", "cpu=4").priority(10));
    cluster
}

#[test]
fn an_extended_duration_pod_is_the_last_victim_of_its_priority_for_seven_days() {
    let (x, y) = (|| extended(pod("x", "cpu=1")), || pod("y", "cpu=4"));
    contest(x().started(1 - 7 * DAY), y()).expect("x=a y=leaving");
    contest(x().started(-7 * DAY), y()).expect("x=leaving y=b");
    contest(x().started(0), y().priority(1)).expect("x=leaving y=b");
}

#[test]
fn extended_duration_is_not_for_spot_pods_or_other_profiles() {
    for x in [
        extended(pod("x", "cpu=1")).selects("cloud.google.com/gke-spot=true"),
        extended(pod("x", "cpu=1")).with("spec.schedulerName", "berth"),
    ] {
        contest(x.started(0), pod("y", "cpu=4")).expect("x=leaving y=b");
    }
}
