//! ResourceClaims: the scheduler's writes to them, and the work of the resourceclaim controller.

use berth_core::{
    Outcome,
    model::devices::{ClaimWrite, ResourceClaim},
};
use berth_objects::{claim_patch, raw};
use serde_json::{Value, json};

use super::Store;

const CLAIM: &str = "ResourceClaim";

/// Applies the very patch that a real API server would get.
pub fn apply(store: &mut Store, write: &ClaimWrite) -> Outcome {
    let key = write.claim.to_string();
    let Some(mut claim) = store.get(CLAIM, &key).cloned() else { return Outcome::Gone };
    if claim["metadata"]["resourceVersion"] != write.resource_version.as_str() {
        return Outcome::Conflict;
    }
    for (section, fields) in raw::entries(&claim_patch::body(write)) {
        for (field, value) in raw::entries(fields) {
            let path = format!("{section}.{field}");
            match value {
                Value::Null => raw::unset(&mut claim, &path),
                Value::Array(added) => {
                    let merged = [raw::items(&claim[section][field]), added].concat();
                    raw::set(&mut claim, &path, merged);
                }
                _ => raw::set(&mut claim, &path, value.clone()),
            }
        }
    }
    store.apply(claim);
    // The pod may have gone while the write was under way.
    drop_departed(store, &key);
    Outcome::Done
}

/// Makes the claims that a pending pod asks for by template, and notes them in its status.
pub fn generate(store: &mut Store, pod: &mut Value) {
    for entry in awaited(pod).cloned().collect::<Vec<_>>() {
        let key = format!("{}/{}", raw::namespace(pod), raw::text(&entry["resourceClaimTemplateName"]));
        let Some(template) = store.get("ResourceClaimTemplate", &key) else { continue };
        let mut name = format!("{}-{}", raw::name(pod), raw::text(&entry["name"]));
        while store.get(CLAIM, &format!("{}/{name}", raw::namespace(pod))).is_some() {
            name.push('x');
        }
        let (uid, owner) = (format!("{}-{name}", raw::uid(pod)), raw::owned_by_pod(pod));
        store.apply(json!({
            "apiVersion": "resource.k8s.io/v1",
            "kind": CLAIM,
            "metadata": {"namespace": raw::namespace(pod), "name": name, "uid": uid, "ownerReferences": owner},
            "spec": template["spec"]["spec"].as_object().cloned().unwrap_or_default(),
        }));
        let mut statuses = raw::items(&pod["status"]["resourceClaimStatuses"]).to_vec();
        statuses.push(json!({"name": entry["name"], "resourceClaimName": name}));
        raw::set(pod, "status.resourceClaimStatuses", statuses);
    }
}

/// Serves the pods that came before their template.
pub fn template_added(store: &mut Store) {
    let waiting: Vec<_> = store.scan("Pod").filter(|pod| awaited(pod).next().is_some()).collect();
    waiting.into_iter().for_each(|pod| store.apply(pod));
}

fn awaited(pod: &Value) -> impl Iterator<Item = &Value> {
    let statuses = raw::items(&pod["status"]["resourceClaimStatuses"]);
    raw::items(&pod["spec"]["resourceClaims"]).iter().filter(move |entry| {
        raw::is_pending(pod)
            && entry["resourceClaimName"].is_null()
            && statuses.iter().all(|status| status["name"] != entry["name"])
    })
}

/// The pod has been removed, or has finished.
pub fn pod_left(store: &mut Store, pod: &Value) {
    for key in raw::device_claim_keys(pod) {
        drop_departed(store, &key);
        store.remove_if_owned(CLAIM, &key, pod);
    }
}

/// Takes the pods that are no more out of `reservedFor`, and deallocates the claim with the last.
fn drop_departed(store: &mut Store, key: &str) {
    let Some(mut claim) = store.get(CLAIM, key).cloned() else { return };
    let stays = |consumer: &&Value| {
        let pod = store.get("Pod", &format!("{}/{}", raw::namespace(&claim), raw::text(&consumer["name"])));
        consumer["resource"] != "pods"
            || pod.is_some_and(|pod| consumer["uid"] == raw::uid(pod) && !raw::is_finished(pod))
    };
    let consumers = raw::items(&claim["status"]["reservedFor"]);
    let staying: Vec<_> = consumers.iter().filter(stays).cloned().collect();
    if staying.len() == consumers.len() {
        return;
    }
    let mut finalizers = raw::items(&claim["metadata"]["finalizers"]).to_vec();
    if staying.is_empty() && finalizers.contains(&ResourceClaim::FINALIZER.into()) {
        finalizers.retain(|name| name != ResourceClaim::FINALIZER);
        raw::set(&mut claim, "metadata.finalizers", finalizers);
        raw::unset(&mut claim, "status.allocation");
    }
    raw::set(&mut claim, "status.reservedFor", staying);
    store.apply(claim);
}
