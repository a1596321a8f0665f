//! Volumes, claims, and the objects that say where they can be made and attached.

use super::{Amount, Key, LabelSelector, Labels, Name, NodeSelector};

/// A pod's volume, if it is of a kind that limits where the pod can run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Volume {
    /// The claim of a generic ephemeral volume must be owned by the pod.
    Claim { name: Name, ephemeral: bool },
    /// An inline disk, which two pods on one node can share only if both merely read it.
    Disk { identities: Vec<Name>, read_only: bool },
    /// An inline disk that counts towards a CSI driver's attach limit.
    Attachable(Handle),
}

/// A volume as its CSI driver knows it. In-tree volumes appear under the driver that replaced them.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Handle {
    pub driver: Name,
    pub id: Name,
}

/// `AttachLimits` is a CSINode: the drivers that a node has, and how many volumes each can attach.
#[derive(Clone, Debug, PartialEq)]
pub enum StorageObject {
    Pvc(Pvc),
    Volume(PersistentVolume),
    Class(StorageClass),
    AttachLimits(Vec<(Name, usize)>),
    Driver(CsiDriver),
    Capacity(StorageCapacity),
    Attachment { node: Name, driver: Name, volume: Name },
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pvc {
    pub uid: Name,
    pub resource_version: Name,
    pub controller_uid: Option<Name>,
    pub deleting: bool,
    pub lost: bool,
    pub volume_name: Option<Name>,
    /// The volume controller has finished binding it.
    pub bound: bool,
    pub selected_node: Option<Name>,
    pub selector: Option<LabelSelector>,
    pub traits: VolumeTraits,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PersistentVolume {
    pub resource_version: Name,
    pub labels: Labels,
    pub deleting: bool,
    pub available: bool,
    /// With the claim's UID, which is empty if a user reserved the volume by name.
    pub claim_ref: Option<(Key, Name)>,
    pub node_affinity: Option<NodeSelector>,
    pub handle: Option<Handle>,
    pub traits: VolumeTraits,
}

/// What a claim asks for, or a volume offers.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct VolumeTraits {
    pub class: Name,
    pub attributes_class: Name,
    pub block: bool,
    pub access_modes: Vec<Name>,
    pub bytes: Amount,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct StorageClass {
    /// `None` if its volumes are only made by hand.
    pub provisioner: Option<Name>,
    /// The CSI driver that its volumes are attached by.
    pub driver: Name,
    pub waits_for_consumer: bool,
    /// A node must match one of these. An empty list allows every node.
    pub allowed_topologies: Vec<LabelSelector>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct StorageCapacity {
    pub class: Name,
    /// Absent selects no node.
    pub topology: Option<LabelSelector>,
    /// The free space, which all new volumes share.
    pub total: Option<Amount>,
    pub largest_volume: Option<Amount>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct CsiDriver {
    pub publishes_capacity: bool,
    /// `preventPodSchedulingIfMissing`
    pub must_be_installed: bool,
}
