//! Dynamic resource allocation. This file holds the builders.

mod allocation;
mod extended;
mod footprints;
mod lifecycle;
mod network;
mod selectors;
mod sharing;
mod taints;
mod work_budget;

use berth_objects::raw;
use serde_json::{Value, json};

use crate::{build::*, scenario::Scenario};

const DRIVER: &str = "gpu.example.com";

fn cel(expression: &str) -> Value {
    json!([{"cel": {"expression": expression}}])
}

pub fn class() -> Value {
    let selectors = cel(&format!("device.driver == '{DRIVER}'"));
    json!({"kind": "DeviceClass", "metadata": {"name": "gpu"}, "spec": {"selectors": selectors}})
}

/// A pool of one slice on the node of that name. Its devices are `gpu0` and so on, of these models.
pub fn slice(node: &str, models: &str) -> Value {
    let devices = models.split_whitespace().enumerate().map(|(index, model)| {
        json!({
            "name": format!("gpu{index}"),
            "attributes": {"model": {"string": model}, "index": {"int": index}, "cuda": {"version": "12.4.0"}},
            "capacity": {"memory": {"value": "80Gi"}},
        })
    });
    let pool = json!({"name": node, "generation": 1, "resourceSliceCount": 1});
    let spec =
        json!({"driver": DRIVER, "nodeName": node, "pool": pool, "devices": Value::from_iter(devices)});
    json!({"kind": "ResourceSlice", "metadata": {"name": node}, "spec": spec})
}

/// So many cards of 80Gi that claims can share.
pub fn shareable(node: &str, cards: usize) -> Value {
    with_each_device(slice(node, &"h100 ".repeat(cards)), "allowMultipleAllocations", true)
}

fn with_each_device(mut slice: Value, path: &str, value: impl Into<Value> + Clone) -> Value {
    slice["spec"]["devices"]
        .as_array_mut()
        .unwrap()
        .iter_mut()
        .for_each(|it| raw::set(it, path, value.clone()));
    slice
}

/// One card, as a device of the model `h100` for all of it, two of `half`, and four of `t4` for its quarters.
pub fn partitioned(node: &str) -> Value {
    let counters = |quarters: std::ops::Range<usize>| {
        Value::from_iter(quarters.map(|it| (format!("quarter{it}"), json!({"value": "1"}))))
    };
    let device = |model: &str, name: String, quarters| {
        let consumed = json!([{"counterSet": "card", "counters": counters(quarters)}]);
        json!({"name": name, "attributes": {"model": {"string": model}}, "consumesCounters": consumed})
    };
    let halves = (0..2).map(|it| device("half", format!("half{it}"), 2 * it..2 * it + 2));
    let quarters = (0..4).map(|it| device("t4", format!("quarter{it}"), it..it + 1));
    let devices = [device("h100", "whole".into(), 0..4)].into_iter().chain(halves).chain(quarters);
    slice(node, "")
        .with("spec.devices", Value::from_iter(devices))
        .with("spec.sharedCounters", json!([{"name": "card", "counters": counters(0..4)}]))
}

pub fn memory(amount: &str) -> Value {
    gpus(1).with("capacity.requests.memory", amount)
}

pub fn gpus(count: u64) -> Value {
    json!({"deviceClassName": "gpu", "count": count})
}

pub fn model(name: &str) -> Value {
    gpus(1).with("selectors", cel(&format!("device.attributes['{DRIVER}'].model == '{name}'")))
}

/// Its requests are `r0` and so on. A list stands for `firstAvailable`.
pub fn claim(name: &str, requests: impl IntoIterator<Item = Value>) -> Value {
    let requests = requests.into_iter().enumerate().map(|(index, request)| {
        let field = if request.is_array() { "firstAvailable" } else { "exactly" };
        json!({"name": format!("r{index}"), field: request})
    });
    let metadata = json!({"namespace": "default", "name": name, "uid": format!("claim-{name}")});
    json!({"kind": "ResourceClaim", "metadata": metadata, "spec": {"devices": {"requests": Value::from_iter(requests)}}})
}

pub fn user(name: &str, claim: &str) -> Value {
    pod(name, "cpu=1").with("spec.resourceClaims", json!([{"name": "gpu", "resourceClaimName": claim}]))
}

/// Nodes, each with a slice of these models.
fn cluster(nodes: &[(&str, &str)]) -> Scenario {
    let nodes = nodes.iter().flat_map(|(name, models)| [node(name, "cpu=8"), slice(name, models)]);
    Scenario::new(nodes.chain([class()]))
}

impl Scenario {
    /// A pod and a claim of one name.
    fn ask(&mut self, name: &str, priority: i32, requests: impl IntoIterator<Item = Value>) -> &mut Self {
        self.add(claim(name, requests)).add(user(name, name).priority(priority))
    }

    fn claim_status(&self, claim: &str) -> &Value {
        &self.0.store.get("ResourceClaim", &format!("default/{claim}")).unwrap()["status"]
    }

    /// Takes entries like `r0=pool/gpu0`.
    #[track_caller]
    fn expect_devices(&mut self, claim: &str, expected: &str) -> &mut Self {
        let results = raw::items(&self.claim_status(claim)["allocation"]["devices"]["results"]).iter();
        let results =
            results.map(|result| ["request", "pool", "device"].map(|field| raw::text(&result[field])));
        let actual: Vec<_> =
            results.map(|[request, pool, device]| format!("{request}={pool}/{device}")).collect();
        assert_eq!(actual.join(" "), expected);
        self
    }
}
