//! The GPUs that DRA offers on a node, and what a pod's claims ask of them, as packing and the reports count both.

use std::collections::BTreeSet;

use super::{AvailableDevice, is_accelerator};
use crate::{
    model::{
        Amount, Name, Pod,
        devices::{Allocation, Request},
    },
    snapshot::Snapshot,
};

/// Millionths of a card.
pub type Part = i64;
pub const WHOLE: Part = 1_000_000;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cards {
    pub driver: Name,
    /// The memory of one, if claims can have a share of that. A node's cards are taken to be alike.
    pub memory: Option<i64>,
    /// What is left of each, the fullest first. The partitions of one counter set are one card.
    pub left: Vec<Part>,
}

/// Of every driver.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DeviceCount {
    pub all: usize,
    pub free: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClaimedGpus {
    pub count: usize,
    /// Of each card. `None` for all of it.
    pub memory: Option<i64>,
}

impl ClaimedGpus {
    /// How much it takes of each of its cards, if they have this much `memory` to share.
    pub fn part(self, memory: Option<i64>) -> Part {
        let shared = self.memory.zip(memory.filter(|&all| all > 0));
        shared.map_or(WHOLE, |(asked, all)| {
            (i128::from(asked) * i128::from(WHOLE) / i128::from(all)).clamp(1, 2 * i128::from(WHOLE)) as Part
        })
    }
}

impl Snapshot {
    /// By each request's first choice. The size of a MIG partition is in its selector, so that is left out.
    pub fn claimed_gpus(&self, pod: &Pod) -> Option<ClaimedGpus> {
        let requests =
            self.claims_of(pod).flat_map(|claim| &claim.requests).filter_map(|choices| choices.first());
        let is_for_cards =
            |it: &&Request| is_accelerator(&it.class) && !it.class.starts_with("mig") && !it.admin_access;
        let each = requests.filter(is_for_cards).filter_map(|request| {
            Some(ClaimedGpus { count: request.count?.min(1024), memory: request.memory().map(bytes) })
        });
        each.reduce(|a, b| ClaimedGpus {
            count: a.count + b.count,
            memory: a.memory.zip(b.memory).map(|(a, b)| a.max(b)),
        })
    }

    /// Call it after each change to who holds these devices.
    pub(crate) fn recount_cards_of(&mut self, allocation: Option<&Allocation>) {
        let devices = allocation
            .into_iter()
            .flat_map(Allocation::held)
            .filter_map(|it| self.devices.inventory.find(&it.device));
        let nodes: BTreeSet<_> = devices.filter_map(|it| it.reach().node().cloned()).collect();
        nodes.iter().for_each(|node| self.recount_cards(node));
    }

    /// Call it after each change to the node's slices.
    pub(crate) fn recount_cards(&mut self, node: &str) {
        let Some(state) = self.node_named(node) else { return };
        let (id, mut available) = (state.id, self.devices.inventory.available(&state.node).devices);
        let is_countable = available.iter().all(|it| !it.device.is_shareable && !it.is_network_attached());
        let count = |free| DeviceCount { all: available.len(), free };
        let devices = is_countable.then(|| count(self.devices.supply(&available, |_| true).unheld()));
        let mut sets = BTreeSet::new();
        available.retain(|it @ &AvailableDevice { slice, device, .. }| {
            let set = device.counters.first_key_value().map(|((set, _), _)| (&slice.pool, set));
            is_accelerator(&slice.pool.driver)
                && !it.is_network_attached()
                && set.is_none_or(|set| sets.insert(set))
        });
        let supply = self.devices.supply(&available, |_| true);
        let mut left: Vec<_> =
            (0..available.len()).map(|index| supply.card_left(index, &self.devices)).collect();
        left.sort_unstable();
        let memory = available.iter().find_map(|it| it.device.shareable_memory()).map(bytes);
        let cards = Cards {
            driver: available.first().map(|it| it.slice.pool.driver.clone()).unwrap_or_default(),
            memory,
            left,
        };
        (self.nodes[id].cards, self.nodes[id].devices) = (cards, devices);
        self.changes.record(id);
    }
}

fn bytes(thousandths: Amount) -> i64 {
    (thousandths / 1000).try_into().unwrap_or(i64::MAX)
}
