//! The cluster as the engine sees it: every node, every scheduler's pods, and its own decisions
//! that the watches have not shown yet.
//!
//! Most of it is indexes and sums, which `update.rs` keeps in step: it takes a pod out of them, changes
//! it, and enters it again. One function does both, by its [`Delta`]. Caches outside the snapshot
//! learn from `change_log.rs` which nodes to redo.

mod awaited_room;
mod change_log;
mod counters;
mod devices;
mod footprint;
mod gang_runs;
mod gangs;
mod held_places;
mod interner;
mod jobs;
mod levels;
mod membership;
mod pod_index;
mod pre_bind;
pub(crate) mod queues;
mod state;
mod storage;
mod topology;
mod transaction;
mod update;

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::Hash,
    sync::Arc,
};

use rustc_hash::{FxHashMap, FxHashSet};
use slab::Slab;
use slotmap::SlotMap;

pub use self::state::{NodeState, PendingEviction, Place, PodState};
pub(crate) use self::{
    awaited_room::AwaitedRoom,
    change_log::Cursor,
    devices::{
        AvailableDevice, AvailableDevices, ClaimedGpus, Devices, Draw, Part, Reservation, Supply, WHOLE,
    },
    interner::Interner,
    levels::{Domain, NodeLevel},
    pod_index::{Query, TermEffect},
    pre_bind::{PreBindStep, Progress},
    storage::Storage,
    topology::ByDomain,
    transaction::{Savepoint, Transaction},
};
use self::{change_log::ChangeLog, gang_runs::GangRuns, pod_index::PodIndex, topology::Topology};
use crate::model::{
    Key, Kind, LabelSelector, Labels, Name, Pdb, Pod, PodGroup, PodSelector, Relations, SelectorIndex, Shape,
    Workload,
};

const SERVICE: Kind = Kind::Selector("Service");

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
    /// The pods that are nominated to a node, or have reserved room on one.
    nominees: BTreeSet<PodId>,
    /// The pods that are terminating or chosen as victims.
    leaving: FxHashSet<PodId>,
    /// The pods that are marked as guests.
    guests: FxHashSet<PodId>,
    /// By the pod that is moved, which may be gone.
    held_places: BTreeMap<PodId, held_places::HeldPlace>,
    shapes: Interner<Shape>,
    relations: Interner<Relations>,
    pod_index: PodIndex,
    /// How many pods there are of each shape that asks for GPUs.
    gpu_shapes: FxHashMap<Arc<Shape>, i32>,
    with_device_claims: FxHashSet<PodId>,
    /// How often such a pod has come, gone or been bound.
    gpu_changes: u64,
    namespaces: FxHashMap<Name, Labels>,
    undo: transaction::UndoLog,
    pub(crate) changes: ChangeLog,
    pub(crate) work_budget: crate::work_budget::WorkBudget,
    budgets: BTreeMap<Key, Pdb>,
    budget_index: SelectorIndex,
    /// The shape of each DaemonSet's pod template.
    pub(crate) daemon_sets: BTreeMap<Key, Arc<Shape>>,
    pub(crate) devices: Devices,
    /// The pod selectors of Services and controllers.
    selectors: BTreeMap<(Kind, Key), LabelSelector>,
    service_index: SelectorIndex,
    pub(crate) storage: Storage,
    pub(crate) gang_runs: GangRuns,
    pub(crate) pod_groups: BTreeMap<(Key, Kind), PodGroup>,
    pub(crate) workloads: BTreeMap<(Kind, Key), Workload>,
    /// By gang, for those that have just started and are yet to get more pods.
    pub(crate) awaited_room: BTreeMap<Key, AwaitedRoom>,
    pub(crate) topology: Topology,
    pub(crate) queues: queues::Queues,
    /// The kinds that the API server does not have.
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

    /// A number above every node index in use.
    pub fn node_id_limit(&self) -> usize {
        self.nodes.capacity()
    }

    pub fn pod(&self, id: PodId) -> &PodState {
        &self.pods[id]
    }

    /// Looks up an id that was kept while the cluster changed, so that its pod may be gone.
    pub fn get_pod(&self, id: PodId) -> Option<&PodState> {
        self.pods.get(id)
    }

    pub fn pod_id(&self, key: &Key) -> Option<PodId> {
        self.pod_ids.get(key).copied()
    }

    pub fn pods(&self) -> impl ExactSizeIterator<Item = (PodId, &PodState)> {
        self.pods.iter()
    }

    /// The pods that are terminating or chosen as victims, in no particular order.
    pub(crate) fn leaving(&self) -> impl Iterator<Item = (PodId, &PodState)> {
        self.leaving.iter().map(|&id| (id, self.pod(id)))
    }

    pub(crate) fn nominees(&self) -> impl Iterator<Item = PodId> {
        self.nominees.iter().copied()
    }

    /// The pods that have reserved room, each with its node.
    pub fn reservations(&self) -> impl Iterator<Item = (PodId, NodeId)> {
        self.nominees().filter_map(|id| Some((id, self.pod(id).place.reserved_on()?)))
    }

    /// In no particular order.
    pub(crate) fn guests(&self) -> impl Iterator<Item = PodId> {
        self.guests.iter().copied()
    }

    /// How many nodes have room reserved on them.
    pub fn reserved_nodes(&self) -> usize {
        self.reservations().map(|(_, node)| node).collect::<FxHashSet<_>>().len()
    }

    /// The preemptor that has this pod as a victim, and could still spare it.
    pub(crate) fn planned_by(&self, victim: PodId) -> Option<PodId> {
        Some(self.get_pod(victim)?.eviction?.planned_by?.0)
    }

    pub fn selects(&self, selector: &PodSelector, pod: &Pod) -> bool {
        selector.matches(pod, || self.namespaces.get(&pod.key.namespace).cloned().unwrap_or_default())
    }

    /// Whether the pod can run on one node only: it names the node, or has a claim that is tied to it.
    pub fn is_pinned(&self, pod: &Pod) -> bool {
        let affinity = |key: Key| {
            self.storage.volume(self.storage.claim(&key)?.volume_name.as_ref()?)?.node_affinity.as_ref()
        };
        let is_being_made = |key: Key| {
            self.storage
                .claim(&key)
                .is_some_and(|claim| claim.volume_name.is_none() && claim.selected_node.is_some())
        };
        pod.shape.is_pinned()
            || pod.claim_keys().any(is_being_made)
            || pod.claim_keys().filter_map(affinity).any(|affinity| affinity.names_one_node())
    }

    /// What the pod's Services and its controller all select.
    pub fn workload_selector(&self, pod: &Pod) -> Option<LabelSelector> {
        let namespace = &pod.key.namespace;
        let services = (self.service_index.candidates(namespace, &pod.labels).into_iter())
            .filter_map(|key| self.selectors.get(&(SERVICE, key)))
            .filter(|selector| selector.matches(&pod.labels));
        let controller = pod.controller.as_ref().and_then(|owner| {
            let kind = ["ReplicaSet", "StatefulSet", "ReplicationController"]
                .into_iter()
                .find(|kind| owner.kind == *kind)?;
            self.selectors.get(&(Kind::Selector(kind), Key::new(namespace.clone(), owner.name.clone())))
        });
        let requirements: Vec<_> =
            controller.into_iter().chain(services).flat_map(|selector| selector.0.clone()).collect();
        (!requirements.is_empty()).then_some(LabelSelector(requirements))
    }

    pub(crate) fn gpu_shapes(&self) -> impl Iterator<Item = (&Shape, i32)> {
        self.gpu_shapes.iter().map(|(shape, &pods)| (&**shape, pods))
    }

    pub(crate) fn pods_with_device_claims(&self) -> impl ExactSizeIterator<Item = &Pod> {
        self.with_device_claims.iter().map(|&id| &self.pod(id).pod)
    }

    pub(crate) fn gpu_changes(&self) -> u64 {
        self.gpu_changes
    }

    /// Goes up whenever a node, what is on it, or the set of pods that ask for GPUs changes.
    pub fn revision(&self) -> u64 {
        self.changes.end() + self.gpu_changes
    }

    /// False for a kind that the API server does not have.
    pub fn is_served(&self, kind: Kind) -> bool {
        !self.unserved.contains(&kind)
    }

    /// The keys of every known object of a kind, for comparing with a new list.
    pub fn keys(&self, kind: Kind) -> Vec<Key> {
        match kind {
            Kind::Node => self.nodes().map(|state| Key::cluster_wide(state.node.name.clone())).collect(),
            Kind::Pod => self.pod_keys().chain(self.gang_runs.ended_pods()).cloned().collect(),
            Kind::PodDisruptionBudget => self.budgets.keys().cloned().collect(),
            Kind::DaemonSet => self.daemon_sets.keys().cloned().collect(),
            Kind::DeviceClass => self.devices.classes.keys().cloned().map(Key::cluster_wide).collect(),
            Kind::DeviceTaintRule(_) => self
                .devices
                .taint_rules
                .keys()
                .filter(|it| it.0 == kind)
                .map(|it| Key::cluster_wide(it.1.clone()))
                .collect(),
            Kind::ResourceSlice => self.devices.inventory.names().cloned().map(Key::cluster_wide).collect(),
            Kind::ResourceClaim => self.devices.claims.keys().cloned().collect(),
            Kind::Queue => self.queues.specs.keys().cloned().map(Key::cluster_wide).collect(),
            Kind::Namespace => self.namespaces.keys().cloned().map(Key::cluster_wide).collect(),
            Kind::Selector(_) => {
                self.selectors.keys().filter(|it| it.0 == kind).map(|it| it.1.clone()).collect()
            }
            Kind::Workload(_) => {
                self.workloads.keys().filter(|it| it.0 == kind).map(|it| it.1.clone()).collect()
            }
            Kind::PodGroup(..) => {
                self.pod_groups.keys().filter(|it| it.1 == kind).map(|it| it.0.clone()).collect()
            }
            Kind::PersistentVolumeClaim
            | Kind::PersistentVolume
            | Kind::StorageClass
            | Kind::CsiNode
            | Kind::CsiDriver
            | Kind::CsiStorageCapacity
            | Kind::VolumeAttachment => self.storage.keys(kind).cloned().collect(),
        }
    }

    fn pod_keys(&self) -> impl Iterator<Item = &Key> {
        self.pods.values().map(|state| &state.pod.key)
    }

    /// The disruption budgets that select a pod.
    pub fn budgets_of<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = (&'a Key, &'a Pdb)> {
        (self.budget_index.candidates(&pod.key.namespace, &pod.labels).into_iter())
            .filter_map(|key| self.budgets.get_key_value(&key))
            .filter(|(_, budget)| budget.selects(pod))
    }
}

/// Whether something is entered in the indexes and sums, or taken out of them.
#[derive(Clone, Copy, PartialEq)]
enum Delta {
    Add = 1,
    Remove = -1,
}

/// Puts an item in an index under a key, or takes it out.
fn list<K: Clone + Eq + Hash, T: Eq + Hash>(
    index: &mut FxHashMap<K, FxHashSet<T>>,
    key: &K,
    item: T,
    delta: Delta,
) {
    if delta == Delta::Add {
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
