//! The planner: which pods should make way for one that fits nowhere.
//!
//! It picks the plan of least [`Cost`] on any node, and changes nothing.
//!
//! 1. The [`node_order`] hands out nodes by rising [`lower_bound`], a cost that no plan on the node can be below.
//!    Planning stops at the first bound that is above the [`best`] plan so far.
//! 2. On each node, the [`Policy`] says which pods may go, and [`candidates`] prices each such pod or gang as a
//!    [`candidate`]. A victim costs more unless it is [`reschedulable`] on another node. If a queue's limit is in the
//!    way, the pods [`under_limit`] are candidates too. Pods that are moved need [`destinations`].
//! 3. The [`search`] finds the cheapest set of candidates that lets the pod run.
//!
//! It takes the place of `pkg/scheduler/framework/preemption`, whose refusal messages it keeps.

mod best;
mod budgets;
mod candidate;
mod candidates;
mod cost;
mod destinations;
mod knapsack;
mod lower_bound;
mod node_order;
mod reschedulable;
mod search;
mod under_limit;
mod victim;
mod victim_sets;

use std::time::Duration;

use rustc_hash::FxHashMap;

use self::{
    best::BestSoFar,
    candidate::{Location, Pricing},
    candidates::Candidates,
    lower_bound::{BoundQuery, Claimed},
    node_order::NodeOrders,
    reschedulable::Reschedulable,
    search::{Found, VictimSearch},
    under_limit::UnderLimit,
};
pub use self::{
    cost::{Cost, Tier, of_gpu_hours, work_lost},
    destinations::Destinations,
    lower_bound::lower_bound_for_replicas,
    victim::{Earlier, Victim, breaks_a_budget, is_still_fair, splits_gang},
    victim_sets::VictimSets,
};
use crate::{
    Time,
    plugins::filter::{ClusterEvent, NodeView, PreparedFilters, Refusal},
    policy::{Eligibility, Policy, Rank},
    schedule::diagnosis::Tally,
    snapshot::{NodeId, NodeState, PodId, PodState, Snapshot, queues::OTHER_MODEL},
};

/// Room that will be free this soon anyway needs no victim.
pub const SOON: Duration = Duration::from_secs(60);
/// Search steps for all nodes together.
const MAX_STEPS: usize = 25 * search::MAX_STEPS;
/// What a search step costs of the budget of work, while a gang tries its domains one by one.
const STEP_COST: usize = 10;

const NOT_HELPFUL: Refusal =
    Refusal::unresolvable("Preemption is not helpful for scheduling", ClusterEvent::empty());
const NO_VICTIMS: Refusal =
    Refusal::unresolvable("No preemption victims found for incoming pod", ClusterEvent::empty());
const FORBIDDEN: Refusal = Refusal::unresolvable(
    "Victims are protected by a disruption budget, a gang or a limit",
    MAY_END_PROTECTION,
);
const WITHIN_QUOTA: Refusal = Refusal::unresolvable(
    "Victims are protected by their queue's quota, a disruption budget, a gang or a limit",
    MAY_END_PROTECTION,
);
const MAY_END_PROTECTION: ClusterEvent = ClusterEvent::PROTECTION
    .union(ClusterEvent::ROOM)
    .union(ClusterEvent::DEPARTURE)
    .union(ClusterEvent::TOPOLOGY);

#[derive(Debug)]
pub struct NodePlan {
    pub node: NodeId,
    /// Empty if pods that are leaving anyway make the room.
    pub victims: Vec<Victim>,
    /// How long it takes until the room is free.
    pub wait: Duration,
    /// The part of the cost that is for pods which are leaving anyway.
    pub cost_of_waiting: Cost,
}

#[derive(Clone, Default)]
pub struct NoPlan {
    /// How many nodes gave each reason. It is empty if no victims were looked for.
    pub reasons: String,
    pub requeue_on: ClusterEvent,
    /// When a pod that is protected for now becomes a possible victim.
    pub retry: Option<Time>,
}

impl NoPlan {
    /// For a gang whose members each have a plan, but not all at once.
    pub fn of_gang() -> Self {
        let reasons = "one member would have to evict a pod that another needs.".into();
        Self { reasons, requeue_on: ClusterEvent::all(), retry: None }
    }

    /// For a gang whose plan has larger members than its quota has room for.
    pub fn above_quota() -> Self {
        Self {
            reasons: "the members that would fit need more than the queue's quota has left.".into(),
            ..Self::of_gang()
        }
    }

    /// For a group that has a plan in none of its domains. Some may have been `tried`, and others ruled out unseen.
    pub fn in_any_domain(tried: Option<Self>) -> Self {
        let reasons = "no domain would have room for the gang, whatever may be evicted from it.".into();
        Self { reasons, requeue_on: ClusterEvent::all(), retry: tried.and_then(|tried| tried.retry) }
    }

    /// Also retries when something changes that could help another try, such as one in another domain.
    pub fn merge(&mut self, other: Self) {
        self.requeue_on |= other.requeue_on;
        self.retry = self.retry.into_iter().chain(other.retry).min();
    }
}

/// What is kept from one plan to the next. It saves time, and changes no plan.
#[derive(Default)]
pub struct Cache {
    node_orders: NodeOrders,
    reschedulable: Reschedulable,
}

impl Cache {
    /// With `keep` false, every plan is worked out afresh.
    pub fn new(keep: bool) -> Self {
        Self { node_orders: NodeOrders::new(keep), reschedulable: Reschedulable::new(keep) }
    }
}

/// Whether another node has room for a resident.
pub fn has_room_elsewhere(resident: &PodState, snapshot: &Snapshot, cache: &mut Cache) -> bool {
    cache.reschedulable.has_room_elsewhere(resident, snapshot)
}

/// `preferred` wins a tie. The preemptor is going to wait for `max_wait` in any case. `earlier` are the victims of
/// its job's other tasks.
pub fn plan(
    filters: &PreparedFilters,
    policy: Policy,
    earlier: &Earlier,
    preferred: Option<NodeId>,
    max_wait: Duration,
    Cache { node_orders, reschedulable }: &mut Cache,
) -> Result<NodePlan, NoPlan> {
    let mut planner = Planner::new(filters, policy, earlier, reschedulable, max_wait.max(SOON));
    let plan = planner.best(node_orders, preferred);
    if filters.domain.is_some() {
        _ = filters.snapshot.work_budget.spend(STEP_COST * (MAX_STEPS - planner.steps));
    }
    let plan = plan?;
    if plan.victims.is_empty() || plan.wait <= planner.horizon {
        return Ok(plan);
    }
    // The wait is long either way, so whatever leaves within it needs no victim either.
    planner.horizon = plan.wait;
    Ok(planner.best(node_orders, preferred).unwrap_or(plan))
}

struct Planner<'a> {
    filters: &'a PreparedFilters<'a>,
    policy: Policy<'a>,
    candidates: Candidates<'a>,
    pricing: Pricing<'a>,
    under_limit: UnderLimit,
    /// Pods that leave within this time count as gone.
    horizon: Duration,
    /// The search steps that are left.
    steps: usize,
    /// The earliest end of a protection that kept a pod from being a victim.
    retry: Option<Time>,
}

/// The pods that a plan for one node can do without.
#[derive(Default)]
struct Removable {
    /// The pods that leave within the horizon, and so cost nothing.
    soon: Vec<PodId>,
    /// How long it takes until the last of `soon` has gone.
    soon_wait: Duration,
    /// The pods that would have to be evicted, or awaited for longer.
    costly: Vec<PodId>,
}

impl<'a> Planner<'a> {
    fn new(
        filters: &'a PreparedFilters<'a>,
        policy: Policy<'a>,
        earlier: &'a Earlier,
        reschedulable: &'a mut Reschedulable,
        horizon: Duration,
    ) -> Self {
        let pricing = Pricing::new(filters.pod, policy, earlier, filters.snapshot);
        let (candidates, under_limit) =
            (Candidates::new(filters.snapshot, policy, reschedulable), UnderLimit::new(filters, &policy));
        Self { filters, policy, candidates, pricing, under_limit, horizon, steps: MAX_STEPS, retry: None }
    }

    fn best(&mut self, node_orders: &mut NodeOrders, preferred: Option<NodeId>) -> Result<NodePlan, NoPlan> {
        let PreparedFilters { snapshot, pod, domain, .. } = *self.filters;
        let (shape, claimed) = (&pod.shape, Claimed::by(pod, snapshot));
        let query = BoundQuery { snapshot, shape, claimed, policy: self.policy, domain, replicas: 1 };
        let node_order = node_orders.pass(&query);
        let mut best = BestSoFar::new(snapshot, preferred);
        if let Some(state) = preferred.and_then(|id| snapshot.existing_node(id)) {
            self.consider(state, &mut best);
        }
        while let Some(id) = node_order.next(&query, self.candidates.reschedulable, |lower_bound, name| {
            best.may_lose_to(lower_bound, name, self.steps)
        }) {
            if Some(id) != preferred {
                self.consider(snapshot.node(id), &mut best);
            }
            // Every plan has to make room within the limits, and on this node that is all there is to do.
            if self.lacks_only_room_within_limits(snapshot.node(id)) {
                return best.finish().map(|(node, found)| self.plan_of(node, found)).map_err(|_| NoPlan {
                    reasons: "no pods that may be evicted would free enough of the limit.".into(),
                    requeue_on: ClusterEvent::PROTECTION,
                    retry: self.retry,
                });
            }
        }
        match best.finish() {
            Ok((node, found)) => Ok(self.plan_of(node, found)),
            Err(refusals) => Err(self.no_plan(refusals)),
        }
    }

    fn lacks_only_room_within_limits(&self, state: &NodeState) -> bool {
        let (&PreparedFilters { pod, snapshot, domain, .. }, overruns) =
            (self.filters, &self.under_limit.overruns);
        !overruns.is_empty()
            && overruns.iter().all(|overrun| overrun.holds_on(OTHER_MODEL, snapshot))
            && PreparedFilters::without_queues(pod, snapshot)
                .is_ok_and(|filters| filters.within(domain).check(&self.filters.view(state)).is_ok())
    }

    fn consider(&mut self, state: &NodeState, best: &mut BestSoFar) {
        let to_beat = best.cost_to_beat(&state.node.name);
        best.record(state.id, self.on_node(state, to_beat.as_ref()));
    }

    fn plan_of(&self, node: NodeId, Found { cost, taken }: Found) -> NodePlan {
        let (evicted, awaited): (Vec<_>, Vec<_>) =
            taken.iter().partition(|candidate| candidate.evictions() > 0);
        let victim = |index: usize| {
            let cost = self.pricing.added_cost(&evicted[..index], evicted[index]);
            Victim::new(evicted[index].clone(), cost, &self.policy, self.filters.snapshot)
        };
        let wait = taken.iter().map(|candidate| candidate.wait).fold(Duration::ZERO, Duration::max);
        let cost_of_waiting =
            if evicted.is_empty() { cost } else { self.pricing.total(&awaited).unwrap_or_default() };
        NodePlan { node, victims: (0..evicted.len()).map(victim).collect(), wait, cost_of_waiting }
    }

    /// `refusals` come from the nodes that have been searched.
    fn no_plan(&mut self, mut refusals: FxHashMap<NodeId, Refusal>) -> NoPlan {
        let mut tally = Tally::default();
        for &id in self.filters.node_ids() {
            let state = self.filters.snapshot.node(id);
            let refusal = refusals.remove(&state.id).or_else(|| self.on_node(state, None).err());
            if let Some(refusal) = refusal {
                tally.add(refusal);
            }
        }
        let reasons = tally.render(&self.filters.pod.shape);
        NoPlan { reasons, requeue_on: tally.requeue_on() | ClusterEvent::VICTIMS, retry: self.retry }
    }

    /// The refusal means something only while there is no cost to beat.
    fn on_node(&mut self, state: &NodeState, to_beat: Option<&Cost>) -> Result<Found, Refusal> {
        NO_VICTIMS.unless(!self.filters.snapshot.work_budget.is_spent())?;
        let view = NodeView::new(self.filters.snapshot, state, Rank::of(&self.filters.pod.shape));
        if to_beat.is_none() {
            NOT_HELPFUL.unless(self.filters.check(&view).err().is_none_or(|refusal| refusal.resolvable))?;
        }
        if state.node.outside_pool || !self.filters.pod.shape.requests.fit_within(&state.allocatable) {
            return Err(NOT_HELPFUL);
        }
        let mut removable = Removable::default();
        self.gather(&state.residents, to_beat, &mut removable);
        let local = self.search(view, &removable, to_beat);

        // Searched apart, because a pod on another node can also be what keeps a spread's minimum up.
        let mut remote = self.filters.obstacles(&view);
        let is_new = |id: &&PodId| !remote.contains(id) && !state.residents.contains(id);
        remote.extend(self.under_limit.pods.iter().filter(is_new).collect::<Vec<_>>());
        if remote.is_empty() {
            return local;
        }
        let to_beat = local.as_ref().ok().map(|found| &found.cost).or(to_beat);
        self.gather(&remote, to_beat, &mut removable);
        self.search(view, &removable, to_beat).or_else(|refusal| local.map_err(|_| refusal))
    }

    /// Adds the pods that could go, unless one alone costs more than `to_beat`.
    fn gather(&mut self, pods: &[PodId], to_beat: Option<&Cost>, removable: &mut Removable) {
        for &id in pods {
            let state = self.filters.snapshot.pod(id);
            let (tier, least_work) = match self.policy.eligibility_in(self.filters.snapshot, state) {
                Eligibility::Stays => continue,
                Eligibility::EvictableFrom(time) => {
                    self.retry = Some(self.retry.map_or(time, |retry| retry.min(time)));
                    continue;
                }
                Eligibility::LeavesIn(wait) if wait <= self.horizon => {
                    removable.soon.push(id);
                    removable.soon_wait = removable.soon_wait.max(wait);
                    continue;
                }
                Eligibility::LeavesIn(_) => (Tier::of_leaving(state, &self.policy), 0),
                Eligibility::Evictable => (
                    Tier::at_least(state, &self.policy, self.filters.snapshot),
                    cost::work_lost(state, false, self.filters.snapshot, self.policy.now),
                ),
            };
            if to_beat.is_none_or(|best| best.could_be_beaten_with(tier, least_work)) {
                removable.costly.push(id);
            }
        }
    }

    fn search(
        &mut self,
        view: NodeView,
        removable: &Removable,
        to_beat: Option<&Cost>,
    ) -> Result<Found, Refusal> {
        let (filters, Removable { soon, soon_wait, costly }) = (self.filters, removable);
        NO_VICTIMS.unless(!soon.is_empty() || !costly.is_empty())?;
        let everyone = [soon.as_slice(), costly].concat();
        let view = view.without(soon);
        filters.could_be_cleared(&view, &everyone)?;
        if filters.check(&view).is_ok() {
            let mut cost = Cost::default();
            cost.add_wait(cost::work(1.0, *soon_wait));
            NO_VICTIMS.unless(to_beat.is_none_or(|best| cost < *best))?;
            return Ok(Found { cost, taken: Vec::new() });
        }
        let location_of = |id| match view.snapshot.pod(id).place.node() {
            node if node == Some(view.state.id) => Location::Local,
            _ if self.under_limit.pods.contains(&id) => Location::UnderLimit,
            _ => Location::Remote,
        };
        let mut candidates = self.candidates.candidates(costly, location_of, &mut self.pricing.allowances);
        let forbidden =
            if candidates.iter().any(|it| it.reclaimed.is_some()) { WITHIN_QUOTA } else { FORBIDDEN };
        let (overruns, to_beat) = (&self.under_limit.overruns, to_beat.cloned());
        VictimSearch::run(filters, view, &self.pricing, overruns, &mut candidates, to_beat, &mut self.steps)
            .ok_or_else(|| filters.check(&view.without(&everyone)).err().unwrap_or(forbidden))
    }
}
