//! A problem names the line of the very field at fault, whichever stage finds it.

use berth_core::Config;
use berth_objects::manifest::Input;
use berth_sim::cluster::Cluster;
use serde_json::{Value, json};

use crate::dumps::spellings;

fn pod(name: &str, spec: &Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec})
}

fn job(name: &str, spec: &Value) -> Value {
    json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": {"template": {"spec": spec}}})
}

/// Expects a single problem, on the last line that holds `mark`, and the one good pod to be loaded.
fn assert_blamed(text: &str, mark: &str, object: &str, field: &str) {
    let (cluster, problems) = Cluster::load(Config::default(), Input::parse("f", text));
    let line = text[..text.rfind(mark).unwrap()].matches('\n').count() + 1;
    let [problem] = &problems[..] else { panic!("{problems:?}\n{text}") };
    let message = problem.to_string();
    assert!(message.starts_with(&format!("f:{line}: {object} ")), "{message}\n{text}");
    assert!(message.contains(&format!("bad: {field}: ")), "{message}");
    assert_eq!(cluster.store.scan("Pod").count(), 1);
}

#[test]
fn typos_and_bad_values_are_found_in_pods_and_templates() {
    let fine = json!({"name": "a", "image": "app:1"});
    let second = |container: Value| json!({"containers": [fine, container]});
    let limited = |name: &str| second(json!({"name": "b", "resources": {"limits": {"cpu": 1, name: "1GB"}}}));
    let claim = json!({"spec": {"resources": {"requests": {"storage": "1GB"}}}});
    let volumes =
        json!([{"name": "a", "emptyDir": {}}, {"name": "b", "ephemeral": {"volumeClaimTemplate": claim}}]);
    for (spec, mark, field) in [
        (
            second(json!({"name": "b", "resource": {"limits": {"cpu": 1}}})),
            "resource",
            "containers[1].resource",
        ),
        (json!({"containers": [fine], "nodeselector": {"a": "b"}}), "nodeselector", "nodeselector"),
        (json!({"containers": [fine], "priorityClassName": "nope"}), "nope", "priorityClassName"),
        (
            json!({"containers": [fine], "volumes": volumes}),
            "1GB",
            "volumes[1].ephemeral.volumeClaimTemplate.spec.resources.requests.storage",
        ),
        (limited("memory"), "1GB", "containers[1].resources.limits.memory"),
        (limited("example.com/fpga"), "1GB", "containers[1].resources.limits.example.com/fpga"),
    ] {
        let good = pod("good", &json!({"containers": [fine]}));
        for text in spellings(&[good.clone(), pod("bad", &spec)]) {
            assert_blamed(&text, mark, "Pod", &format!("spec.{field}"));
        }
        for text in spellings(&[good, job("bad", &spec)]) {
            assert_blamed(&text, mark, "Job", &format!("spec.template.spec.{field}"));
        }
    }
}

#[test]
fn a_bad_capacity_is_not_blamed_on_the_allocatable_that_copies_it() {
    let node =
        json!({"kind": "Node", "metadata": {"name": "bad"}, "status": {"capacity": {"memory": "1GB"}}});
    for text in spellings(&[node, pod("good", &json!({"containers": [{"name": "a"}]}))]) {
        assert_blamed(&text, "1GB", "Node", "status.capacity.memory");
    }
}
