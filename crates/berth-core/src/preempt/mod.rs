//! The planner: which pods should make way for one that fits nowhere.
//!
//! It looks at every node, and picks the plan of least [`Cost`]. It changes nothing.

mod appraiser;
mod budgets;
mod candidate;
mod cost;
mod rules;
mod search;
mod victim;

use std::time::Duration;

use self::{
    appraiser::Appraiser,
    budgets::Allowances,
    candidate::Pricing,
    cost::{Cost, Tier},
    search::{Found, Search},
};
pub use self::{
    rules::{Prospect, Rules},
    victim::{Victim, is_still_fair},
};
use crate::{
    Time,
    diagnosis::Tally,
    filter::{Fit, Refusal, Site, Wake},
    placer::Placer,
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
    pub fn of_gang() -> Self {
        let reasons = "one member would have to evict a pod that another needs.".into();
        Self { reasons, wake: Wake::all(), retry: None }
    }
}

pub struct Planner<'a> {
    fit: &'a Fit<'a>,
    rules: Rules<'a>,
    appraiser: Appraiser<'a>,
    pricing: Pricing<'a>,
    /// Pods that leave within this time count as gone.
    horizon: Duration,
    steps: usize,
    retry: Option<Time>,
}

/// The pods that a plan for one node can do without.
#[derive(Default)]
struct Options {
    soon: Vec<PodId>,
    soon_wait: Duration,
    usable: Vec<PodId>,
}

impl<'a> Planner<'a> {
    pub fn new(fit: &'a Fit<'a>, rules: Rules<'a>, placer: &'a mut Placer) -> Self {
        let (snapshot, preemptor_size) = (fit.snapshot, fit.pod.shape.requests.size());
        let pricing =
            Pricing { allowances: Allowances::new(snapshot), settings: rules.settings, preemptor_size };
        let appraiser = Appraiser::new(snapshot, rules, placer);
        Self { fit, rules, appraiser, pricing, horizon: SOON, steps: MAX_STEPS, retry: None }
    }

    /// `preferred` wins a tie. The preemptor is going to wait for `patience` in any case.
    pub fn plan(mut self, preferred: Option<NodeId>, patience: Duration) -> Result<Plan, NoPlan> {
        self.horizon = patience.max(SOON);
        let plan = self.best(preferred)?;
        if plan.victims.is_empty() || plan.wait <= self.horizon {
            return Ok(plan);
        }
        // The wait is long either way, so whatever leaves within it needs no victim either.
        self.horizon = plan.wait;
        Ok(self.best(preferred).unwrap_or(plan))
    }

    fn best(&mut self, preferred: Option<NodeId>) -> Result<Plan, NoPlan> {
        let snapshot = self.fit.snapshot;
        let others = snapshot.nodes().filter(|state| Some(state.id) != preferred);
        let mut best: Option<(NodeId, Found)> = None;
        let mut tally = Tally::default();
        for state in preferred.and_then(|id| snapshot.existing_node(id)).into_iter().chain(others) {
            match self.on_node(state, best.as_ref().map(|(_, found)| &found.cost)) {
                Ok(found) => best = Some((state.id, found)),
                Err(refusal) if best.is_none() => tally.add(refusal),
                Err(_) => {}
            }
        }
        let (node, Found { taken, .. }) = best.ok_or_else(|| NoPlan {
            reasons: tally.render(&self.fit.pod.shape),
            wake: tally.wake() | Wake::VICTIMS,
            retry: self.retry,
        })?;
        let evicted: Vec<_> = taken.iter().filter(|candidate| candidate.evictions() > 0).collect();
        let victim = |index: usize| {
            let violations = self.pricing.violations(&evicted[..index], evicted[index]);
            Victim::new(evicted[index].clone(), violations, snapshot.node_ids().len())
        };
        let wait = taken.iter().map(|candidate| candidate.wait).fold(Duration::ZERO, Duration::max);
        Ok(Plan { node, victims: (0..evicted.len()).map(victim).collect(), wait })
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
        let mut options = Options::default();
        self.gather(&state.residents, to_beat, &mut options);
        let local = self.search(site, &options, to_beat);

        // Searched apart, because a pod on another node can also be what keeps a spread's minimum up.
        let remote = self.fit.obstacles(&site);
        if remote.is_empty() {
            return local;
        }
        let to_beat = local.as_ref().ok().map(|found| &found.cost).or(to_beat);
        self.gather(&remote, to_beat, &mut options);
        self.search(site, &options, to_beat).or_else(|refusal| local.map_err(|_| refusal))
    }

    fn gather(&mut self, pods: &[PodId], to_beat: Option<&Cost>, options: &mut Options) {
        for &id in pods {
            let state = self.fit.snapshot.pod(id);
            let (tier, least_work) = match self.rules.prospect_in(self.fit.snapshot, state) {
                Prospect::Stays => continue,
                Prospect::EvictableFrom(time) => {
                    self.retry = Some(self.retry.map_or(time, |retry| retry.min(time)));
                    continue;
                }
                Prospect::LeavesIn(wait) if wait <= self.horizon => {
                    options.soon.push(id);
                    options.soon_wait = options.soon_wait.max(wait);
                    continue;
                }
                Prospect::LeavesIn(_) => (Tier::of_leaving(&state.pod), 0),
                Prospect::Evictable => (
                    Tier::of_victim(&state.pod, self.rules.now),
                    cost::work_lost(state, false, self.rules.now),
                ),
            };
            if to_beat.is_none_or(|best| best.could_be_beaten_with(tier, least_work)) {
                options.usable.push(id);
            }
        }
    }

    fn search(&mut self, site: Site, options: &Options, to_beat: Option<&Cost>) -> Result<Found, Refusal> {
        let (fit, Options { soon, soon_wait, usable }) = (self.fit, options);
        NO_VICTIMS.unless(!soon.is_empty() || !usable.is_empty())?;
        let everyone = [soon.as_slice(), usable].concat();
        let site = site.without(soon);
        fit.could_be_cleared(&site, &everyone)?;
        if fit.check(&site).is_ok() {
            let mut cost = Cost::default();
            cost.add_wait(cost::work(1.0, *soon_wait));
            NO_VICTIMS.unless(to_beat.is_none_or(|best| cost < *best))?;
            return Ok(Found { cost, taken: Vec::new() });
        }
        let mut candidates = self.appraiser.candidates(usable, site.state.id, &mut self.pricing.allowances);
        Search::run(fit, site, &self.pricing, &mut candidates, to_beat.cloned(), &mut self.steps)
            .ok_or_else(|| fit.check(&site.without(&everyone)).err().unwrap_or(FORBIDDEN))
    }
}
