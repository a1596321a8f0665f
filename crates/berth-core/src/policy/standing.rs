//! Where a waiting job stands against its queue's quota and limits.

use super::{Overrun, reclaim};
use crate::{
    config::ReclaimUpTo,
    model::{Amount, Pod, QueueId, Rank},
    snapshot::{
        PodId, Snapshot,
        queues::{OTHER_MODEL, ResourceIndex, ResourceSet, Stage, Usage},
    },
};

/// Quotas and limits may be by GPU model, so each verdict is the set of the models on which it holds.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Standing {
    pub queue: QueueId,
    priority: i32,
    /// What the job adds to the queue's use.
    pub usage: Usage,
    /// The model in its node selector, if that is rationed.
    pub(super) model: ResourceIndex,
    /// Whether the queue's nominees come before it in the quota.
    follows_nominees: bool,
    pub(super) within_quota: ResourceSet,
    pub(super) may_reclaim: ResourceSet,
    within_limits: ResourceSet,
    /// Also if pods have to leave first.
    could_keep_limits: ResourceSet,
}

impl Standing {
    /// For the pods that a job needs, which have no node and no nomination. `None` if they are in no queue.
    pub fn of(pods: &[PodId], rank: Rank, up_to: ReclaimUpTo, snapshot: &Snapshot) -> Option<Self> {
        Self::of_copies(pods, 1, rank, up_to, snapshot)
    }

    /// For the job of a pod that has not been decided yet. The other members that its gang needs are taken to be like it.
    pub fn estimate(id: PodId, up_to: ReclaimUpTo, snapshot: &Snapshot) -> Option<Self> {
        let pod = &snapshot.pod(id).pod;
        let lacking = pod.gang_key().zip(snapshot.min_members(pod).ok());
        let lacking = lacking.map_or(1, |(gang, min)| min.saturating_sub(snapshot.bound_members(&gang)));
        Self::of_copies(&[id], lacking.clamp(1, 1 << 20) as Amount, Rank::of(&pod.shape), up_to, snapshot)
    }

    fn of_copies(
        pods: &[PodId],
        copies: Amount,
        rank: Rank,
        up_to: ReclaimUpTo,
        snapshot: &Snapshot,
    ) -> Option<Self> {
        rank.queue?;
        let mut usage = Usage::default();
        usage.add(&snapshot.usage(pods), copies);
        Self::of_usage(usage, &snapshot.pod(*pods.first()?).pod, rank, up_to, snapshot)
    }

    /// For a job that would add this much to its queue's use, on the nodes that one of its pods selects.
    pub fn of_usage(
        usage: Usage,
        pod: &Pod,
        rank: Rank,
        up_to: ReclaimUpTo,
        snapshot: &Snapshot,
    ) -> Option<Self> {
        let tree = &snapshot.queues.tree;
        let queue = rank.queue.filter(|&queue| tree.get(queue).is_some())?;
        let model = tree.model_of(&pod.shape.node_selector);
        let [within_quota, may_reclaim, within_limits, could_keep_limits] = Default::default();
        let priority = rank.priority;
        let unjudged = Self {
            queue,
            priority,
            usage,
            model,
            follows_nominees: true,
            within_quota,
            may_reclaim,
            within_limits,
            could_keep_limits,
        };
        Some(unjudged.now(up_to, snapshot))
    }

    /// The same job's standing in this snapshot.
    pub fn now(&self, up_to: ReclaimUpTo, snapshot: &Snapshot) -> Self {
        let (models, overruns) = (self.models(snapshot), Overrun::all(self.rank(), &self.usage, snapshot));
        let may_reclaim = models.filter(|model| !self.reclaimable(model, up_to, snapshot).is_empty());
        let overruns_on = |model| overruns.iter().filter(move |it| it.holds_on(model, snapshot));
        Self {
            within_quota: models.filter(|model| self.above_quota(model, snapshot).is_empty()),
            may_reclaim,
            within_limits: models.filter(|model| overruns_on(model).next().is_none()),
            could_keep_limits: models.filter(|model| {
                overruns_on(model)
                    .all(|it| it.could_be_cleared(self.rank(), may_reclaim.contains(model), snapshot))
            }),
            ..self.clone()
        }
    }

    /// For a job that has chosen its victims already. Others of its queue may since have been nominated to the room that
    /// those leave over. If that took the job above its quota, each would undo the other's plan for ever.
    pub fn ahead_of_nominees(&self, up_to: ReclaimUpTo, snapshot: &Snapshot) -> Self {
        Self { follows_nominees: false, ..self.clone() }.now(up_to, snapshot)
    }

    /// What the job's queue has before the job starts.
    fn taken(&self, resource: ResourceIndex, snapshot: &Snapshot) -> Amount {
        let queue_use = snapshot.queues.use_of(self.queue);
        if self.follows_nominees {
            queue_use.committed(resource)
        } else {
            queue_use.at(Stage::Running, resource)
        }
    }

    fn rank(&self) -> Rank {
        Rank { priority: self.priority, queue: Some(self.queue) }
    }

    /// The models of the nodes that the job might run on.
    fn models(&self, snapshot: &Snapshot) -> ResourceSet {
        let (rationed, other) = (snapshot.queues.tree.models, ResourceSet::from_iter([OTHER_MODEL]));
        match self.model {
            OTHER_MODEL if rationed.is_empty() || self.usage.gpus == 0 => rationed | other,
            OTHER_MODEL if snapshot.capacity().has_other_model => rationed | other,
            OTHER_MODEL => rationed,
            model => ResourceSet::from_iter([model]),
        }
    }

    /// The resources that the job would borrow.
    fn above_quota(&self, model: ResourceIndex, snapshot: &Snapshot) -> ResourceSet {
        let amounts = self.usage.on(model);
        let judged_by = snapshot.queues.tree.judged_by(self.queue, &amounts);
        judged_by.filter(|it| self.taken(it, snapshot) + amounts.get(it) > snapshot.quota(self.queue, it))
    }

    /// The resources that the job may reclaim on a node of this model.
    pub(super) fn reclaimable(
        &self,
        model: ResourceIndex,
        up_to: ReclaimUpTo,
        snapshot: &Snapshot,
    ) -> ResourceSet {
        let (tree, amounts) = (&snapshot.queues.tree, self.usage.on(model));
        let (judged_by, named) =
            (tree.judged_by(self.queue, &amounts), tree[self.queue].named.without(tree.models));
        let is_within = |resource| {
            self.taken(resource, snapshot) + amounts.get(resource)
                <= reclaim::entitlement(self.queue, resource, up_to, snapshot)
        };
        if up_to == ReclaimUpTo::Never || !(judged_by | named).iter().all(is_within) {
            return ResourceSet::EMPTY;
        }
        // A queue keeps its quota of a model, even if its other GPUs take it above its quota of all.
        if judged_by.contains(model) { judged_by.without(tree.gpus) } else { judged_by }
    }

    pub fn is_borrowing(&self) -> bool {
        self.within_quota.is_empty()
    }

    pub fn may_reclaim(&self) -> bool {
        !self.may_reclaim.is_empty()
    }

    /// Whether the job needs a rationed resource, and its quota has room for that.
    pub fn is_guaranteed(&self) -> bool {
        !self.is_borrowing() && !self.usage.on(self.model).resources().is_empty()
    }

    /// Whether the job may do anything that it could not with the `other` standing.
    pub fn allows_more_than(&self, other: &Self) -> bool {
        let verdicts = |it: &Self| [it.within_quota, it.may_reclaim, it.within_limits, it.could_keep_limits];
        verdicts(self).into_iter().zip(verdicts(other)).any(|(own, other)| !own.without(other).is_empty())
    }

    /// The limit that keeps the job off every node, and whether evictions or departures could lift that.
    pub fn overrun(&self, snapshot: &Snapshot) -> Option<(Overrun, bool)> {
        let model = self.models(snapshot).iter().next().filter(|_| self.within_limits.is_empty())?;
        let overruns = Overrun::all(self.rank(), &self.usage, snapshot);
        Some((
            overruns.into_iter().find(|it| it.holds_on(model, snapshot))?,
            !self.could_keep_limits.is_empty(),
        ))
    }

    /// A sentence for a job that lacks room, with the quota that decides whether it may reclaim any.
    pub fn message(&self, up_to: ReclaimUpTo, snapshot: &Snapshot) -> Option<String> {
        let tree = &snapshot.queues.tree;
        let model = self.within_quota.iter().chain(self.models(snapshot).iter()).next()?;
        let judged_by = tree.judged_by(self.queue, &self.usage.on(model));
        let mut resources = self.above_quota(model, snapshot).iter().chain((judged_by & tree.gpus).iter());
        let resource = resources.next().or_else(|| judged_by.iter().next())?;
        let quota = tree.rationed[resource].amount(snapshot.quota(self.queue, resource));
        let verdict = match (self.is_borrowing(), self.may_reclaim(), up_to) {
            (false, _, ReclaimUpTo::Never) => {
                format!("is within the queue's quota of {quota}, but reclaim is off")
            }
            (false, ..) => format!("is within the queue's quota of {quota}"),
            (true, true, _) => format!("is above the queue's quota of {quota}, but within its fair share"),
            (true, false, _) => {
                format!("is above the queue's quota of {quota}, so it takes no room from other queues")
            }
        };
        Some(format!("queue {}: the job {verdict}.", tree[self.queue].name))
    }
}
