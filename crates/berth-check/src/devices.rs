//! What must be true of a pod's ResourceClaims by the time it is bound.

use serde_json::Value;

use crate::{node_rules, raw};

/// The name of each of the pod's claims, or `None` for one that is yet to be made from its template.
pub(crate) fn claim_names(pod: &Value) -> impl Iterator<Item = Option<&str>> {
    raw::items(&pod["spec"]["resourceClaims"]).iter().filter_map(|entry| {
        let status = raw::find(&pod["status"]["resourceClaimStatuses"], |it| it["name"] == entry["name"]);
        let name = entry["resourceClaimName"].as_str().or(status["resourceClaimName"].as_str());
        // A status with no claim name means that no claim is needed.
        (name.is_some() || status.is_null()).then_some(name)
    })
}

/// Why the pod's claims do not let it run on the node.
pub fn fault(pod: &Value, node: &Value, claims: &[&Value], slices: &[&Value]) -> Option<String> {
    claim_names(pod).find_map(|name| {
        let Some(name) = name else { return Some("one of its claims has not been made".into()) };
        let key = format!("{}/{name}", raw::namespace(pod));
        let fault = match claims.iter().find(|claim| raw::key(claim) == key) {
            Some(claim) => claim_fault(claim, pod, node, claims, slices)?,
            None => "does not exist",
        };
        Some(format!("its claim {key} {fault}"))
    })
}

fn claim_fault(
    claim: &Value,
    pod: &Value,
    node: &Value,
    claims: &[&Value],
    slices: &[&Value],
) -> Option<&'static str> {
    let status = &claim["status"];
    let holders =
        |device| claims.iter().flat_map(|claim| allocated(claim)).filter(|other| *other == device).count();
    // A slice may be withdrawn after the allocation, so only one that lists the device counts.
    let is_elsewhere = |[driver, pool, name]: [&Value; 3]| {
        let mut homes = (slices.iter().map(|slice| &slice["spec"]))
            .filter(|spec| spec["driver"] == *driver && spec["pool"]["name"] == *pool)
            .filter(|spec| raw::items(&spec["devices"]).iter().any(|device| device["name"] == *name))
            .peekable();
        homes.peek().is_some() && !homes.any(|spec| reaches(spec, node))
    };
    if status["allocation"].is_null() {
        Some("is not allocated")
    } else if !raw::items(&status["reservedFor"]).iter().any(|consumer| consumer["uid"] == raw::uid(pod)) {
        Some("is not reserved for it")
    } else if !reaches(&status["allocation"], node) || allocated(claim).any(is_elsewhere) {
        Some("is out of the node's reach")
    } else if allocated(claim).any(|device| holders(device) > 1) {
        Some("has a device that is allocated twice")
    } else {
        None
    }
}

/// The driver, pool and name of each device that the claim holds exclusively.
pub(crate) fn allocated(claim: &Value) -> impl Iterator<Item = [&Value; 3]> {
    let results = raw::items(&claim["status"]["allocation"]["devices"]["results"]).iter();
    let exclusive = results.filter(|result| result["adminAccess"] != true);
    exclusive.map(|result| ["driver", "pool", "device"].map(|field| &result[field]))
}

/// Whether an allocation, or the spec of a slice, is available on the node.
pub(crate) fn reaches(place: &Value, node: &Value) -> bool {
    ["", raw::name(node)].contains(&raw::text(&place["nodeName"]))
        && node_rules::selects(&place["nodeSelector"], node)
}
