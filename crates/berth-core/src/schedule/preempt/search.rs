//! The cheapest victims for one node, by branch and bound.
//!
//! Candidates are taken from the most costly down, and each is first spared, then evicted. A branch ends
//! when the rest could not make the room, or could not make it more cheaply than the best plan so far.

use std::cmp::Reverse;

use super::{
    candidate::{Candidate, Pricing, Role},
    cost::{Cost, Tier, Work},
};
use crate::{
    model::Amount,
    plugins::filter::{NodeView, PreparedFilters},
    policy::Overrun,
    snapshot::PodId,
};

/// Steps for one node. Past them, the answer is the better of the best so far and the greedy choice.
pub const MAX_STEPS: usize = 20_000;
/// The search recurses once for each candidate.
const MAX_DEPTH: usize = 1000;

pub struct Found {
    pub cost: Cost,
    pub taken: Vec<Candidate>,
}

/// A resource that the node, or a queue's limit, is short of.
struct Shortage {
    /// How much is still missing once the candidates that are taken have gone.
    missing: Amount,
    /// By candidate: what it frees, and what it and all later ones free together.
    frees: Vec<Amount>,
    frees_onwards: Vec<Amount>,
    /// By candidate: the least work per unit, from it to the end of its tier.
    best_rate: Vec<f64>,
}

pub struct VictimSearch<'a> {
    filters: &'a PreparedFilters<'a>,
    view: NodeView<'a>,
    pricing: &'a Pricing<'a>,
    candidates: &'a [Candidate],
    shortages: Vec<Shortage>,
    needs_only_room: bool,
    /// The candidates that the current branch evicts.
    taken: Vec<&'a Candidate>,
    /// The cost of `best`, or the one that was given while there is none.
    to_beat: Option<Cost>,
    best: Option<Vec<&'a Candidate>>,
    steps: usize,
}

impl<'a> VictimSearch<'a> {
    /// The cheapest set that lets the pod run on `view`, if it costs less than `to_beat`.
    pub fn run(
        filters: &'a PreparedFilters<'a>,
        view: NodeView<'a>,
        pricing: &'a Pricing<'a>,
        overruns: &[Overrun],
        candidates: &'a mut [Candidate],
        to_beat: Option<Cost>,
        steps: &mut usize,
    ) -> Option<Found> {
        let costliest_first = |candidate: &Candidate| {
            let key = &view.snapshot.pod(candidate.pods[0]).pod.key;
            (Reverse((candidate.tier, candidate.daemons, candidate.budgets.len(), candidate.work)), key)
        };
        candidates.sort_by_key(costliest_first);
        let allowed = if candidates.len() > MAX_DEPTH { 0 } else { MAX_STEPS.min(*steps) };
        let shortages = shortages(filters, &view, overruns, candidates);
        let mut search = Self {
            filters,
            view,
            pricing,
            candidates,
            shortages,
            needs_only_room: filters.needs_only_room(&view),
            taken: Vec::new(),
            to_beat,
            best: None,
            steps: allowed,
        };
        search.descend(0, &Cost::default());
        *steps -= allowed - search.steps;
        if search.steps == 0 {
            search.fall_back();
        }
        let taken = search.best?.into_iter().cloned().collect();
        Some(Found { cost: search.to_beat?, taken })
    }

    /// Tries every choice for the candidates from `next` on. Those taken so far have this `cost`.
    fn descend(&mut self, next: usize, cost: &Cost) {
        let Some(steps) = self.steps.checked_sub(1) else { return };
        self.steps = steps;
        if !self.lower_bound(next, cost).is_some_and(|bound| self.beats_best(&bound)) {
            return;
        }
        if self.shortages.iter().all(|shortage| shortage.missing <= 0) && self.suffices(&self.taken) {
            return self.offer(self.taken.clone(), cost.clone());
        }
        let Some(candidate) = self.candidates.get(next) else { return };
        if !self.needs_only_room && self.is_dead_end(next) {
            return;
        }
        self.descend(next + 1, cost);

        let helps = self.shortages.iter().any(|shortage| shortage.missing > 0 && shortage.frees[next] > 0);
        if (helps || !self.needs_only_room)
            && let Some(cost) = self.pricing.with(cost, &self.taken, candidate)
        {
            self.taken.push(candidate);
            self.shortages.iter_mut().for_each(|shortage| shortage.missing -= shortage.frees[next]);
            self.descend(next + 1, &cost);
            self.shortages.iter_mut().for_each(|shortage| shortage.missing += shortage.frees[next]);
            self.taken.pop();
        }
    }

    /// No completion from `next` on costs less. `None` if none makes the room.
    ///
    /// What lower tiers cannot free must come from a higher one, at no better than its best rate.
    fn lower_bound(&self, next: usize, cost: &Cost) -> Option<Cost> {
        let mut least: Option<(Tier, Work)> = None;
        for shortage in self.shortages.iter().filter(|shortage| shortage.missing > 0) {
            let spare_up_to = shortage.frees_onwards.partition_point(|&frees| frees >= shortage.missing);
            let last_chance = spare_up_to.checked_sub(1).filter(|&index| index >= next)?;
            let tier = self.candidates[last_chance].tier;
            let start = self.candidates.partition_point(|other| other.tier > tier).max(next);
            let end = self.candidates.partition_point(|other| other.tier >= tier);
            let from_this_tier = shortage.missing - shortage.frees_onwards[end];
            // Reduced slightly, so that rounding can never lift a bound above the truth.
            let work = from_this_tier as f64 * shortage.best_rate[start] * (1.0 - 1e-12);
            least = least.max(Some((tier, work as Work)));
        }
        let mut bound = cost.clone();
        if let Some((tier, work)) = least {
            bound.add_work(tier, work);
        }
        Some(bound)
    }

    /// Whether a pod that the preemptor needs has been taken, or an obstacle has been spared.
    fn is_dead_end(&self, next: usize) -> bool {
        let now = self.gone(self.taken.iter().copied());
        let at_most = self.gone(self.taken.iter().copied().chain(&self.candidates[next..]));
        self.filters.could_be_cleared(&self.view.without(&now), &at_most).is_err()
    }

    /// Once out of steps, trims the best plan so far, and makes sure of doing as well as kube-scheduler. Its
    /// `SelectVictimsOnNode` (`defaultpreemption`) spares first the pods that would break a budget, then by priority and age.
    fn fall_back(&mut self) {
        let mut all: Vec<_> =
            self.candidates.iter().filter(|candidate| !matches!(candidate.role, Role::Surplus(..))).collect();
        all.sort_by_key(|candidate| {
            let started = self.view.snapshot.pod(candidate.pods[0]).pod.started;
            (Reverse(candidate.tier), started.is_none(), started)
        });
        let violates = |index: &usize| self.pricing.violations(&all[..*index], all[*index]) > 0;
        let (violating, others): (Vec<_>, Vec<_>) = (0..all.len()).partition(violates);
        let greedy = violating.into_iter().chain(others).map(|index| all[index]).collect();
        let whole_gangs_spared =
            self.candidates.iter().filter(|it| !matches!(it.role, Role::WholeGang(_))).collect();
        for start in [self.best.clone(), Some(greedy), Some(whole_gangs_spared)].into_iter().flatten() {
            let taken = self.reprieve(start);
            if let Some(cost) = self.pricing.total(&taken)
                && self.suffices(&taken)
            {
                self.offer(taken, cost);
            }
        }
    }

    /// Spares each candidate in turn, unless that leaves an obstacle that eviction could remove.
    fn reprieve(&self, mut taken: Vec<&'a Candidate>) -> Vec<&'a Candidate> {
        let mut index = 0;
        while index < taken.len() {
            let spared = taken.remove(index);
            let gone = self.gone(taken.iter().copied());
            if self.filters.refusals(&self.view.without(&gone)).any(|refusal| refusal.resolvable) {
                taken.insert(index, spared);
                index += 1;
            }
        }
        taken
    }

    fn suffices(&self, taken: &[&'a Candidate]) -> bool {
        self.filters.check(&self.view.without(&self.gone(taken.iter().copied()))).is_ok()
    }

    fn gone(&self, taken: impl Iterator<Item = &'a Candidate>) -> Vec<PodId> {
        let mut gone: Vec<_> =
            taken.flat_map(|candidate| &candidate.pods).chain(self.view.gone).copied().collect();
        // A gang's member can be a candidate both alone and with its gang.
        gone.sort_unstable();
        gone.dedup();
        gone
    }

    fn beats_best(&self, cost: &Cost) -> bool {
        self.to_beat.as_ref().is_none_or(|best| cost < best)
    }

    fn offer(&mut self, taken: Vec<&'a Candidate>, cost: Cost) {
        if self.beats_best(&cost) {
            (self.best, self.to_beat) = (Some(taken), Some(cost));
        }
    }
}

impl Shortage {
    fn new(missing: Amount, candidates: &[Candidate], freed_by: impl Fn(&Candidate) -> Amount) -> Self {
        let frees: Vec<_> = candidates.iter().map(freed_by).collect();
        let mut frees_onwards = vec![0; candidates.len() + 1];
        let mut best_rate = vec![f64::INFINITY; candidates.len()];
        for (index, candidate) in candidates.iter().enumerate().rev() {
            frees_onwards[index] = frees_onwards[index + 1] + frees[index];
            best_rate[index] = candidate.work as f64 / frees[index] as f64;
            if candidates.get(index + 1).is_some_and(|later| later.tier == candidate.tier) {
                best_rate[index] = best_rate[index].min(best_rate[index + 1]);
            }
        }
        Self { missing, frees, frees_onwards, best_rate }
    }
}

fn shortages(
    filters: &PreparedFilters,
    view: &NodeView,
    overruns: &[Overrun],
    candidates: &[Candidate],
) -> Vec<Shortage> {
    let snapshot = view.snapshot;
    let of_node = |(resource, request): (&str, Amount)| {
        let freed_by = |candidate: &Candidate| {
            let pods = candidate.pods.iter().map(|&id| snapshot.pod(id));
            let here = pods.filter(|state| state.place.node() == Some(view.state.id));
            here.map(|state| state.pod.shape.requests.get(resource)).sum()
        };
        let missing = request - view.free(resource);
        (missing > 0).then(|| Shortage::new(missing, candidates, freed_by))
    };
    let of_limit = |overrun: &Overrun| {
        let freed_by = |candidate: &Candidate| overrun.freed_by(&candidate.pods, snapshot);
        let missing = overrun.missing_without(view.gone, snapshot);
        let holds = overrun.holds_on(snapshot.queues.tree.model_of(&view.node().labels), snapshot);
        (holds && missing > 0).then(|| Shortage::new(missing, candidates, freed_by))
    };
    filters
        .pod
        .shape
        .requests
        .iter()
        .filter_map(of_node)
        .chain(overruns.iter().filter_map(of_limit))
        .collect()
}
