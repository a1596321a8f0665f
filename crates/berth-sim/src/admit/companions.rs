//! What controllers make besides pods: a Deployment's ReplicaSet, and a StatefulSet's claims.

use berth_objects::raw;
use serde_json::{Value, json};

use super::defaults;

/// Makes the ReplicaSet of a Deployment whose own is not in the input. `hash` comes from its existing pods.
pub fn replica_set(deployment: &Value, hash: Option<&str>) -> Value {
    let hash = hash.unwrap_or("simulated");
    let name = format!("{}-{hash}", raw::name(deployment));
    let mut replica_set = json!({
        "apiVersion": "apps/v1",
        "kind": "ReplicaSet",
        "metadata": {"namespace": raw::namespace(deployment), "name": name},
        "spec": {"selector": deployment["spec"]["selector"]},
    });
    raw::set_entry(&mut replica_set, "spec.selector.matchLabels", raw::TEMPLATE_HASH, hash);
    defaults::uid(&mut replica_set);
    replica_set
}

/// Gives the pod a volume for the template, in place of any of that name, and returns its claim.
pub fn mount(pod: &mut Value, template: &Value) -> Value {
    let name = format!("{}-{}", raw::name(template), raw::name(pod));
    let mut volumes = raw::items(&pod["spec"]["volumes"]).to_vec();
    volumes.retain(|volume| volume["name"] != raw::name(template));
    volumes.push(json!({"name": raw::name(template), "persistentVolumeClaim": {"claimName": name}}));
    raw::set(pod, "spec.volumes", volumes);
    claim_from_template(template, raw::namespace(pod), &name)
}

/// Makes a PersistentVolumeClaim from the template in a StatefulSet or an ephemeral volume.
pub fn claim_from_template(template: &Value, namespace: &str, name: &str) -> Value {
    let mut claim = json!({
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": {"namespace": namespace, "name": name},
        "spec": template["spec"].as_object().cloned().unwrap_or_default(),
    });
    if let Some(annotations) = template["metadata"].get("annotations") {
        raw::set(&mut claim, "metadata.annotations", annotations.clone());
    }
    claim
}
