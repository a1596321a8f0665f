//! The API server's defaults for the fields that scheduling reads. Upstream: `pkg/apis/core/v1/defaults.go`.

use berth_objects::raw;
use serde_json::Value;

pub fn apply(object: &mut Value) {
    uid(object);
    match raw::kind(object) {
        "Node" => node(object),
        "Pod" => pod(object),
        "Namespace" => {
            let name = raw::name(object).to_owned();
            raw::set_entry(object, "metadata.labels", "kubernetes.io/metadata.name", name);
        }
        // This is no API default: the volume controller sets it as soon as it sees a new volume.
        "PersistentVolume" => raw::set_default(object, "status.phase", "Available"),
        _ => {}
    }
}

/// Derives the UID from the name, so that the same input gives the same run.
pub(super) fn uid(object: &mut Value) {
    let uid = format!("{}:{}", raw::full_kind(object), raw::key(object));
    raw::set_default(object, "metadata.uid", uid);
}

fn node(node: &mut Value) {
    let capacity = node["status"]["capacity"].clone();
    if !capacity.is_null() {
        raw::set_default(node, "status.allocatable", capacity);
    }
    // A kubelet always reports these, but a node that is written by hand rarely has them.
    raw::set_default(node, "status.allocatable.pods", "110");
    let name = raw::name(node).to_owned();
    let is_stored = !node["metadata"]["creationTimestamp"].is_null();
    raw::set_default(node, "metadata.labels", serde_json::Map::new());
    if let Some(Value::Object(labels)) = node.pointer_mut("/metadata/labels") {
        labels.entry("kubernetes.io/hostname").or_insert(name.into());
        if !is_stored {
            labels.entry("kubernetes.io/os").or_insert("linux".into());
        }
    }
}

fn pod(pod: &mut Value) {
    raw::set_default(pod, "spec.schedulerName", "default-scheduler");
    raw::set_default(pod, "spec.terminationGracePeriodSeconds", 30);
    raw::set_default(pod, "status.phase", "Pending");
    super::label_keys::merge(pod);
    let Some(spec) = pod.get_mut("spec") else { return };
    let host_network = spec["hostNetwork"] == true;
    let mut requested = Vec::new();
    for list in ["initContainers", "containers"] {
        for container in raw::items_mut(spec, list) {
            limits_to_requests(container, &[]);
            requested.extend(raw::entries(&container["resources"]["requests"]).map(|(name, _)| name.clone()));
            if host_network {
                raw::items_mut(container, "ports").for_each(open_host_port);
            }
        }
    }
    // Where containers ask for a resource, the pod-level request defaults to their total instead.
    limits_to_requests(spec, &requested);
}

fn limits_to_requests(holder: &mut Value, except: &[String]) {
    let limits = holder["resources"]["limits"].clone();
    for (name, limit) in raw::entries(&limits).filter(|(name, _)| !except.contains(name)) {
        raw::set_default(holder, "resources.requests", serde_json::Map::new());
        if let Some(Value::Object(requests)) = holder.pointer_mut("/resources/requests") {
            requests.entry(name).or_insert_with(|| limit.clone());
        }
    }
}

/// Defaulting copies limits to requests, and capacity to allocatable. An error in such a copy is reworded to
/// name the field that the user wrote.
pub fn blame_original(object: &Value, message: &str) -> Option<String> {
    [("requests", "limits"), ("allocatable", "capacity")].into_iter().find_map(|(copy, original)| {
        let (path, rest) = message.split_once(&format!(".{copy}."))?;
        let (name, _) = rest.split_once(": ")?;
        let holder = object.pointer(&format!("/{}", path.replace(['.', '['], "/").replace(']', "")))?;
        (*holder[original].get(name)? == holder[copy][name]).then(|| format!("{path}.{original}.{rest}"))
    })
}

fn open_host_port(port: &mut Value) {
    if let Some(number) = port["containerPort"].as_i64()
        && (port["hostPort"].is_null() || port["hostPort"] == 0)
    {
        raw::set(port, "hostPort", number);
    }
}

/// Reads an optional `int32` field at a dotted path.
pub fn integer(object: &Value, path: &str) -> Result<Option<i32>, String> {
    match raw::get(object, path) {
        Value::Null => Ok(None),
        value => (value.as_i64().and_then(|number| number.try_into().ok()).map(Some))
            .ok_or_else(|| format!("{path}: expected a 32-bit whole number, found {value}")),
    }
}

/// Reads an optional `int32` field that counts something.
pub fn count(object: &Value, path: &str) -> Result<Option<usize>, String> {
    integer(object, path)?
        .map(usize::try_from)
        .transpose()
        .map_err(|_| format!("{path}: must not be negative"))
}
