//! Dynamic resource allocation: the devices that exist, who holds them, and how to find some for a
//! claim. The rules for pods are in `filter/devices.rs`.
//!
//! A claim without devices is an `Order`, and each device that a node can reach is an `Offer`. Against one
//! node's offers, each request of an order becomes a `Demand`, and `search` meets each with a `Pick`. The
//! picks are kept as a `Reservation` until they have been written to the claim.

mod cel;
mod claims;
mod compile;
mod inventory;
mod model;
mod order;
mod search;

use std::collections::BTreeMap;

pub use self::model::*;
use self::{cel::Interpreter, claims::Claims, inventory::Inventory};
pub(crate) use self::{
    claims::Reservation,
    inventory::{Offer, Offers},
    order::Order,
    search::{Demand, OutOfSteps, Pick, search},
};
use crate::model::Name;

#[derive(Default)]
pub(crate) struct Devices {
    pub classes: BTreeMap<Name, Class>,
    pub inventory: Inventory,
    pub claims: Claims,
    interpreter: Interpreter,
}
