//! What a node offers to pods, and whether a new node can stand in for an old one.

use std::collections::BTreeMap;

use berth_core::model::{CPU, MEMORY, Resources};
use serde::{Deserialize, Serialize};

/// A new image may reserve a little more CPU and memory for the system.
const TOLERATED_PERCENT: u64 = 5;

/// Allocatable CPU, memory and extended resources, and the number of devices of each DRA driver.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Offer(pub BTreeMap<String, u64>);

impl Offer {
    pub fn of(allocatable: &Resources) -> Self {
        let counts = |name: &str| matches!(name, CPU | MEMORY) || name.contains('/');
        let amounts = allocatable.iter().filter(|(name, _)| counts(name));
        Self(amounts.map(|(name, amount)| (name.into(), amount.try_into().unwrap_or(0))).collect())
    }

    pub fn add_devices(&mut self, driver: &str, devices: usize) {
        *self.0.entry(format!("devices of {driver}")).or_default() += devices as u64;
    }

    pub fn covers(&self, old: &Self) -> bool {
        self.shortfalls(old).next().is_none()
    }

    /// Each resource of which this offer has less than the old one, in words.
    pub fn shortfalls(&self, old: &Self) -> impl Iterator<Item = String> {
        old.0.iter().filter_map(|(name, &wanted)| {
            let offered = self.0.get(name).copied().unwrap_or(0);
            let (tolerated, unit, suffix) = match name.as_str() {
                CPU => (wanted / 100 * TOLERATED_PERCENT, 1, "m"),
                MEMORY => (wanted / 100 * TOLERATED_PERCENT, 1 << 20, "Mi"),
                _ => (0, 1, ""),
            };
            (offered < wanted - tolerated)
                .then(|| format!("{name}: {}{suffix} of {}{suffix}", offered / unit, wanted / unit))
        })
    }
}
