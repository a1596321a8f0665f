//! The parked pods, in groups that the same changes concern. A change is judged once for each group.

use std::{collections::BTreeMap, sync::Arc};

use rustc_hash::FxHashMap;

use super::Position;
use crate::{
    model::{Pod, Relations, Shape},
    plugins::filter::ClusterEvent,
    snapshot::PodId,
};

/// What the pods wait for, and the addresses of their shape and relations. The group holds both, so nothing
/// else can take those addresses.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct GroupId {
    requeue_on: ClusterEvent,
    shape: usize,
    relations: usize,
}

pub struct Group {
    pub id: GroupId,
    pub requeue_on: ClusterEvent,
    pub shape: Arc<Shape>,
    pub relations: Arc<Relations>,
    pub(super) pods: BTreeMap<Position, PodId>,
}

impl GroupId {
    pub(super) fn of(pod: &Pod, requeue_on: ClusterEvent) -> Self {
        Self {
            requeue_on,
            shape: Arc::as_ptr(&pod.shape).addr(),
            relations: Arc::as_ptr(&pod.relations).addr(),
        }
    }
}

impl Group {
    /// In the order in which they would be decided.
    pub fn pods(&self) -> impl Iterator<Item = PodId> {
        self.pods.values().rev().copied()
    }
}

/// By what they wait for. No group is empty.
#[derive(Default)]
pub(super) struct Groups(FxHashMap<ClusterEvent, FxHashMap<GroupId, Group>>);

impl Groups {
    pub fn get(&self, id: GroupId) -> Option<&Group> {
        self.0.get(&id.requeue_on)?.get(&id)
    }

    pub fn waiting_for(&self, changes: ClusterEvent) -> impl Iterator<Item = &Group> {
        let concerned = self.0.iter().filter(move |(requeue_on, _)| requeue_on.intersects(changes));
        concerned.flat_map(|(_, groups)| groups.values())
    }

    pub fn insert(&mut self, id: PodId, pod: &Pod, position: Position, requeue_on: ClusterEvent) {
        let group = GroupId::of(pod, requeue_on);
        let (shape, relations) = (pod.shape.clone(), pod.relations.clone());
        let empty = Group { id: group, requeue_on, shape, relations, pods: BTreeMap::new() };
        self.0.entry(requeue_on).or_default().entry(group).or_insert(empty).pods.insert(position, id);
    }

    pub fn remove(&mut self, id: GroupId, position: Position) {
        let Some(groups) = self.0.get_mut(&id.requeue_on) else { return };
        let Some(group) = groups.get_mut(&id) else { return };
        group.pods.remove(&position);
        if group.pods.is_empty() {
            groups.remove(&id);
        }
        if groups.is_empty() {
            self.0.remove(&id.requeue_on);
        }
    }
}
