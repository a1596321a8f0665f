//! A gang's `minResources` may cover pods that are created only once its first pods run. Such a gang starts only if
//! the cluster has room for those too, and other pods then leave that room free.
//!
//! No particular node is kept, since it is unknown where the later pods may run. Free room counts in whole copies of
//! the gang's first member, so that scattered room does not pass for a free node.

use super::{ClusterEvent, Filter, FilterResult, NodeView, Prepared, Refusal};
use crate::{
    config::ReclaimUpTo,
    model::{Amount, Pod},
    policy::{Rank, Standing},
    snapshot::{AwaitedRoom, NodeState, Snapshot},
};

const REQUEUE_ON: ClusterEvent =
    ClusterEvent::ROOM.union(ClusterEvent::NODE).union(ClusterEvent::RESERVATIONS);
const KEPT: Refusal =
    Refusal::resolvable("node(s) had room that is kept for a gang's minResources", REQUEUE_ON);

/// The gangs that await one resource.
struct Demand<'a> {
    resource: &'a str,
    gangs: Vec<&'a AwaitedRoom>,
}

/// For each resource that the pod requests and gangs await, the request and how much can be spared.
struct Slack<'a>(Vec<(Demand<'a>, Amount, Amount)>);

pub fn prepare<'a>(pod: &'a Pod, snapshot: &'a Snapshot) -> Prepared<'a> {
    if pod.gang.is_none() && snapshot.awaited_room.is_empty() {
        return Ok(None);
    }
    let (own, rank) = (pod.gang_key(), Rank::of(&pod.shape));
    // A gang that has started does not yield to others, or two that are short of room would block each other.
    if own.as_ref().is_some_and(|gang| snapshot.awaited_room.contains_key(gang)) || pod.is_daemon() {
        return Ok(None);
    }
    let others: Vec<_> =
        snapshot.awaited_room.values().filter(|room| !rank.is_above(Rank::of(&room.shape))).collect();
    check_start(pod, &others, snapshot)?;
    let slack = pod.shape.requests.iter().filter_map(|(resource, request)| {
        let demand = Demand::new(resource, others.iter().copied())?;
        let slack = demand.slack(snapshot, |state| NodeView::new(snapshot, state, rank).free(resource));
        Some((demand, request, slack.max(0)))
    });
    let slack = Slack(slack.collect());
    Ok((!slack.0.is_empty()).then(|| Box::new(slack) as _))
}

/// Refuses the first pods of a gang whose later ones would find no room, even by evicting.
fn check_start(pod: &Pod, others: &[&AwaitedRoom], snapshot: &Snapshot) -> FilterResult {
    let is_first = || pod.gang_key().is_some_and(|gang| snapshot.running_members(&gang).next().is_none());
    if snapshot.min_resources(pod).is_empty() || !is_first() || snapshot.room_beyond(pod, |_| true).is_none()
    {
        return Ok(());
    }
    let (Some(whole), rank) = (snapshot.room_beyond(pod, |_| false), Rank::of(&pod.shape)) else {
        return Ok(());
    };
    let usage = snapshot.queues.tree.usage_of(&whole.missing);
    let standing = Standing::of_usage(usage, pod, rank, ReclaimUpTo::Quota, snapshot);
    let may_reclaim = standing.is_some_and(|it| !it.is_borrowing());
    let may_go = |other: &Pod| {
        rank.outranks(other)
            || (may_reclaim && other.shape.queue.is_some_and(|it| snapshot.is_above_quota(it)))
    };
    for (resource, _) in whole.missing.iter() {
        let obtainable = |state: &NodeState| {
            let mut gone = state.residents.clone();
            gone.retain(|&id| may_go(&snapshot.pod(id).pod) && !pod.shape.never_preempts);
            NodeView::new(snapshot, state, rank).without(&gone).free(resource)
        };
        let demand = Demand::new(resource, others.iter().copied().chain([&whole]));
        if demand.is_some_and(|demand| demand.slack(snapshot, obtainable) < 0) {
            let text = format!("there is too little {resource} for the minResources of the pod's gang");
            return Err(Refusal::because(text, REQUEUE_ON));
        }
    }
    Ok(())
}

impl<'a> Demand<'a> {
    fn new(resource: &'a str, gangs: impl Iterator<Item = &'a AwaitedRoom>) -> Option<Self> {
        let gangs: Vec<_> = gangs.filter(|room| room.missing.get(resource) > 0).collect();
        (!gangs.is_empty()).then_some(Self { resource, gangs })
    }

    /// How much of this much `free` room on a node the gangs could use.
    fn usable(&self, state: &NodeState, free: Amount) -> Amount {
        let usable_by =
            |AwaitedRoom { missing, shape }: &&AwaitedRoom| match shape.requests.get(self.resource) {
                _ if state.node.unschedulable || state.node.outside_pool || free <= 0 => 0,
                0 => free,
                _ if !shape.selects(&state.node) || !shape.tolerates_hard_taints(&state.node) => 0,
                request => free - free % request.min(missing.get(self.resource)),
            };
        self.gangs.iter().map(usable_by).max().unwrap_or(0)
    }

    fn slack(&self, snapshot: &Snapshot, free: impl Fn(&NodeState) -> Amount) -> Amount {
        let missing: Amount = self.gangs.iter().map(|room| room.missing.get(self.resource)).sum();
        snapshot.nodes().map(|state| self.usable(state, free(state))).sum::<Amount>() - missing
    }
}

impl Filter for Slack<'_> {
    fn check(&self, view: &NodeView) -> FilterResult {
        KEPT.unless(self.0.iter().all(|(demand, request, slack)| {
            let [before, after] =
                [view.without(&[]).free(demand.resource), view.free(demand.resource) - request];
            demand.usable(view.state, before) - demand.usable(view.state, after) <= *slack
        }))
    }
}
