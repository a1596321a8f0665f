//! Hard topology spread constraints. Upstream: `pkg/scheduler/framework/plugins/podtopologyspread/filtering.go`.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::{EVICTION_PENDING, Placed, World, node_rules, pod_affinity::domain, raw, selector};

pub(crate) fn obstacle(world: &World, pod: &Value, node: &Value, others: &[Placed]) -> Option<String> {
    constraints(pod).find_map(|constraint| {
        let key = &constraint["topologyKey"];
        let Some(home) = domain(constraint, node) else {
            return Some(format!("spreads over the absent {key}"));
        };
        let counts = counts(world, pod, constraint, others);
        let enough_domains = counts.len() as i64 >= constraint["minDomains"].as_i64().unwrap_or(1);
        let least = if enough_domains { counts.values().min().unwrap_or(&0) } else { &0 };
        let skew = counts.get(home).unwrap_or(&0) + i64::from(selects(constraint, pod, pod)) - least;
        (Some(skew) > constraint["maxSkew"].as_i64()).then(|| format!("makes a skew of {skew} over {key}"))
    })
}

fn constraints(pod: &Value) -> impl Iterator<Item = &Value> {
    let all = raw::items(&pod["spec"]["topologySpreadConstraints"]).iter();
    all.filter(|constraint| constraint["whenUnsatisfiable"] != "ScheduleAnyway")
}

/// The number of matching pods in each eligible domain, empty domains included.
fn counts<'a>(
    world: &'a World,
    pod: &Value,
    constraint: &Value,
    others: &[Placed],
) -> BTreeMap<&'a str, i64> {
    let is_eligible = |node: &&Value| {
        constraints(pod).all(|each| domain(each, node).is_some())
            && (constraint["nodeAffinityPolicy"] == "Ignore" || node_rules::mismatch(pod, node).is_none())
            && (constraint["nodeTaintsPolicy"] != "Honor" || node_rules::tolerates_taints(pod, node))
    };
    let selector = &constraint["labelSelector"];
    // As in kube-scheduler, an empty selector counts nobody.
    let is_empty = raw::entries(&selector["matchLabels"]).count() == 0
        && raw::items(&selector["matchExpressions"]).is_empty()
        && own_keys(constraint, pod).count() == 0;
    let is_peer = |other: &Value| {
        raw::namespace(other) == raw::namespace(pod)
            && (raw::is_active(other) || other["metadata"]["annotations"][EVICTION_PENDING] == true)
            && selects(constraint, pod, other)
    };
    let mut counts = BTreeMap::new();
    for node in world.nodes().filter(is_eligible) {
        let peers = others.iter().filter(|other| !is_empty && other.is_on(node) && is_peer(other.pod));
        *counts.entry(domain(constraint, node).unwrap_or_default()).or_default() += peers.count() as i64;
    }
    counts
}

fn selects(constraint: &Value, pod: &Value, other: &Value) -> bool {
    selector::matches(&constraint["labelSelector"], raw::labels(other))
        && own_keys(constraint, pod).all(|key| raw::labels(other)[key] == raw::labels(pod)[key])
}

fn own_keys<'a>(constraint: &'a Value, pod: &Value) -> impl Iterator<Item = &'a str> {
    let keys = raw::items(&constraint["matchLabelKeys"]).iter().map(raw::text);
    keys.filter(|key| raw::labels(pod).get(key).is_some())
}
