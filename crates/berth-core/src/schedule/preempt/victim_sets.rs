//! The sets of victims, on any nodes, that a gang could evict, in the order of their cost.

use std::time::Duration;

use super::{
    Cache, Cost, Earlier, SOON, Victim,
    candidate::{Candidate, Location, Pricing},
    candidates::Candidates,
};
use crate::{
    model::Pod,
    policy::{Eligibility, Policy},
    schedule::Plan,
    snapshot::{PodId, Snapshot},
};

/// Every pod of the cluster is priced, and every subset of the candidates.
const MAX_PODS: usize = 512;
const MAX_NODES: usize = 64;
const MAX_CANDIDATES: usize = 14;

pub struct VictimSets {
    candidates: Vec<Candidate>,
    /// The pods that leave soon anyway.
    soon: Vec<PodId>,
    pub cheapest_first: Vec<VictimSet>,
}

pub struct VictimSet {
    /// A bit for each candidate.
    pub members: u32,
    /// What each member adds to the cost of those before it.
    costs: Vec<Cost>,
    cost: Cost,
}

impl VictimSets {
    pub fn are_few(snapshot: &Snapshot) -> bool {
        snapshot.node_ids().len() <= MAX_NODES
            && snapshot.nodes().map(|it| it.residents.len()).sum::<usize>() <= MAX_PODS
    }

    /// The sets that cost less than the plan `to_beat`. They are drawn from its victims, and the cheapest others.
    pub fn new(
        preemptor: &Pod,
        to_beat: Option<&Plan>,
        policy: Policy,
        snapshot: &Snapshot,
        cache: &mut Cache,
    ) -> Self {
        let residents = snapshot.nodes().flat_map(|state| &state.residents).copied();
        let is_soon = |&id: &PodId| matches!(policy.eligibility(snapshot.pod(id)), Eligibility::LeavesIn(wait) if wait <= SOON);
        let (soon, others): (Vec<_>, Vec<_>) = residents.partition(is_soon);
        let none = Earlier::default();
        let mut pricing = Pricing::new(preemptor, policy, &none, snapshot);
        let mut candidates = Candidates::new(snapshot, policy, &mut cache.reschedulable).candidates(
            &others,
            |_| Location::Local,
            &mut pricing.allowances,
        );

        let (limit, known): (_, Vec<_>) =
            (to_beat.map(Plan::cost), to_beat.iter().flat_map(|it| it.victim_pods()).collect());
        let is_cheaper = |cost: &Cost| limit.as_ref().is_none_or(|limit| cost < limit);
        candidates.retain(|candidate| is_cheaper(&pricing.added_cost(&[], candidate)));
        candidates.sort_by_cached_key(|candidate| {
            let first = candidate.pods[0];
            (!known.contains(&first), pricing.added_cost(&[], candidate), &snapshot.pod(first).pod.key)
        });
        candidates.truncate(MAX_CANDIDATES);

        let mut sets = vec![VictimSet { members: 0, costs: Vec::new(), cost: Cost::default() }];
        for (index, next) in candidates.iter().enumerate() {
            let extended = |set: &VictimSet| {
                let taken: Vec<_> = chosen(&candidates, set.members).collect();
                let cost = pricing.with(&set.cost, &taken, next).filter(is_cheaper)?;
                let costs = set.costs.iter().cloned().chain([pricing.added_cost(&taken, next)]).collect();
                Some(VictimSet { members: set.members | 1 << index, costs, cost })
            };
            sets.extend(sets.iter().filter_map(extended).collect::<Vec<_>>());
        }
        sets.sort_by(|a, b| a.cost.cmp(&b.cost));
        Self { candidates, soon, cheapest_first: sets }
    }

    pub fn all(&self) -> u32 {
        (1 << self.candidates.len()) - 1
    }

    pub fn gone(&self, members: u32) -> Vec<PodId> {
        let mut gone: Vec<_> =
            chosen(&self.candidates, members).flat_map(|it| &it.pods).chain(&self.soon).copied().collect();
        gone.sort_unstable();
        gone.dedup();
        gone
    }

    /// Gives each victim to a task on its node, and returns the longest wait. `None` if a victim is on no task's node,
    /// since the limits on such victims are the planner's to check.
    pub fn add_to(
        &self,
        plan: &mut Plan,
        set: &VictimSet,
        policy: &Policy,
        snapshot: &Snapshot,
    ) -> Option<Duration> {
        let mut max_wait = Duration::ZERO;
        for (candidate, cost) in chosen(&self.candidates, set.members).zip(&set.costs) {
            let is_on = |node| candidate.pods.iter().any(|&id| snapshot.pod(id).place.node() == Some(node));
            let assignment = plan.assignments.iter_mut().find(|assignment| is_on(assignment.node))?;
            max_wait = max_wait.max(candidate.wait);
            match candidate.evictions() {
                0 => assignment.wait = [&assignment.wait, cost].into_iter().sum(),
                _ => assignment.victims.push(Victim::new(candidate.clone(), cost.clone(), policy, snapshot)),
            }
        }
        Some(max_wait)
    }
}

fn chosen(candidates: &[Candidate], members: u32) -> impl Iterator<Item = &Candidate> {
    candidates
        .iter()
        .enumerate()
        .filter(move |(index, _)| members >> index & 1 == 1)
        .map(|(_, candidate)| candidate)
}
