//! The parked pods, in groups that the same changes concern. A change is judged once for each group.

use std::{collections::BTreeMap, sync::Arc};

use rustc_hash::FxHashMap;

use super::Rank;
use crate::{
    filter::Wake,
    model::{Pod, Relations, Shape},
    snapshot::PodId,
};

/// What the pods wait for, and the addresses of their shape and relations. The group holds both, so nothing
/// else can take those addresses.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct GroupId {
    wake: Wake,
    shape: usize,
    relations: usize,
}

pub struct Group {
    pub id: GroupId,
    pub wake: Wake,
    pub shape: Arc<Shape>,
    pub relations: Arc<Relations>,
    pub(super) pods: BTreeMap<Rank, PodId>,
}

impl GroupId {
    pub(super) fn of(pod: &Pod, wake: Wake) -> Self {
        Self { wake, shape: Arc::as_ptr(&pod.shape).addr(), relations: Arc::as_ptr(&pod.relations).addr() }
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
pub(super) struct Groups(FxHashMap<Wake, FxHashMap<GroupId, Group>>);

impl Groups {
    pub fn get(&self, id: GroupId) -> Option<&Group> {
        self.0.get(&id.wake)?.get(&id)
    }

    pub fn waiting_for(&self, changes: Wake) -> impl Iterator<Item = &Group> {
        let concerned = self.0.iter().filter(move |(wake, _)| wake.intersects(changes));
        concerned.flat_map(|(_, groups)| groups.values())
    }

    pub fn insert(&mut self, id: PodId, pod: &Pod, rank: Rank, wake: Wake) {
        let group = GroupId::of(pod, wake);
        let (shape, relations) = (pod.shape.clone(), pod.relations.clone());
        let empty = Group { id: group, wake, shape, relations, pods: BTreeMap::new() };
        self.0.entry(wake).or_default().entry(group).or_insert(empty).pods.insert(rank, id);
    }

    pub fn remove(&mut self, id: GroupId, rank: Rank) {
        let Some(groups) = self.0.get_mut(&id.wake) else { return };
        let Some(group) = groups.get_mut(&id) else { return };
        group.pods.remove(&rank);
        if group.pods.is_empty() {
            groups.remove(&id);
        }
        if groups.is_empty() {
            self.0.remove(&id.wake);
        }
    }
}
