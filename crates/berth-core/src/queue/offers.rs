//! Room on a node is offered to a group of parked pods, which are then woken one at a time.
//!
//! Each is woken when its turn among the active pods comes, so the order is as if all had been woken at
//! once. The offer ends when all have had their turn, or its nodes have no room left for their shape.
//! That loses no wake-up: the rest wait for room, and room that comes free later is offered anew.

use std::collections::BTreeSet;

use priority_queue::PriorityQueue;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::{Group, GroupId, Queue, Rank};
use crate::snapshot::NodeId;

#[derive(Default)]
pub(super) struct Offers {
    open: FxHashMap<GroupId, Offer>,
    /// The group's pods above this rank have had their turn.
    turns: PriorityQueue<GroupId, Rank, FxBuildHasher>,
}

#[derive(Default)]
struct Offer {
    nodes: BTreeSet<NodeId>,
    /// Pods that were parked after this have seen the room. A whole gang is, after one member's turn.
    made: u64,
}

impl Offers {
    pub fn awaits(&self, group: GroupId, parked: u64) -> bool {
        self.open.get(&group).is_some_and(|offer| parked <= offer.made)
    }

    pub fn close(&mut self, group: GroupId) {
        self.open.remove(&group);
        self.turns.remove(&group);
    }
}

impl Queue {
    /// For a group that waits for room. Its pods skip their back-off, as with [`activate`](Self::activate).
    pub fn offer(&mut self, group: GroupId, node: NodeId) {
        let Some((&first, _)) = self.parked.get(group).and_then(|group| group.pods.last_key_value()) else {
            return;
        };
        let offer = self.offers.open.entry(group).or_default();
        offer.nodes.insert(node);
        offer.made = self.parkings;
        self.offers.turns.push(group, first);
    }

    /// Wakes the pod whose turn has come, if any is ahead of the active ones.
    pub(super) fn follow_offers(&mut self, could_host: impl Fn(NodeId, &Group) -> bool) {
        while let Some((&id, &turn)) = self.offers.turns.peek()
            && self.active.peek().is_none_or(|(_, &active)| active < turn)
        {
            let next = self.parked.get(id).zip(self.offers.open.get_mut(&id)).and_then(|(group, offer)| {
                while !could_host(*offer.nodes.first()?, group) {
                    offer.nodes.pop_first();
                }
                let is_owed = |pod| self.entries.get(pod).is_some_and(|entry| entry.parked <= offer.made);
                group
                    .pods
                    .range(..=turn)
                    .rev()
                    .find(|(_, pod)| is_owed(*pod))
                    .map(|(&rank, &pod)| (rank, pod))
            });
            match next {
                Some((rank, pod)) if rank == turn => self.activate(pod),
                Some((rank, _)) => _ = self.offers.turns.push(id, rank),
                None => self.offers.close(id),
            }
        }
    }
}
