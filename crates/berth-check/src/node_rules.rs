//! The constraints that depend on the pod and the node alone, which no eviction can resolve.

use serde_json::{Value, json};

use crate::{raw, selector};

pub fn obstacle(pod: &Value, node: &Value) -> Option<String> {
    let cordon = json!({"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"});
    let cordon = (node["spec"]["unschedulable"] == true).then_some(&cordon);
    let mut taints = raw::items(&node["spec"]["taints"]).iter().chain(cordon);
    if let Some(taint) = taints.find(|taint| repels(taint, pod)) {
        return Some(format!("does not tolerate {}", taint["key"]));
    }
    let (wanted, os) = (&pod["spec"]["os"]["name"], &raw::labels(node)["kubernetes.io/os"]);
    if !wanted.is_null() && !os.is_null() && wanted != os {
        return Some(format!("is meant for {wanted}"));
    }
    let declared = raw::items(&node["status"]["declaredFeatures"]);
    let undeclared = features(pod).find(|feature| declared.iter().all(|it| it != feature));
    undeclared.map(|feature| format!("needs the feature {feature}")).or_else(|| mismatch(pod, node))
}

fn features(pod: &Value) -> impl Iterator<Item = &str> {
    let spec = &pod["spec"];
    let entries = |list| {
        let containers = ["containers", "initContainers"].into_iter().flat_map(|it| raw::items(&spec[it]));
        containers.flat_map(move |container| raw::items(&container[list]))
    };
    let restarts_all = entries("restartPolicyRules").any(|rule| rule["action"] == "RestartAllContainers");
    let has_options = entries("volumeMounts").any(|mount| !raw::items(&mount["bindMountOptions"]).is_empty());
    let shares_network = spec["hostNetwork"] == true && spec["hostUsers"] == false;
    let features = [
        restarts_all.then_some("RestartAllContainersOnContainerExits"),
        has_options.then_some("VolumeBindMountOptions"),
        shares_network.then_some("UserNamespacesHostNetworkSupport"),
    ];
    features.into_iter().flatten()
}

/// Checks only the node selector and the required node affinity.
pub(crate) fn mismatch(pod: &Value, node: &Value) -> Option<String> {
    if !selector::has_all(&pod["spec"]["nodeSelector"], raw::labels(node)) {
        return Some("has a node selector that does not match".into());
    }
    (!selects(required_affinity(pod), node)).then(|| "has a node affinity that does not match".into())
}

/// An absent node selector selects every node.
pub(crate) fn selects(selector: &Value, node: &Value) -> bool {
    selector.is_null()
        || raw::items(&selector["nodeSelectorTerms"]).iter().any(|term| term_matches(term, node))
}

pub(crate) fn tolerates_taints(pod: &Value, node: &Value) -> bool {
    !raw::items(&node["spec"]["taints"]).iter().any(|taint| repels(taint, pod))
}

fn required_affinity(pod: &Value) -> &Value {
    &pod["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
}

fn repels(taint: &Value, pod: &Value) -> bool {
    matches!(raw::text(&taint["effect"]), "NoSchedule" | "NoExecute")
        && !raw::items(&pod["spec"]["tolerations"]).iter().any(|toleration| tolerates(toleration, taint))
}

fn tolerates(toleration: &Value, taint: &Value) -> bool {
    let same = |field: &str| raw::text(&toleration[field]) == raw::text(&taint[field]);
    let covers = |field: &str| raw::text(&toleration[field]).is_empty() || same(field);
    let [own, of_taint] = [toleration, taint].map(|it| raw::text(&it["value"]).parse::<i64>().ok());
    let numbers = own.zip(of_taint);
    let value_fits = match raw::text(&toleration["operator"]) {
        "" | "Equal" => same("value"),
        "Gt" => numbers.is_some_and(|(own, of_taint)| of_taint > own),
        "Lt" => numbers.is_some_and(|(own, of_taint)| of_taint < own),
        operator => operator == "Exists",
    };
    covers("key") && covers("effect") && value_fits
}

fn term_matches(term: &Value, node: &Value) -> bool {
    let (expressions, fields) = (raw::items(&term["matchExpressions"]), raw::items(&term["matchFields"]));
    let node_fields = json!({"metadata.name": raw::name(node)});
    !(expressions.is_empty() && fields.is_empty())
        && expressions.iter().all(|requirement| selector::meets(requirement, &node["metadata"]["labels"]))
        && fields.iter().all(|requirement| selector::meets(requirement, &node_fields))
}
