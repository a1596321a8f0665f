//! Whom a job may evict in order to take back what its queue is due.
//!
//! Reclaim cannot go round in circles, since a victim could not reclaim in turn: the job is within its queue's
//! entitlement with all its pods counted, and any one victim would take its own queue above that if it came back.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{Ground, Standing};
use crate::{
    Config,
    config::ReclaimUpTo,
    model::{Amount, Pod, QueueId, Rank},
    snapshot::{
        PodId, PodState, Snapshot,
        queues::{Amounts, ResourceIndex, ResourceSet, Stage},
    },
};

/// The work of a queue that is within its fair share counts this many times, so queues above theirs give first. A strict
/// order would rather evict their week-old gang than another's newest pod, and loses four times as much in a replay.
const WITHIN_SHARE: u64 = 2;

/// What a queue may reclaim up to, and keeps against others.
pub(super) fn entitlement(
    queue: QueueId,
    resource: ResourceIndex,
    up_to: ReclaimUpTo,
    snapshot: &Snapshot,
) -> Amount {
    let share = if up_to == ReclaimUpTo::Share { snapshot.share(queue, resource) } else { 0 };
    snapshot.quota(queue, resource).max(share)
}

/// What one job may reclaim, as things stand before it has any victims.
#[derive(PartialEq)]
pub struct Reclaim {
    /// The resources, for each GPU model that a node may have.
    by_model: Vec<(ResourceIndex, ResourceSet)>,
    borrowers: FxHashMap<QueueId, Borrower>,
    config: Arc<Config>,
}

/// A queue that has more than its entitlement.
#[derive(PartialEq)]
struct Borrower {
    above_in: ResourceSet,
    /// Its own entitlements, and those of its ancestors that are not the job's ancestors too.
    entitlements: Vec<(QueueId, ResourceIndex, Amount)>,
    is_above_share: bool,
    /// The priorities of its running pods, the lowest first.
    priorities: Vec<i32>,
}

/// What one victim gives back.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Reclaimed {
    pub queue: QueueId,
    /// It may go if its queue has borrowed any of these.
    resources: ResourceSet,
    amounts: Amounts,
}

impl Reclaim {
    /// `None` if the job may not reclaim, or nobody has borrowed what it needs.
    pub fn of(standing: &Standing, config: &Arc<Config>, snapshot: &Snapshot) -> Option<Arc<Self>> {
        let reclaimable = |model| (model, standing.reclaimable(model, config.reclaim, snapshot));
        let by_model: Vec<_> = standing.may_reclaim.iter().map(reclaimable).collect();
        let resources = by_model.iter().map(|&(_, resources)| resources).reduce(|a, b| a | b)?;
        let others = snapshot.queues.tree.ids().filter(|&queue| queue != standing.queue);
        let borrower =
            |queue| Some((queue, Borrower::of(queue, resources, standing.queue, config.reclaim, snapshot)?));
        let borrowers: FxHashMap<_, _> = others.filter_map(borrower).collect();
        (!borrowers.is_empty()).then(|| Arc::new(Self { by_model, borrowers, config: config.clone() }))
    }

    fn borrower(&self, pod: &Pod) -> Option<&Borrower> {
        self.borrowers.get(&pod.shape.queue?)
    }

    fn resources_on(&self, model: ResourceIndex) -> ResourceSet {
        self.by_model
            .iter()
            .find(|(known, _)| *known == model)
            .map(|&(_, resources)| resources)
            .unwrap_or_default()
    }

    pub(super) fn is_borrower(&self, pod: &Pod) -> bool {
        self.borrower(pod).is_some()
    }

    /// Whether the pod could be a victim, or part of one. [`allows`](Self::allows) has the last word.
    pub(super) fn may_take(&self, state: &PodState, rank: Rank) -> bool {
        let pod = &state.pod;
        // Another scheduler knows no queues, and would have the pod's replacement evict the job again.
        let strikes_back =
            || self.config.is_foreign(pod) && pod.priority() > rank.priority && !pod.shape.never_preempts;
        self.borrower(pod).is_some_and(|borrower| {
            (pod.gang.is_some() || !(borrower.above_in & self.resources_on(state.model)).is_empty())
                && !strikes_back()
        })
    }

    /// Priorities mean nothing between queues, so a pod counts by how many in its own queue are lower.
    pub(super) fn ground(&self, pod: &Pod) -> (Ground, i32) {
        let lower =
            self.borrower(pod).map(|it| it.priorities.partition_point(|&other| other < pod.priority()));
        (Ground::Borrowed, lower.unwrap_or(0) as i32)
    }

    /// How many times a victim's lost work counts.
    pub fn weight_of(&self, victim: &Reclaimed) -> u64 {
        if self.borrowers.get(&victim.queue).is_some_and(|it| it.is_above_share) { 1 } else { WITHIN_SHARE }
    }

    /// What these pods give back when they go together. `None` if they are in no queue that has borrowed.
    pub fn reclaimed(&self, pods: &[PodId], snapshot: &Snapshot) -> Option<Reclaimed> {
        let states = || pods.iter().map(|&id| snapshot.pod(id));
        let queue = states().find(|state| self.is_borrower(&state.pod))?.pod.shape.queue?;
        let amounts = snapshot.freed_in(queue, pods);
        let wanted =
            states().fold(ResourceSet::EMPTY, |wanted, state| wanted | self.resources_on(state.model));
        Some(Reclaimed {
            queue,
            resources: wanted & snapshot.queues.tree.judged_by(queue, &amounts),
            amounts,
        })
    }

    /// Whether putting back any one victim would leave its queue above its entitlement. The snapshot shows the `earlier`
    /// victims as leaving, and the `new` ones as running.
    pub fn allows(&self, earlier: &[Reclaimed], new: &[&Reclaimed], snapshot: &Snapshot) -> bool {
        let left = |queue, resource| {
            let under = new.iter().filter(|victim| snapshot.queues.tree.is_under(victim.queue, queue));
            let taken: Amount = under.map(|victim| victim.amounts.get(resource)).sum();
            snapshot.queues.use_of(queue).at(Stage::Running, resource) - taken
        };
        new.iter().copied().chain(earlier).all(|victim| {
            let Some(borrower) = self.borrowers.get(&victim.queue) else { return false };
            (victim.resources & borrower.above_in).iter().any(|resource| {
                let mut entitlements =
                    borrower.entitlements.iter().filter(|(_, other, _)| *other == resource);
                entitlements
                    .all(|&(queue, _, due)| left(queue, resource) + victim.amounts.get(resource) > due)
            })
        })
    }
}

impl Borrower {
    /// A queue that borrows within its parent's quota borrows from its siblings, so only they may reclaim that.
    fn of(
        queue: QueueId,
        resources: ResourceSet,
        taker: QueueId,
        up_to: ReclaimUpTo,
        snapshot: &Snapshot,
    ) -> Option<Self> {
        let (tree, queue_use) = (&snapshot.queues.tree, snapshot.queues.use_of(queue));
        if queue_use.running.is_empty() || tree[queue].spec.unreadable.is_some() {
            return None;
        }
        let mut entitlements = Vec::new();
        for (id, linked) in
            tree.upwards(queue).take_while(|&(id, _)| id == queue || !tree.is_under(taker, id))
        {
            let kept =
                if id == queue || up_to == ReclaimUpTo::Share { resources } else { resources & linked.named };
            entitlements.extend(
                kept.iter().map(|resource| (id, resource, entitlement(id, resource, up_to, snapshot))),
            );
        }
        let is_within = |&&(id, resource, due): &&(_, _, Amount)| {
            snapshot.queues.use_of(id).at(Stage::Running, resource) <= due
        };
        let above_in = resources
            .without(entitlements.iter().filter(is_within).map(|&(_, resource, _)| resource).collect());
        let priorities = queue_use.by_priority.keys().copied().collect();
        let is_above_share = above_in
            .iter()
            .any(|resource| queue_use.at(Stage::Running, resource) > snapshot.share(queue, resource));
        (!above_in.is_empty()).then_some(Self { above_in, entitlements, is_above_share, priorities })
    }
}
