//! The fields that the gateway reads of the objects that it watches, named as in the API.

use std::collections::BTreeMap;

use serde::Deserialize;

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Deployment {
    pub metadata: Metadata,
    pub(crate) spec: DeploymentSpec,
    pub status: DeploymentStatus,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct DeploymentSpec {
    pub progress_deadline_seconds: Option<u32>,
    pub replicas: Option<u32>,
    pub template: Pod,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DeploymentStatus {
    pub ready_replicas: u32,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    pub generation: i64,
    pub creation_timestamp: Option<String>,
    pub deletion_timestamp: Option<String>,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub(crate) owner_references: Vec<Reference>,
}

/// An owner reference, or an HPA's `scaleTargetRef`.
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Reference {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub uid: String,
    pub controller: bool,
}

/// An object of any kind, of which only the metadata is read.
#[derive(Deserialize)]
pub(crate) struct PartialObject {
    pub metadata: Metadata,
}

/// A pod, or a pod template.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Pod {
    pub metadata: Metadata,
    pub spec: PodSpec,
    pub status: PodStatus,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(crate) struct PodSpec {
    containers: Vec<Container>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Container {
    ports: Vec<Port>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Port {
    pub name: String,
    pub container_port: u16,
    pub protocol: Option<String>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(crate) struct PodStatus {
    pub phase: String,
    #[serde(rename = "podIP")]
    pub pod_ip: String,
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Deserialize)]
pub(crate) struct Condition {
    pub r#type: String,
    pub status: String,
}

/// A Service, or a Deployment's `scale` subresource.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct WithSpec<Spec: Default> {
    pub metadata: Metadata,
    pub spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct ServiceSpec {
    pub selector: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct ScaleSpec {
    pub replicas: u32,
}

#[derive(Deserialize)]
pub struct HorizontalPodAutoscaler {
    pub metadata: Metadata,
    spec: AutoscalerSpec,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct AutoscalerSpec {
    scale_target_ref: Reference,
}

impl Metadata {
    /// The UID of the object's controller, if that is of this kind.
    pub(crate) fn controller(&self, kind: &str) -> Option<&str> {
        let owner = self.owner_references.iter().find(|owner| owner.controller && owner.kind == kind)?;
        Some(&owner.uid)
    }
}

impl PodSpec {
    pub fn tcp_ports(&self) -> Vec<Port> {
        let ports = self.containers.iter().flat_map(|container| &container.ports);
        ports.filter(|port| matches!(port.protocol.as_deref(), None | Some("TCP"))).cloned().collect()
    }
}

impl HorizontalPodAutoscaler {
    /// The name of the Deployment that it scales, if its target is one.
    pub fn deployment(&self) -> Option<&str> {
        let target = &self.spec.scale_target_ref;
        (target.kind == "Deployment").then_some(&target.name)
    }
}
