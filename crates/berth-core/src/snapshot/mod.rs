//! The cluster as the engine sees it: every node, every scheduler's pods, and its own decisions
//! that the watches have not shown yet.

mod census;
mod change_log;
mod counters;
mod gangs;
mod shared;
mod state;
mod storage;
mod topology;

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::Hash,
};

use rustc_hash::{FxHashMap, FxHashSet};
use slab::Slab;
use slotmap::SlotMap;

pub use self::state::{Doom, NodeState, Place, PodState};
use self::{census::Census, change_log::ChangeLog, gangs::Gangs, shared::Shared, topology::Topology};
pub(crate) use self::{
    census::{Force, Query},
    storage::Storage,
    topology::ByDomain,
};
use crate::{
    Time,
    devices::Devices,
    model::{Budget, Key, Kind, LabelSelector, Labels, Name, Node, Pod, PodSelector, Relations, Shape},
};

/// A dense index, used again once the node and all that refers to it are gone.
pub type NodeId = usize;

slotmap::new_key_type! {
    /// Never used again, so a late outcome cannot be taken for another pod's.
    pub struct PodId;
}

#[derive(Default)]
pub struct Snapshot {
    nodes: Slab<NodeState>,
    node_ids: FxHashMap<Name, NodeId>,
    /// The nodes that exist, by name: the order that breaks every tie.
    order: Vec<NodeId>,
    pods: SlotMap<PodId, PodState>,
    pod_ids: FxHashMap<Key, PodId>,
    nominees: BTreeSet<PodId>,
    shapes: Shared<Shape>,
    relations: Shared<Relations>,
    census: Census,
    namespaces: FxHashMap<Name, Labels>,
    pub(crate) changes: ChangeLog,
    pub(crate) budgets: BTreeMap<Key, Budget>,
    pub(crate) devices: Devices,
    /// The pod selectors of Services and controllers.
    pub(crate) selectors: BTreeMap<(Kind, Key), LabelSelector>,
    pub(crate) storage: Storage,
    pub(crate) gangs: Gangs,
    pub(crate) topology: Topology,
    pub(crate) unserved: BTreeSet<Kind>,
}

impl Snapshot {
    /// The nodes that exist, by name.
    pub fn node_ids(&self) -> &[NodeId] {
        &self.order
    }

    pub fn nodes(&self) -> impl Iterator<Item = &NodeState> {
        self.order.iter().map(|&id| &self.nodes[id])
    }

    pub fn node(&self, id: NodeId) -> &NodeState {
        &self.nodes[id]
    }

    /// The node with this index, if it exists.
    pub fn existing_node(&self, id: NodeId) -> Option<&NodeState> {
        self.nodes.get(id).filter(|state| state.exists)
    }

    pub fn node_named(&self, name: &str) -> Option<&NodeState> {
        self.existing_node(*self.node_ids.get(name)?)
    }

    /// Above every index in use.
    pub fn node_id_limit(&self) -> usize {
        self.nodes.capacity()
    }

    pub fn pod(&self, id: PodId) -> &PodState {
        &self.pods[id]
    }

    /// For an id that was kept while the cluster changed.
    pub fn get_pod(&self, id: PodId) -> Option<&PodState> {
        self.pods.get(id)
    }

    pub fn pod_id(&self, key: &Key) -> Option<PodId> {
        self.pod_ids.get(key).copied()
    }

    pub fn pods(&self) -> impl ExactSizeIterator<Item = (PodId, &PodState)> {
        self.pods.iter()
    }

    /// The nominees of at least this priority, each with its node.
    pub fn nominees_from(&self, priority: i32) -> impl Iterator<Item = (&Pod, NodeId)> {
        let nominees = self
            .nominees
            .iter()
            .map(|&id| self.pod(id))
            .filter(move |state| state.pod.priority() >= priority);
        nominees.filter_map(|state| Some((&state.pod, self.existing_node(state.place.node()?)?.id)))
    }

    /// How many pods of at least this priority have a node held for them.
    pub fn held_nodes(&self, priority: i32) -> usize {
        let holders = self
            .nominees
            .iter()
            .map(|&id| self.pod(id))
            .filter(|state| matches!(state.place, Place::Holding(_)));
        holders.filter(|state| state.pod.priority() >= priority).count()
    }

    pub fn selects(&self, selector: &PodSelector, pod: &Pod) -> bool {
        selector.matches(pod, || self.namespaces.get(&pod.key.namespace).cloned().unwrap_or_default())
    }

    /// What the pod's Services and its controller all select.
    pub fn workload_selector(&self, pod: &Pod) -> Option<LabelSelector> {
        let namespace = &pod.key.namespace;
        let services = (self.selectors.range((Kind::Service, Key::new(namespace.clone(), ""))..))
            .take_while(|((kind, key), _)| *kind == Kind::Service && key.namespace == *namespace)
            .map(|(_, selector)| selector)
            .filter(|selector| selector.matches(&pod.labels));
        let controller = pod.controller.as_ref().and_then(|owner| {
            let kind = match owner.kind.as_str() {
                "ReplicaSet" => Kind::ReplicaSet,
                "StatefulSet" => Kind::StatefulSet,
                "ReplicationController" => Kind::ReplicationController,
                _ => return None,
            };
            self.selectors.get(&(kind, Key::new(namespace.clone(), owner.name.clone())))
        });
        let requirements: Vec<_> =
            controller.into_iter().chain(services).flat_map(|selector| selector.0.clone()).collect();
        (!requirements.is_empty()).then_some(LabelSelector(requirements))
    }

    /// False for a kind that the API server does not have.
    pub fn is_served(&self, kind: Kind) -> bool {
        !self.unserved.contains(&kind)
    }

    pub fn keys(&self, kind: Kind) -> Vec<Key> {
        match kind {
            Kind::Node => self.nodes().map(|state| Key::cluster_wide(state.node.name.clone())).collect(),
            Kind::Pod => self
                .pods()
                .map(|(_, state)| &state.pod.key)
                .chain(self.gangs.succeeded_pods())
                .cloned()
                .collect(),
            Kind::PodDisruptionBudget => self.budgets.keys().cloned().collect(),
            Kind::DeviceClass => self.devices.classes.keys().cloned().map(Key::cluster_wide).collect(),
            Kind::ResourceSlice => self.devices.inventory.names().cloned().map(Key::cluster_wide).collect(),
            Kind::ResourceClaim => self.devices.claims.keys().cloned().collect(),
            Kind::Namespace => self.namespaces.keys().cloned().map(Key::cluster_wide).collect(),
            _ => {
                let selectors = self
                    .selectors
                    .keys()
                    .chain(self.gangs.groups.keys())
                    .filter(|(other, _)| *other == kind)
                    .map(|(_, key)| key);
                selectors.chain(self.storage.keys(kind)).cloned().collect()
            }
        }
    }

    /// The disruption budgets that select a pod.
    pub fn budgets_of<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = (&'a Key, &'a Budget)> {
        let from_namespace = self.budgets.range(Key::new(pod.key.namespace.clone(), "")..);
        from_namespace
            .take_while(|(key, _)| key.namespace == pod.key.namespace)
            .filter(|(_, budget)| budget.selects(pod))
    }
}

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
        (id, std::mem::replace(&mut state.exists, true).then_some(before))
    }

    /// Its pods stay until their own deletions arrive.
    pub(crate) fn remove_node(&mut self, name: &str) {
        let Ok(position) = self.position(name) else { return };
        let id = self.order.remove(position);
        self.nodes[id].exists = false;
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
        true
    }

    /// Adds a pod that is nowhere yet.
    pub(crate) fn add_pod(&mut self, mut pod: Pod) -> PodId {
        self.shapes.share(&mut pod.shape);
        self.relations.share(&mut pod.relations);
        let key = pod.key.clone();
        let id = self.pods.insert(PodState::new(pod));
        self.gangs.count(id, &self.pods[id].pod, 1);
        self.pod_ids.insert(key, id);
        id
    }

    /// Returns the version that it replaces.
    pub(crate) fn update_pod(&mut self, id: PodId, mut pod: Pod) -> Pod {
        self.shapes.share(&mut pod.shape);
        self.relations.share(&mut pod.relations);
        let known = &self.pods[id].pod;
        let recount = !known.schedules_like(&pod) || known.deletion != pod.deletion;
        if recount {
            self.count(id, -1);
        }
        self.pods[id].size = pod.shape.requests.size();
        let before = std::mem::replace(&mut self.pods[id].pod, pod);
        if before.gang != self.pods[id].pod.gang {
            self.gangs.count(id, &before, -1);
            self.gangs.count(id, &self.pods[id].pod, 1);
        }
        if recount {
            self.count(id, 1);
        }
        before
    }

    pub(crate) fn remove_pod(&mut self, id: PodId) -> Option<PodState> {
        self.get_pod(id)?;
        self.set_place(id, Place::Nowhere);
        let state = self.pods.remove(id)?;
        self.pod_ids.remove(&state.pod.key);
        self.gangs.count(id, &state.pod, -1);
        Some(state)
    }

    /// Returns where the pod was.
    pub(crate) fn set_place(&mut self, id: PodId, place: Place) -> Place {
        let before = self.pods[id].place;
        if before == place || before.resident_on().is_some_and(|node| place.resident_on() == Some(node)) {
            self.pods[id].place = place;
            return before;
        }
        self.count(id, -1);
        self.pods[id].place = place;
        self.count(id, 1);
        if let Some(node) = before.node() {
            self.release_slot(node);
        }
        before
    }

    pub(crate) fn set_doom(&mut self, id: PodId, doom: Option<Doom>) {
        self.pods[id].doom = doom;
    }

    pub(crate) fn suppose_gone_by(&mut self, id: PodId, time: Option<Time>) {
        self.pods[id].supposed_gone_by = time;
    }

    pub(crate) fn leave_alone(&mut self, id: PodId, until: Time) {
        self.pods[id].left_alone_until = until;
    }

    /// Enters a pod in everything that is derived from its place (1), or takes it out (-1).
    fn count(&mut self, id: PodId, sign: i32) {
        let state = &self.pods[id];
        let Some(node) = state.place.node() else { return };
        self.nodes[node].count(id, state, sign);
        self.storage.count_user(id, &state.pod, sign);
        self.changes.record(node);
        match state.place {
            Place::Assumed(_) | Place::Bound(_) => self.count_in_census(id, node, sign),
            _ if sign > 0 => _ = self.nominees.insert(id),
            _ => _ = self.nominees.remove(&id),
        }
    }
}

/// Puts an item in an index under a key (1), or takes it out (-1).
fn list<K: Clone + Eq + Hash, T: Eq + Hash>(
    index: &mut FxHashMap<K, FxHashSet<T>>,
    key: &K,
    item: T,
    sign: i32,
) {
    if sign > 0 {
        index.entry(key.clone()).or_default().insert(item);
    } else {
        unlist(index, key, &item);
    }
}

fn unlist<K: Eq + Hash, T: Eq + Hash>(index: &mut FxHashMap<K, FxHashSet<T>>, key: &K, item: &T) {
    if index.get_mut(key).is_some_and(|items| items.remove(item) && items.is_empty()) {
        index.remove(key);
    }
}
