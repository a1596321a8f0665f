//! A provisioner for every StorageClass that names one. It never runs out of space.

use berth_objects::raw;
use serde_json::{Value, json};

use super::Store;
use crate::storage;

/// `node` is the selected node, or null.
pub fn provision(store: &Store, class: &Value, claim: &Value, node: &Value) -> Option<Value> {
    storage::provisioner(class)?;
    let name = format!("pvc-{}", raw::uid(claim));
    let mut volume = json!({
        "apiVersion": "v1",
        "kind": storage::VOLUME,
        "metadata": {"name": name, "uid": name},
        "spec": {
            "storageClassName": raw::name(class),
            "capacity": {"storage": claim["spec"]["resources"]["requests"].get("storage").unwrap_or(&json!(0))},
            "accessModes": raw::items(&claim["spec"]["accessModes"]),
            "volumeMode": raw::text_or(&claim["spec"]["volumeMode"], "Filesystem"),
            "csi": {"driver": storage::driver(class), "volumeHandle": name},
        },
    });
    let expressions = topology(store, class, node);
    if !expressions.is_empty() {
        let terms = json!([{"matchExpressions": expressions}]);
        raw::set(&mut volume, "spec.nodeAffinity.required.nodeSelectorTerms", terms);
    }
    Some(volume)
}

/// Where the volume can be reached from: the node's own domain, or else the first that is allowed.
fn topology(store: &Store, class: &Value, node: &Value) -> Vec<Value> {
    let allowed = raw::items(&class["allowedTopologies"][0]["matchLabelExpressions"]);
    let pin =
        |key: &Value, value: Option<&Value>| Some(json!({"key": key, "operator": "In", "values": [value?]}));
    if node.is_null() {
        return allowed.iter().filter_map(|it| pin(it.get("key")?, it["values"].get(0))).collect();
    }
    let drivers =
        store.get("CSINode", raw::name(node)).map_or(&[][..], |it| raw::items(&it["spec"]["drivers"]));
    let keys = match drivers.iter().find(|driver| driver["name"] == storage::driver(class)) {
        Some(driver) => raw::items(&driver["topologyKeys"]).to_vec(),
        None if allowed.is_empty() => vec!["topology.kubernetes.io/zone".into()],
        None => allowed.iter().map(|expression| expression["key"].clone()).collect(),
    };
    keys.iter().filter_map(|key| pin(key, raw::labels(node).get(raw::text(key)))).collect()
}
