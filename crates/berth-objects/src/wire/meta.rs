//! The `metadata` of an object.

use berth_core::{
    Time,
    model::{Key, Labels, Name, Owner},
};
use jiff::Timestamp;
use serde::Deserialize;

use super::annotations::Annotations;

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
        self.annotations.has("kueue.x-k8s.io/workload")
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
