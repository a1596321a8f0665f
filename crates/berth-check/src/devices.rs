//! What must be true of a pod's ResourceClaims by the time it is bound.
//!
//! The checker evaluates no CEL, so it cannot tell whether a pod with claims could have run sooner or
//! with fewer victims.

use serde_json::Value;

use crate::{node_rules, raw};

pub fn has_claims(pod: &Value) -> bool {
    !raw::items(&pod["spec"]["resourceClaims"]).is_empty()
}

pub fn fault(pod: &Value, node: &Value, claims: &[&Value], slices: &[&Value]) -> Option<String> {
    let statuses = raw::items(&pod["status"]["resourceClaimStatuses"]);
    let is_made = |entry: &Value| statuses.iter().any(|status| status["name"] == entry["name"]);
    if !raw::items(&pod["spec"]["resourceClaims"])
        .iter()
        .all(|it| it["resourceClaimName"].is_string() || is_made(it))
    {
        return Some("one of its claims has not been made".into());
    }
    let entries = raw::items(&pod["spec"]["resourceClaims"]).iter().chain(statuses);
    entries.filter_map(|entry| entry["resourceClaimName"].as_str()).find_map(|name| {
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
        |device| claims.iter().flat_map(|claim| devices(claim)).filter(|other| *other == device).count();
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
    } else if !reaches(&status["allocation"], node) || devices(claim).any(is_elsewhere) {
        Some("is out of the node's reach")
    } else if devices(claim).any(|device| holders(device) > 1) {
        Some("has a device that is allocated twice")
    } else {
        None
    }
}

fn devices(claim: &Value) -> impl Iterator<Item = [&Value; 3]> {
    let results = raw::items(&claim["status"]["allocation"]["devices"]["results"]).iter();
    let exclusive = results.filter(|result| result["adminAccess"] != true);
    exclusive.map(|result| ["driver", "pool", "device"].map(|field| &result[field]))
}

/// For an allocation or a slice's spec.
fn reaches(place: &Value, node: &Value) -> bool {
    ["", raw::name(node)].contains(&raw::text(&place["nodeName"]))
        && node_rules::selects(&place["nodeSelector"], node)
}
