//! Which waiting job is decided next.

use std::cmp::Reverse;

use super::Standing;
use crate::{
    Time,
    model::Amount,
    snapshot::{PodId, Snapshot},
};

/// The order within one queue, and of the pods in none. The greater goes first: the higher priority, then a pod that
/// its job needs, then one that can run on one node only, then the older.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct QueueOrder {
    priority: i32,
    /// False once the pod has turned out to be a surplus member of a gang.
    pub is_needed: bool,
    is_pinned: bool,
    created: Reverse<Time>,
}

impl QueueOrder {
    pub fn of(id: PodId, snapshot: &Snapshot) -> Self {
        let pod = &snapshot.pod(id).pod;
        let (is_pinned, created) = (snapshot.is_pinned(pod), Reverse(pod.created));
        Self { priority: pod.priority(), is_needed: true, is_pinned, created }
    }
}

/// The order of the queues, each by its first job. The greater goes first: a job that has reserved room, then one within its
/// quota, then one that is no gang's surplus, then the queue with the least use of its share.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct FairOrder {
    has_reservation: bool,
    is_within_quota: bool,
    is_needed: bool,
    use_of_share: Reverse<UseOfShare>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum UseOfShare {
    #[default]
    Nothing,
    Millionths(Amount),
    /// Its share is less than one unit, and it has this much.
    WithoutShare {
        has_no_weight: bool,
        used: Amount,
    },
}

impl FairOrder {
    pub fn of(standing: &Standing, order: QueueOrder, has_reservation: bool, snapshot: &Snapshot) -> Self {
        let (queue, tree) = (standing.queue, &snapshot.queues.tree);
        let use_of_share = |resource| {
            let used = snapshot.queues.use_of(queue).committed(resource);
            match snapshot.share(queue, resource) {
                0 => UseOfShare::WithoutShare { has_no_weight: tree[queue].spec.weight == 0, used },
                share => UseOfShare::Millionths(used.saturating_mul(1_000_000) / share),
            }
        };
        let resources = tree.judged_by(queue, &standing.usage.on(standing.model));
        Self {
            has_reservation,
            is_within_quota: !standing.is_borrowing(),
            is_needed: order.is_needed,
            use_of_share: Reverse(resources.iter().map(use_of_share).max().unwrap_or_default()),
        }
    }
}

/// Whether another scheduler's pod has the first claim on room that one of berth's wants. A tie goes to the other
/// scheduler. If berth's pod `evicts` for the room, only a higher priority beats it.
pub fn goes_first(theirs: PodId, ours: PodId, evicts: bool, snapshot: &Snapshot) -> bool {
    let [theirs, ours] = [theirs, ours].map(|id| QueueOrder::of(id, snapshot));
    if evicts { theirs.priority > ours.priority } else { theirs >= ours }
}
