//! The planner: which pods should make way for one that fits nowhere.
//!
//! It picks the plan of least [`Cost`] on any node, and changes nothing.
//!
//! 1. The [`ladder`] hands out nodes from the lowest [`floor`] up. A floor is a cost that no plan on that
//!    node can be below, so planning stops at one that is above the [`best`] plan so far.
//! 2. On each node, the [`rules`] say which pods could go, and the [`appraiser`] makes a [`candidate`] of
//!    each pod or gang. A victim is *stranded*, and costs more, if no other node is a [refuge](refuges).
//! 3. The [`search`] finds the cheapest set of candidates that lets the pod run.

mod appraiser;
mod best;
mod budgets;
mod candidate;
mod cost;
mod cover;
mod floor;
mod ladder;
mod refuges;
mod rules;
mod search;
mod victim;

use std::time::Duration;

use rustc_hash::FxHashMap;

use self::{
    appraiser::Appraiser,
    best::BestSoFar,
    budgets::Allowances,
    candidate::{Candidate, Pricing},
    cost::{Cost, Tier},
    floor::Question,
    ladder::Ladders,
    refuges::Refuges,
    search::{Found, Search},
};
pub use self::{
    cost::work_lost,
    rules::{Prospect, Rules},
    victim::{Victim, is_still_fair},
};
use crate::{
    Time,
    diagnosis::Tally,
    filter::{Fit, Refusal, Site, Wake},
    snapshot::{NodeId, NodeState, PodId},
};

/// Room that will be free this soon anyway needs no victim.
pub const SOON: Duration = Duration::from_secs(60);
/// Search steps for all nodes together.
const MAX_STEPS: usize = 25 * search::MAX_STEPS;

const NOT_HELPFUL: Refusal = Refusal::incurable("Preemption is not helpful for scheduling", Wake::empty());
const NO_VICTIMS: Refusal = Refusal::incurable("No preemption victims found for incoming pod", Wake::empty());
const FORBIDDEN: Refusal = Refusal::incurable(
    "Victims are protected by a disruption budget, a gang or a limit",
    Wake::PROTECTION.union(Wake::ROOM).union(Wake::DEPARTURE).union(Wake::TOPOLOGY),
);

#[derive(Debug)]
pub struct Plan {
    pub node: NodeId,
    /// Empty if pods that are leaving anyway make the room.
    pub victims: Vec<Victim>,
    /// Until the room is free.
    pub wait: Duration,
}

#[derive(Clone)]
pub struct NoPlan {
    /// How many nodes gave each reason.
    pub reasons: String,
    pub wake: Wake,
    /// When a pod that is protected for now becomes a possible victim.
    pub retry: Option<Time>,
}

impl NoPlan {
    /// For a gang whose members each have a plan, but not all at once.
    pub fn of_gang() -> Self {
        let reasons = "one member would have to evict a pod that another needs.".into();
        Self { reasons, wake: Wake::all(), retry: None }
    }
}

/// What is kept from one plan to the next. It saves time, and changes no plan.
#[derive(Default)]
pub struct Memory {
    ladders: Ladders,
    refuges: Refuges,
}

impl Memory {
    /// With `keep` false, every plan is worked out afresh.
    pub fn new(keep: bool) -> Self {
        Self { ladders: Ladders::new(keep), refuges: Refuges::new(keep) }
    }
}

/// `preferred` wins a tie. The preemptor is going to wait for `patience` in any case.
pub fn plan(
    fit: &Fit,
    rules: Rules,
    preferred: Option<NodeId>,
    patience: Duration,
    Memory { ladders, refuges }: &mut Memory,
) -> Result<Plan, NoPlan> {
    let mut planner = Planner::new(fit, rules, refuges, patience.max(SOON));
    let plan = planner.best(ladders, preferred)?;
    if plan.victims.is_empty() || plan.wait <= planner.horizon {
        return Ok(plan);
    }
    // The wait is long either way, so whatever leaves within it needs no victim either.
    planner.horizon = plan.wait;
    Ok(planner.best(ladders, preferred).unwrap_or(plan))
}

struct Planner<'a> {
    fit: &'a Fit<'a>,
    rules: Rules<'a>,
    appraiser: Appraiser<'a>,
    pricing: Pricing<'a>,
    /// Pods that leave within this time count as gone.
    horizon: Duration,
    /// The search steps that are left.
    steps: usize,
    /// The earliest end of a protection that it has come across.
    retry: Option<Time>,
}

/// The pods that a plan for one node can do without.
#[derive(Default)]
struct Removable {
    /// They leave within the horizon, and cost nothing.
    soon: Vec<PodId>,
    /// Until the last of those has gone.
    soon_wait: Duration,
    /// They would have to be evicted, or awaited for longer.
    costly: Vec<PodId>,
}

impl<'a> Planner<'a> {
    fn new(fit: &'a Fit<'a>, rules: Rules<'a>, refuges: &'a mut Refuges, horizon: Duration) -> Self {
        let (snapshot, preemptor_size) = (fit.snapshot, fit.pod.shape.requests.size());
        let pricing =
            Pricing { allowances: Allowances::new(snapshot), settings: rules.settings, preemptor_size };
        let appraiser = Appraiser::new(snapshot, rules, refuges);
        Self { fit, rules, appraiser, pricing, horizon, steps: MAX_STEPS, retry: None }
    }

    fn best(&mut self, ladders: &mut Ladders, preferred: Option<NodeId>) -> Result<Plan, NoPlan> {
        let snapshot = self.fit.snapshot;
        let question = Question { snapshot, shape: &self.fit.pod.shape, rules: self.rules };
        let ladder = ladders.climb(&question);
        let mut best = BestSoFar::new(snapshot, preferred);
        if let Some(state) = preferred.and_then(|id| snapshot.existing_node(id)) {
            self.consider(state, &mut best);
        }
        while let Some(id) = ladder
            .next(&question, self.appraiser.refuges, |floor, name| best.may_lose_to(floor, name, self.steps))
        {
            if Some(id) != preferred {
                self.consider(snapshot.node(id), &mut best);
            }
        }
        match best.finish() {
            Ok((node, found)) => Ok(self.plan_of(node, &found.taken)),
            Err(refusals) => Err(self.no_plan(refusals)),
        }
    }

    fn consider(&mut self, state: &NodeState, best: &mut BestSoFar) {
        let to_beat = best.cost_to_beat(&state.node.name);
        best.record(state.id, self.on_node(state, to_beat.as_ref()));
    }

    fn plan_of(&self, node: NodeId, taken: &[Candidate]) -> Plan {
        let evicted: Vec<_> = taken.iter().filter(|candidate| candidate.evictions() > 0).collect();
        let victim = |index: usize| {
            let violations = self.pricing.violations(&evicted[..index], evicted[index]);
            Victim::new(evicted[index].clone(), violations, self.fit.snapshot.node_ids().len())
        };
        let wait = taken.iter().map(|candidate| candidate.wait).fold(Duration::ZERO, Duration::max);
        Plan { node, victims: (0..evicted.len()).map(victim).collect(), wait }
    }

    /// `refusals` are those of the nodes that have been searched.
    fn no_plan(&mut self, mut refusals: FxHashMap<NodeId, Refusal>) -> NoPlan {
        let mut tally = Tally::default();
        for state in self.fit.snapshot.nodes() {
            let refusal = refusals.remove(&state.id).or_else(|| self.on_node(state, None).err());
            refusal.into_iter().for_each(|refusal| tally.add(refusal));
        }
        let reasons = tally.render(&self.fit.pod.shape);
        NoPlan { reasons, wake: tally.wake() | Wake::VICTIMS, retry: self.retry }
    }

    /// The refusal means something only while there is no cost to beat.
    fn on_node(&mut self, state: &NodeState, to_beat: Option<&Cost>) -> Result<Found, Refusal> {
        let site = Site::new(self.fit.snapshot, state, self.fit.pod.priority());
        if to_beat.is_none() {
            NOT_HELPFUL.unless(self.fit.check(&site).err().is_none_or(|refusal| refusal.curable))?;
        }
        if state.node.outside_pool || !self.fit.pod.shape.requests.fit_within(&state.node.allocatable) {
            return Err(NOT_HELPFUL);
        }
        let mut removable = Removable::default();
        self.gather(&state.residents, to_beat, &mut removable);
        let local = self.search(site, &removable, to_beat);

        // Searched apart, because a pod on another node can also be what keeps a spread's minimum up.
        let remote = self.fit.obstacles(&site);
        if remote.is_empty() {
            return local;
        }
        let to_beat = local.as_ref().ok().map(|found| &found.cost).or(to_beat);
        self.gather(&remote, to_beat, &mut removable);
        self.search(site, &removable, to_beat).or_else(|refusal| local.map_err(|_| refusal))
    }

    /// Adds the pods that could go, unless one alone costs more than `to_beat`.
    fn gather(&mut self, pods: &[PodId], to_beat: Option<&Cost>, removable: &mut Removable) {
        for &id in pods {
            let state = self.fit.snapshot.pod(id);
            let (tier, least_work) = match self.rules.prospect_in(self.fit.snapshot, state) {
                Prospect::Stays => continue,
                Prospect::EvictableFrom(time) => {
                    self.retry = Some(self.retry.map_or(time, |retry| retry.min(time)));
                    continue;
                }
                Prospect::LeavesIn(wait) if wait <= self.horizon => {
                    removable.soon.push(id);
                    removable.soon_wait = removable.soon_wait.max(wait);
                    continue;
                }
                Prospect::LeavesIn(_) => (Tier::of_leaving(&state.pod), 0),
                Prospect::Evictable => (
                    Tier::of_victim(&state.pod, self.rules.now),
                    cost::least_work_lost(state, self.rules.now),
                ),
            };
            if to_beat.is_none_or(|best| best.could_be_beaten_with(tier, least_work)) {
                removable.costly.push(id);
            }
        }
    }

    fn search(
        &mut self,
        site: Site,
        removable: &Removable,
        to_beat: Option<&Cost>,
    ) -> Result<Found, Refusal> {
        let (fit, Removable { soon, soon_wait, costly }) = (self.fit, removable);
        NO_VICTIMS.unless(!soon.is_empty() || !costly.is_empty())?;
        let everyone = [soon.as_slice(), costly].concat();
        let site = site.without(soon);
        fit.could_be_cleared(&site, &everyone)?;
        if fit.check(&site).is_ok() {
            let mut cost = Cost::default();
            cost.add_wait(cost::work(1.0, *soon_wait));
            NO_VICTIMS.unless(to_beat.is_none_or(|best| cost < *best))?;
            return Ok(Found { cost, taken: Vec::new() });
        }
        let mut candidates = self.appraiser.candidates(costly, site.state.id, &mut self.pricing.allowances);
        Search::run(fit, site, &self.pricing, &mut candidates, to_beat.cloned(), &mut self.steps)
            .ok_or_else(|| fit.check(&site.without(&everyone)).err().unwrap_or(FORBIDDEN))
    }
}
