//! Random nodes and namespaces, and selectors for anything with labels.

use serde_json::Value;

use super::dice::Dice;
use crate::harness::*;

/// Label keys, each with its values. There are few, so that random objects meet.
pub type Vocabulary = [(&'static str, &'static [&'static str])];

pub const HOST: &str = "kubernetes.io/hostname";
pub const ZONE: &str = "topology.kubernetes.io/zone";
pub const ZONES: &[&str] = &["east", "west", "north"];
pub const NODES: &[&str] = &["n0", "n1", "n2", "n3", "n4", "n5"];
pub const NODE_LABELS: &Vocabulary =
    &[(ZONE, ZONES), ("rack", &["1", "2", "10", "x"]), ("pool", &["web", "gpu"])];
pub const NAMESPACES: &[&str] = &["default", "default", "default", "shop"];
pub const NAMESPACE_LABELS: &Vocabulary = &[("team", &["red", "blue"])];
pub const TAINTS: &[&str] = &["dedicated", "repair"];
pub const EFFECTS: &[&str] = &["NoSchedule", "NoExecute", "PreferNoSchedule"];

pub fn random_node(dice: &Dice, name: &str) -> Object {
    let taint = |key| json!({"key": key, "value": dice.pick(&["", "yes"]), "effect": dice.pick(EFFECTS)});
    let taints: Vec<_> = dice.some(12, TAINTS).into_iter().map(taint).collect();
    let mut node = node(name, dice.pick(&[2, 4, 8, 16]))
        .meta("labels", dice.map(85, NODE_LABELS))
        .label(HOST, name)
        .offers("memory", dice.pick(&["4Gi", "8G", "32Gi"]))
        .offers("pods", dice.pick(&["3", "110", "110", "110", "110", "110"]))
        .spec("taints", json!(taints))
        .spec("unschedulable", dice.maybe(10, true));
    for (resource, amount) in
        dice.some(70, [("example.com/gpu", "2"), ("ephemeral-storage", "10Gi"), ("hugepages-2Mi", "8Mi")])
    {
        node = node.offers(resource, amount);
    }
    node
}

fn expression(dice: &Dice, labels: &Vocabulary, operators: &[&str]) -> Value {
    let ((key, values), operator) = (dice.pick(labels), dice.pick(operators));
    let values = match operator {
        "In" | "NotIn" => dice.several(1..=3, |_| dice.pick(values)),
        "Gt" | "Lt" => vec![dice.pick(&["1", "2", "9"])],
        _ => Vec::new(),
    };
    json!({"key": key, "operator": operator, "values": values})
}

/// Now and then it is empty, which selects everything.
pub fn label_selector(dice: &Dice, labels: &Vocabulary) -> Value {
    let operators = ["In", "In", "NotIn", "Exists", "DoesNotExist"];
    match dice.roll(1..=10) {
        1 => json!({}),
        2..=6 => json!({"matchLabels": dice.map(100, &[dice.pick(labels)])}),
        _ => json!({"matchExpressions": dice.several(1..=2, |_| expression(dice, labels, &operators))}),
    }
}

pub fn node_selector(dice: &Dice, by_name_percent: u32) -> Value {
    let operators = ["In", "In", "In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"];
    let by_name = |_| {
        let operator = dice.pick(&["In", "In", "NotIn"]);
        json!({"key": "metadata.name", "operator": operator, "values": [dice.pick(NODES)]})
    };
    let term = |_| {
        json!({
            "matchExpressions": dice.maybe(85, dice.several(1..=2, |_| expression(dice, NODE_LABELS, &operators))),
            "matchFields": dice.maybe(by_name_percent, dice.several(1..=2, by_name)),
        })
    };
    json!({"nodeSelectorTerms": dice.several(1..=2, term)})
}
