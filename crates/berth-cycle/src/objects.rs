//! The fields of Kubernetes objects that a cycle reads. All others are ignored.

use std::collections::BTreeMap;

use berth_core::model::ResourceList;
use jiff::Timestamp;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;

pub type Node = Object<NodeSpec, NodeStatus>;
pub type Pod = Object<PodSpec, PodStatus>;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Object<Spec: Default = IgnoredAny, Status: Default = IgnoredAny> {
    pub metadata: Metadata,
    pub spec: Spec,
    pub status: Status,
}

impl<Spec: Default, Status: Default> Object<Spec, Status> {
    pub fn name(&self) -> &str {
        &self.metadata.name
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.metadata.labels.get(key).map(String::as_str)
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.metadata.annotations.get(key).map(String::as_str)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub resource_version: Option<String>,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub owner_references: Vec<OwnerReference>,
    pub creation_timestamp: Option<Timestamp>,
    pub deletion_timestamp: Option<Timestamp>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct OwnerReference {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub controller: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct NodeSpec {
    #[serde(rename = "providerID")]
    pub provider_id: String,
    pub unschedulable: bool,
    /// Kept whole, because a patch has to write the other taints back.
    pub taints: Vec<Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeStatus {
    pub allocatable: ResourceList,
    pub conditions: Vec<Condition>,
    pub node_info: NodeInfo,
    pub volumes_attached: Vec<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    pub r#type: String,
    pub status: String,
    pub last_transition_time: Option<String>,
}

#[derive(Default, Deserialize)]
pub struct NodeInfo {
    #[serde(default, rename = "bootID")]
    pub boot_id: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct PodSpec {
    pub priority: i32,
    pub volumes: Vec<Volume>,
    pub tolerations: Vec<Toleration>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodStatus {
    pub phase: String,
    pub conditions: Vec<Condition>,
    pub start_time: Option<Timestamp>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Volume {
    pub name: String,
    pub empty_dir: Option<EmptyDir>,
    pub ephemeral: Option<IgnoredAny>,
    pub persistent_volume_claim: Option<PvcSource>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct EmptyDir {
    /// Empty for the node's disk.
    pub medium: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PvcSource {
    pub claim_name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Toleration {
    pub key: String,
    pub effect: String,
}

impl Pod {
    pub fn is_finished(&self) -> bool {
        matches!(self.status.phase.as_str(), "Succeeded" | "Failed")
    }

    pub fn is_ready(&self) -> bool {
        self.status
            .conditions
            .iter()
            .any(|condition| condition.r#type == "Ready" && condition.status == "True")
    }

    /// The names of the PersistentVolumeClaims that the pod mounts, including those of ephemeral volumes.
    pub fn pvc_names(&self) -> impl Iterator<Item = String> {
        self.spec.volumes.iter().filter_map(|volume| match &volume.persistent_volume_claim {
            Some(source) => Some(source.claim_name.clone()),
            None => volume.ephemeral.map(|_| format!("{}-{}", self.name(), volume.name)),
        })
    }
}
