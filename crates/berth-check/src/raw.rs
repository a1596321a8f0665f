//! The checker's own readers for objects as JSON. A field that is absent or has the wrong type reads as empty.

use jiff::Timestamp;
use serde_json::Value;

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or("")
}

fn non_empty(value: &Value) -> Option<&str> {
    Some(text(value)).filter(|text| !text.is_empty())
}

pub fn text_or<'a>(value: &'a Value, default: &'a str) -> &'a str {
    non_empty(value).unwrap_or(default)
}

pub fn items(list: &Value) -> &[Value] {
    if let Value::Array(items) = list { items } else { &[] }
}

pub fn entries(map: &Value) -> impl Iterator<Item = (&String, &Value)> {
    map.as_object().into_iter().flatten()
}

pub fn time(value: &Value) -> Option<Timestamp> {
    non_empty(value)?.parse().ok()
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

pub fn key(object: &Value) -> String {
    format!("{}/{}", namespace(object), name(object)).trim_start_matches('/').to_owned()
}

/// The owner reference of the object's controller, or null.
pub fn controller(object: &Value) -> &Value {
    find(&object["metadata"]["ownerReferences"], |owner| owner["controller"] == true)
}

pub fn condition<'a>(pod: &'a Value, kind: &str) -> &'a Value {
    find(&pod["status"]["conditions"], |condition| condition["type"] == kind)
}

/// The first item of the list that matches, or null.
pub fn find(list: &Value, matches: impl Fn(&&Value) -> bool) -> &Value {
    items(list).iter().find(matches).unwrap_or(&Value::Null)
}

pub fn node_name(pod: &Value) -> Option<&str> {
    non_empty(&pod["spec"]["nodeName"])
}

/// A bind does not clear `nominatedNodeName`, so the field counts only while the pod is pending.
pub fn nominated_node(pod: &Value) -> Option<&str> {
    let name = non_empty(&pod["status"]["nominatedNodeName"])?;
    is_pending(pod).then_some(name)
}

pub fn priority(pod: &Value) -> i64 {
    pod["spec"]["priority"].as_i64().unwrap_or_default()
}

pub fn deletion_time(object: &Value) -> Option<Timestamp> {
    time(&object["metadata"]["deletionTimestamp"])
}

pub fn is_finished(pod: &Value) -> bool {
    ["Succeeded", "Failed"].contains(&text(&pod["status"]["phase"]))
}

/// Whether the pod is neither finished nor terminating.
pub fn is_active(pod: &Value) -> bool {
    pod["metadata"]["deletionTimestamp"].is_null() && !is_finished(pod)
}

pub fn is_pending(pod: &Value) -> bool {
    is_active(pod) && node_name(pod).is_none()
}

pub fn is_gated(pod: &Value) -> bool {
    !items(&pod["spec"]["schedulingGates"]).is_empty()
}

pub fn is_mirror(pod: &Value) -> bool {
    !pod["metadata"]["annotations"]["kubernetes.io/config.mirror"].is_null()
}

pub fn is_daemon(pod: &Value) -> bool {
    controller(pod)["kind"] == "DaemonSet"
}

pub fn is_among(pod: &Value, pods: &[&Value]) -> bool {
    pods.iter().any(|other| uid(other) == uid(pod))
}
