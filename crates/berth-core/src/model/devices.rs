//! What scheduling reads of `resource.k8s.io/v1`.

use std::{collections::BTreeMap, fmt, sync::Arc};

use serde::Deserialize;

use crate::model::{Key, Name, Node, NodeSelector};

/// JSON that is copied into allocations unread, such as a driver's configuration.
pub type Opaque = Arc<serde_json::Value>;

/// An entry of a pod's `spec.resourceClaims`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PodClaim {
    Named(Name),
    /// Made from a template, for this pod alone.
    Generated(Name),
    /// The name of an entry whose claim has not been made yet.
    Awaited(Name),
}

impl PodClaim {
    pub fn claim_name(&self) -> Option<&Name> {
        match self {
            PodClaim::Named(name) | PodClaim::Generated(name) => Some(name),
            PodClaim::Awaited(_) => None,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Class {
    /// CEL expressions.
    pub selectors: Vec<Name>,
    pub config: Vec<Opaque>,
    /// Why it cannot be used.
    pub problem: Option<Name>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Slice {
    pub pool: PoolId,
    pub generation: i64,
    /// How many slices the pool has at this generation.
    pub slice_count: usize,
    pub reach: Reach,
    pub devices: Vec<Device>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PoolId {
    pub driver: Name,
    pub name: Name,
}

/// The nodes that can use a slice's devices.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Reach {
    Node(Name),
    Selected(NodeSelector),
    All,
    /// The slice names no nodes, or could not be read.
    #[default]
    Unknown,
}

/// Attributes and capacities are keyed by domain and name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Device {
    pub name: Name,
    pub attributes: BTreeMap<(Name, Name), Attribute>,
    /// Quantities, as written.
    pub capacity: BTreeMap<(Name, Name), Name>,
    /// A feature that berth cannot honour. The device is then never allocated.
    pub unsupported: Option<&'static str>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Attribute {
    Int(i64),
    Bool(bool),
    String(Name),
    Version(Name),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct DeviceId {
    pub pool: PoolId,
    pub name: Name,
}

impl fmt::Display for DeviceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{}", self.pool.driver, self.pool.name, self.name)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ResourceClaim {
    pub key: Key,
    pub uid: Name,
    pub resource_version: Name,
    /// The UID of its controller.
    pub owner: Option<Name>,
    pub deleting: bool,
    /// Whether it has [`ResourceClaim::FINALIZER`].
    pub protected: bool,
    /// For each request, its subrequests in order of preference. An `exactly` request has one.
    pub requests: Vec<Vec<Request>>,
    pub constraints: Vec<Constraint>,
    pub config: Vec<Config>,
    pub allocation: Option<Arc<Allocation>>,
    pub reserved_for: Vec<Consumer>,
    /// Why no pod can be scheduled with it.
    pub problem: Option<Name>,
}

impl ResourceClaim {
    /// Kubernetes deallocates only a claim that has this, once its last consumer has gone.
    pub const FINALIZER: &str = "resource.kubernetes.io/delete-protection";
    pub const MAX_CONSUMERS: usize = 256;
    pub const MAX_DEVICES: usize = 32;

    pub fn is_reserved_for(&self, uid: &str) -> bool {
        self.reserved_for.iter().any(|consumer| consumer.uid == uid)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Request {
    /// `request`, or `request/subrequest` for an entry of `firstAvailable`.
    pub name: Name,
    pub class: Name,
    /// CEL expressions.
    pub selectors: Vec<Name>,
    /// `None` asks for every device that matches.
    pub count: Option<usize>,
    pub tolerations: Option<Opaque>,
}

impl Request {
    /// Whether a constraint's or a configuration's list of requests covers this one.
    pub fn is_among(&self, names: &[Name]) -> bool {
        let parent = self.name.split('/').next();
        names.is_empty() || names.iter().any(|name| *name == self.name || Some(name.as_str()) == parent)
    }
}

/// `matchAttribute`: the devices of these requests all have the attribute, with one value.
#[derive(Clone, Debug, PartialEq)]
pub struct Constraint {
    pub requests: Vec<Name>,
    pub attribute: (Name, Name),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub from_class: bool,
    pub requests: Vec<Name>,
    pub opaque: Opaque,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Allocation {
    /// Pairs of a request's name and a device that is allocated for it.
    pub devices: Vec<(Name, DeviceId)>,
    pub config: Vec<Config>,
    /// By request. The controller that evicts pods for a device's taint reads them only from the allocation.
    pub tolerations: BTreeMap<Name, Opaque>,
    pub node_selector: Option<NodeSelector>,
}

impl Allocation {
    pub fn reaches(&self, node: &Node) -> bool {
        self.node_selector.as_ref().is_none_or(|selector| selector.matches(node))
    }
}

/// An entry of `status.reservedFor`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Consumer {
    pub resource: Name,
    pub name: Name,
    pub uid: Name,
}

/// A change to a claim, which the API server accepts only at this `resourceVersion`.
#[derive(Clone, Debug, PartialEq)]
pub struct ClaimWrite {
    pub claim: Key,
    pub resource_version: Name,
    pub edit: ClaimEdit,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ClaimEdit {
    /// Add [`ResourceClaim::FINALIZER`].
    Protect,
    /// Add a consumer, and the allocation if the claim has none yet.
    Reserve { consumer: Consumer, allocation: Option<Arc<Allocation>> },
    /// Drop the allocation and every consumer.
    Deallocate,
}

impl ClaimWrite {
    pub fn new(claim: &ResourceClaim, edit: ClaimEdit) -> Self {
        Self { claim: claim.key.clone(), resource_version: claim.resource_version.clone(), edit }
    }
}
