//! Pods that come back, under the checker's eye.

use berth_core::EngineEvent;
use serde_json::{Value, json};

use crate::{build::*, scenario::Scenario};

fn owned(kind: &str, pod: Value) -> Value {
    pod.with(
        "metadata.ownerReferences",
        json!([{"kind": kind, "name": "owner", "uid": "o", "controller": true}]),
    )
}

fn with_controllers(objects: impl IntoIterator<Item = Value>) -> Scenario {
    let mut scenario = Scenario::new(objects);
    scenario.0.replace_victims();
    scenario
}

#[test]
fn a_victim_comes_back_at_once_and_evicts_a_lesser_one() {
    let mut cluster = with_controllers([
        node("a", "cpu=2").labels("fast=yes"),
        node("b", "cpu=2"),
        owned("ReplicaSet", pod("web", "cpu=2").on("a").priority(5)),
        owned("Job", pod("fill", "cpu=2").on("b").grace(10)),
    ]);
    cluster.add(pod("urgent", "cpu=2").priority(9).selects("fast=yes"));
    cluster.expect("web=leaving web~1=nominated:b fill=leaving fill~1=waits");
    cluster.wait(600).expect("urgent=a web~1=b fill~1=waits");
    assert_eq!(cluster.count(|note| matches!(note, EngineEvent::Evicted(_))), 2);
}

#[test]
fn a_stateful_pod_keeps_its_name_and_comes_back_once_it_has_gone() {
    let db = owned("StatefulSet", pod("db-0", "cpu=2").on("a"));
    with_controllers([node("a", "cpu=2").labels("fast=yes"), node("b", "cpu=2"), db])
        .add(pod("urgent", "cpu=2").priority(9).selects("fast=yes"))
        .wait(29)
        .expect("db-0=leaving")
        .wait(1)
        .expect("db-0=b urgent=a");
}

#[test]
fn a_daemon_waits_for_its_own_node_and_a_bare_pod_stays_gone() {
    let (agent, bare) = (pod("agent", "cpu=1").on("a").daemon(), pod("bare", "cpu=1").on("a"));
    with_controllers([node("a", "cpu=2").labels("fast=yes"), node("b", "cpu=2"), agent, bare])
        .add(pod("urgent", "cpu=2").priority(9).selects("fast=yes"))
        .wait(600)
        .expect("urgent=a agent=waits bare=gone bare~1=gone");
}

#[test]
fn a_gang_comes_back_whole_or_not_at_all() {
    let member = |name| owned("Job", pod(name, "cpu=1").on("a").member("train", 2));
    with_controllers([node("a", "cpu=2").labels("fast=yes"), node("b", "cpu=1"), member("x"), member("y")])
        .add(pod("urgent", "cpu=2").priority(9).selects("fast=yes"))
        .wait(600)
        .expect("urgent=a x~1=waits y~1=waits")
        .add(node("c", "cpu=1"))
        .expect("x~1=b y~1=c");
}

#[test]
fn a_pod_is_replaced_however_often_its_node_is_drained() {
    let mut cluster = with_controllers([node("a", "cpu=1"), owned("StatefulSet", pod("db", "cpu=1"))]);
    for _ in 0..12 {
        cluster.0.evict_at_once("default/db");
        cluster.wait(0).expect("db=a");
    }
}
