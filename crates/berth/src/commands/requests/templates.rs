//! Finds the pod templates in an object of any kind.

use berth_objects::raw;
use serde_json::Value;

/// The API groups with a dot whose kinds are known to make no pods.
const PODLESS_GROUPS: [&str; 17] = [
    "admissionregistration.k8s.io",
    "apiextensions.k8s.io",
    "apiregistration.k8s.io",
    "cert-manager.io",
    "certificates.k8s.io",
    "cloud.google.com",
    "coordination.k8s.io",
    "discovery.k8s.io",
    "flowcontrol.apiserver.k8s.io",
    "gateway.networking.k8s.io",
    "networking.gke.io",
    "networking.k8s.io",
    "node.k8s.io",
    "rbac.authorization.k8s.io",
    "resource.k8s.io",
    "scheduling.k8s.io",
    "storage.k8s.io",
];

pub enum Templates {
    /// The JSON pointer of a built-in kind's template.
    BuiltIn(&'static str),
    /// The JSON pointers of the templates in a custom resource.
    Custom(Vec<String>),
    /// It is of a kind that makes no pods.
    None,
    /// It has no template, and its controller may still make pods.
    Unknown,
}

impl Templates {
    /// A custom resource may have the name of a built-in kind, such as `Job`, and a different schema.
    pub fn of(object: &Value) -> Self {
        let group = raw::text(&object["apiVersion"]).split('/').next().unwrap_or_default();
        if !group.contains('.') {
            return berth_requests::template_pointer(raw::kind(object)).map_or(Self::None, Self::BuiltIn);
        }
        if PODLESS_GROUPS.contains(&group) {
            return Self::None;
        }
        let mut found = Vec::new();
        for (key, value) in raw::entries(object).filter(|(key, _)| *key != "status") {
            search(value, pointer_to("", key), &mut found);
        }
        if found.is_empty() { Self::Unknown } else { Self::Custom(found) }
    }
}

fn search(value: &Value, pointer: String, found: &mut Vec<String>) {
    if raw::items(&value["spec"]["containers"]).iter().any(Value::is_object) {
        return found.push(pointer);
    }
    for (index, item) in raw::items(value).iter().enumerate() {
        search(item, format!("{pointer}/{index}"), found);
    }
    for (key, inner) in raw::entries(value) {
        search(inner, pointer_to(&pointer, key), found);
    }
}

fn pointer_to(parent: &str, key: &str) -> String {
    format!("{parent}/{}", key.replace('~', "~0").replace('/', "~1"))
}
