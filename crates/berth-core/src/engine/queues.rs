//! Takes in Queues, and keeps each pod in its own.

use std::collections::BTreeMap;

use super::{Engine, changes::set};
use crate::{
    EngineEvent, Time,
    model::{Name, Queue},
    snapshot::PodId,
};

impl Engine {
    pub(super) fn set_queue(&mut self, name: Name, queue: Option<Queue>) {
        self.snapshot.queues.is_outdated |= set(&mut self.snapshot.queues.specs, name, queue);
    }

    /// Brings the tree of queues and the pods' queues up to date. It must come before any decision.
    pub(super) fn refresh_queues(&mut self, now: Time) -> bool {
        if !self.snapshot.queues.is_outdated {
            return false;
        }
        self.snapshot.rebuild_queues();
        self.scheduler.forget_failures();
        // A standing refers to the tree that it was worked out in, so no pod may go on waiting with one. A nominee's
        // limits may have changed.
        self.queue.activate_all_with_standing();
        self.snapshot.nominees().for_each(|id| self.queue.activate(id));
        self.regroup(self.snapshot.pods().map(|(id, _)| id).collect(), now);
        true
    }

    /// Tells a pod once that the queue which it names for another scheduler does not exist.
    pub(super) fn warn_of_missing_queue(&mut self, id: PodId) {
        let pod = &self.snapshot.pod(id).pod;
        if let Some(named) = self.snapshot.missing_queue(pod).cloned()
            && self.pending.get_mut(&id).is_some_and(|it| !std::mem::replace(&mut it.was_warned, true))
        {
            let used = self.snapshot.queue_name(pod.shape.queue).cloned();
            self.out.emit(EngineEvent::QueueNotFound { pod: pod.into(), named, used });
        }
    }

    /// By queue, how many pods have neither a node nor a nomination, though their queue's quota has room for their job.
    pub fn waiting_within_quota(&self) -> BTreeMap<&Name, usize> {
        let mut counts = BTreeMap::new();
        for (standing, pods) in self.queue.standings() {
            if let Some(name) = self.snapshot.queue_name(Some(standing.queue))
                && standing.now(self.config.reclaim, &self.snapshot).is_guaranteed()
            {
                *counts.entry(name).or_default() += pods;
            }
        }
        counts
    }
}
