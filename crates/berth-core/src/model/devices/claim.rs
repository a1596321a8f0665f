//! ResourceClaims: what they ask for, what they are allocated, and berth's writes to them.

use std::{collections::BTreeMap, sync::Arc};

use serde::Deserialize;

use super::{BindingConditions, DeviceId, ExtendedClaim, Opaque, QualifiedName, qualify};
use crate::model::{Amount, Key, MEMORY, Name, Node, NodeSelector, Taint, Toleration};

/// An entry of a pod's `spec.resourceClaims`, or the claim for its extended resources.
#[derive(Clone, Debug, PartialEq)]
pub enum PodClaim {
    Named(Name),
    /// Made from a template, for this pod alone.
    Generated(Name),
    /// The name of an entry whose claim has not been made yet.
    Awaited(Name),
    Extended(Arc<ExtendedClaim>),
}

impl PodClaim {
    pub fn claim_name(&self) -> Option<&Name> {
        match self {
            PodClaim::Named(name) | PodClaim::Generated(name) => Some(name),
            PodClaim::Awaited(_) => None,
            PodClaim::Extended(extended) => Some(&extended.claim.key.name),
        }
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
    /// The conditions that drivers report as true.
    pub true_conditions: Vec<(DeviceId, Name)>,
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

    /// A binding condition of its devices that is not true yet, or as the error which failure condition is.
    pub fn awaited_condition(&self) -> Result<Option<&Name>, String> {
        let devices = || self.allocation.iter().flat_map(|allocation| &allocation.devices);
        let is_true = |allocated: &Allocated, name: &Name| {
            self.true_conditions.iter().any(|(device, other)| *device == allocated.device && other == name)
        };
        match devices().find_map(|it| it.conditions.failed.iter().find(|name| is_true(it, name))) {
            Some(failure) => {
                Err(format!("a device of resourceclaim \"{}\" reports {failure}", self.key.name))
            }
            None => Ok(devices().find_map(|it| it.conditions.ready.iter().find(|name| !is_true(it, name)))),
        }
    }

    /// The request or subrequest of this name.
    pub fn request(&self, name: &str) -> Option<&Request> {
        self.requests.iter().flatten().find(|request| request.name == name)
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
    /// Thousandths of each device's capacities, by names that may lack their domain.
    pub capacity: Vec<(Name, Amount)>,
    /// It may have devices that are in use, and takes them from nobody.
    pub admin_access: bool,
    pub tolerations: Vec<Toleration>,
    pub written_tolerations: Option<Opaque>,
}

impl Request {
    pub fn memory(&self) -> Option<Amount> {
        self.capacity.iter().find(|(name, _)| qualify(name, "").1 == MEMORY).map(|&(_, amount)| amount)
    }

    pub fn tolerates(&self, taint: &Taint) -> bool {
        self.tolerations.iter().any(|toleration| toleration.tolerates(taint))
    }

    /// Whether a constraint's or a configuration's list of requests covers this one.
    pub fn is_among(&self, names: &[Name]) -> bool {
        let parent = self.name.split('/').next();
        names.is_empty() || names.iter().any(|name| *name == self.name || Some(name.as_str()) == parent)
    }
}

/// The devices of these requests all have the attribute.
#[derive(Clone, Debug, PartialEq)]
pub struct Constraint {
    pub requests: Vec<Name>,
    pub attribute: QualifiedName,
    /// Whether each has a value of its own, and not all the same.
    pub is_distinct: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub from_class: bool,
    pub requests: Vec<Name>,
    pub opaque: Opaque,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Allocation {
    pub devices: Vec<Allocated>,
    pub config: Vec<Config>,
    /// By request. The controller that evicts pods for a device's taint reads them only from the allocation.
    pub tolerations: BTreeMap<Name, Opaque>,
    pub node_selector: Option<NodeSelector>,
}

/// A device, or a share of one, that meets a request.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Allocated {
    pub request: Name,
    pub device: DeviceId,
    pub share: Option<Arc<Share>>,
    pub admin_access: bool,
    pub conditions: BindingConditions,
}

#[derive(Debug, PartialEq)]
pub struct Share {
    /// A UID.
    pub id: Name,
    /// Thousandths, by [`Capacity::name`](super::Capacity::name).
    pub consumed: BTreeMap<Name, Amount>,
}

impl Allocation {
    /// Without those that it only has admin access to.
    pub fn held(&self) -> impl Iterator<Item = &Allocated> {
        self.devices.iter().filter(|allocated| !allocated.admin_access)
    }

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
