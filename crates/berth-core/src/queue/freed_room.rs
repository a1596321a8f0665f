//! Room on a node is offered to a group of parked pods, which are then woken one at a time.
//!
//! Each is woken when its turn among the active pods comes, so the order is as if all had been woken at
//! once. The offer ends when all have had their turn, or its nodes have no room left for their shape.
//! That loses no wake-up: the rest wait for room, and room that comes free later is offered anew.

use std::collections::BTreeSet;

use priority_queue::PriorityQueue;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::{Group, GroupId, Position, Queue};
use crate::snapshot::{NodeId, PodId};

#[derive(Default)]
pub(super) struct Requeues {
    open: FxHashMap<GroupId, FreedRoom>,
    /// The group's pods above this rank have had their turn.
    turns: PriorityQueue<GroupId, Position, FxBuildHasher>,
}

#[derive(Default)]
struct FreedRoom {
    nodes: BTreeSet<NodeId>,
    /// The latest parking when it was made. A pod that was parked later has seen the room, as a whole gang
    /// has after one member's turn.
    made: u64,
}

impl Requeues {
    /// Whether a pod with this parking is yet to see room that its group has been offered.
    pub fn owes_turn(&self, group: GroupId, rejection: u64) -> bool {
        self.open.get(&group).is_some_and(|offer| rejection <= offer.made)
    }

    pub fn close(&mut self, group: GroupId) {
        self.open.remove(&group);
        self.turns.remove(&group);
    }
}

impl Queue {
    /// For a group that waits for room. Its pods skip their back-off, as with [`activate`](Self::activate).
    pub fn offer(&mut self, group: GroupId, node: NodeId) {
        let Some((&first, _)) =
            self.unschedulable_groups.get(group).and_then(|group| group.pods.last_key_value())
        else {
            return;
        };
        let offer = self.requeues.open.entry(group).or_default();
        offer.nodes.insert(node);
        offer.made = self.rejections_so_far;
        self.requeues.turns.push(group, first);
    }

    /// Wakes the pod whose turn has come, if any is ahead of the active ones.
    pub(super) fn follow_offers(&mut self, could_host: impl Fn(NodeId, &Group) -> bool) {
        while let Some((&id, &turn)) = self.requeues.turns.peek()
            && self.active.peek().is_none_or(|(_, &active)| active < turn)
        {
            match self.next_in_line(id, turn, &could_host) {
                Some((position, pod)) if position == turn => self.activate(pod),
                Some((position, _)) => _ = self.requeues.turns.push(id, position),
                None => self.requeues.close(id),
            }
        }
    }

    /// The group's first pod from `turn` on that has not seen the room. `None` if no room is left.
    fn next_in_line(
        &mut self,
        id: GroupId,
        turn: Position,
        could_host: impl Fn(NodeId, &Group) -> bool,
    ) -> Option<(Position, PodId)> {
        let (group, offer) = (self.unschedulable_groups.get(id)?, self.requeues.open.get_mut(&id)?);
        while !could_host(*offer.nodes.first()?, group) {
            offer.nodes.pop_first();
        }
        let mut line = group.pods.range(..=turn).rev().map(|(&position, &pod)| (position, pod));
        line.find(|(_, pod)| self.entries.get(pod).is_some_and(|entry| entry.rejection <= offer.made))
    }
}
