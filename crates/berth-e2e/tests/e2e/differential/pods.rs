//! Random pods, with every hard constraint but resource claims.

use serde_json::Value;

use super::{dice::Dice, nodes::*, storage::pod_volumes};
use crate::harness::*;

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const POD_LABELS: &Vocabulary = &[("app", &["web", "db", "cache"]), ("tier", &["front", "back"])];
/// No selector names it, as `matchLabelKeys` demands.
const REVISION: &str = "revision";
const TOPOLOGY_KEYS: [&str; 3] = [HOST, ZONE, "rack"];

pub fn random_pod(dice: &Dice, name: &str) -> Object {
    let sidecar_or_not = |n| {
        let mut container = container(dice, &format!("init-{n}"), 82);
        container["restartPolicy"] = dice.maybe(50, "Always");
        container
    };
    let pod = plain_pod(dice, name);
    let volumes = pod_volumes(dice, &pod);
    pod.spec("containers", json!(dice.several(1..=2, |n| container(dice, &format!("main-{n}"), 80 + n))))
        .spec("initContainers", dice.maybe(20, dice.several(1..=2, sidecar_or_not)))
        // Above any sum of containers, as the API server demands.
        .spec("resources", dice.maybe(3, json!({"requests": {"cpu": "7"}})))
        .spec("nodeSelector", dice.map(4, NODE_LABELS))
        .spec("tolerations", json!(dice.several(0..=2, |_| toleration(dice))))
        .spec("affinity", affinity(dice, 15))
        .spec("topologySpreadConstraints", dice.maybe(35, spreads(dice)))
        .spec("volumes", dice.maybe(60, volumes))
}

/// A node reports only its first failing filter, so many probes ask for nothing but a late one.
pub fn random_probe(dice: &Dice, name: &str) -> Object {
    let pod = plain_pod(dice, name).spec("tolerations", dice.maybe(50, json!([{"operator": "Exists"}])));
    let volumes = pod_volumes(dice, &pod);
    match dice.roll(1..=10) {
        1 | 2 => pod.spec("volumes", json!(volumes)),
        3 | 4 => pod
            .spec("topologySpreadConstraints", json!(spreads(dice)))
            .spec("nodeSelector", dice.map(10, NODE_LABELS)),
        5 => pod.spec("affinity", affinity(dice, 60)),
        _ => random_pod(dice, name),
    }
}

fn plain_pod(dice: &Dice, name: &str) -> Object {
    pod(name, 0)
        .within(dice.pick(NAMESPACES))
        .meta("labels", dice.map(80, POD_LABELS))
        .label(REVISION, dice.pick(&["1", "1", "2"]))
}

fn affinity(dice: &Dice, percent: u32) -> Value {
    let terms = || json!({REQUIRED: dice.several(1..=2, |_| affinity_term(dice))});
    json!({
        "nodeAffinity": dice.maybe(20, json!({REQUIRED: node_selector(dice, 25)})),
        "podAffinity": dice.maybe(percent, terms()),
        "podAntiAffinity": dice.maybe(percent, terms()),
    })
}

fn spreads(dice: &Dice) -> Vec<Value> {
    dice.some(55, TOPOLOGY_KEYS).into_iter().map(|key| spread(dice, key)).collect()
}

fn container(dice: &Dice, name: &str, port: u32) -> Value {
    let requests =
        dice.map(60, &[("cpu", &["0", "100m", "0.5", "1500m"]), ("memory", &["64Mi", "1G", "2Gi"])]);
    let mut limits = dice.map(4, &[("example.com/gpu", &["1", "2"]), ("ephemeral-storage", &["4Gi", "8Gi"])]);
    if !requests["memory"].is_null() && dice.chance(4) {
        limits["hugepages-2Mi"] = json!("6Mi");
    }
    let port = json!({
        "containerPort": port,
        // One pod may not ask for a port twice, except in init containers.
        "hostPort": 80 + port % 2,
        "protocol": dice.pick(&["TCP", "TCP", "TCP", "UDP"]),
        "hostIP": dice.pick(&["", "0.0.0.0", "10.1.0.1", "10.1.0.2", "::"]),
    });
    let resources = json!({"requests": requests, "limits": limits});
    json!({"name": name, "image": "worker:1", "resources": resources, "ports": dice.maybe(20, [port])})
}

fn toleration(dice: &Dice) -> Value {
    let effect = dice.maybe(40, dice.pick(EFFECTS));
    match dice.roll(1..=6) {
        1 => json!({"operator": "Exists", "effect": effect}),
        2 => json!({"key": "node.kubernetes.io/unschedulable", "operator": "Exists", "effect": effect}),
        3 | 4 => json!({"key": dice.pick(TAINTS), "operator": "Exists", "effect": effect}),
        _ => json!({"key": dice.pick(TAINTS), "value": dice.pick(&["", "yes"]), "effect": effect}),
    }
}

fn affinity_term(dice: &Dice) -> Value {
    let mut term = json!({
        "topologyKey": dice.pick(&TOPOLOGY_KEYS),
        "labelSelector": dice.maybe(95, label_selector(dice, POD_LABELS)),
        "namespaces": dice.maybe(20, [dice.pick(&["default", "shop"])]),
        "namespaceSelector": dice.maybe(25, namespace_selector(dice)),
    });
    if !term["labelSelector"].is_null() {
        term[dice.pick(&["matchLabelKeys", "mismatchLabelKeys"])] = dice.maybe(20, [REVISION]);
    }
    term
}

/// Never one that an empty set of labels satisfies: kube-scheduler takes that to select every namespace.
fn namespace_selector(dice: &Dice) -> Value {
    let mut selector = label_selector(dice, NAMESPACE_LABELS);
    if let Some(expressions) = selector.get_mut("matchExpressions").and_then(Value::as_array_mut) {
        expressions.push(json!({"key": "kubernetes.io/metadata.name", "operator": "Exists"}));
    }
    selector
}

fn spread(dice: &Dice, key: &str) -> Value {
    let policy = || dice.maybe(50, dice.pick(&["Honor", "Ignore"]));
    let mut constraint = json!({
        "topologyKey": key,
        "maxSkew": dice.pick(&[1, 1, 1, 2]),
        "whenUnsatisfiable": "ScheduleAnyway",
        "labelSelector": dice.maybe(95, label_selector(dice, POD_LABELS)),
        "nodeAffinityPolicy": policy(),
        "nodeTaintsPolicy": policy(),
    });
    if dice.chance(90) {
        constraint["whenUnsatisfiable"] = json!("DoNotSchedule");
        constraint["minDomains"] = dice.maybe(30, dice.roll(1..=5));
    }
    if !constraint["labelSelector"].is_null() {
        constraint["matchLabelKeys"] = dice.maybe(20, [REVISION]);
    }
    constraint
}
