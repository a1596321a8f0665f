//! From an object's JSON to the engine's model. Watches and files share this one decoder.
//!
//! The structs in these files name only the fields that scheduling reads, and serde skips the rest.

mod affinity;
mod budget;
mod decoder;
mod device_claims;
mod devices;
mod gang;
mod meta;
mod node;
mod pod;
mod selector;
mod storage;
mod volume;
mod volume_source;

use berth_core::model::{Key, Kind, LabelSelector, Labels, Name, Object};
use serde::{Deserialize, de::IgnoredAny};

pub use self::decoder::Decoder;
use self::meta::Meta;

/// Where the API serves a kind.
#[derive(Clone, Copy, Debug)]
pub struct Resource {
    pub kind: Kind,
    /// What an object has in its `kind` field.
    pub name: &'static str,
    pub group: &'static str,
    pub version: &'static str,
    pub plural: &'static str,
    pub namespaced: bool,
    /// Without permission to read it, berth goes on as if the server did not have it.
    pub optional: bool,
}

const fn namespaced(kind: Kind, name: &'static str, group: &'static str, plural: &'static str) -> Resource {
    Resource { kind, name, group, version: "v1", plural, namespaced: true, optional: false }
}

const fn cluster_wide(kind: Kind, name: &'static str, group: &'static str, plural: &'static str) -> Resource {
    Resource { namespaced: false, ..namespaced(kind, name, group, plural) }
}

const fn pod_groups(group: &'static str, version: &'static str) -> Resource {
    Resource {
        version,
        optional: true,
        ..namespaced(Kind::PodGroup(group, version), "PodGroup", group, "podgroups")
    }
}

const STORAGE: &str = "storage.k8s.io";

/// Every kind that the engine follows.
pub const RESOURCES: &[Resource] = &[
    cluster_wide(Kind::Node, "Node", "", "nodes"),
    namespaced(Kind::Pod, "Pod", "", "pods"),
    namespaced(Kind::PodDisruptionBudget, "PodDisruptionBudget", "policy", "poddisruptionbudgets"),
    cluster_wide(Kind::Namespace, "Namespace", "", "namespaces"),
    namespaced(Kind::Selector("Service"), "Service", "", "services"),
    namespaced(
        Kind::Selector("ReplicationController"),
        "ReplicationController",
        "",
        "replicationcontrollers",
    ),
    namespaced(Kind::Selector("ReplicaSet"), "ReplicaSet", "apps", "replicasets"),
    namespaced(Kind::Selector("StatefulSet"), "StatefulSet", "apps", "statefulsets"),
    Resource { optional: true, ..namespaced(Kind::DaemonSet, "DaemonSet", "apps", "daemonsets") },
    namespaced(Kind::PersistentVolumeClaim, "PersistentVolumeClaim", "", "persistentvolumeclaims"),
    cluster_wide(Kind::PersistentVolume, "PersistentVolume", "", "persistentvolumes"),
    cluster_wide(Kind::StorageClass, "StorageClass", STORAGE, "storageclasses"),
    cluster_wide(Kind::CsiNode, "CSINode", STORAGE, "csinodes"),
    cluster_wide(Kind::CsiDriver, "CSIDriver", STORAGE, "csidrivers"),
    namespaced(Kind::CsiStorageCapacity, "CSIStorageCapacity", STORAGE, "csistoragecapacities"),
    cluster_wide(Kind::VolumeAttachment, "VolumeAttachment", STORAGE, "volumeattachments"),
    pod_groups("scheduling.x-k8s.io", "v1alpha1"),
    pod_groups("scheduling.volcano.sh", "v1beta1"),
    pod_groups("scheduling.k8s.io", "v1beta1"),
    pod_groups("scheduling.k8s.io", "v1alpha2"),
    cluster_wide(Kind::DeviceClass, "DeviceClass", "resource.k8s.io", "deviceclasses"),
    cluster_wide(Kind::ResourceSlice, "ResourceSlice", "resource.k8s.io", "resourceslices"),
    namespaced(Kind::ResourceClaim, "ResourceClaim", "resource.k8s.io", "resourceclaims"),
];

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {problem}")]
pub struct DecodeError {
    pub field: String,
    pub problem: String,
}

/// The object as it is written. A [`Decoder`] adds what the configuration makes of it.
pub fn object(kind: Kind, json: &str) -> Result<Object, DecodeError> {
    let convert = match kind {
        Kind::Node => convert::<node::Node>,
        Kind::Pod => convert::<pod::Pod>,
        Kind::PodDisruptionBudget => convert::<budget::Pdb>,
        Kind::DeviceClass => convert::<devices::Class>,
        Kind::ResourceSlice => convert::<devices::Slice>,
        Kind::ResourceClaim => convert::<device_claims::Claim>,
        Kind::PodGroup(..) => convert::<gang::PodGroup>,
        Kind::DaemonSet => convert::<Parts<pod::DaemonSet>>,
        Kind::Namespace => convert::<selector::Namespace>,
        Kind::Selector("Service") | Kind::Selector("ReplicationController") => {
            convert::<selector::Selecting<Labels>>
        }
        Kind::Selector(_) => convert::<selector::Selecting<LabelSelector>>,
        Kind::PersistentVolume | Kind::PersistentVolumeClaim => convert::<volume::VolumeOrClaim>,
        Kind::StorageClass => convert::<storage::StorageClass>,
        Kind::CsiNode => convert::<Parts<storage::CsiNode>>,
        Kind::CsiDriver => convert::<Parts<storage::CsiDriver>>,
        Kind::CsiStorageCapacity => convert::<storage::Capacity>,
        Kind::VolumeAttachment => convert::<Parts<storage::Attachment>>,
    };
    convert(kind, json)
}

/// The safe stand-in for an object that cannot be decoded: a node that takes no pods, a pod whose
/// needs are unknown, a budget that allows nothing. Any other object counts as absent.
pub fn stand_in(kind: Kind, json: &str, error: &DecodeError) -> Option<Object> {
    let value: serde_json::Value = serde_json::from_str(json).ok()?;
    let text =
        |pointer| Name::from(value.pointer(pointer).and_then(|text| text.as_str()).unwrap_or_default());
    let key = Key::new(text("/metadata/namespace"), text("/metadata/name"));
    Some(match kind {
        Kind::Node => node::stand_in(&key),
        Kind::Pod => pod::stand_in(&key, &value["status"], text, error),
        Kind::PodDisruptionBudget => budget::stand_in(&key),
        Kind::DeviceClass => devices::class_stand_in(&key, error),
        Kind::ResourceSlice => devices::slice_stand_in(&key),
        Kind::ResourceClaim => device_claims::stand_in(&key, &value, error),
        _ => return None,
    })
}

/// The layout of most kinds.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Parts<Spec: Default, Status: Default = IgnoredAny> {
    metadata: Meta,
    spec: Spec,
    status: Status,
}

/// An object as the API writes it.
trait Wire: for<'de> Deserialize<'de> {
    fn into_model(self, kind: Kind) -> Object;
}

fn convert<W: Wire>(kind: Kind, json: &str) -> Result<Object, DecodeError> {
    serde_json::from_str(json).or_else(|_| parse_with_path(json)).map(|wire: W| wire.into_model(kind))
}

/// Tracking the path is slow, so it is done only for an object that has failed.
fn parse_with_path<W: Wire>(json: &str) -> Result<W, DecodeError> {
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(json)).map_err(|error| {
        let problem = error.inner().to_string();
        // The position is within JSON that the user has never seen.
        let problem = problem.rsplit_once(" at line ").map_or(&*problem, |(text, _)| text).to_owned();
        DecodeError { field: error.path().to_string(), problem }
    })
}

fn non_empty(name: Name) -> Option<Name> {
    (!name.is_empty()).then_some(name)
}
