//! Fences against other schedulers, and room that is held for large pods.

use berth_core::{EngineEvent, Outcome, Write};
use serde_json::{Value, json};

use crate::{build::*, scenario::Scenario};

/// A node that another scheduler's pod `x` fills.
fn shared_node() -> [Value; 2] {
    [node("a", "cpu=4"), pod("x", "cpu=4").on("a").foreign().grace(200)]
}

fn urgent() -> Value {
    pod("p", "cpu=4").priority(10)
}

fn is_fenced(cluster: &Scenario) -> bool {
    cluster.is_fenced("a")
}

#[test]
fn a_fence_stands_until_the_pod_is_bound_or_gone() {
    let mut cluster = Scenario::new(shared_node());
    assert!(is_fenced(cluster.edit("x", |x| x.grace(30)).add(urgent()).wait(29)));
    assert!(is_fenced(cluster.wait(1).expect("p=a").wait(1)));
    assert!(!is_fenced(cluster.wait(1)));
    assert!(!is_fenced(Scenario::new(shared_node()).add(urgent()).delete("p").wait(2)));
}

#[test]
fn there_is_no_fence_for_our_own_victims_or_when_it_is_switched_off() {
    let mut cluster = Scenario::new(shared_node());
    assert!(!is_fenced(cluster.edit("x", |x| x.with("spec.schedulerName", "berth")).add(urgent())));
    let mut cluster = Scenario::tuned(|it| it.preemption.fence_timeout = None, shared_node());
    assert!(!is_fenced(cluster.add(urgent()).expect("x=leaving")));
}

#[test]
fn a_fence_outlasts_any_grace_period_by_its_timeout() {
    let mut cluster = Scenario::new(shared_node());
    assert!(is_fenced(cluster.hang("x").add(urgent()).wait(200 + 119)));
    assert!(!is_fenced(cluster.wait(3)));
}

#[test]
fn a_fence_yields_only_to_a_higher_pod_that_could_use_the_node() {
    let unschedulable = json!([{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]);
    let rival = |name, requests, priority| {
        pod(name, requests).foreign().priority(priority).with("status.conditions", unschedulable.clone())
    };
    let mut cluster = Scenario::new(shared_node());
    assert!(is_fenced(
        cluster.add(urgent()).add(rival("equal", "cpu=1", 10)).add(rival("huge", "cpu=9", 11))
    ));
    assert!(!is_fenced(cluster.add(rival("higher", "cpu=1", 11)).wait(2)));
}

#[test]
fn a_restart_keeps_a_fence_that_is_needed_and_lifts_one_that_is_not() {
    let mut cluster = Scenario::new(shared_node());
    assert!(is_fenced(cluster.add(urgent()).restart()));
    assert_eq!(cluster.count(|note| matches!(note, EngineEvent::Fenced { .. })), 1);
    cluster.0.store.terminate("default/p");
    assert!(!is_fenced(cluster.restart().wait(2)));
}

#[test]
fn evictions_go_ahead_if_the_fence_cannot_be_written() {
    let is_fence = |write: &Write| matches!(write, Write::Fence { .. });
    let mut cluster = Scenario::new(shared_node());
    cluster.stage([urgent()]).play(0, is_fence).expect("x=a").play(20, is_fence).expect("x=leaving");
}

#[test]
fn evictions_begin_when_the_watch_shows_a_fence_whose_reply_was_lost() {
    let mut cluster = Scenario::new(shared_node());
    let (id, fence) = cluster.stage([urgent()]).until(|write| matches!(write, Write::Fence { .. }));
    cluster.0.answer(id, &fence, Outcome::Unknown("no answer".into()));
    cluster.play(0, |_| false).expect("x=a p=nominated:a");
    cluster.0.land(&fence);
    cluster.wait(0).expect("x=leaving");
}

/// Nodes named from `n0`, each half filled by a pod named from `x0`.
fn half_full(nodes: usize) -> Scenario {
    let pair = |index| {
        let name = format!("n{index}");
        [node(&name, "cpu=4"), pod(&format!("x{index}"), "cpu=2").on(&name)]
    };
    Scenario::new((0..nodes).flat_map(pair))
}

#[test]
fn room_is_held_for_a_pod_that_has_waited_long() {
    let mut cluster = half_full(1);
    cluster.add(pod("large", "cpu=4")).wait(599).add(pod("early", "cpu=1")).expect("early=n0");
    cluster.wait(1).add(pod("late", "cpu=1")).expect("late=waits");
    cluster.delete("x0").wait(30).expect("late=waits").delete("early").wait(30).expect("large=n0 late=waits");
}

#[test]
fn held_room_yields_to_a_higher_priority() {
    half_full(1).add(pod("large", "cpu=4")).wait(600).add(pod("p", "cpu=2").priority(1)).expect("p=n0");
}

#[test]
fn nothing_is_held_for_a_pod_that_could_never_fit() {
    half_full(1).add(pod("large", "cpu=5")).wait(700).add(pod("p", "cpu=2")).expect("p=n0");
    let mut cluster = half_full(1);
    cluster
        .edit("x0", Build::daemon)
        .add(pod("large", "cpu=4"))
        .wait(700)
        .add(pod("p", "cpu=2"))
        .expect("p=n0");
}

#[test]
fn at_most_a_tenth_of_the_nodes_are_held() {
    let mut cluster = half_full(20);
    cluster.stage((0..4).map(|index| pod(&format!("large{index}"), "cpu=4"))).wait(600);
    cluster.stage((0..20).map(|index| pod(&format!("small{index}"), "cpu=2"))).wait(0);
    assert_eq!(cluster.count(|note| matches!(note, EngineEvent::Bound { .. })), 18);
}

#[test]
fn a_gang_holds_a_node_for_each_member_or_none() {
    let gang = |size: usize| (0..size).map(move |index| pod(&format!("g{index}"), "cpu=4").member("g", size));
    half_full(2).stage(gang(3)).wait(600).add(pod("p", "cpu=2")).add(pod("q", "cpu=2")).expect("p=n0 q=n1");
    let mut cluster = half_full(2);
    cluster.stage(gang(2)).wait(600).delete("x0").wait(30).add(pod("p", "cpu=2")).expect("p=waits g0=waits");
    cluster.delete("x1").wait(30).expect("g0=n0 g1=n1 p=waits");
}

#[test]
fn a_pod_that_only_a_reservation_keeps_waiting_is_told_that_no_autoscaler_will_help() {
    let mut cluster = half_full(1);
    cluster.add(pod("large", "cpu=4")).wait(600).add(pod("small", "cpu=1")).add(pod("medium", "cpu=3"));
    cluster.expect_message(
        "small",
        "A node autoscaler adds no node for this pod, because it would fit room that is reserved",
    );
    assert!(!cluster.pod("medium").to_string().contains("autoscaler"));
}
