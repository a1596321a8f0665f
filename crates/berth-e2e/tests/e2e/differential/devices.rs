//! Nodes with shared, partitioned and tainted GPUs, some of them in use, and pods that ask for them in every way.

use serde_json::{Value, json};

use super::dice::Dice;
use crate::{
    devices::{DRIVER, resource, user},
    harness::*,
};

const NODES: usize = 9;

/// Returns the probes.
pub fn create(cluster: &Cluster, seed: u64, probes: usize) -> Vec<Object> {
    let dice = &Dice::new(seed);
    cluster.create(resource("DeviceClass", "gpu", json!({"extendedResourceName": "example.com/gpu"})));
    for index in 0..NODES {
        let name = format!("n{index}");
        cluster.create(node(&name, 8));
        // kube-scheduler 1.34 compares a request with the first device of the slice too. So a node's devices have one size,
        // and the first is free.
        let size = 20 * dice.roll(1..=4);
        let devices: Vec<_> =
            (0..dice.roll(2..=4)).map(|position| device(index % 3, position, size, dice)).collect();
        let pool = json!({"name": name, "generation": 1, "resourceSliceCount": 1});
        let mut spec = json!({"driver": DRIVER, "nodeName": name, "pool": pool, "devices": devices});
        if index % 3 == 2 {
            spec["sharedCounters"] = json!([{"name": "card", "counters": {"memory": {"value": "80Gi"}}}]);
        }
        cluster.create(resource("ResourceSlice", &name, spec));
        if dice.chance(50) {
            cluster.create(holder(&name, index % 3 == 1));
        }
    }
    (0..probes).map(|index| probe(cluster, &format!("probe-{index}"), dice)).collect()
}

/// A whole card, a shareable one or a partition, by its `kind`.
fn device(kind: usize, position: u32, gibibytes: u32, dice: &Dice) -> Value {
    let memory = json!({"memory": {"value": format!("{gibibytes}Gi")}});
    let mut device = json!({"name": format!("gpu{position}"), "capacity": memory});
    match kind {
        1 => device["allowMultipleAllocations"] = true.into(),
        2 => device["consumesCounters"] = json!([{"counterSet": "card", "counters": memory}]),
        _ => {}
    }
    if dice.chance(25) {
        device["taints"] = json!([{"key": "repair", "effect": "NoSchedule"}]);
    }
    device
}

/// A claim that has the node's second device, or a share of it.
fn holder(node: &str, is_share: bool) -> Object {
    let mut result = json!({"request": "gpu", "driver": DRIVER, "pool": node, "device": "gpu1"});
    if is_share {
        result["shareID"] = "00000000-0000-4000-8000-000000000000".into();
        result["consumedCapacity"] = json!({"memory": "10Gi"});
    }
    claim(node, json!({"deviceClassName": "gpu"}))
        .with("status", json!({"allocation": {"devices": {"results": [result]}}}))
}

fn claim(name: &str, exactly: Value) -> Object {
    resource("ResourceClaim", name, json!({"devices": {"requests": [{"name": "gpu", "exactly": exactly}]}}))
}

fn probe(cluster: &Cluster, name: &str, dice: &Dice) -> Object {
    if dice.chance(20) {
        let mut pod = pod(name, 1);
        pod.0["spec"]["containers"][0]["resources"]["limits"] = json!({"example.com/gpu": 1});
        return cluster.create(pod);
    }
    let mut exactly = json!({"deviceClassName": "gpu"});
    if dice.chance(60) {
        exactly["capacity"] = json!({"requests": {"memory": format!("{}Gi", 10 * dice.roll(1..=8))}});
    } else {
        // kube-scheduler 1.34 can panic if one request counts the capacities of several devices.
        exactly["count"] = dice.roll(1..=3).into();
        exactly["selectors"] = json!([{"cel": {"expression": "!device.allowMultipleAllocations"}}]);
    }
    if dice.chance(30) {
        exactly["tolerations"] = json!([{"key": "repair", "operator": "Exists"}]);
    }
    cluster.create(claim(name, exactly));
    cluster.create(user(name, "resourceClaimName", name))
}
