//! What the claims leave of some devices: which are free, how much of each shared one, and how much of each counter.

use std::collections::BTreeMap;

use super::{AvailableDevice, Devices, Part, WHOLE};
use crate::model::{
    Amount, Key,
    devices::{Counters, PoolId},
};

pub struct Supply<'a> {
    pub available: &'a [AvailableDevice<'a>],
    /// In the order of `available`.
    left: Vec<Left>,
    /// For the pools that have any.
    counters: BTreeMap<&'a PoolId, Counters>,
}

enum Left {
    All,
    /// Of each capacity of a device that has shares allocated.
    Part(Vec<Amount>),
    Nothing,
}

/// One of the available devices, and what a request consumes of each of its capacities if it is shareable.
#[derive(Clone)]
pub struct Draw {
    pub device: usize,
    pub consumed: Vec<Amount>,
}

impl Devices {
    /// What is left if only the claims that `stay` keep their devices.
    pub fn supply<'a>(
        &'a self,
        available: &'a [AvailableDevice<'a>],
        stays: impl Fn(&Key) -> bool,
    ) -> Supply<'a> {
        let mut counters = BTreeMap::new();
        for pool in available.iter().filter(|it| !it.device.counters.is_empty()).map(|it| &it.slice.pool) {
            counters.entry(pool).or_insert_with(|| self.counters_left(pool, &stays));
        }
        Supply { available, left: available.iter().map(|it| self.left_of(it, &stays)).collect(), counters }
    }

    fn left_of(&self, available: &AvailableDevice, stays: impl Fn(&Key) -> bool) -> Left {
        let capacities = || available.device.capacity.values();
        let mut left: Option<Vec<_>> = None;
        for holder in self.claims.holders(&available.id()).filter(|holder| stays(&holder.claim)) {
            let Some(share) = holder.share.as_ref().filter(|_| available.device.is_shareable) else {
                return Left::Nothing;
            };
            let left = left.get_or_insert_with(|| capacities().map(|it| it.value).collect());
            for (left, capacity) in left.iter_mut().zip(capacities()) {
                *left -= share.consumed.get(&capacity.name).unwrap_or(&0);
            }
        }
        left.map_or(Left::All, Left::Part)
    }

    /// The devices that the node cannot reach consume counters too.
    fn counters_left(&self, pool: &PoolId, stays: impl Fn(&Key) -> bool) -> Counters {
        let mut left: Counters =
            self.inventory.slices_of(pool).flat_map(|(slice, _)| slice.counters.clone()).collect();
        let is_in_use =
            |it: &AvailableDevice| self.claims.holders(&it.id()).any(|holder| stays(&holder.claim));
        for (name, amount) in
            self.inventory.devices_of(pool).filter(is_in_use).flat_map(|it| &it.device.counters)
        {
            *left.entry(name.clone()).or_default() -= amount;
        }
        left
    }
}

impl Supply<'_> {
    /// How many of the devices no claim has any of.
    pub fn unheld(&self) -> usize {
        self.left.iter().filter(|left| matches!(left, Left::All)).count()
    }

    /// Whether there is enough for the `draw` after the `earlier` ones.
    pub fn admits<'d>(&self, draw: &Draw, earlier: impl Iterator<Item = &'d Draw> + Clone) -> bool {
        let device = self.available[draw.device].device;
        let on_same = earlier.clone().filter(|other| other.device == draw.device);
        let is_drawn_on = on_same.clone().next().is_some();
        let has_capacity = match self.left[draw.device] {
            Left::Nothing => false,
            _ if !device.is_shareable => !is_drawn_on,
            _ => self.capacity_left(draw.device).zip(&draw.consumed).enumerate().all(
                |(index, (left, amount))| {
                    *amount == 0
                        || amount + on_same.clone().map(|other| other.consumed[index]).sum::<Amount>() <= left
                },
            ),
        };
        has_capacity && (is_drawn_on || device.counters.is_empty() || self.has_counters(draw.device, earlier))
    }

    /// A device consumes its counters once, however many share it.
    fn has_counters<'d>(&self, index: usize, earlier: impl Iterator<Item = &'d Draw>) -> bool {
        let AvailableDevice { slice, device, .. } = self.available[index];
        let is_unused = |&index: &usize| matches!(self.left[index], Left::All);
        let mut others: Vec<_> = earlier.map(|draw| draw.device).filter(is_unused).collect();
        others.retain(|&other| self.available[other].slice.pool == slice.pool);
        others.sort_unstable();
        others.dedup();
        !is_unused(&index)
            || device.counters.iter().all(|(name, amount)| {
                let drawn: Amount =
                    others.iter().filter_map(|&it| self.available[it].device.counters.get(name)).sum();
                self.counters[&slice.pool].get(name).is_some_and(|left| amount + drawn <= *left)
            })
    }

    fn capacity_left(&self, index: usize) -> impl Iterator<Item = Amount> {
        self.available[index].device.capacity.values().enumerate().map(
            move |(position, capacity)| match &self.left[index] {
                Left::All => capacity.value,
                Left::Part(left) => left[position],
                Left::Nothing => 0,
            },
        )
    }

    /// How much is left of the device, or of the card that it is a partition of.
    pub fn card_left(&self, index: usize, devices: &Devices) -> Part {
        let AvailableDevice { slice, device, .. } = self.available[index];
        let part = match (device.counters.first_key_value(), &self.left[index]) {
            (Some(((set, _), _)), _) => {
                devices.inventory.part_of_set(&slice.pool, set, &self.counters[&slice.pool])
            }
            (None, Left::All) => 1.0,
            (None, Left::Nothing) => 0.0,
            (None, Left::Part(left)) => {
                let sizes = left.iter().zip(device.capacity.values()).filter(|(_, all)| all.value > 0);
                sizes.map(|(&left, all)| left.max(0) as f64 / all.value as f64).fold(1.0, f64::min)
            }
        };
        (part * WHOLE as f64).round() as Part
    }
}
