//! Dynamic resource allocation (KEP-4381): finds devices for a claim. The rules for pods are in `filter/devices.rs`.
//!
//! Against the devices that one node can reach, each request of a [`PendingClaim`] becomes a [`Demand`], and
//! [`search`] meets each with a [`DeviceResult`].

mod allocator;
mod pending_claim;
mod shared_search;

pub use self::{
    allocator::{Demand, DeviceResult, MAX_STEPS, Supplies, search},
    pending_claim::PendingClaim,
    shared_search::can_meet,
};
