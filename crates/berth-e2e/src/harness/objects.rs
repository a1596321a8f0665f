//! Kubernetes objects as JSON, with terse ways to build and read them.

use std::ops::Deref;

use kube::core::{ApiResource, GroupVersionKind};
use serde_json::{Value, json};

#[derive(Clone, Debug)]
pub struct Object(pub Value);

/// A grace period that outlasts the test, which ends it with `remove_pod`.
pub const LONG: u32 = 600;

pub const FENCE: &str = "status-taint.cluster-autoscaler.kubernetes.io/berth-fence";

/// A ready node with this many CPUs, and plenty of everything else.
pub fn node(name: &str, cpus: u32) -> Object {
    Object(json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name}},
        "status": {"conditions": [{"type": "Ready", "status": "True"}]},
    }))
    .offers("cpu", &cpus.to_string())
    .offers("memory", "64Gi")
    .offers("pods", "110")
}

/// A pod for berth that requests this many CPUs, with priority 0 and one second of grace.
pub fn pod(name: &str, cpus: u32) -> Object {
    namespaced("v1", "Pod", name, json!({"containers": [{"name": "main", "image": "worker:1"}]}))
        .requests("cpu", &cpus.to_string())
        .scheduler("berth")
        .priority(0)
        .grace(1)
}

pub fn urgent(cpus: u32) -> Object {
    pod("urgent", cpus).priority(1000)
}

/// A Deployment of this pod, labelled `app=NAME`.
pub fn deployment(name: &str, replicas: u32, pod: Object) -> Object {
    let labels = json!({"app": name});
    let template = json!({"metadata": {"labels": labels}, "spec": pod["spec"]});
    let spec = json!({"replicas": replicas, "selector": {"matchLabels": labels}, "template": template});
    namespaced("apps/v1", "Deployment", name, spec)
}

/// A PodDisruptionBudget for the pods labelled `app=NAME`.
pub fn budget(name: &str, min_available: u32) -> Object {
    let spec = json!({"minAvailable": min_available, "selector": {"matchLabels": {"app": name}}});
    namespaced("policy/v1", "PodDisruptionBudget", name, spec)
}

/// The namespace, service account, roles and bindings that berth ships with.
pub fn shipped_access() -> impl Iterator<Item = Object> {
    let files = [crate::repo_file!("manifests/namespace.yaml"), crate::repo_file!("manifests/rbac.yaml")];
    files.into_iter().flat_map(|file| serde_saphyr::from_multiple::<Value>(file).unwrap()).map(Object)
}

pub fn cluster_role() -> Object {
    shipped_access().find(|object| object["kind"] == "ClusterRole").unwrap()
}

pub fn namespace(name: &str) -> Object {
    Object::new("v1", "Namespace", name)
}

/// A queue for the namespace of its name, with a quota of GPUs.
pub fn queue(name: &str, gpus: u32) -> Object {
    Object::new("berth.dev/v1", "Queue", name)
        .with("spec", json!({"namespaces": [name], "quota": {"nvidia.com/gpu": gpus}}))
}

pub fn namespaced(api_version: &str, kind: &str, name: &str, spec: Value) -> Object {
    Object::new(api_version, kind, name).within("default").with("spec", spec)
}

/// Building objects.
impl Object {
    pub fn new(api_version: &str, kind: &str, name: &str) -> Self {
        Self(json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}}))
    }

    /// Sets any top-level field.
    pub fn with(mut self, field: &str, value: Value) -> Self {
        self.0[field] = value;
        self
    }

    /// Sets any field of the metadata.
    pub fn meta(mut self, field: &str, value: Value) -> Self {
        self.0["metadata"][field] = value;
        self
    }

    pub fn within(self, namespace: &str) -> Self {
        self.meta("namespace", json!(namespace))
    }

    /// Sets any field of the spec.
    pub fn spec(mut self, field: &str, value: Value) -> Self {
        self.0["spec"][field] = value;
        self
    }

    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.0["metadata"]["labels"][key] = json!(value);
        self
    }

    pub fn offers(mut self, resource: &str, quantity: &str) -> Self {
        self.0["status"]["capacity"][resource] = json!(quantity);
        self.0["status"]["allocatable"][resource] = json!(quantity);
        self
    }

    pub fn taint(self, key: &str) -> Self {
        self.spec("taints", json!([{"key": key, "effect": "NoSchedule"}]))
    }

    pub fn requests(mut self, resource: &str, quantity: &str) -> Self {
        let resources = &mut self.0["spec"]["containers"][0]["resources"];
        resources["requests"][resource] = json!(quantity);
        resources["limits"][resource] = json!(quantity);
        self
    }

    pub fn scheduler(self, name: &str) -> Self {
        self.spec("schedulerName", json!(name))
    }

    pub fn priority(self, priority: i32) -> Self {
        self.spec("priority", json!(priority))
    }

    pub fn grace(self, seconds: u32) -> Self {
        self.spec("terminationGracePeriodSeconds", json!(seconds))
    }

    pub fn on(self, node: &str) -> Self {
        self.spec("nodeName", json!(node))
    }

    /// Makes a pod a member of a gang.
    pub fn gang(self, name: &str, min: usize) -> Self {
        self.label("pod-group.scheduling.sigs.k8s.io/name", name)
            .label("pod-group.scheduling.sigs.k8s.io/min-available", &min.to_string())
    }

    pub fn selects(self, key: &str, value: &str) -> Self {
        self.spec("nodeSelector", json!({key: value}))
    }
}

/// Reading objects.
impl Object {
    /// The string at a JSON pointer, unless it is absent or empty.
    pub fn text(&self, pointer: &str) -> Option<&str> {
        self.pointer(pointer)?.as_str().filter(|text| !text.is_empty())
    }

    /// The items of the list at a JSON pointer.
    pub fn items(&self, pointer: &str) -> impl Iterator<Item = &Value> {
        self.pointer(pointer).and_then(Value::as_array).into_iter().flatten()
    }

    pub fn name(&self) -> &str {
        self.text("/metadata/name").unwrap()
    }

    pub fn uid(&self) -> &str {
        self.text("/metadata/uid").unwrap()
    }

    pub fn version(&self) -> u64 {
        self.text("/metadata/resourceVersion").unwrap().parse().unwrap()
    }

    pub fn node_name(&self) -> Option<&str> {
        self.text("/spec/nodeName")
    }

    pub fn nominated_node(&self) -> Option<&str> {
        self.text("/status/nominatedNodeName")
    }

    pub fn is_terminating(&self) -> bool {
        self.text("/metadata/deletionTimestamp").is_some()
    }

    /// The condition of this type, or null.
    pub fn condition(&self, kind: &str) -> &Value {
        self.items("/status/conditions").find(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
    }

    /// The URL path that such an object is created at.
    pub fn collection(&self) -> String {
        let api_version = self.text("/apiVersion").unwrap();
        let kind = GroupVersionKind::gvk("", "", self.text("/kind").unwrap());
        let root = if api_version == "v1" { "api" } else { "apis" };
        let scope = self.text("/metadata/namespace").map(|name| format!("/namespaces/{name}"));
        format!("/{root}/{api_version}{}/{}", scope.unwrap_or_default(), ApiResource::from_gvk(&kind).plural)
    }

    pub fn path(&self) -> String {
        format!("{}/{}", self.collection(), self.name())
    }
}

impl Deref for Object {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.0
    }
}
