//! The resourceclaim controller, and the scheduler's patches to ResourceClaims.
//! Upstream: `pkg/controller/resourceclaim/controller.go`.

use berth_core::model::devices::{ClaimWrite, ResourceClaim};
use berth_objects::{claim_patch, raw};
use serde_json::{Value, json};

use super::objects::Objects;

pub const CLAIM: &str = "ResourceClaim";

/// Applies the same patch that a real API server would get.
pub fn patch(claim: &mut Value, write: &ClaimWrite) {
    for (section, fields) in raw::entries(&claim_patch::body(write)) {
        for (field, value) in raw::entries(fields) {
            let path = format!("{section}.{field}");
            match value {
                Value::Null => raw::unset(claim, &path),
                Value::Array(added) => {
                    let merged = [raw::items(&claim[section][field]), added].concat();
                    raw::set(claim, &path, merged);
                }
                _ => raw::set(claim, &path, value.clone()),
            }
        }
    }
}

/// Returns the claims that a pending pod asks for by template, and notes them in its status.
pub fn generate(objects: &Objects, pod: &mut Value) -> Vec<Value> {
    let mut claims = Vec::new();
    for entry in ungenerated(pod).cloned().collect::<Vec<_>>() {
        let key = format!("{}/{}", raw::namespace(pod), raw::text(&entry["resourceClaimTemplateName"]));
        let Some(template) = objects.get("ResourceClaimTemplate", &key) else { continue };
        let mut name = format!("{}-{}", raw::name(pod), raw::text(&entry["name"]));
        while objects.get(CLAIM, &format!("{}/{name}", raw::namespace(pod))).is_some()
            || claims.iter().any(|claim| raw::name(claim) == name)
        {
            name.push('x');
        }
        let (uid, owner) = (format!("{}-{name}", raw::uid(pod)), raw::owned_by_pod(pod));
        claims.push(json!({
            "apiVersion": "resource.k8s.io/v1",
            "kind": CLAIM,
            "metadata": {"namespace": raw::namespace(pod), "name": name, "uid": uid, "ownerReferences": owner},
            "spec": template["spec"]["spec"].as_object().cloned().unwrap_or_default(),
        }));
        let mut statuses = raw::items(&pod["status"]["resourceClaimStatuses"]).to_vec();
        statuses.push(json!({"name": entry["name"], "resourceClaimName": name}));
        raw::set(pod, "status.resourceClaimStatuses", statuses);
    }
    claims
}

/// The entries of a pending pod's `resourceClaims` whose claims are yet to be made from their templates.
pub fn ungenerated(pod: &Value) -> impl Iterator<Item = &Value> {
    let statuses = raw::items(&pod["status"]["resourceClaimStatuses"]);
    raw::items(&pod["spec"]["resourceClaims"]).iter().filter(move |entry| {
        raw::is_pending(pod)
            && entry["resourceClaimName"].is_null()
            && statuses.iter().all(|status| status["name"] != entry["name"])
    })
}

/// Takes the pods that are gone or finished out of `reservedFor`, and deallocates the claim with the last of
/// them. Returns the claim if that has changed it.
pub fn release(objects: &Objects, key: &str) -> Option<Value> {
    let mut claim = objects.get(CLAIM, key)?.clone();
    let stays = |consumer: &&Value| {
        let pod = objects.get("Pod", &format!("{}/{}", raw::namespace(&claim), raw::text(&consumer["name"])));
        consumer["resource"] != "pods"
            || pod.is_some_and(|pod| consumer["uid"] == raw::uid(pod) && !raw::is_finished(pod))
    };
    let consumers = raw::items(&claim["status"]["reservedFor"]);
    let staying: Vec<_> = consumers.iter().filter(stays).cloned().collect();
    if staying.len() == consumers.len() {
        return None;
    }
    let mut finalizers = raw::items(&claim["metadata"]["finalizers"]).to_vec();
    if staying.is_empty() && finalizers.contains(&ResourceClaim::FINALIZER.into()) {
        finalizers.retain(|name| name != ResourceClaim::FINALIZER);
        raw::set(&mut claim, "metadata.finalizers", finalizers);
        raw::unset(&mut claim, "status.allocation");
    }
    raw::set(&mut claim, "status.reservedFor", staying);
    Some(claim)
}
