//! What scheduling reads of Kubernetes' objects, and nothing else.
//!
//! Small parts whose JSON already has the right form derive `Deserialize`. Whole objects are
//! assembled by the decoder in `berth-objects`.

pub mod devices;
mod gang;
mod labels;
mod node;
mod node_selector;
mod pdb;
mod pod;
mod pod_group;
mod quantity;
mod queue;
mod relations;
mod requests;
mod resources;
mod selector_index;
mod storage;
mod taint;
mod unsupported;

use std::{fmt, sync::Arc};

pub use gang::{Gang, INDEX_LABELS, MinMembers, Scope, WorkloadRef};
pub use labels::{Label, LabelSelector, Labels, Operator, Requirement};
pub use node::{FENCE_TAINT, HOSTNAME, Node, ZONE, gpu_model, image_id};
pub use node_selector::{NodeSelector, NodeSelectorTerm};
pub use pdb::Pdb;
pub use pod::{
    AsWritten, CHECKPOINTED_AT, Checkpoint, Condition, DaemonSetAllowance, HostPort, Owner, Phase, Pod, Rank,
    Shape, Status,
};
pub use pod_group::{
    GroupPhase, Level, Minimums, PodGroup, StartOrder, SubGroup, TopologyConstraint, Workload,
};
pub use quantity::{Quantity, QuantityError};
pub use queue::{QUEUE_LABEL, Queue, QueueId, QueueReport, QuotaResource, ResourceReport};
pub use relations::{PodSelector, PodTerm, Relations, Spread};
pub use requests::{Container, ContainerRole, PodRequests, ResourceList, resizing};
pub use resources::{
    Amount, CPU, EPHEMERAL_STORAGE, Footprint, MEMORY, PODS, Resources, format_amount, is_gpu, is_tracked,
};
pub use selector_index::SelectorIndex;
pub use storage::{
    CsiDriver, Handle, PersistentVolume, Pvc, StorageCapacity, StorageClass, StorageObject, Volume,
    VolumeTraits,
};
pub use taint::{Effect, Taint, Toleration};
pub use unsupported::Unsupported;

/// A short immutable string that is cheap to clone.
pub type Name = smol_str::SmolStr;

/// Text that is safe to show: user input reaches messages, and must not send escape sequences to a terminal.
pub fn escape_controls(text: &str) -> String {
    let mut plain = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() { plain.extend(character.escape_default()) } else { plain.push(character) }
    }
    plain
}

/// An object's identity within its kind. The namespace is empty for cluster-wide kinds.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub namespace: Name,
    pub name: Name,
}

impl Key {
    pub fn new(namespace: impl Into<Name>, name: impl Into<Name>) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    pub fn cluster_wide(name: impl Into<Name>) -> Self {
        Self::new("", name)
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace.as_str() {
            "" => f.write_str(&self.name),
            namespace => write!(f, "{namespace}/{}", self.name),
        }
    }
}

/// The kinds of object that the engine follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    Node,
    Pod,
    PodDisruptionBudget,
    Namespace,
    /// A Service or a controller, by the name of its kind. Only its pod selector matters.
    Selector(&'static str),
    DaemonSet,
    PersistentVolumeClaim,
    PersistentVolume,
    StorageClass,
    CsiNode,
    CsiDriver,
    CsiStorageCapacity,
    VolumeAttachment,
    /// By API group and version.
    PodGroup(&'static str, &'static str),
    /// A workload whose pods may form a gang, by the name of its kind.
    Workload(&'static str),
    DeviceClass,
    /// In this version of its API.
    DeviceTaintRule(&'static str),
    ResourceSlice,
    ResourceClaim,
    Queue,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Object {
    Node(Node),
    Pod(Box<Pod>),
    PodDisruptionBudget(Key, Pdb),
    PodGroup(Kind, Key, Box<PodGroup>),
    Workload(Kind, Key, Box<Workload>),
    Namespace(Name, Labels),
    /// A Service or a controller, of which only the pod selector matters.
    Selector(Kind, Key, Option<LabelSelector>),
    /// With the shape of its pod template.
    DaemonSet(Key, Arc<Shape>),
    Storage(Kind, Key, Box<StorageObject>),
    DeviceClass(Name, devices::Class),
    /// `None` for a rule that keeps no claim off any device.
    DeviceTaintRule(Kind, Name, Option<devices::TaintRule>),
    ResourceSlice(Name, devices::Slice),
    ResourceClaim(Box<devices::ResourceClaim>),
    Queue(Name, Box<Queue>),
}
