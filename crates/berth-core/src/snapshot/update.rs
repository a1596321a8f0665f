//! The changes to a snapshot, each of which keeps everything that is derived in step.

use std::sync::Arc;

use super::{
    Delta, NodeId, NodeState, PendingEviction, Place, PodId, PodState, SERVICE, Snapshot, transaction::Undo,
};
use crate::{
    Time,
    model::{
        Footprint, Key, Kind, LabelSelector, Labels, Name, Node, Pdb, Pod, Shape,
        devices::{ResourceClaim, Slice},
    },
};

impl Snapshot {
    /// Returns the node's index, and what it was before if it existed.
    pub(crate) fn set_node(&mut self, node: Node) -> (NodeId, Option<Node>) {
        let id = self.slot(&node.name);
        if let Err(position) = self.position(&node.name) {
            self.order.insert(position, id);
        }
        self.changes.record(id);
        let state = &mut self.nodes[id];
        self.topology.replace(state.exists.then_some(&state.node), Some(&node));
        let before = std::mem::replace(&mut state.node, node);
        let (name, existed) = (&state.node.name, std::mem::replace(&mut state.exists, true));
        self.undo.record(|| {
            if existed { Undo::SetNode(Box::new(before.clone())) } else { Undo::RemoveNode(name.clone()) }
        });
        self.queues.capacity_changed();
        self.recount_allocatable(id);
        if !self.devices.inventory.is_empty() {
            self.recount_cards(&self.nodes[id].node.name.clone());
        }
        if !self.queues.tree.models.is_empty() {
            let pods = [self.nodes[id].residents.as_slice(), &self.nodes[id].nominees].concat();
            pods.into_iter().for_each(|pod| self.recharge_pod(pod));
        }
        (id, existed.then_some(before))
    }

    /// Its pods stay until their own deletions arrive.
    pub(crate) fn remove_node(&mut self, name: &str) {
        let Ok(position) = self.position(name) else { return };
        let id = self.order.remove(position);
        self.nodes[id].exists = false;
        self.queues.capacity_changed();
        self.topology.replace(Some(&self.nodes[id].node), None);
        self.changes.record(id);
        self.release_slot(id);
    }

    /// The index for a node name. Pods can arrive before their node, so it need not exist.
    pub(crate) fn slot(&mut self, name: &Name) -> NodeId {
        *self.node_ids.entry(name.clone()).or_insert_with(|| {
            let entry = self.nodes.vacant_entry();
            let id = entry.key();
            entry.insert(NodeState::absent(id, name.clone()));
            id
        })
    }

    fn release_slot(&mut self, id: NodeId) {
        if self.nodes[id].is_unused() {
            self.node_ids.remove(&self.nodes.remove(id).node.name);
        }
    }

    fn position(&self, name: &str) -> Result<usize, usize> {
        self.order.binary_search_by(|&id| self.nodes[id].node.name.as_str().cmp(name))
    }

    /// False if nothing has changed.
    pub(crate) fn set_namespace(&mut self, name: &Name, labels: Option<Labels>) -> bool {
        if self.namespaces.get(name) == labels.as_ref() {
            return false;
        }
        match labels {
            Some(labels) => self.namespaces.insert(name.clone(), labels),
            None => self.namespaces.remove(name),
        };
        self.forget_queries();
        self.queues.is_outdated |= self.queues.have_selectors();
        true
    }

    /// False if nothing has changed.
    pub(crate) fn set_budget(&mut self, key: Key, budget: Option<Pdb>) -> bool {
        self.budget_index.set(&key, budget.as_ref().and_then(|it| it.selector.as_ref()));
        let has_changed = self.budgets.remove(&key) != budget;
        self.budgets.extend(budget.map(|budget| (key, budget)));
        has_changed
    }

    pub(crate) fn set_selector(&mut self, kind: Kind, key: Key, selector: Option<LabelSelector>) {
        if kind == SERVICE {
            self.service_index.set(&key, selector.as_ref());
        }
        match selector {
            Some(selector) => self.selectors.insert((kind, key), selector),
            None => self.selectors.remove(&(kind, key)),
        };
    }

    /// True if the change frees devices.
    pub(crate) fn set_resource_claim(&mut self, key: &Key, claim: Option<ResourceClaim>) -> bool {
        let allocation = claim.as_ref().and_then(|claim| claim.allocation.clone());
        let before = self.devices.claims.set(key, claim).and_then(|before| before.allocation);
        self.claim_changed(key);
        self.recount_cards_of(allocation.as_deref());
        if before != allocation {
            self.recount_cards_of(before.as_deref());
        }
        before.is_some() && before != allocation
    }

    /// False if nothing has changed.
    pub(crate) fn set_slice(&mut self, name: &Name, slice: Option<Slice>) -> bool {
        let (before, was_shared) =
            (self.devices.inventory.nodes_of(name), self.devices.inventory.is_network_attached(name));
        let has_changed = self.devices.inventory.set(name, slice);
        if has_changed {
            let nodes = &before | &self.devices.inventory.nodes_of(name);
            let reached = match was_shared || self.devices.inventory.is_network_attached(name) {
                true => {
                    self.changes.record_all();
                    self.order.clone()
                }
                false => nodes.iter().filter_map(|node| Some(self.node_named(node)?.id)).collect(),
            };
            for id in reached {
                self.recount_allocatable(id);
                self.recount_cards(&self.nodes[id].node.name.clone());
            }
            self.queues.capacity_changed();
        }
        has_changed
    }

    /// Drops all that is only kept to save work.
    pub(crate) fn forget_caches(&mut self) {
        self.forget_queries();
        self.topology.forget_domains();
    }

    /// Adds a pod that is nowhere yet.
    pub(crate) fn add_pod(&mut self, mut pod: Pod) -> PodId {
        self.shapes.intern(&mut pod.shape);
        self.relations.intern(&mut pod.relations);
        self.count_gpu_shape(&pod.shape, Delta::Add);
        let key = pod.key.clone();
        let id = self.pods.insert_with_key(|id| PodState::new(id, pod));
        self.gang_runs.count_member(id, &self.pods[id].pod, Delta::Add);
        self.pod_ids.insert(key, id);
        self.list_if_guest(id);
        self.list_if_claiming(id);
        self.undo.record(|| Undo::RemovePod(id));
        self.list_if_leaving(id);
        self.recharge_pod(id);
        id
    }

    /// Returns the version that it replaces.
    pub(crate) fn update_pod(&mut self, id: PodId, mut pod: Pod) -> Pod {
        self.shapes.intern(&mut pod.shape);
        self.relations.intern(&mut pod.relations);
        let known = &self.pods[id].pod;
        let known_shape = known.shape.clone();
        let newly_bound = known.node_name.is_none() && pod.node_name.is_some();
        // Most updates are of status alone, and must not make the caches redo the node.
        let recount = !known.schedules_like(&pod) || known.deletion != pod.deletion;
        if known_shape != pod.shape || newly_bound {
            self.count_gpu_shape(&known_shape, Delta::Remove);
            self.count_gpu_shape(&pod.shape, Delta::Add);
        }
        if recount {
            self.count(id, Delta::Remove);
        }
        self.pods[id].size_of_requests = Footprint::of_requests(&pod.shape.requests).size();
        let before = std::mem::replace(&mut self.pods[id].pod, pod);
        self.undo.record(|| Undo::UpdatePod(id, Box::new(before.clone())));
        self.list_if_guest(id);
        self.list_if_leaving(id);
        if newly_bound || before.device_claims != self.pods[id].pod.device_claims {
            self.list_if_claiming(id);
        }
        if before.gang_key() != self.pods[id].pod.gang_key() {
            self.gang_runs.count_member(id, &before, Delta::Remove);
            self.gang_runs.count_member(id, &self.pods[id].pod, Delta::Add);
        } else {
            self.gang_runs.count_state(id, &before, Delta::Remove);
            self.gang_runs.count_state(id, &self.pods[id].pod, Delta::Add);
        }
        if recount {
            self.count(id, Delta::Add);
        } else if !before.is_evicted_like(&self.pods[id].pod) {
            self.record_change(id);
        }
        self.recharge_pod(id);
        before
    }

    pub(crate) fn remove_pod(&mut self, id: PodId) -> Option<PodState> {
        self.get_pod(id)?;
        self.set_place(id, Place::Nowhere);
        let state = self.pods.remove(id)?;
        self.pod_ids.remove(&state.pod.key);
        self.guests.remove(&id);
        self.leaving.remove(&id);
        self.list_if_claiming(id);
        self.count_gpu_shape(&state.pod.shape, Delta::Remove);
        self.gang_runs.count_member(id, &state.pod, Delta::Remove);
        self.recharge_pod(id);
        Some(state)
    }

    /// Returns where the pod was.
    pub(crate) fn set_place(&mut self, id: PodId, place: Place) -> Place {
        let before = self.pods[id].place;
        self.undo.record(|| Undo::SetPlace(id, before));
        if before.counts_as(place) {
            self.pods[id].place = place;
            return before;
        }
        self.count(id, Delta::Remove);
        self.pods[id].place = place;
        self.count(id, Delta::Add);
        self.recharge_pod(id);
        // A transaction will put the pod back, so its node must keep its index.
        if !self.undo.is_open()
            && let Some(node) = before.node()
        {
            self.release_slot(node);
        }
        before
    }

    pub(crate) fn set_eviction(&mut self, id: PodId, eviction: Option<PendingEviction>) {
        let before = std::mem::replace(&mut self.pods[id].eviction, eviction);
        self.undo.record(|| Undo::SetEviction(id, before));
        if eviction.is_none() {
            self.set_held_place(id, None);
        }
        self.list_if_leaving(id);
        self.recharge_pod(id);
        self.record_change(id);
    }

    pub(crate) fn leave_alone(&mut self, id: PodId, until: Time) {
        self.pods[id].left_alone_until = until;
        self.record_change(id);
    }

    /// Logs a resident's node, because the cost of evicting the resident has changed.
    pub(super) fn record_change(&mut self, id: PodId) {
        if let Some(node) = self.pods[id].place.resident_on() {
            self.changes.record(node);
        }
    }

    fn count_gpu_shape(&mut self, shape: &Arc<Shape>, delta: Delta) {
        if shape.requests.gpus() > 0 {
            self.gpu_changes += 1;
            let pods = self.gpu_shapes.entry(shape.clone()).or_default();
            *pods += delta as i32;
            if *pods == 0 {
                self.gpu_shapes.remove(shape);
            }
        }
    }

    /// Claims may be for GPUs, so each change to such a pod counts as one to the mix of GPU pods.
    fn list_if_claiming(&mut self, id: PodId) {
        let has_claims = self.get_pod(id).is_some_and(|state| !state.pod.device_claims.is_empty());
        self.gpu_changes += u64::from(self.with_device_claims.remove(&id) || has_claims);
        self.with_device_claims.extend(has_claims.then_some(id));
    }

    fn list_if_guest(&mut self, id: PodId) {
        _ = if self.pods[id].pod.hosts.is_empty() { self.guests.remove(&id) } else { self.guests.insert(id) };
    }

    fn list_if_leaving(&mut self, id: PodId) {
        if self.pods[id].pod.deletion.is_some() || self.pods[id].eviction.is_some() {
            self.leaving.insert(id);
        } else {
            self.leaving.remove(&id);
        }
    }

    /// Enters a pod in everything that is derived from its place, or takes it out.
    fn count(&mut self, id: PodId, delta: Delta) {
        let state = &self.pods[id];
        let Some(node) = state.place.node() else { return };
        self.nodes[node].count(id, state, delta);
        self.storage.count_user(id, &state.pod, delta);
        self.changes.record(node);
        match state.place {
            Place::Assumed(_) | Place::Bound(_) => self.count_in_pod_index(id, node, delta),
            _ if delta == Delta::Add => _ = self.nominees.insert(id),
            _ => _ = self.nominees.remove(&id),
        }
        self.count_claim_user(id, delta);
    }
}
