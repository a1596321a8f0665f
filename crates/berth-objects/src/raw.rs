//! Reading and editing Kubernetes objects as plain JSON. A field of the wrong type reads as absent.

use jiff::Timestamp;
use serde_json::{Map, Value, json};

/// The label that ties a Deployment's pod to one version of its template.
pub const TEMPLATE_HASH: &str = "pod-template-hash";
const REQUIRED_AFFINITY: &str = "spec.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution";

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The text, or the default that the API server gives an absent or empty field.
pub fn text_or<'a>(value: &'a Value, default: &'a str) -> &'a str {
    value.as_str().filter(|text| !text.is_empty()).unwrap_or(default)
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

/// The value at a dotted path. It is null if there is none.
pub fn get<'a>(object: &'a Value, path: &str) -> &'a Value {
    path.split('.').fold(object, |value, field| &value[field])
}

pub fn time(value: &Value) -> Option<Timestamp> {
    value.as_str()?.parse().ok()
}

pub fn kind(object: &Value) -> &str {
    text(&object["kind"])
}

/// The API group, or `None` for the core group.
pub fn group(object: &Value) -> Option<&str> {
    text(&object["apiVersion"]).split_once('/').map(|(group, _)| group)
}

/// The kind, with the API version for a PodGroup, since several projects have a kind of that name.
pub fn full_kind(object: &Value) -> String {
    match kind(object) {
        "PodGroup" => format!("PodGroup.{}", text(&object["apiVersion"])),
        kind => kind.to_owned(),
    }
}

pub fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

pub fn namespace(object: &Value) -> &str {
    text(&object["metadata"]["namespace"])
}

pub fn uid(object: &Value) -> &str {
    text(&object["metadata"]["uid"])
}

pub fn labels(object: &Value) -> &Value {
    &object["metadata"]["labels"]
}

/// `namespace/name`, or the name alone where there is no namespace.
pub fn key(object: &Value) -> String {
    match namespace(object) {
        "" => name(object).to_owned(),
        namespace => format!("{namespace}/{}", name(object)),
    }
}

/// The owner reference of the object's controller.
pub fn controller(object: &Value) -> Option<&Value> {
    items(&object["metadata"]["ownerReferences"]).iter().find(|owner| owner["controller"] == true)
}

/// The kind of the controller, or an empty string if there is none.
pub fn controller_kind(object: &Value) -> &str {
    controller(object).map_or("", kind)
}

pub fn is_daemon(pod: &Value) -> bool {
    controller_kind(pod) == "DaemonSet"
}

pub fn is_controlled_by(object: &Value, owner: &Value) -> bool {
    controller(object).is_some_and(|reference| reference["uid"] == uid(owner))
}

/// The `ownerReferences` of an object that is made for this pod.
pub fn owned_by_pod(pod: &Value) -> Value {
    json!([{"kind": "Pod", "name": name(pod), "uid": uid(pod), "controller": true}])
}

/// The Deployment behind a pod's controller, given the pod's [`TEMPLATE_HASH`]. A dump may lack the
/// ReplicaSets, but each is named for its Deployment and that hash.
pub fn deployment_name<'a>(owner_kind: &str, owner_name: &'a str, hash: Option<&str>) -> Option<&'a str> {
    if owner_kind == "ReplicaSet" { owner_name.strip_suffix(hash?)?.strip_suffix('-') } else { None }
}

pub fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    let mut conditions = items(&object["status"]["conditions"]).iter();
    conditions.find(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
}

pub fn node_name(pod: &Value) -> Option<&str> {
    pod["spec"]["nodeName"].as_str().filter(|name| !name.is_empty())
}

/// A pod's node, or else the node that [`pin`] has tied it to.
pub fn bound_or_pinned_node(pod: &Value) -> Option<&str> {
    let affinity = get(pod, REQUIRED_AFFINITY);
    node_name(pod).or(affinity["nodeSelectorTerms"][0]["matchFields"][0]["values"][0].as_str())
}

/// Ties a pod to one node by affinity, as the DaemonSet controller does.
pub fn pin(pod: &mut Value, node: &str) {
    let field = json!({"key": "metadata.name", "operator": "In", "values": [node]});
    set(pod, REQUIRED_AFFINITY, json!({"nodeSelectorTerms": [{"matchFields": [field]}]}));
}

/// The nominated node of a pending pod. Binding leaves `nominatedNodeName` set, with no meaning.
pub fn nominated_node(pod: &Value) -> Option<&str> {
    pod["status"]["nominatedNodeName"].as_str().filter(|name| !name.is_empty() && is_pending(pod))
}

pub fn priority(pod: &Value) -> i64 {
    pod["spec"]["priority"].as_i64().unwrap_or(0)
}

pub fn grace_seconds(pod: &Value) -> i64 {
    pod["spec"]["terminationGracePeriodSeconds"].as_i64().unwrap_or(30)
}

/// When a terminating pod's grace period ends.
pub fn deletion_time(pod: &Value) -> Option<Timestamp> {
    time(&pod["metadata"]["deletionTimestamp"])
}

pub fn is_finished(pod: &Value) -> bool {
    matches!(text(&pod["status"]["phase"]), "Succeeded" | "Failed")
}

/// Whether the pod is neither finished nor terminating.
pub fn is_active(pod: &Value) -> bool {
    !is_finished(pod) && pod["metadata"]["deletionTimestamp"].is_null()
}

/// Whether the pod is active and has no node.
pub fn is_pending(pod: &Value) -> bool {
    node_name(pod).is_none() && is_active(pod)
}

/// Whether the object has come from an API server, and was not written by hand.
pub fn is_stored(object: &Value) -> bool {
    ["uid", "resourceVersion"].iter().all(|field| object["metadata"][field].is_string())
}

pub fn is_suspended(workload: &Value) -> bool {
    workload["spec"]["suspend"] == true || workload["spec"]["runPolicy"]["suspend"] == true
}

pub fn is_mirror(pod: &Value) -> bool {
    pod["metadata"]["annotations"].get("kubernetes.io/config.mirror").is_some()
}

pub fn gates(pod: &Value) -> impl Iterator<Item = &str> {
    items(&pod["spec"]["schedulingGates"]).iter().map(|gate| text(&gate["name"]))
}

pub fn is_gated(pod: &Value) -> bool {
    gates(pod).next().is_some()
}

/// The field at a dotted path, created if absent. `None` if a step of the path is not an object: that value
/// is left for the decoder to report.
fn slot<'a>(object: &'a mut Value, path: &str) -> Option<&'a mut Value> {
    path.split('.').try_fold(object, |value, field| {
        if value.is_null() {
            *value = Map::new().into();
        }
        Some(value.as_object_mut()?.entry(field).or_insert(Value::Null))
    })
}

pub fn set(object: &mut Value, path: &str, value: impl Into<Value>) {
    if let Some(slot) = slot(object, path) {
        *slot = value.into();
    }
}

/// Sets the field only if it is absent, null or an empty string.
pub fn set_default(object: &mut Value, path: &str, value: impl Into<Value>) {
    if let Some(slot) = slot(object, path).filter(|slot| slot.is_null() || *slot == "") {
        *slot = value.into();
    }
}

/// Sets a key, which may hold dots, in the map at the path.
pub fn set_entry(object: &mut Value, path: &str, key: &str, value: impl Into<Value>) {
    set_default(object, path, Map::new());
    if let Some(Value::Object(map)) = slot(object, path) {
        map.insert(key.to_owned(), value.into());
    }
}

/// Sets each field of `top` in `base`, at any depth. Lists are replaced whole.
pub fn overlay(base: &mut Value, top: &Value) {
    match (base, top) {
        (Value::Object(base), Value::Object(top)) => {
            for (field, value) in top {
                overlay(base.entry(field).or_insert(Value::Null), value);
            }
        }
        (base, _) => base.clone_from(top),
    }
}

pub fn unset(object: &mut Value, path: &str) {
    let (parent, field) = path.rsplit_once('.').unwrap_or(("", path));
    let parent = parent.split_terminator('.').try_fold(object, |value, field| value.get_mut(field));
    if let Some(parent) = parent.and_then(Value::as_object_mut) {
        parent.remove(field);
    }
}

pub fn items_mut<'a>(object: &'a mut Value, field: &str) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    object.get_mut(field).and_then(Value::as_array_mut).into_iter().flatten()
}

/// Adds the condition, or replaces the one of its type.
pub fn set_condition(object: &mut Value, condition: Value) {
    let mut conditions = items(&object["status"]["conditions"]).to_vec();
    conditions.retain(|other| other["type"] != condition["type"]);
    conditions.push(condition);
    set(object, "status.conditions", conditions);
}

/// The keys of the ResourceClaims that a pod names, or that have been made for it.
pub fn device_claim_keys(pod: &Value) -> impl Iterator<Item = String> {
    let entries = items(&pod["spec"]["resourceClaims"])
        .iter()
        .chain(items(&pod["status"]["resourceClaimStatuses"]))
        .chain([&pod["status"]["extendedResourceClaimStatus"]]);
    entries.filter_map(|entry| Some(format!("{}/{}", namespace(pod), entry["resourceClaimName"].as_str()?)))
}
