//! The devices that drivers publish, their classes, and the rules that taint them.

use std::{collections::BTreeMap, fmt};

use super::{Opaque, QualifiedName, Request, qualify};
use crate::{
    Time,
    model::{Amount, MEMORY, Name, NodeSelector, Quantity, Taint},
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Class {
    /// CEL expressions.
    pub selectors: Vec<Name>,
    pub config: Vec<Opaque>,
    /// The extended resource that its devices stand for (KEP-5004).
    pub extended_resource: Option<Name>,
    pub created: Time,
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
    /// What the pool's devices may consume between them.
    pub counters: Counters,
}

/// Thousandths, by the name of the counter set and that of the counter.
pub type Counters = BTreeMap<(Name, Name), Amount>;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PoolId {
    pub driver: Name,
    pub name: Name,
}

/// The nodes that can use a device.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Reach {
    Node(Name),
    Selected(NodeSelector),
    All,
    /// No nodes are named, or the slice could not be read.
    #[default]
    Unknown,
}

impl Reach {
    /// The node that the device is local to.
    pub fn node(&self) -> Option<&Name> {
        if let Self::Node(name) = self { Some(name) } else { None }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Device {
    pub name: Name,
    pub attributes: BTreeMap<QualifiedName, Attribute>,
    pub capacity: BTreeMap<QualifiedName, Capacity>,
    /// `allowMultipleAllocations`: claims share it, up to its capacity (KEP-5075).
    pub is_shareable: bool,
    /// What it consumes of its pool's counters while it is allocated, as a partition does of its card (KEP-4815).
    pub counters: Counters,
    /// Only those that keep claims off it.
    pub taints: Vec<Taint>,
    /// `None` for that of its slice.
    pub reach: Option<Reach>,
    /// An allocation of it is for one node, though others could reach it.
    pub binds_to_node: bool,
    pub conditions: BindingConditions,
    /// A feature that berth cannot honour. The device is then never allocated.
    pub unsupported: Option<&'static str>,
}

impl Device {
    /// The attribute as a claim's constraint sees it: a list meets no constraint.
    pub fn scalar(&self, name: &QualifiedName) -> Option<&Attribute> {
        self.attributes.get(name).filter(|value| !matches!(value, Attribute::List(_)))
    }

    pub fn shareable_memory(&self) -> Option<Amount> {
        let memory = self.capacity.iter().find(|((_, name), _)| name == MEMORY).filter(|_| self.is_shareable);
        memory.map(|(_, capacity)| capacity.value)
    }

    /// What a request would consume of each capacity, in their order. `None` if the device can never give that.
    pub fn consumption(&self, driver: &str, request: &Request) -> Option<Vec<Amount>> {
        let asked: BTreeMap<_, _> =
            request.capacity.iter().map(|(name, amount)| (qualify(name, driver), *amount)).collect();
        if asked.keys().any(|name| !self.capacity.contains_key(name)) {
            return None;
        }
        self.capacity.iter().map(|(name, capacity)| capacity.consumption(asked.get(name).copied())).collect()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Capacity {
    /// As the slice spells it, which is how an allocation must.
    pub name: Name,
    /// Thousandths, as are the policy's amounts.
    pub value: Amount,
    pub policy: RequestPolicy,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct RequestPolicy {
    pub default: Option<Amount>,
    /// Empty if any value in the range will do.
    pub valid_values: Vec<Amount>,
    pub min: Amount,
    pub max: Option<Amount>,
    pub step: Option<Amount>,
}

impl Capacity {
    /// Rounds a request up to a valid amount. A request that leaves the capacity out gets the default, or all of it.
    fn consumption(&self, asked: Option<Amount>) -> Option<Amount> {
        let RequestPolicy { default, ref valid_values, min, max, step } = self.policy;
        let amount = match (asked, step.filter(|&step| step > 0)) {
            (None, _) => default.unwrap_or(self.value),
            (Some(asked), _) if !valid_values.is_empty() => {
                valid_values.iter().copied().filter(|&it| it >= asked).min()?
            }
            (Some(asked), Some(step)) if asked > min => min + (asked - min + step - 1) / step * step,
            (Some(asked), _) => asked.max(min),
        };
        (amount <= self.value && max.is_none_or(|max| amount <= max)).then_some(amount.max(0))
    }

    pub fn quantity(&self) -> Quantity {
        Quantity::from_millis(self.value)
    }
}

/// What a driver reports while it prepares a device, which a bind has to wait for (KEP-5007).
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct BindingConditions {
    /// All must be true.
    pub ready: Vec<Name>,
    pub failed: Vec<Name>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Attribute {
    Int(i64),
    Bool(bool),
    String(Name),
    Version(Name),
    List(Vec<Attribute>),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct DeviceId {
    pub pool: PoolId,
    pub name: Name,
}

impl fmt::Display for DeviceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{}", self.pool.driver, self.pool.name, self.name)
    }
}

/// A DeviceTaintRule (KEP-5055). It taints the devices that have all the names which it gives.
#[derive(Clone, Debug, PartialEq)]
pub struct TaintRule {
    pub driver: Option<Name>,
    pub pool: Option<Name>,
    pub device: Option<Name>,
    pub taint: Taint,
}

impl TaintRule {
    pub fn selects(&self, pool: &PoolId, device: &Name) -> bool {
        let names = [(&self.driver, &pool.driver), (&self.pool, &pool.name), (&self.device, device)];
        names.into_iter().all(|(wanted, name)| wanted.as_ref().is_none_or(|wanted| wanted == name))
    }
}
