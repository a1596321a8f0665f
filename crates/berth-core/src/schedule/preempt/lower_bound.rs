//! A node's lower bound: a cost that no plan on it can be below.
//!
//! It is the price of the room alone, as if every leaving pod had gone. Budgets, gangs and the other
//! filters are left out, since they can only add to that.

use std::sync::Arc;

use super::{
    Cache,
    cost::{self, Cost, Tier},
    knapsack::{self, Item},
};
use crate::{
    Time,
    model::{Amount, Footprint, Pod, Shape},
    plugins::filter::{self, NodeView},
    policy::{Eligibility, Policy, Rank},
    snapshot::{Domain, NodeId, NodeState, PodState, Snapshot},
};

/// All that a bound depends on, beside its node.
#[derive(Clone, Copy)]
pub struct BoundQuery<'a> {
    pub snapshot: &'a Snapshot,
    pub shape: &'a Arc<Shape>,
    pub claimed: Claimed,
    pub policy: Policy<'a>,
    /// Nodes outside it have no plan.
    pub domain: Option<&'a Domain>,
    /// How many pods of the shape are to fit the node.
    pub replicas: usize,
}

/// What a bound reads of the preemptor's ResourceClaims.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Claimed {
    /// How many devices they need at least.
    devices: usize,
    gpus: f64,
}

impl Claimed {
    pub fn by(pod: &Pod, snapshot: &Snapshot) -> Self {
        Self { devices: filter::devices_needed(pod, snapshot), gpus: snapshot.gpus_claimed_by(pod) }
    }
}

#[derive(Default)]
pub struct LowerBound {
    /// `None` if there is no plan.
    pub cost: Option<Cost>,
    /// When a pod's protection ends. Until then, time only raises the bound.
    pub expires: Option<Time>,
}

impl BoundQuery<'_> {
    /// If `is_unreschedulable` misses a victim, the bound is looser, but still valid.
    pub fn lower_bound(
        &self,
        state: &NodeState,
        is_unreschedulable: impl FnMut(&PodState) -> bool,
    ) -> LowerBound {
        let view = NodeView::new(self.snapshot, state, Rank::of(self.shape));
        if self.domain.is_some_and(|domain| !domain.contains(state.id))
            || filter::check_local(self.shape, &view).is_err_and(|refusal| !refusal.resolvable)
        {
            return LowerBound::default();
        }
        let policy = self.policy.without_gang();
        let (mut leaving, mut victims) = (Vec::new(), Vec::with_capacity(state.residents.len()));
        let mut expires = None;
        let mut expire_at = |time: Time| expires = Some(expires.map_or(time, |other| time.min(other)));
        for &id in &state.residents {
            let resident = self.snapshot.pod(id);
            match policy.eligibility(resident) {
                _ if policy.rank.departure_of(resident).is_some() => leaving.push(id),
                Eligibility::Stays | Eligibility::LeavesIn(_) => {}
                Eligibility::EvictableFrom(time) => expire_at(time),
                Eligibility::Evictable => {
                    let (pod, tier) = (&resident.pod, Tier::at_least(resident, &policy, self.snapshot));
                    if let Some((started, span)) = pod.started.zip(pod.extended_duration)
                        && tier.extended
                    {
                        expire_at(started + span);
                    }
                    victims.push((tier, resident));
                }
            }
        }
        victims.sort_unstable_by_key(|&(tier, _)| tier);
        LowerBound {
            cost: self.price_of_room(&view.without(&leaving), &victims, is_unreschedulable),
            expires,
        }
    }

    /// The highest of the costs of freeing each resource by itself. Devices count as one more resource.
    fn price_of_room(
        &self,
        view: &NodeView,
        victims: &[(Tier, &PodState)],
        mut is_unreschedulable: impl FnMut(&PodState) -> bool,
    ) -> Option<Cost> {
        let mut highest = Cost::default();
        for (resource, request) in self.shape.requests.iter() {
            let missing = request * self.replicas as Amount - view.free(resource);
            let has = |pod: &Pod| pod.shape.requests.get(resource);
            highest = highest.max(self.price_of(missing, has, victims, &mut is_unreschedulable)?);
        }
        if self.claimed.devices > 0
            && let Some(spare) = filter::spare_devices(view)
        {
            let has = |pod: &Pod| self.snapshot.devices_held_by(pod, view.node()) as Amount;
            let missing = self.claimed.devices as Amount - spare as Amount;
            highest = highest.max(self.price_of(missing, has, victims, &mut is_unreschedulable)?);
        }
        Some(highest)
    }

    /// The least cost of freeing what is `missing` of one resource, given how much each pod `has`.
    fn price_of(
        &self,
        missing: Amount,
        has: impl Fn(&Pod) -> Amount,
        victims: &[(Tier, &PodState)],
        mut is_unreschedulable: impl FnMut(&PodState) -> bool,
    ) -> Option<Cost> {
        let Ok(missing @ 1..) = u64::try_from(missing) else { return Some(Cost::default()) };
        let frees = |state: &PodState| has(&state.pod).min(missing.into());
        if victims.iter().map(|(_, state)| frees(state)).sum::<Amount>() < missing.into() {
            return None;
        }
        let preemptor_size = Footprint::of_requests(&self.shape.requests).with_gpus(self.claimed.gpus).size();
        let helpful = victims.iter().filter(|(_, state)| frees(state) > 0 && !state.pod.is_daemon());
        let item = |&(tier, state): &(Tier, &PodState)| Item {
            tier,
            work: cost::work_lost(state, is_unreschedulable(state), self.snapshot, self.policy.now),
            wait: cost::work(preemptor_size, self.policy.grace_period(&state.pod)),
            frees: frees(state) as u64,
        };
        let mut items = Vec::with_capacity(victims.len());
        items.extend(helpful.map(item));
        Some(knapsack::least_cost(&mut items, missing).unwrap_or_else(Cost::of_a_daemon))
    }
}

/// A cost that no plan for so many replicas of a pod can be below, on nodes that hold so many each when they are empty.
/// `None` if there is no plan.
pub fn lower_bound_for_replicas(
    pod: &Pod,
    needed: usize,
    capacities: &[(NodeId, usize)],
    policy: Policy,
    snapshot: &Snapshot,
    cache: &mut Cache,
) -> Option<Cost> {
    let most = capacities.iter().map(|&(_, capacity)| capacity).max().unwrap_or(1).clamp(1, needed.max(1));
    // However the replicas are spread, at least `nodes` nodes get `replicas` or more. The bound is tightest for the
    // number that forces the most replicas onto such nodes.
    let forced = |replicas: usize| {
        let nodes = needed.saturating_sub(capacities.len() * (replicas - 1)).div_ceil(most - replicas + 1);
        (nodes * replicas, replicas, nodes)
    };
    let (_, replicas, nodes) = (1..=most).map(forced).max()?;
    let query = BoundQuery {
        snapshot,
        shape: &pod.shape,
        claimed: Claimed::default(),
        policy,
        domain: None,
        replicas,
    };
    let bound_of = |&(id, _): &(NodeId, usize)| {
        let is_unreschedulable = |state: &PodState| !cache.reschedulable.has_room_elsewhere(state, snapshot);
        Some(query.lower_bound(snapshot.node(id), is_unreschedulable).cost?.without_wait())
    };
    let mut bounds: Vec<_> = capacities.iter().filter_map(bound_of).collect();
    bounds.sort();
    Some(bounds.get(..nodes)?.iter().sum())
}
