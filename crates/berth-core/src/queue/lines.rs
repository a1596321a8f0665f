//! The active pods wait in one line for each team's queue, and in one more if they are in none. This picks the line
//! that is served next.

use priority_queue::PriorityQueue;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::{GroupId, Heap, Position};
use crate::{
    model::QueueId,
    policy::FairOrder,
    snapshot::{PodId, Snapshot},
};

#[derive(Default)]
pub struct Line {
    pub active: Heap<PodId>,
    /// The groups that have something new to try. A group's pods ahead of its position here have tried it.
    pub turns: Heap<GroupId>,
}

/// What is first in a line.
#[derive(Clone, Copy)]
pub enum Head {
    Pod(PodId),
    Turn(GroupId),
}

impl Line {
    fn head(&self) -> Option<(Head, Position)> {
        let turn = self.turns.peek().map(|(&group, &position)| (Head::Turn(group), position));
        let pod = self.active.peek().map(|(&id, &position)| (Head::Pod(id), position));
        turn.into_iter().chain(pod).max_by_key(|&(_, position)| position)
    }
}

#[derive(Default)]
pub struct Lines {
    unqueued: Line,
    queued: FxHashMap<QueueId, Line>,
    order: PriorityQueue<QueueId, (FairOrder, Position), FxBuildHasher>,
    /// The queues whose place in the `order` has to be worked out again, and the version of the shares that it rests on.
    outdated: FxHashSet<QueueId>,
    shares: u64,
}

impl Lines {
    pub fn edit(&mut self, queue: Option<QueueId>) -> &mut Line {
        let Some(queue) = queue else { return &mut self.unqueued };
        self.outdated.insert(queue);
        self.queued.entry(queue).or_default()
    }

    pub fn use_changed(&mut self, queue: QueueId) {
        self.outdated.extend(self.queued.contains_key(&queue).then_some(queue));
    }

    pub fn all_mut(&mut self) -> impl Iterator<Item = &mut Line> {
        self.outdated.extend(self.queued.keys());
        self.queued.values_mut().chain([&mut self.unqueued])
    }

    pub fn active_pods(&self) -> usize {
        self.queued.values().chain([&self.unqueued]).map(|line| line.active.len()).sum()
    }

    /// Among the queues that is the first by its `fair_order`. Between those and the pods in no queue, priority holds.
    pub fn next(
        &mut self,
        snapshot: &Snapshot,
        fair_order: impl Fn(Head, Position) -> FairOrder,
    ) -> Option<(Head, Position)> {
        self.refresh(snapshot, fair_order);
        let unqueued = self.unqueued.head();
        let is_ahead =
            |(_, (_, position)): &(_, &(_, Position))| unqueued.is_none_or(|(_, other)| *position > other);
        let first = self.order.peek().filter(is_ahead);
        match first.or_else(|| self.order.iter().filter(is_ahead).max_by_key(|&(_, order)| order)) {
            Some((queue, _)) => self.queued.get(queue)?.head(),
            None => unqueued,
        }
    }

    fn refresh(&mut self, snapshot: &Snapshot, fair_order: impl Fn(Head, Position) -> FairOrder) {
        for queue in &self.outdated {
            if self.queued.get(queue).is_none_or(|line| line.head().is_none()) {
                self.queued.remove(queue);
                self.order.remove(queue);
            }
        }
        if std::mem::replace(&mut self.shares, snapshot.queues.version()) != self.shares {
            self.outdated.extend(self.queued.keys());
        }
        // Working out the shares reads every queue, and a line that is alone needs none.
        let is_alone = self.queued.len() == 1;
        for queue in std::mem::take(&mut self.outdated) {
            let Some((head, position)) = self.queued.get(&queue).and_then(Line::head) else { continue };
            self.order.push(
                queue,
                (if is_alone { FairOrder::default() } else { fair_order(head, position) }, position),
            );
            self.outdated.extend(is_alone.then_some(queue));
        }
    }
}
