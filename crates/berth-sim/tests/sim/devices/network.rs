//! Devices that every node can reach.

use super::*;

fn fabric(models: &str) -> Scenario {
    let mut slice = slice("fabric", models).with("spec.allNodes", true);
    raw::unset(&mut slice, "spec.nodeName");
    Scenario::new(["a", "b"].map(|name| node(name, "cpu=1")).into_iter().chain([slice, class()]))
}

fn on_node(name: &str, node: &str) -> Value {
    user(name, name).selects(&format!("kubernetes.io/hostname={node}"))
}

#[test]
fn a_pod_on_another_node_is_evicted_for_its_device() {
    let mut cluster = fabric("fpga");
    cluster.stage(["x", "p"].map(|name| claim(name, [gpus(1)]))).add(on_node("x", "a"));
    cluster.add(on_node("p", "b").priority(5)).expect("x=leaving p=nominated:b").wait(30).expect("p=b");
}

#[test]
fn a_nominee_keeps_the_device_from_pods_on_other_nodes() {
    let mut cluster = fabric("fpga");
    cluster.stage(["p", "q"].map(|name| claim(name, [gpus(1)]))).add(pod("x", "cpu=1").on("a"));
    cluster
        .add(on_node("p", "a").priority(5))
        .add(on_node("q", "b"))
        .expect("q=waits")
        .wait(30)
        .expect("p=a");
}

#[test]
fn a_requests_tolerations_are_copied_into_its_allocation() {
    let tolerations = json!([{"key": "repair", "operator": "Exists"}]);
    let mut cluster = fabric("fpga");
    cluster.ask("p", 0, [gpus(1).with("tolerations", tolerations.clone())]);
    assert_eq!(cluster.claim_status("p")["allocation"]["devices"]["results"][0]["tolerations"], tolerations);
}
