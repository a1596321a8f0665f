//! The unschedulable pods, in groups that the same changes concern. A change is evaluated once for each group.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use rustc_hash::FxHashMap;

use super::Position;
use crate::{
    model::{Pod, Relations, Shape},
    plugins::filter::ClusterEvent,
    snapshot::{NodeId, PodId},
};

/// What the pods wait for, and the addresses of their shape and relations. The group holds both, so nothing
/// else can take those addresses.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct GroupId(ClusterEvent, usize, usize);

pub struct Group {
    pub id: GroupId,
    pub requeue_on: ClusterEvent,
    pub shape: Arc<Shape>,
    pub relations: Arc<Relations>,
    pub pods: BTreeMap<Position, PodId>,
    /// The nodes on which room has come free that some of the pods have yet to try.
    pub freed_nodes: BTreeSet<NodeId>,
    /// The value of `Queue::rejections` when that room last came free, or 0. A pod that was rejected later has
    /// tried the room, as a whole gang has after one member's attempt.
    pub freed_at: u64,
}

impl Group {
    /// The pods, in the order in which they would be decided.
    pub fn pods(&self) -> impl Iterator<Item = PodId> {
        self.pods.values().rev().copied()
    }
}

/// The groups, by the events that they wait for. No group is empty.
#[derive(Default)]
pub struct Groups(FxHashMap<ClusterEvent, FxHashMap<GroupId, Group>>);

impl Groups {
    pub fn get(&self, id: GroupId) -> Option<&Group> {
        self.0.get(&id.0)?.get(&id)
    }

    pub fn get_mut(&mut self, id: GroupId) -> Option<&mut Group> {
        self.0.get_mut(&id.0)?.get_mut(&id)
    }

    pub fn waiting_for(&self, events: ClusterEvent) -> impl Iterator<Item = &Group> {
        let concerned = self.0.iter().filter(move |(requeue_on, _)| requeue_on.intersects(events));
        concerned.flat_map(|(_, groups)| groups.values())
    }

    pub fn insert(&mut self, id: PodId, pod: &Pod, position: Position, requeue_on: ClusterEvent) -> GroupId {
        let (shape, relations) = (pod.shape.clone(), pod.relations.clone());
        let key = GroupId(requeue_on, Arc::as_ptr(&shape).addr(), Arc::as_ptr(&relations).addr());
        let (pods, freed_nodes) = Default::default();
        let empty = Group { id: key, requeue_on, shape, relations, pods, freed_nodes, freed_at: 0 };
        self.0.entry(requeue_on).or_default().entry(key).or_insert(empty).pods.insert(position, id);
        key
    }

    pub fn remove(&mut self, id: GroupId, position: Position) {
        let Some(groups) = self.0.get_mut(&id.0) else { return };
        let Some(group) = groups.get_mut(&id) else { return };
        group.pods.remove(&position);
        if group.pods.is_empty() {
            groups.remove(&id);
        }
        if groups.is_empty() {
            self.0.remove(&id.0);
        }
    }
}
