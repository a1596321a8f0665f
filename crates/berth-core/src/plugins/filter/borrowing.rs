//! A job that is borrowing evicts no pod that is in no queue, and so does not take the room that such a pod is nominated
//! to either. Else that pod would take the room of a job within its quota, which would reclaim the borrower, and so on.

use rustc_hash::FxHashMap;

use super::{ClusterEvent, Filter, FilterResult, NodeView, Prepared, Refusal, check_local};
use crate::{
    config::ReclaimUpTo,
    model::Pod,
    policy::{Rank, Standing},
    snapshot::{NodeId, Snapshot},
};

const NOMINATED: Refusal = Refusal::resolvable(
    "node(s) had their room nominated to a pod that a borrowing job may not displace",
    ClusterEvent::ROOM,
);

struct Borrower<'a> {
    pod: &'a Pod,
    /// The nodes that have such nominees of a lower priority, each with the lowest.
    priorities: FxHashMap<NodeId, i32>,
}

pub fn prepare<'a>(pod: &'a Pod, snapshot: &'a Snapshot) -> Prepared<'a> {
    let (rank, mut priorities) = (Rank::of(&pod.shape), FxHashMap::default());
    for state in rank.queue.into_iter().flat_map(|_| snapshot.nominees()).map(|id| snapshot.pod(id)) {
        if let Some(node) = state.place.nominated_to()
            && state.pod.shape.queue.is_none()
            && rank.outranks(&state.pod)
        {
            let lowest = priorities.entry(node).or_insert(i32::MAX);
            *lowest = state.pod.priority().min(*lowest);
        }
    }
    let applies = !priorities.is_empty() && is_borrowing(pod, snapshot);
    Ok(applies.then(|| Box::new(Borrower { pod, priorities }) as _))
}

fn is_borrowing(pod: &Pod, snapshot: &Snapshot) -> bool {
    let mut waiting: Vec<_> = match pod.gang_key() {
        Some(gang) => snapshot.gang_members(&gang).collect(),
        None => snapshot.pod_id(&pod.key).into_iter().collect(),
    };
    waiting.retain(|&id| snapshot.pod(id).place.node().is_none());
    Standing::of(&waiting, Rank::of(&pod.shape), ReclaimUpTo::Never, snapshot)
        .is_some_and(|it| it.is_borrowing())
}

impl Filter for Borrower<'_> {
    fn check(&self, view: &NodeView) -> FilterResult {
        let Some(&priority) = self.priorities.get(&view.state.id) else { return Ok(()) };
        let as_equal =
            NodeView::new(view.snapshot, view.state, Rank { priority, ..Rank::of(&self.pod.shape) });
        check_local(&self.pod.shape, &as_equal.without(view.gone)).map_err(|_| NOMINATED)
    }
}
