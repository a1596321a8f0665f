//! PersistentVolumes and their claims.

use berth_core::model::{
    self, Key, Kind, LabelSelector, Name, NodeSelector, Object, Quantity, StorageObject, VolumeTraits,
};
use serde::Deserialize;

use super::{
    Meta, Parts, Wire, non_empty,
    volume_source::{Disk, handle},
};

pub type Pvc = Parts<PvcSpec, Status>;
pub type PersistentVolume = Parts<VolumeSpec, Status>;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PvcSpec {
    storage_class_name: Name,
    volume_attributes_class_name: Name,
    volume_mode: Name,
    access_modes: Vec<Name>,
    resources: Requests,
    volume_name: Name,
    selector: Option<LabelSelector>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VolumeSpec {
    storage_class_name: Name,
    volume_attributes_class_name: Name,
    volume_mode: Name,
    access_modes: Vec<Name>,
    capacity: Size,
    claim_ref: Option<ClaimRef>,
    node_affinity: NodeAffinity,
    csi: Disk,
    aws_elastic_block_store: Disk,
    gce_persistent_disk: Disk,
    azure_disk: Disk,
    cinder: Disk,
    portworx_volume: Disk,
    vsphere_volume: Disk,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Requests {
    requests: Size,
}

#[derive(Default, Deserialize)]
struct Size {
    storage: Option<Quantity>,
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

impl Wire for Pvc {
    fn into_model(self, kind: Kind) -> Object {
        let Self { metadata, spec, status } = self;
        let key = metadata.key();
        let pvc = model::Pvc {
            traits: VolumeTraits {
                class: class(&metadata, spec.storage_class_name),
                attributes_class: spec.volume_attributes_class_name,
                block: spec.volume_mode == "Block",
                access_modes: spec.access_modes,
                bytes: spec.resources.requests.storage.map_or(0, Quantity::units),
            },
            controller_uid: metadata.controller().map(|owner| owner.uid),
            uid: metadata.uid,
            resource_version: metadata.resource_version,
            deleting: metadata.deletion_timestamp.is_some(),
            lost: status.phase == "Lost",
            bound: !spec.volume_name.is_empty()
                && metadata.annotations.has("pv.kubernetes.io/bind-completed"),
            volume_name: non_empty(spec.volume_name),
            selected_node: metadata.annotations.get("volume.kubernetes.io/selected-node").cloned(),
            selector: spec.selector,
        };
        Object::Storage(kind, key, Box::new(StorageObject::Pvc(pvc)))
    }
}

impl Wire for PersistentVolume {
    fn into_model(self, kind: Kind) -> Object {
        let Self { metadata, spec, status } = self;
        let key = metadata.key();
        let in_tree = [
            &spec.aws_elastic_block_store,
            &spec.gce_persistent_disk,
            &spec.azure_disk,
            &spec.cinder,
            &spec.portworx_volume,
            &spec.vsphere_volume,
        ];
        let volume = model::PersistentVolume {
            handle: handle(&spec.csi, in_tree),
            traits: VolumeTraits {
                class: class(&metadata, spec.storage_class_name),
                attributes_class: spec.volume_attributes_class_name,
                block: spec.volume_mode == "Block",
                access_modes: spec.access_modes,
                bytes: spec.capacity.storage.map_or(0, Quantity::units),
            },
            resource_version: metadata.resource_version,
            labels: metadata.labels,
            deleting: metadata.deletion_timestamp.is_some(),
            available: status.phase == "Available",
            claim_ref: spec.claim_ref.map(|claim| (Key::new(claim.namespace, claim.name), claim.uid)),
            node_affinity: spec.node_affinity.required,
        };
        Object::Storage(kind, key, Box::new(StorageObject::Volume(volume)))
    }
}

/// The beta annotation wins over `spec.storageClassName`, as in Kubernetes.
fn class(metadata: &Meta, storage_class_name: Name) -> Name {
    metadata.annotations.get("volume.beta.kubernetes.io/storage-class").cloned().unwrap_or(storage_class_name)
}
