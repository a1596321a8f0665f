//! Where the engine puts pods, and what wakes the ones that wait.

use serde_json::json;

use crate::{build::*, scenario::Scenario};

#[test]
fn the_higher_priority_goes_first_and_a_stuck_pod_blocks_nobody() {
    let pods = [pod("low", "cpu=3"), pod("high", "cpu=3").priority(1), pod("huge", "cpu=9").priority(2)];
    Scenario::new([node("a", "cpu=4")].into_iter().chain(pods)).expect("high=a low=waits huge=waits");
}

#[test]
fn the_emptier_node_wins() {
    let mut cluster = Scenario::new([node("a", "cpu=4 memory=4Gi"), node("b", "cpu=4 memory=4Gi")]);
    cluster.add(pod("x", "cpu=1 memory=1Gi").on("a")).add(pod("p", "cpu=1 memory=1Gi")).expect("p=b");
}

#[test]
fn a_waiting_pod_is_told_each_obstacle() {
    let nodes =
        [node("a", "cpu=1"), node("b", "cpu=4").cordoned(), node("c", "cpu=4").taint("t", "NoSchedule")];
    Scenario::new(nodes).add(pod("p", "cpu=2")).expect_message(
        "p",
        "0/3 nodes are available: 1 Insufficient cpu, 1 node(s) had untolerated taint(s), \
         1 node(s) were unschedulable.",
    );
}

#[test]
fn gpus_are_matched_by_type_and_count() {
    let gpus = |name, amount, model| node(name, amount).labels(model);
    Scenario::new([
        gpus("a", "gpu=8", "model=l4"),
        gpus("b", "gpu=2", "model=a100"),
        gpus("c", "gpu=4", "model=a100"),
    ])
    .add(pod("p", "gpu=4").selects("model=a100"))
    .add(pod("q", "gpu=4").selects("model=a100"))
    .expect("p=c q=waits");
}

#[test]
fn a_change_to_a_node_wakes_the_pod_that_it_helps() {
    let good = || node("a", "cpu=2").labels("zone=x");
    let bad = [
        good().cordoned(),
        good().taint("t", "NoSchedule"),
        good().labels(""),
        node("a", "cpu=1").labels("zone=x"),
    ];
    for bad in bad {
        Scenario::new([bad, pod("p", "cpu=2").selects("zone=x")]).expect("p=waits").add(good()).expect("p=a");
    }
}

#[test]
fn a_terminating_pod_holds_its_room_until_it_is_gone() {
    let mut cluster = Scenario::new([node("a", "cpu=2"), pod("x", "cpu=2").on("a"), pod("p", "cpu=1")]);
    cluster.delete("x").wait(29).expect("x=leaving").wait(1).expect("x=gone p=a");
}

#[test]
fn a_finished_or_shrunken_pod_frees_its_room() {
    for (path, value) in
        [("status.phase", json!("Succeeded")), ("spec.containers", json!([container("main", "cpu=1")]))]
    {
        let mut cluster = Scenario::new([node("a", "cpu=2"), pod("x", "cpu=2").on("a"), pod("p", "cpu=1")]);
        cluster.expect("p=waits").edit("x", |x| x.with(path, value)).expect("p=a");
    }
}

#[test]
fn a_gated_pod_is_left_alone_until_its_gates_go() {
    let mut cluster = Scenario::new([node("a", "cpu=2"), pod("p", "cpu=1").gated()]);
    cluster
        .wait(600)
        .expect("p=waits")
        .edit("p", |p| p.with("spec.schedulingGates", json!([])))
        .expect("p=a");
}

#[test]
fn another_schedulers_pods_are_counted_but_not_placed() {
    let foreign = |name| pod(name, "cpu=1").with("spec.schedulerName", "default-scheduler");
    Scenario::new([node("a", "cpu=2"), foreign("x").on("a"), foreign("y"), pod("p", "cpu=2")])
        .expect("y=waits p=waits");
}

#[test]
fn a_constraint_that_is_not_understood_keeps_the_pod_waiting() {
    let claimant = pod("p", "cpu=1").with("spec.resourceClaims", json!([{"name": "gpu"}]));
    Scenario::new([node("a", "cpu=2"), claimant]).expect("p=waits");
}

#[test]
fn a_pod_hears_of_room_on_a_node_that_was_full_when_it_joined() {
    let mut cluster =
        Scenario::new([node("a", "cpu=2"), pod("x", "cpu=2").on("b"), pod("p", "cpu=2").selects("zone=x")]);
    cluster.add(node("b", "cpu=2").labels("zone=x")).expect("p=waits").delete("x").wait(30).expect("p=b");
}

#[test]
fn a_pod_that_can_run_on_one_node_only_goes_before_others_of_its_priority() {
    let by_name = json!([{"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["a"]}]}]);
    let agent = || pod("agent", "cpu=4");
    let pinned = [
        agent().terms(by_name),
        agent().selects("kubernetes.io/hostname=a"),
        agent().requires("kubernetes.io/hostname", "In", &["a"]),
    ];
    let host = || node("a", "cpu=4").labels("kubernetes.io/hostname=a");
    for agent in pinned {
        Scenario::new([host(), pod("older", "cpu=4").created(-9), agent.clone()])
            .expect("agent=a older=waits");
        Scenario::new([host(), pod("higher", "cpu=4").priority(1), agent]).expect("agent=waits higher=a");
    }
}

#[test]
fn a_toleration_can_compare_a_taints_value() {
    for (operator, bound, place) in
        [("Gt", "900", "a"), ("Gt", "950", "waits"), ("Lt", "951", "a"), ("Lt", "x", "waits")]
    {
        let toleration = json!([{"key": "sla", "operator": operator, "value": bound}]);
        let taint = json!([{"key": "sla", "value": "950", "effect": "NoSchedule"}]);
        Scenario::new([
            node("a", "cpu=1").with("spec.taints", taint),
            pod("p", "cpu=1").with("spec.tolerations", toleration),
        ])
        .expect(&format!("p={place}"));
    }
}
