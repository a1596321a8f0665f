//! A provisioner for every StorageClass that names one. It never runs out of space.

use berth_core::model::{Pvc, StorageClass, ZONE};
use berth_objects::raw;
use serde_json::{Value, json};

use super::objects::Objects;

/// Makes a volume for the claim. `node` is the claim's selected node.
pub fn provision(
    objects: &Objects,
    class: &StorageClass,
    claim: &Value,
    pvc: &Pvc,
    node: Option<&Value>,
) -> Option<Value> {
    class.provisioner.as_ref()?;
    let name = format!("pvc-{}", pvc.uid);
    let mut volume = json!({
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {"name": name, "uid": name},
        "spec": {
            "storageClassName": pvc.traits.class,
            "capacity": {"storage": claim["spec"]["resources"]["requests"].get("storage").unwrap_or(&json!(0))},
            "accessModes": pvc.traits.access_modes,
            "volumeMode": if pvc.traits.block { "Block" } else { "Filesystem" },
            "csi": {"driver": class.driver, "volumeHandle": name},
        },
    });
    let expressions = topology(objects, class, node);
    if !expressions.is_empty() {
        let terms = json!([{"matchExpressions": expressions}]);
        raw::set(&mut volume, "spec.nodeAffinity.required.nodeSelectorTerms", terms);
    }
    Some(volume)
}

/// Where the volume can be reached from: the node's own domain, or with no node the first allowed domain.
fn topology(objects: &Objects, class: &StorageClass, node: Option<&Value>) -> Vec<Value> {
    let allowed = class.allowed_topologies.first().map_or(&[][..], |selector| &selector.0);
    let require = |key: &str, value: &str| json!({"key": key, "operator": "In", "values": [value]});
    let Some(node) = node else {
        return allowed.iter().filter_map(|it| Some(require(&it.key, it.values.first()?))).collect();
    };
    let drivers =
        objects.get("CSINode", raw::name(node)).map_or(&[][..], |it| raw::items(&it["spec"]["drivers"]));
    let keys: Vec<_> = match drivers.iter().find(|driver| driver["name"] == class.driver.as_str()) {
        Some(driver) => raw::items(&driver["topologyKeys"]).iter().map(raw::text).collect(),
        None if allowed.is_empty() => vec![ZONE],
        None => allowed.iter().map(|requirement| requirement.key.as_str()).collect(),
    };
    keys.into_iter().filter_map(|key| Some(require(key, raw::labels(node)[key].as_str()?))).collect()
}
