//! Which residents and nominees name each ResourceClaim, and which allocations no resident uses.

use std::collections::BTreeSet;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    model::Key,
    snapshot::{Delta, NodeId, PodId, Snapshot, list},
};

#[derive(Default)]
pub struct ClaimUsers {
    by_claim: FxHashMap<Key, FxHashSet<PodId>>,
    /// The claims that are allocated, and that no resident names.
    unused: FxHashSet<Key>,
}

impl Snapshot {
    /// The residents and nominees that name a claim, in no particular order.
    pub(crate) fn users_of_claim(&self, key: &Key) -> impl Iterator<Item = PodId> + use<'_> {
        self.devices.users.by_claim.get(key).into_iter().flatten().copied()
    }

    /// The nodes that can reach a device which is allocated, and which no resident uses.
    pub(crate) fn nodes_with_unused_devices(&self) -> BTreeSet<NodeId> {
        let devices = &self.devices;
        let allocations =
            devices.users.unused.iter().filter_map(|key| devices.claims.get(key)?.allocation.as_ref());
        let mut nodes = BTreeSet::new();
        for device in allocations.flat_map(|it| it.held()).filter_map(|it| devices.inventory.find(&it.device))
        {
            let Some(name) = device.reach().node() else { return self.node_ids().iter().copied().collect() };
            nodes.extend(self.node_named(name).map(|state| state.id));
        }
        nodes
    }

    /// Enters a pod that has a place, or takes it out.
    pub(in crate::snapshot) fn count_claim_user(&mut self, id: PodId, delta: Delta) {
        for key in Vec::from_iter(self.pod(id).pod.device_claim_keys()) {
            list(&mut self.devices.users.by_claim, &key, id, delta);
            self.list_if_unused(key);
        }
    }

    /// Call it after each change to a claim or its reservations, which changes what its pods use and would lose.
    pub(in crate::snapshot) fn claim_changed(&mut self, key: &Key) {
        self.recharge_claim(key);
        self.list_if_unused(key.clone());
        let users = self.devices.users.by_claim.get(key).into_iter().flatten();
        users.filter_map(|&id| self.pods[id].place.node()).for_each(|node| self.changes.record(node));
    }

    fn list_if_unused(&mut self, key: Key) {
        let is_unused = self.devices.claims.get(&key).is_some_and(|claim| claim.allocation.is_some())
            && self.users_of_claim(&key).all(|id| self.pod(id).place.resident_on().is_none());
        let unused = &mut self.devices.users.unused;
        _ = if is_unused { unused.insert(key) } else { unused.remove(&key) };
    }
}
