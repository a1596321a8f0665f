//! PersistentVolumes and their claims.

use berth_core::model::{
    self, Key, Kind, LabelSelector, Name, NodeSelector, Object, ResourceList, StorageObject, VolumeTraits,
};
use serde::Deserialize;

use super::{Parts, Wire, non_empty, volume_source::Source};

/// A volume and a claim have most of their fields in common.
pub type VolumeOrClaim = Parts<Spec, Status>;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    storage_class_name: Name,
    volume_attributes_class_name: Name,
    volume_mode: Name,
    access_modes: Vec<Name>,

    // A claim's.
    resources: Requests,
    volume_name: Name,
    selector: Option<LabelSelector>,

    // A volume's.
    capacity: ResourceList,
    claim_ref: Option<ClaimRef>,
    node_affinity: NodeAffinity,
    #[serde(flatten)]
    source: Source,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Requests {
    requests: ResourceList,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ClaimRef {
    namespace: Name,
    name: Name,
    uid: Name,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeAffinity {
    required: Option<NodeSelector>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Status {
    phase: Name,
}

impl Wire for VolumeOrClaim {
    fn into_model(self, kind: Kind) -> Object {
        let Self { metadata, spec, status } = self;
        let (key, deleting) = (metadata.key(), metadata.deletion_timestamp.is_some());
        let size = spec.capacity.get("storage").or(spec.resources.requests.get("storage"));
        let traits = VolumeTraits {
            class: metadata.annotations.storage_class.clone().unwrap_or(spec.storage_class_name),
            attributes_class: spec.volume_attributes_class_name,
            block: spec.volume_mode == "Block",
            access_modes: spec.access_modes,
            bytes: size.map_or(0, |size| size.units()),
        };
        let object = match kind {
            Kind::PersistentVolume => StorageObject::Volume(model::PersistentVolume {
                resource_version: metadata.resource_version,
                labels: metadata.labels,
                deleting,
                available: status.phase == "Available",
                claim_ref: spec.claim_ref.map(|claim| (Key::new(claim.namespace, claim.name), claim.uid)),
                node_affinity: spec.node_affinity.required,
                handle: spec.source.handle(),
                traits,
            }),
            _ => StorageObject::Pvc(model::Pvc {
                controller_uid: metadata.controller().map(|owner| owner.uid),
                uid: metadata.uid,
                resource_version: metadata.resource_version,
                deleting,
                lost: status.phase == "Lost",
                bound: !spec.volume_name.is_empty() && metadata.annotations.bind_completed.is_some(),
                volume_name: non_empty(spec.volume_name),
                selected_node: metadata.annotations.selected_node,
                selector: spec.selector,
                traits,
            }),
        };
        Object::Storage(kind, key, Box::new(object))
    }
}
