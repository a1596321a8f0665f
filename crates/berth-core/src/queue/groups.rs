//! The unschedulable pods, in groups that the same changes concern. A change is evaluated once for each group.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::BuildHasher,
    sync::Arc,
};

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::Position;
use crate::{
    model::{Pod, QueueId, Relations, Shape},
    plugins::filter::ClusterEvent,
    policy::Standing,
    snapshot::{NodeId, PodId},
};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct GroupId {
    requeue_on: ClusterEvent,
    pub queue: Option<QueueId>,
    /// The addresses of the pods' shape and relations. The group holds both, so nothing else can take those addresses.
    addresses: [usize; 2],
    /// Of the pods' standing and deadline.
    hash: u64,
}

pub struct Group {
    pub id: GroupId,
    pub requeue_on: ClusterEvent,
    pub shape: Arc<Shape>,
    pub relations: Arc<Relations>,
    /// Where their jobs stood in their queue when they were last decided.
    pub standing: Option<Standing>,
    pub pods: BTreeMap<Position, PodId>,
    /// The nodes on which room has come free that some of the pods have yet to try.
    pub freed_nodes: BTreeSet<NodeId>,
    /// Some of the pods have yet to try what a change in the queues' use allows them.
    pub has_new_standing: bool,
    /// The value of `SchedulingQueue::rejections` when either last happened, or 0. A pod that was rejected later has
    /// tried it, as a whole gang has after one member's attempt.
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
        self.0.get(&id.requeue_on)?.get(&id)
    }

    pub fn get_mut(&mut self, id: GroupId) -> Option<&mut Group> {
        self.0.get_mut(&id.requeue_on)?.get_mut(&id)
    }

    pub fn waiting_for(&self, events: ClusterEvent) -> impl Iterator<Item = &Group> {
        let concerned = self.0.iter().filter(move |(requeue_on, _)| requeue_on.intersects(events));
        concerned.flat_map(|(_, groups)| groups.values())
    }

    pub fn all(&self) -> impl Iterator<Item = &Group> {
        self.0.values().flat_map(|groups| groups.values())
    }

    pub fn insert(&mut self, pod: &Pod, requeue_on: ClusterEvent, standing: Option<&Standing>) -> &mut Group {
        let addresses = [Arc::as_ptr(&pod.shape).addr(), Arc::as_ptr(&pod.relations).addr()];
        let hash = FxBuildHasher.hash_one((standing, pod.active_deadline.is_some()));
        let id = GroupId { requeue_on, queue: pod.shape.queue, addresses, hash };
        self.0.entry(requeue_on).or_default().entry(id).or_insert_with(|| Group {
            id,
            requeue_on,
            shape: pod.shape.clone(),
            relations: pod.relations.clone(),
            standing: standing.cloned(),
            pods: BTreeMap::new(),
            freed_nodes: BTreeSet::new(),
            has_new_standing: false,
            freed_at: 0,
        })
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
