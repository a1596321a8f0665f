//! The devices that drivers publish, indexed by the nodes that can use them.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    cel::Verdicts,
    model::{
        Amount, Name, Node,
        devices::{Counters, Device, DeviceId, PoolId, Reach, Slice},
    },
    snapshot::Delta,
};

#[derive(Default)]
pub struct Inventory {
    /// Each slice with the selectors' results on each device, which are dropped when the slice changes.
    slices: BTreeMap<Name, (Slice, Vec<Verdicts>)>,
    /// Slices by their node, or under the empty name if they belong to no single one.
    by_node: FxHashMap<Name, BTreeSet<Name>>,
    pools: FxHashMap<PoolId, Pool>,
    /// How many shareable devices have each amount of memory.
    shareable_memories: BTreeMap<Amount, isize>,
}

#[derive(Default)]
struct Pool {
    slices: BTreeSet<Name>,
    /// The newest generation. Slices of older generations no longer count.
    generation: i64,
    /// All the slices of that generation are there, and no two devices have one name.
    complete: bool,
}

/// A device that a node can reach.
#[derive(Clone, Copy)]
pub struct AvailableDevice<'a> {
    pub slice: &'a Slice,
    pub device: &'a Device,
    pub verdicts: &'a Verdicts,
}

impl<'a> AvailableDevice<'a> {
    pub fn id(&self) -> DeviceId {
        DeviceId { pool: self.slice.pool.clone(), name: self.device.name.clone() }
    }

    /// Whether other nodes can reach it too.
    pub fn is_network_attached(&self) -> bool {
        self.reach().node().is_none()
    }

    pub fn reach(&self) -> &'a Reach {
        self.device.reach.as_ref().unwrap_or(&self.slice.reach)
    }
}

pub struct AvailableDevices<'a> {
    pub devices: Vec<AvailableDevice<'a>>,
    /// Whether a pool was left out for being incomplete, so that "all devices" is unknown.
    pub partial: bool,
}

impl Inventory {
    pub fn names(&self) -> impl Iterator<Item = &Name> {
        self.slices.keys()
    }

    pub fn is_empty(&self) -> bool {
        self.slices.is_empty()
    }

    /// The nodes that have devices of a slice's pool. One slice decides whether all the others of its pool count.
    pub fn nodes_of(&self, slice: &Name) -> BTreeSet<Name> {
        let pool = self.slices.get(slice).and_then(|(slice, _)| self.pools.get(&slice.pool));
        let slices = pool.into_iter().flat_map(|pool| &pool.slices).filter_map(|name| self.slices.get(name));
        let reaches = slices.flat_map(|entry| devices_in(entry).map(|it| it.reach()).chain([&entry.0.reach]));
        reaches.filter_map(Reach::node).cloned().collect()
    }

    /// Whether the slice belongs to no single node.
    pub fn is_network_attached(&self, slice: &Name) -> bool {
        self.by_node.get("").is_some_and(|slices| slices.contains(slice))
    }

    pub fn has_network_attached(&self) -> bool {
        self.by_node.contains_key("")
    }

    /// The driver of each device that belongs to no single node.
    pub fn drivers_of_network_attached(&self) -> impl Iterator<Item = &Name> {
        let slices = self.by_node.get("").into_iter().flatten().filter_map(|name| self.slices.get(name));
        let current = slices.filter(|(slice, _)| {
            self.pools.get(&slice.pool).is_some_and(|it| it.generation == slice.generation)
        });
        current
            .flat_map(devices_in)
            .filter(AvailableDevice::is_network_attached)
            .map(|it| &it.slice.pool.driver)
    }

    /// The most that a request for this much memory would take of any shareable device, from 0 to 1.
    pub fn largest_part(&self, memory: Amount) -> f64 {
        self.shareable_memories
            .range(memory.max(1)..)
            .next()
            .map_or(1.0, |(&all, _)| memory as f64 / all as f64)
    }

    /// Those of the pool's newest generation.
    pub(super) fn slices_of(&self, pool: &PoolId) -> impl Iterator<Item = &(Slice, Vec<Verdicts>)> + use<'_> {
        self.pools.get(pool).into_iter().flat_map(|pool| {
            let slices = pool.slices.iter().filter_map(|name| self.slices.get(name));
            slices.filter(|(slice, _)| slice.generation == pool.generation)
        })
    }

    pub(super) fn devices_of(&self, pool: &PoolId) -> impl Iterator<Item = AvailableDevice<'_>> + use<'_> {
        self.slices_of(pool).flat_map(devices_in)
    }

    pub fn find(&self, id: &DeviceId) -> Option<AvailableDevice<'_>> {
        self.devices_of(&id.pool).find(|it| it.device.name == id.name)
    }

    /// The part of a counter set that these amounts are, from 0 to 1. It goes by the counter `memory`, or else by the mean.
    pub fn part_of_set(&self, pool: &PoolId, set: &Name, amounts: &Counters) -> f64 {
        let counters = self.slices_of(pool).flat_map(|(slice, _)| &slice.counters);
        let (mut sum, mut count) = (0.0, 0.0);
        for (name, &total) in counters.filter(|((other, _), total)| other == set && **total > 0) {
            let part = (amounts.get(name).copied().unwrap_or(0) as f64 / total as f64).clamp(0.0, 1.0);
            if name.1 == "memory" {
                return part;
            }
            (sum, count) = (sum + part, count + 1.0);
        }
        sum / f64::max(count, 1.0)
    }

    /// Returns whether anything has changed.
    pub fn set(&mut self, name: &Name, slice: Option<Slice>) -> bool {
        if self.slices.get(name).map(|(known, _)| known) == slice.as_ref() {
            return false;
        }
        self.remove(name);
        if let Some(slice) = slice {
            self.insert(name, slice);
        }
        true
    }

    fn remove(&mut self, name: &Name) {
        let Some((slice, _)) = self.slices.remove(name) else { return };
        self.count_memories(&slice, Delta::Remove);
        let node_name = node_name(&slice);
        if self.by_node.get_mut(&node_name).is_some_and(|names| names.remove(name) && names.is_empty()) {
            self.by_node.remove(&node_name);
        }
        self.edit_pool(slice.pool, |slices| slices.remove(name));
    }

    fn insert(&mut self, name: &Name, slice: Slice) {
        self.by_node.entry(node_name(&slice)).or_default().insert(name.clone());
        self.count_memories(&slice, Delta::Add);
        let pool = slice.pool.clone();
        let verdicts = slice.devices.iter().map(|_| Verdicts::default()).collect();
        self.slices.insert(name.clone(), (slice, verdicts));
        self.edit_pool(pool, |slices| slices.insert(name.clone()));
    }

    fn count_memories(&mut self, slice: &Slice, delta: Delta) {
        for memory in slice.devices.iter().filter_map(Device::shareable_memory) {
            *self.shareable_memories.entry(memory).or_default() += delta as isize;
        }
        self.shareable_memories.retain(|_, devices| *devices > 0);
    }

    /// Changes which slices a pool has, and works out the rest of it again.
    fn edit_pool(&mut self, id: PoolId, edit: impl FnOnce(&mut BTreeSet<Name>) -> bool) {
        let mut names = self.pools.remove(&id).unwrap_or_default().slices;
        edit(&mut names);
        let slices = names.iter().filter_map(|name| Some(&self.slices.get(name)?.0));
        let Some(generation) = slices.clone().map(|slice| slice.generation).max() else { return };
        let current: Vec<_> = slices.filter(|slice| slice.generation == generation).collect();
        let mut seen = FxHashSet::default();
        let complete = current.iter().all(|slice| slice.slice_count == current.len())
            && current.iter().flat_map(|slice| &slice.devices).all(|device| seen.insert(&device.name));
        self.pools.insert(id, Pool { slices: names, generation, complete });
    }

    /// The node's own devices come first.
    pub fn available(&self, node: &Node) -> AvailableDevices<'_> {
        let names = [node.name.as_str(), ""]
            .into_iter()
            .filter_map(|node_name| self.by_node.get(node_name))
            .flatten();
        let mut available = AvailableDevices { devices: Vec::new(), partial: false };
        let reaches = |reach: &Reach| match reach {
            Reach::Node(name) => *name == node.name,
            Reach::Selected(selector) => selector.matches(node),
            Reach::All => true,
            Reach::Unknown => false,
        };
        for entry @ (slice, _) in names.filter_map(|name| self.slices.get(name)) {
            match self
                .pools
                .get(&slice.pool)
                .filter(|pool| pool.generation == slice.generation && reaches(&slice.reach))
            {
                Some(pool) if pool.complete => available
                    .devices
                    .extend(devices_in(entry).filter(|it| it.device.reach.as_ref().is_none_or(reaches))),
                Some(_) => available.partial = true,
                None => {}
            }
        }
        available
    }
}

fn devices_in((slice, verdicts): &(Slice, Vec<Verdicts>)) -> impl Iterator<Item = AvailableDevice<'_>> {
    slice.devices.iter().zip(verdicts).map(move |(device, verdicts)| AvailableDevice {
        slice,
        device,
        verdicts,
    })
}

/// The slice's key in `by_node`.
fn node_name(slice: &Slice) -> Name {
    slice.reach.node().cloned().unwrap_or_default()
}
