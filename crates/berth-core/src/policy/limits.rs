//! The limits that a job would pass: those of its queue, and of the queues above that.

use crate::{
    model::{Amount, QueueId, Rank},
    snapshot::{
        PodId, Snapshot,
        queues::{ResourceIndex, Stage, Usage},
    },
};

/// A limit that has too little left.
#[derive(Clone, Copy, Debug)]
pub struct Overrun {
    pub queue: QueueId,
    pub resource: ResourceIndex,
    /// How much of the queue's use has to go first.
    pub missing: Amount,
    limit: Amount,
    request: Amount,
}

impl Overrun {
    /// For a job that has no node. Terminating pods count, and so do the nominees that it does not outrank. The limit
    /// of a GPU model holds only on nodes of that model.
    pub fn all(rank: Rank, usage: &Usage, snapshot: &Snapshot) -> Vec<Self> {
        let (tree, mut overruns) = (&snapshot.queues.tree, Vec::new());
        for (queue, linked) in rank.queue.into_iter().flat_map(|own| tree.upwards(own)) {
            let queue_use = snapshot.queues.use_of(queue);
            for &(resource, limit) in &linked.limits {
                let request =
                    if tree.models.contains(resource) { usage.gpus } else { usage.amounts.get(resource) };
                let mut missing =
                    queue_use.used(resource) + queue_use.at(Stage::Nominated, resource) + request - limit;
                if missing > 0 && queue_use.at(Stage::Nominated, resource) > 0 {
                    missing -= of_outranked_nominees(rank, resource, snapshot);
                }
                if request > 0 && missing > 0 {
                    overruns.push(Self { queue, resource, missing, limit, request });
                }
            }
        }
        overruns
    }

    pub fn holds_on(&self, model: ResourceIndex, snapshot: &Snapshot) -> bool {
        self.resource == model || !snapshot.queues.tree.models.contains(self.resource)
    }

    /// How much of the resource these pods give back to the queue when they go.
    pub fn freed_by(&self, gone: &[PodId], snapshot: &Snapshot) -> Amount {
        snapshot.freed_in(self.queue, gone).get(self.resource)
    }

    /// How much is still missing once these pods have gone.
    pub fn missing_without(&self, gone: &[PodId], snapshot: &Snapshot) -> Amount {
        self.missing - self.freed_by(gone, snapshot)
    }

    /// Whether the pods that are leaving, and those that the job might evict, could make up for it.
    pub(super) fn could_be_cleared(&self, rank: Rank, may_reclaim: bool, snapshot: &Snapshot) -> bool {
        let Some(own) = rank.queue else { return false };
        let (limited, own) = (snapshot.queues.use_of(self.queue), snapshot.queues.use_of(own));
        let lower: Amount = own.by_priority.range(..rank.priority).map(|(_, it)| it.get(self.resource)).sum();
        let of_others = limited.at(Stage::Running, self.resource) - own.at(Stage::Running, self.resource);
        limited.at(Stage::Leaving, self.resource) + lower + if may_reclaim { of_others } else { 0 }
            >= self.missing
    }

    /// It leaves out the queue's use, or the condition of every waiting pod would be rewritten all the time.
    pub fn message(&self, snapshot: &Snapshot) -> String {
        let (tree, Self { limit, request, .. }) = (&snapshot.queues.tree, *self);
        let (name, resource) = (&tree[self.queue].name, &tree.rationed[self.resource]);
        let (asked, allowed) = (resource.amount(request), resource.amount(limit));
        if request > limit {
            format!("the job needs {asked}, which is more than queue {name}'s whole limit of {allowed}")
        } else {
            format!("another {asked} would take queue {name} past its limit of {allowed}")
        }
    }
}

/// They are all in the job's own queue.
fn of_outranked_nominees(rank: Rank, resource: ResourceIndex, snapshot: &Snapshot) -> Amount {
    let outranked = snapshot.nominees().map(|id| snapshot.pod(id)).filter(|state| {
        state.place.nominated_to().is_some()
            && state.pod.shape.queue == rank.queue
            && rank.outranks(&state.pod)
    });
    outranked
        .map(|state| snapshot.queues.tree.usage_of(&state.pod.shape.requests).on(state.model).get(resource))
        .sum()
}
