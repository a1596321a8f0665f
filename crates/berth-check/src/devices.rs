//! What must be true of a pod's ResourceClaims by the time it is bound.

use serde_json::Value;

use crate::{World, device_amounts, node_rules, quantity, raw, requests};

/// The name of each of the pod's claims, or `None` for one that is yet to be made from its template.
pub(crate) fn claim_names(pod: &Value) -> impl Iterator<Item = Option<&str>> {
    raw::items(&pod["spec"]["resourceClaims"])
        .iter()
        .filter_map(|entry| {
            let status = raw::find(&pod["status"]["resourceClaimStatuses"], |it| it["name"] == entry["name"]);
            let name = entry["resourceClaimName"].as_str().or(status["resourceClaimName"].as_str());
            // A status with no claim name means that no claim is needed.
            (name.is_some() || status.is_null()).then_some(name)
        })
        .chain(pod["status"]["extendedResourceClaimStatus"]["resourceClaimName"].as_str().map(Some))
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
    // A slice may be withdrawn after the allocation, so only one that lists the device counts.
    let is_elsewhere = |[driver, pool, name]: [&Value; 3]| {
        let mut homes = (slices.iter().map(|slice| &slice["spec"]))
            .filter(|spec| spec["driver"] == *driver && spec["pool"]["name"] == *pool)
            .map(|spec| (spec, raw::find(&spec["devices"], |device| device["name"] == *name)))
            .filter(|(_, device)| !device.is_null())
            .peekable();
        homes.peek().is_some() && !homes.any(|(spec, device)| reaches(spec, node) && reaches(device, node))
    };
    if status["allocation"].is_null() {
        Some("is not allocated")
    } else if !raw::items(&status["reservedFor"]).iter().any(|consumer| consumer["uid"] == raw::uid(pod)) {
        Some("is not reserved for it")
    } else if !reaches(&status["allocation"], node) || allocated(claim).any(is_elsewhere) {
        Some("is out of the node's reach")
    } else if results(claim).any(|result| is_tainted(result, slices)) {
        Some("has a device with a NoExecute taint, and tolerates none")
    } else if results(claim).any(|result| is_unready(result, status)) {
        Some("has a device whose binding conditions are not met")
    } else {
        results(claim).filter(is_held).find_map(|result| device_amounts::overdraft(result, claims, slices))
    }
}

/// A `NoSchedule` taint may have come after the allocation, and then does not matter.
fn is_tainted(result: &Value, slices: &[&Value]) -> bool {
    let [driver, pool, name] = device_of(result);
    let specs = slices
        .iter()
        .map(|slice| &slice["spec"])
        .filter(|spec| spec["driver"] == *driver && spec["pool"]["name"] == *pool);
    let mut taints =
        specs.flat_map(|spec| raw::items(&raw::find(&spec["devices"], |it| it["name"] == *name)["taints"]));
    result["tolerations"].is_null() && taints.any(|taint| taint["effect"] == "NoExecute")
}

fn is_unready(result: &Value, status: &Value) -> bool {
    let reported = &raw::find(&status["devices"], |it| device_of(it) == device_of(result))["conditions"];
    raw::items(&result["bindingConditions"])
        .iter()
        .any(|name| raw::find(reported, |it| it["type"] == *name)["status"] != "True")
}

pub(crate) fn results(claim: &Value) -> impl Iterator<Item = &Value> {
    raw::items(&claim["status"]["allocation"]["devices"]["results"]).iter()
}

pub(crate) fn is_held(result: &&Value) -> bool {
    result["adminAccess"] != true
}

/// Its driver, pool and name.
pub(crate) fn device_of(result: &Value) -> [&Value; 3] {
    ["driver", "pool", "device"].map(|field| &result[field])
}

pub(crate) fn allocated(claim: &Value) -> impl Iterator<Item = [&Value; 3]> {
    results(claim).filter(is_held).map(device_of)
}

/// Whether an allocation, the spec of a slice or a device is available on the node.
pub(crate) fn reaches(place: &Value, node: &Value) -> bool {
    ["", raw::name(node)].contains(&raw::text(&place["nodeName"]))
        && node_rules::selects(&place["nodeSelector"], node)
}

impl World {
    pub(crate) fn is_served(&self, resource: &str) -> bool {
        let implicit = resource.strip_prefix("deviceclass.resource.kubernetes.io/");
        self.all("DeviceClass")
            .any(|it| it["spec"]["extendedResourceName"] == resource || implicit == Some(raw::name(it)))
    }

    /// A container must get what it requests of an extended resource either from the node, or from its pod's claim.
    pub(crate) fn extended_fault(&self, pod: &Value, node: &Value) -> Option<String> {
        let status = &pod["status"]["extendedResourceClaimStatus"];
        let key = format!("{}/{}", raw::namespace(pod), raw::text(&status["resourceClaimName"]));
        let claim = self.all("ResourceClaim").find(|claim| raw::key(claim) == key).unwrap_or(&Value::Null);
        let mut containers =
            ["containers", "initContainers"].iter().flat_map(|list| raw::items(&pod["spec"][list]));
        containers.find_map(|container| {
            let mut served =
                raw::entries(&container["resources"]["requests"]).filter(|(name, _)| self.is_served(name));
            served.find_map(|(name, amount)| {
                let request = &raw::find(&status["requestMappings"], |it| {
                    it["containerName"] == container["name"] && it["resourceName"] == **name
                })["requestName"];
                let given = results(claim).filter(|result| result["request"] == *request).count() as i128;
                let has_plugin = requests::allocatable(node).get(name).is_some_and(|&has| has > 0);
                let due = if has_plugin { 0 } else { quantity::count(name, quantity::nanos(amount)?) };
                (given != due)
                    .then(|| format!("its claim gives a container {given} of {name}, and not {due}"))
            })
        })
    }
}
