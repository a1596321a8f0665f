//! Activates the pods that freed room could help, one at a time.
//!
//! A group of unschedulable pods remembers the nodes on which room has come free. Each of its pods is activated
//! when it would be first among the active pods, so the order is as if all had been activated at once. That ends
//! when all have tried, or the nodes have no room left for their shape. No pod misses room that way: the rest
//! still wait for room, and start again when more comes free.
//!
//! Room in a queue's quota or limit is handed out in the same way, for as long as the group's standing is better than it was.

use super::{Group, GroupId, Position, Requeue, State, UseChange, lines::Head};
use crate::{
    plugins::filter::ClusterEvent,
    policy::{FairOrder, Standing},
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
        self.add_new_standings();
        let id = loop {
            match self.first_in_line() {
                Some((Head::Pod(id), _)) => break id,
                Some((Head::Turn(group), turn)) => match self.next_in_line(group, turn) {
                    Some((position, id)) if position == turn => self.queue.activate(id),
                    Some((position, _)) => _ = self.queue.lines.edit(group.queue).turns.push(group, position),
                    None => self.forget_freed_room(group),
                },
                None => break *self.queue.deferred.peek()?.0,
            }
        };
        self.queue.take_out(id);
        Some(id)
    }

    fn first_in_line(&mut self) -> Option<(Head, Position)> {
        let (snapshot, up_to, groups) = (self.snapshot, self.config.reclaim, &self.queue.groups);
        self.queue.lines.next(snapshot, |head, (order, _)| {
            let standing = match head {
                Head::Pod(id) => Standing::estimate(id, up_to, snapshot),
                Head::Turn(id) => groups.get(id).and_then(|group| match &group.standing {
                    Some(standing) => Some(standing.now(up_to, snapshot)),
                    None => Standing::estimate(group.pods().next()?, up_to, snapshot),
                }),
            };
            let first = match head {
                Head::Pod(id) => Some(id),
                Head::Turn(id) => groups.get(id).and_then(|it| it.pods().next()),
            };
            let has_reservation = first.is_some_and(|id| snapshot.pod(id).place.reserved_on().is_some());
            standing
                .map(|standing| FairOrder::of(&standing, order, has_reservation, snapshot))
                .unwrap_or_default()
        })
    }

    /// Gives a turn to each group that waits for room and fits the node. Its pods skip their back-off.
    pub(super) fn add_freed_room(&mut self, node: NodeId) {
        let helped = self.queue.groups.waiting_for(ClusterEvent::ROOM).filter(|it| self.could_host(node, it));
        for id in helped.map(|group| group.id).collect::<Vec<_>>() {
            self.give_turn(id, |group| _ = group.freed_nodes.insert(node));
        }
    }

    /// Gives a turn to each group whose jobs may now do more in their queue, or may find more to reclaim.
    fn add_new_standings(&mut self) {
        let change = std::mem::take(&mut self.queue.use_change);
        if change == UseChange::None {
            return;
        }
        let is_helped = |group: &&Group| {
            self.standings(group).is_some_and(|(before, now)| {
                now.allows_more_than(before) || (change == UseChange::Borrowing && now.may_reclaim())
            })
        };
        for id in self.queue.groups.all().filter(is_helped).map(|group| group.id).collect::<Vec<_>>() {
            self.give_turn(id, |group| group.has_new_standing = true);
        }
    }

    /// The group's standing when it was last decided, and now.
    fn standings<'g>(&self, group: &'g Group) -> Option<(&'g Standing, Standing)> {
        group.standing.as_ref().map(|before| (before, before.now(self.config.reclaim, self.snapshot)))
    }

    fn give_turn(&mut self, id: GroupId, record_cause: impl FnOnce(&mut Group)) {
        let Some(group) = self.queue.groups.get_mut(id) else { return };
        record_cause(group);
        group.freed_at = self.queue.rejections;
        if let Some((&first, _)) = group.pods.last_key_value() {
            self.queue.lines.edit(id.queue).turns.push(id, first);
        }
    }

    fn forget_freed_room(&mut self, id: GroupId) {
        self.queue.lines.edit(id.queue).turns.remove(&id);
        if let Some(group) = self.queue.groups.get_mut(id) {
            (group.freed_nodes, group.has_new_standing, group.freed_at) = Default::default();
        }
    }

    /// The group's first pod from `turn` on that has not tried the freed room. `None` if no room is left.
    fn next_in_line(&mut self, id: GroupId, turn: Position) -> Option<(Position, PodId)> {
        let mut group = self.queue.groups.get(id)?;
        let has_new_standing = group.has_new_standing
            && self
                .standings(group)
                .is_some_and(|(before, now)| now.allows_more_than(before) || now.may_reclaim());
        while !has_new_standing && !self.could_host(*group.freed_nodes.first()?, group) {
            self.queue.groups.get_mut(id)?.freed_nodes.pop_first();
            group = self.queue.groups.get(id)?;
        }
        let mut line = group.pods.range(..=turn).rev().map(|(&position, &pod)| (position, pod));
        line.find(|(_, pod)| self.queue.entries.get(pod).is_some_and(|it| it.rejected_at <= group.freed_at))
    }
}
