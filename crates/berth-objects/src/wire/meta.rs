//! The `metadata` of an object.

use berth_core::{
    Time,
    model::{Key, Labels, Name, Owner},
};
use jiff::Timestamp;
use serde::{Deserialize, de::IgnoredAny};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Meta {
    pub name: Name,
    pub namespace: Name,
    pub uid: Name,
    pub resource_version: Name,
    pub generation: i64,
    pub labels: Labels,
    pub annotations: Annotations,
    pub creation_timestamp: Option<Timestamp>,
    pub deletion_timestamp: Option<Timestamp>,
    pub finalizers: Vec<Name>,
    owner_references: Vec<OwnerReference>,
}

/// The annotations that scheduling reads. The others can be large, and are never copied.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Annotations {
    #[serde(rename = "kubernetes.io/config.mirror")]
    pub mirror: Option<IgnoredAny>,
    #[serde(rename = "kueue.x-k8s.io/workload")]
    pub kueue_workload: Option<IgnoredAny>,
    #[serde(rename = "pv.kubernetes.io/bind-completed")]
    pub bind_completed: Option<IgnoredAny>,
    #[serde(rename = "volume.kubernetes.io/selected-node")]
    pub selected_node: Option<Name>,
    #[serde(rename = "volume.beta.kubernetes.io/storage-class")]
    pub storage_class: Option<Name>,
    #[serde(rename = "scheduling.k8s.io/group-name")]
    pub group_name: Option<Name>,
    #[serde(rename = "scheduling.volcano.sh/group-name")]
    pub volcano_group_name: Option<Name>,
    #[serde(rename = "scheduling.volcano.sh/group-min-member")]
    pub volcano_min: Option<Name>,
    #[serde(rename = "volcano.sh/task-spec")]
    pub volcano_task: Option<Name>,
    #[serde(rename = "gang.scheduling.koordinator.sh/name")]
    pub koordinator_gang: Option<Name>,
    #[serde(rename = "gang.scheduling.koordinator.sh/min-available")]
    pub koordinator_min: Option<Name>,
    #[serde(rename = "volcano.sh/preemptable")]
    pub volcano_preemptable: Option<Name>,
    #[serde(rename = "yunikorn.apache.org/allow-preemption")]
    pub yunikorn_allow_preemption: Option<Name>,
    #[serde(rename = "godel.bytedance.com/can-be-preempted")]
    pub godel_can_be_preempted: Option<Name>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct OwnerReference {
    kind: Name,
    name: Name,
    uid: Name,
    controller: bool,
}

impl Meta {
    pub fn key(&self) -> Key {
        Key::new(self.namespace.clone(), self.name.clone())
    }

    pub fn is_from_kueue(&self) -> bool {
        self.annotations.kueue_workload.is_some()
            || self.labels.iter().any(|(key, _)| key.starts_with("kueue.x-k8s.io/"))
    }

    pub fn controller(&self) -> Option<Owner> {
        let owner = self.owner_references.iter().find(|owner| owner.controller)?;
        Some(Owner { kind: owner.kind.clone(), name: owner.name.clone(), uid: owner.uid.clone() })
    }
}

pub fn time(timestamp: Timestamp) -> Time {
    Time::from_millis(timestamp.as_millisecond())
}
