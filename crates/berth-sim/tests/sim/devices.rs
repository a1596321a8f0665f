//! Dynamic resource allocation. This file holds the builders.

mod allocation;
mod footprints;
mod lifecycle;
mod network;
mod selectors;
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
