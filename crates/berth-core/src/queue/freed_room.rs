//! Activates the pods that freed room could help, one at a time.
//!
//! A group of unschedulable pods remembers the nodes on which room has come free. Each of its pods is activated
//! when it would be first among the active pods, so the order is as if all had been activated at once. That ends
//! when all have tried, or the nodes have no room left for their shape. No pod misses room that way: the rest
//! still wait for room, and start again when more comes free.

use super::{GroupId, Position, Requeue, State};
use crate::{
    plugins::filter::ClusterEvent,
    snapshot::{NodeId, PodId},
};

impl Requeue<'_> {
    /// Takes the next pod to decide.
    pub fn pop(&mut self) -> Option<PodId> {
        while let Some(id) =
            self.queue.retries.pop_due(self.now).or_else(|| self.queue.refreshes.pop_due(self.now))
        {
            self.queue.set(id, State::Active, None);
        }
        while let Some((&group, &turn)) = self.queue.turns.peek()
            && self.queue.active.peek().is_none_or(|(_, &active)| active < turn)
        {
            match self.next_in_line(group, turn) {
                Some((position, id)) if position == turn => self.queue.activate(id),
                Some((position, _)) => _ = self.queue.turns.push(group, position),
                None => self.forget_freed_room(group),
            }
        }
        let (&id, _) = self.queue.active.peek().or(self.queue.deferred.peek())?;
        self.queue.take_out(id);
        Some(id)
    }

    /// Gives a turn to each group that waits for room and fits the node. Its pods skip their back-off.
    pub(super) fn add_freed_room(&mut self, node: NodeId) {
        let helped = self.queue.groups.waiting_for(ClusterEvent::ROOM).filter(|it| self.could_host(node, it));
        for id in helped.map(|group| group.id).collect::<Vec<_>>() {
            let Some(group) = self.queue.groups.get_mut(id) else { continue };
            group.freed_nodes.insert(node);
            group.freed_at = self.queue.rejections;
            if let Some((&first, _)) = group.pods.last_key_value() {
                self.queue.turns.push(id, first);
            }
        }
    }

    fn forget_freed_room(&mut self, id: GroupId) {
        self.queue.turns.remove(&id);
        if let Some(group) = self.queue.groups.get_mut(id) {
            (group.freed_nodes, group.freed_at) = Default::default();
        }
    }

    /// The group's first pod from `turn` on that has not tried the freed room. `None` if no room is left.
    fn next_in_line(&mut self, id: GroupId, turn: Position) -> Option<(Position, PodId)> {
        let mut group = self.queue.groups.get(id)?;
        while !self.could_host(*group.freed_nodes.first()?, group) {
            self.queue.groups.get_mut(id)?.freed_nodes.pop_first();
            group = self.queue.groups.get(id)?;
        }
        let mut line = group.pods.range(..=turn).rev().map(|(&position, &pod)| (position, pod));
        line.find(|(_, pod)| self.queue.entries.get(pod).is_some_and(|it| it.rejected_at <= group.freed_at))
    }
}
