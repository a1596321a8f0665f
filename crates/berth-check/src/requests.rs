//! What a pod takes from a node, and whether the node has it.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::{quantity, raw};

/// By resource, in the units of [`quantity::count`].
pub type Amounts = BTreeMap<String, i128>;

pub fn allocatable(node: &Value) -> Amounts {
    let amounts = raw::entries(&node["status"]["allocatable"]);
    amounts.map(|(name, amount)| (name.clone(), quantity::count(name, nanos(amount)))).collect()
}

/// The pod's effective requests, with one of the `pods` resource. Upstream: `PodRequests` in
/// `k8s.io/component-helpers/resource`.
pub fn effective(pod: &Value) -> Amounts {
    let spec = &pod["spec"];
    let containers = ["containers", "initContainers"].iter().flat_map(|list| raw::items(&spec[list]));
    let lists = containers.flat_map(|container| request_lists(pod, container));
    (lists.chain([&spec["resources"]["requests"], &spec["overhead"]]).flat_map(raw::entries))
        .map(|(name, _)| (name.clone(), quantity::count(name, total(pod, name))))
        .chain([("pods".to_owned(), 1)])
        .collect()
}

/// A resource that the node lacks and a class serves is left to the checks of devices.
pub fn shortage(
    pod: &Value,
    node: &Value,
    neighbours: &[&Value],
    is_served: impl Fn(&str) -> bool,
) -> Option<String> {
    let mut free = allocatable(node);
    for (name, amount) in neighbours.iter().flat_map(|neighbour| effective(neighbour)) {
        *free.entry(name).or_default() -= amount;
    }
    let is_from_dra = |name: &str| is_served(name) && allocatable(node).get(name).is_none_or(|&has| has == 0);
    effective(pod).into_iter().filter(|(name, _)| !is_from_dra(name)).find_map(|(name, needed)| {
        let free = free.get(&name).copied().unwrap_or(0);
        (needed > 0 && needed > free).then(|| format!("needs {needed} {name} with {free} free"))
    })
}

fn total(pod: &Value, resource: &str) -> i128 {
    let spec = &pod["spec"];
    let of_version = |version: usize| {
        let request = |container| {
            let lists = request_lists(pod, container);
            nanos(&lists.get(version).unwrap_or(&lists[0])[resource])
        };
        let (mut sidecars, mut peak) = (0, 0);
        for container in raw::items(&spec["initContainers"]) {
            peak = peak.max(sidecars + request(container));
            if container["restartPolicy"] == "Always" {
                sidecars += request(container);
            }
        }
        peak.max(sidecars + raw::items(&spec["containers"]).iter().map(request).sum::<i128>())
    };
    let may_be_pod_level = matches!(resource, "cpu" | "memory") || resource.starts_with("hugepages-");
    let asked = &spec["resources"]["requests"];
    let lists = resizing(
        pod,
        asked,
        Some(&pod["status"]).filter(|it| !asked.is_null() && !it["resources"].is_null()),
    );
    let pod_level =
        lists.iter().filter_map(|list| list.get(resource)).map(nanos).max().filter(|_| may_be_pod_level);
    pod_level.or((0..3).map(of_version).max()).unwrap_or(0) + nanos(&spec["overhead"][resource])
}

/// During a resize a container has requests in its status, its `allocatedResources` and its spec. The largest total counts.
fn request_lists<'a>(pod: &'a Value, container: &'a Value) -> Vec<&'a Value> {
    let asked = &container["resources"]["requests"];
    let status_of = |list: &str| {
        let mut statuses = raw::items(&pod["status"][list]).iter();
        statuses.find(|status| status["name"] == container["name"] && !status["resources"].is_null())
    };
    resizing(pod, asked, status_of("containerStatuses").or_else(|| status_of("initContainerStatuses")))
}

fn resizing<'a>(pod: &Value, asked: &'a Value, status: Option<&'a Value>) -> Vec<&'a Value> {
    let Some(status) = status else { return vec![asked] };
    let mut lists = vec![&status["resources"]["requests"], &status["allocatedResources"]];
    if raw::condition(pod, "PodResizePending")["reason"] != "Infeasible" {
        lists.push(asked);
    }
    lists
}

/// Reads an amount, capped as in Kubernetes, which also keeps every sum here in range.
fn nanos(amount: &Value) -> i128 {
    if amount.is_null() {
        return 0;
    }
    let most = i128::from(i64::MAX) * quantity::UNIT;
    quantity::nanos(amount).map_or(most, |nanos| nanos.clamp(0, most))
}
