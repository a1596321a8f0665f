//! Whether a node has devices for a pod's ResourceClaims, found by trying every allocation.
//!
//! This covers plain devices on one node, requests for an exact count, and CEL selectors of two forms:
//! `device.driver == 'DRIVER'` and `device.attributes['DRIVER'].NAME == 'TEXT'`. For anything else the functions
//! here return `None`, and the caller gives the scheduler the benefit of the doubt.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::{Outlook, Placed, World, devices, raw, requests};

/// The search is exponential in the number of a node's devices.
const MAX_DEVICES: usize = 12;
/// The API's limit on `reservedFor`.
const MAX_CONSUMERS: usize = 256;
const FINALIZER: &str = "resource.kubernetes.io/delete-protection";

/// The spec of a ResourceSlice, and one of its devices.
type Device<'a> = (&'a Value, &'a Value);
/// A set of a node's devices, one bit for each.
type DeviceSet = u16;

/// `staying` are the pods that keep their nodes. The `nominees` get their devices before this pod does.
pub fn is_possible(
    world: &World,
    (pod, node): (&Value, &Value),
    staying: &[Placed],
    nominees: &[Placed],
    outlook: Outlook,
) -> Option<bool> {
    if world.all("DeviceClass").next().is_some()
        && requests::effective(pod).keys().any(|it| world.is_served(it))
    {
        return None;
    }
    if raw::items(&pod["spec"]["resourceClaims"]).is_empty() {
        return Some(true);
    }
    let (devices, own) = (node_devices(world, node)?, claims(world, pod)?);
    if own.iter().any(|claim| !devices::reaches(&claim["status"]["allocation"], node)) {
        return Some(false);
    }
    if own.iter().any(|claim| raw::items(&claim["status"]["reservedFor"]).len() >= MAX_CONSUMERS) {
        return None;
    }
    // Pods that are assumed or nominated will take devices too, but their claims do not say which.
    let mut competing = Vec::new();
    for other in staying.iter().chain(if outlook == Outlook::Worst { nominees } else { &[] }) {
        for claim in claims(world, other.pod)?.into_iter().filter(|claim| !is_allocated(claim)) {
            if own.contains(&claim) {
                return None;
            }
            if other.is_on(node) && !competing.contains(&claim) {
                competing.push(claim);
            }
        }
    }
    let keeps_devices = |claim: &&Value| own.contains(claim) || !is_released(world, claim, staying, outlook);
    let held: Vec<_> =
        world.all("ResourceClaim").filter(keeps_devices).flat_map(devices::allocated).collect();
    let taken = select(&devices, |(slice, device)| {
        Some(held.contains(&[&slice["driver"], &slice["pool"]["name"], &device["name"]]))
    })?;
    let (starts, needs) =
        (allocations(taken, &needs(world, &competing, &devices)?), needs(world, &own, &devices)?);
    let succeeds = |&start: &DeviceSet| !allocations(start, &needs).is_empty();
    match outlook {
        _ if starts.is_empty() => None,
        Outlook::Best => Some(starts.iter().any(succeeds)),
        Outlook::Worst => Some(starts.iter().all(succeeds)),
    }
}

/// Every set of devices that can be taken once each need has got a device of its own.
fn allocations(taken: DeviceSet, needs: &[DeviceSet]) -> BTreeSet<DeviceSet> {
    needs.iter().fold(BTreeSet::from([taken]), |states, need| {
        let choices = |taken: DeviceSet| {
            (0..MAX_DEVICES)
                .map(|bit| 1 << bit)
                .filter(move |it| it & need & !taken != 0)
                .map(move |it| taken | it)
        };
        states.into_iter().flat_map(choices).collect()
    })
}

/// For each device that the unallocated claims ask for, the set of devices that would do.
fn needs(world: &World, claims: &[&Value], devices: &[Device]) -> Option<Vec<DeviceSet>> {
    let mut needs = Vec::new();
    for claim in claims.iter().filter(|claim| !is_allocated(claim)) {
        for request in raw::items(&only(&claim["spec"]["devices"], &["requests"])?["requests"]) {
            let request = only(&request["exactly"], &["deviceClassName", "count", "selectors"])?;
            let class = world.find("DeviceClass", "", raw::text(&request["deviceClassName"]))?;
            let selectors = [&class["spec"]["selectors"], &request["selectors"]].map(raw::items).concat();
            let suitable = select(devices, |device| {
                selectors.iter().try_fold(true, |all, selector| Some(evaluate(selector, device)? && all))
            })?;
            let count = request["count"].as_u64().unwrap_or(1).min(MAX_DEVICES as u64 + 1);
            needs.extend((0..count).map(|_| suitable));
        }
    }
    Some(needs)
}

fn evaluate(selector: &Value, (slice, device): Device) -> Option<bool> {
    let (subject, literal) = raw::text(&selector["cel"]["expression"]).split_once(" == '")?;
    let literal = literal.strip_suffix('\'').filter(|literal| !literal.contains(['\'', '\\']))?;
    let driver = raw::text(&slice["driver"]);
    if subject == "device.driver" {
        return Some(driver == literal);
    }
    let attribute = subject.strip_prefix(&format!("device.attributes['{driver}']."))?;
    Some(device["attributes"][attribute]["string"].as_str()? == literal)
}

/// Whether Kubernetes deallocates the claim once only the `staying` pods are left.
fn is_released(world: &World, claim: &Value, staying: &[Placed], outlook: Outlook) -> bool {
    let is_gone = |consumer: &Value| {
        let is_consumer = |pod: &Value| consumer["uid"] == raw::uid(pod);
        // A consumer that has left already may keep its devices for a while yet.
        let is_running =
            |pod: &Value| is_consumer(pod) && raw::node_name(pod).is_some() && !raw::is_finished(pod);
        !staying.iter().any(|other| is_consumer(other.pod))
            && (outlook == Outlook::Best || world.pods().any(is_running))
    };
    let is_user = |other: &Placed| {
        raw::namespace(other.pod) == raw::namespace(claim)
            && devices::claim_names(other.pod).any(|name| name == Some(raw::name(claim)))
    };
    let consumers = raw::items(&claim["status"]["reservedFor"]);
    raw::items(&claim["metadata"]["finalizers"]).iter().any(|name| name == FINALIZER)
        && !consumers.is_empty()
        && consumers.iter().all(is_gone)
        && !staying.iter().any(is_user)
}

fn node_devices<'a>(world: &'a World, node: &Value) -> Option<Vec<Device<'a>>> {
    let (mut devices, mut pools) = (Vec::new(), Vec::new());
    if world.all("DeviceTaintRule").next().is_some() {
        return None;
    }
    for slice in world.all("ResourceSlice") {
        let slice = only(&slice["spec"], &["driver", "nodeName", "pool", "devices"])?;
        let pool = [&slice["driver"], &slice["pool"]["name"]];
        if slice["pool"]["resourceSliceCount"] != 1 || pools.contains(&pool) {
            return None;
        }
        pools.push(pool);
        if slice["nodeName"] == raw::name(node) {
            for device in raw::items(&slice["devices"]) {
                devices.push((slice, only(device, &["name", "attributes", "capacity"])?));
            }
        }
    }
    (devices.len() <= MAX_DEVICES).then_some(devices)
}

fn claims<'a>(world: &'a World, pod: &Value) -> Option<Vec<&'a Value>> {
    let find = |name: Option<&str>| {
        world.find("ResourceClaim", raw::namespace(pod), name?).filter(|it| raw::deletion_time(it).is_none())
    };
    let mut names: Vec<_> = devices::claim_names(pod).collect();
    names.sort_unstable();
    names.dedup();
    names.into_iter().map(find).collect()
}

fn is_allocated(claim: &Value) -> bool {
    !claim["status"]["allocation"].is_null()
}

fn select(devices: &[Device], test: impl Fn(Device) -> Option<bool>) -> Option<DeviceSet> {
    devices.iter().rev().try_fold(0, |set, &device| Some(set << 1 | DeviceSet::from(test(device)?)))
}

/// Returns the map if it has no field but these.
fn only<'a>(map: &'a Value, fields: &[&str]) -> Option<&'a Value> {
    map.as_object()?.keys().all(|field| fields.contains(&field.as_str())).then_some(map)
}
