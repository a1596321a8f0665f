//! The devices that drivers publish, indexed by the nodes that can use them.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    cel::Verdicts,
    model::{
        Name, Node,
        devices::{Device, DeviceId, PoolId, Reach, Slice},
    },
};

#[derive(Default)]
pub struct Inventory {
    /// Each slice with the selectors' results on each device, which are dropped when the slice changes.
    slices: BTreeMap<Name, (Slice, Vec<Verdicts>)>,
    /// Slices by their node, or under the empty name if they belong to no single one.
    by_node: FxHashMap<Name, BTreeSet<Name>>,
    pools: FxHashMap<PoolId, Pool>,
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
pub struct AvailableDevice<'a> {
    pub slice: &'a Slice,
    pub device: &'a Device,
    pub verdicts: &'a Verdicts,
}

impl AvailableDevice<'_> {
    pub fn id(&self) -> DeviceId {
        DeviceId { pool: self.slice.pool.clone(), name: self.device.name.clone() }
    }

    /// Whether other nodes can reach it too.
    pub fn is_network_attached(&self) -> bool {
        !matches!(self.slice.reach, Reach::Node(_))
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

    pub fn has_network_attached(&self) -> bool {
        self.by_node.contains_key("")
    }

    /// The driver of each device of a node, or of those that belong to no single node if the name is empty.
    pub fn drivers_of_devices_on(&self, node: &str) -> impl Iterator<Item = &Name> {
        let slices =
            self.by_node.get(node).into_iter().flatten().filter_map(|name| Some(&self.slices.get(name)?.0));
        let is_current =
            |slice: &&Slice| self.pools.get(&slice.pool).is_some_and(|it| it.generation == slice.generation);
        slices.filter(is_current).flat_map(|slice| slice.devices.iter().map(|_| &slice.pool.driver))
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
        let node_name = node_name(&slice);
        if self.by_node.get_mut(&node_name).is_some_and(|names| names.remove(name) && names.is_empty()) {
            self.by_node.remove(&node_name);
        }
        self.edit_pool(slice.pool, |slices| slices.remove(name));
    }

    fn insert(&mut self, name: &Name, slice: Slice) {
        self.by_node.entry(node_name(&slice)).or_default().insert(name.clone());
        let pool = slice.pool.clone();
        let verdicts = slice.devices.iter().map(|_| Verdicts::default()).collect();
        self.slices.insert(name.clone(), (slice, verdicts));
        self.edit_pool(pool, |slices| slices.insert(name.clone()));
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
        for (slice, verdicts) in names.filter_map(|name| self.slices.get(name)) {
            let reaches = match &slice.reach {
                Reach::Node(_) | Reach::All => true,
                Reach::Selected(selector) => selector.matches(node),
                Reach::Unknown => false,
            };
            match self.pools.get(&slice.pool).filter(|pool| reaches && pool.generation == slice.generation) {
                Some(pool) if pool.complete => available.devices.extend(
                    slice.devices.iter().zip(verdicts).map(|(device, verdicts)| AvailableDevice {
                        slice,
                        device,
                        verdicts,
                    }),
                ),
                Some(_) => available.partial = true,
                None => {}
            }
        }
        available
    }
}

/// The slice's key in `by_node`.
fn node_name(slice: &Slice) -> Name {
    if let Reach::Node(name) = &slice.reach { name.clone() } else { Name::default() }
}
