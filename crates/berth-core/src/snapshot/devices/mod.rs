//! Dynamic resource allocation: the [`inventory`] of devices, the [`claims`] that hold them, and the [`supply`] that is left.

mod cards;
mod claims;
mod extended;
mod inventory;
mod supply;
mod users;
mod writes;

use std::{cell::RefCell, collections::BTreeMap};

use rustc_hash::FxHashMap;

pub use self::{
    cards::{Cards, ClaimedGpus, DeviceCount, Part, WHOLE},
    claims::Reservation,
    inventory::{AvailableDevice, AvailableDevices},
    supply::{Draw, Supply},
};
use crate::{
    cel::Interpreter,
    model::{
        Kind, Name, Taint,
        devices::{Allocated, Class, ResourceClaim, TaintRule},
    },
    work_budget::OutOfSteps,
};

/// DRA has no field that says what kind of device a driver or a class offers, so their names have to tell.
const ACCELERATORS: [&str; 8] = ["gpu", "mig", "tpu", "npu", "neuron", "gaudi", "ascend", "accelerator"];

pub fn is_accelerator(name: &str) -> bool {
    name.split(['.', '-']).any(|word| ACCELERATORS.contains(&word))
}

#[derive(Default)]
pub struct Devices {
    pub classes: BTreeMap<Name, Class>,
    /// The class that serves each extended resource.
    pub served: BTreeMap<Name, Name>,
    pub taint_rules: BTreeMap<(Kind, Name), TaintRule>,
    pub inventory: inventory::Inventory,
    pub claims: claims::Claims,
    users: users::ClaimUsers,
    pub interpreter: Interpreter,
    pub searches: RefCell<PastSearches>,
}

/// The answers of the longer device searches, which nodes with like devices share.
#[derive(Default)]
pub struct PastSearches {
    /// Whether a search succeeded, by all that it read.
    pub answers: FxHashMap<Vec<u32>, Result<bool, OutOfSteps>>,
    /// The total length of the keys.
    pub size: usize,
}

impl Devices {
    /// The driver's own, and those of the rules.
    pub fn taints<'a>(
        &'a self,
        &AvailableDevice { slice, device, .. }: &AvailableDevice<'a>,
    ) -> impl Iterator<Item = &'a Taint> + use<'a> {
        let rules = self.taint_rules.values().filter(|rule| rule.selects(&slice.pool, &device.name));
        device.taints.iter().chain(rules.map(|rule| &rule.taint))
    }

    /// The taints of one of a claim's devices that its request does not tolerate.
    pub fn untolerated<'a>(
        &'a self,
        claim: &'a ResourceClaim,
        allocated: &'a Allocated,
    ) -> impl Iterator<Item = &'a Taint> {
        let taints = self.inventory.find(&allocated.device).into_iter().flat_map(|it| self.taints(&it));
        taints
            .filter(|taint| claim.request(&allocated.request).is_none_or(|request| !request.tolerates(taint)))
    }
}
