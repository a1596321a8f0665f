//! Each score draws a pod to node b, though a has more room.

use serde_json::{Value, json};

use crate::{build::*, relations::*, scenario::Scenario};

fn p() -> Value {
    pod("p", "cpu=1").labels("app=web")
}

fn web_on(node: &str) -> Value {
    pod("x", "").labels("app=web").on(node)
}

/// The objects are applied over the two nodes.
#[track_caller]
fn expect(placed: &str, objects: impl IntoIterator<Item = Value>) {
    Scenario::new([node("a", "cpu=16"), node("b", "cpu=12")].into_iter().chain(objects)).expect(placed);
}

#[test]
fn room_decides_when_nothing_else_does() {
    expect("p=a", [p()]);
    expect("p=a", [web_on("a"), p()]);
    expect("p=a", [web_on("b"), p()]);
}

#[test]
fn preferred_node_affinity_attracts() {
    let preference = json!({"matchExpressions": [{"key": HOST, "operator": "In", "values": ["b"]}]});
    let path = "spec.affinity.nodeAffinity.preferredDuringSchedulingIgnoredDuringExecution";
    expect("p=b", [p().push(path, json!({"weight": 1, "preference": preference}))]);
}

#[test]
fn prefer_no_schedule_repels_unless_tolerated() {
    let tainted = || node("a", "cpu=16").taint("t", "PreferNoSchedule");
    expect("p=b", [tainted(), p()]);
    expect("p=a", [tainted(), p().tolerates("t")]);
}

#[test]
fn preferred_pod_affinity_works_in_both_directions() {
    let web = || term(HOST, "app=web");
    expect("p=b", [web_on("b"), p().prefers("podAffinity", web())]);
    expect("p=b", [web_on("a"), p().prefers("podAntiAffinity", web())]);
    expect("p=b", [web_on("a").prefers("podAntiAffinity", web()), p()]);
    expect("p=b", [web_on("b").near(web()), p()]);
}

#[test]
fn soft_spread_prefers_the_emptier_domain() {
    expect(
        "p=b",
        [web_on("a"), p().spreads(spread(HOST, "app=web").with("whenUnsatisfiable", "ScheduleAnyway"))],
    );
}

#[test]
fn the_pods_of_a_service_or_a_replica_set_spread_unasked() {
    let service = object("Service", "web", json!({}).with("spec.selector", pairs("app=web")));
    expect("p=b", [web_on("a"), service, p()]);
    let replica_set =
        object("ReplicaSet", "web", json!({}).with("spec.selector.matchLabels", pairs("app=web")));
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "controller": true});
    expect("p=b", [web_on("a"), replica_set, p().push("metadata.ownerReferences", owner)]);
}

#[test]
fn a_node_that_has_the_image_attracts() {
    let cached =
        node("b", "cpu=12").push("status.images", json!({"names": ["trainer:latest"], "sizeBytes": 1 << 30}));
    expect("p=b", [cached, p().push("spec.containers", json!({"name": "trainer", "image": "trainer"}))]);
}
