//! Required affinity and anti-affinity between pods.
//! Upstream: `pkg/scheduler/framework/plugins/interpodaffinity/filtering.go`.

use serde_json::Value;

use crate::{EVICTION_PENDING, Placed, World, gangs, raw, selector};

pub(crate) fn obstacle(world: &World, pod: &Value, node: &Value, others: &[Placed]) -> Option<String> {
    if !is_affinity_met(world, pod, node, others) {
        return Some("has a pod affinity that is not met".into());
    }
    let repels = |owner: &Value, target: &Value, far_node: &Value| {
        (terms(owner, "podAntiAffinity").iter())
            .any(|term| same_domain(term, node, far_node) && selects(world, term, owner, target))
    };
    let conflict = others.iter().find(|it| repels(pod, it.pod, it.node) || repels(it.pod, pod, it.node))?;
    Some(format!("has to keep away from {}", raw::key(conflict.pod)))
}

fn is_affinity_met(world: &World, pod: &Value, node: &Value, others: &[Placed]) -> bool {
    let terms = terms(pod, "podAffinity");
    let matches_all = |other: &Value| terms.iter().all(|term| selects(world, term, pod, other));
    // A terminating member of the pod's own gang is of its last run, and anchors nothing.
    let is_former_member = |other: &Value| {
        gangs::together(pod, other)
            && raw::deletion_time(other).is_some()
            && other["metadata"]["annotations"].get(EVICTION_PENDING).is_none()
    };
    let matching = || others.iter().filter(|other| matches_all(other.pod) && !is_former_member(other.pod));
    let is_beside_one = |term| matching().any(|other| same_domain(term, node, other.node));
    // The first pod of a group with affinity to itself may go anywhere. Otherwise the group could never start.
    let is_first = || {
        matches_all(pod)
            && terms.iter().all(|term| domain(term, node).is_some())
            && matching().all(|other| terms.iter().all(|term| domain(term, other.node).is_none()))
    };
    terms.iter().all(is_beside_one) || is_first()
}

pub(crate) fn terms<'a>(pod: &'a Value, kind: &str) -> &'a [Value] {
    raw::items(&pod["spec"]["affinity"][kind]["requiredDuringSchedulingIgnoredDuringExecution"])
}

/// The node's value for the `topologyKey` of a term or a constraint.
pub(crate) fn domain<'a>(term: &Value, node: &'a Value) -> Option<&'a str> {
    raw::labels(node)[raw::text(&term["topologyKey"])].as_str()
}

fn same_domain(term: &Value, node: &Value, other: &Value) -> bool {
    domain(term, node).is_some() && domain(term, node) == domain(term, other)
}

fn selects(world: &World, term: &Value, owner: &Value, target: &Value) -> bool {
    let (named, namespace) = (raw::items(&term["namespaces"]), raw::namespace(target));
    let in_scope = if named.is_empty() && term["namespaceSelector"].is_null() {
        namespace == raw::namespace(owner)
    } else {
        let labels = world.find("Namespace", "", namespace).map_or(&Value::Null, raw::labels);
        named.iter().any(|name| name == namespace) || selector::matches(&term["namespaceSelector"], labels)
    };
    in_scope && selector::matches(&term["labelSelector"], raw::labels(target))
}
