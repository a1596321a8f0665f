//! The planner: which pods should make way for one that fits nowhere.
//!
//! It looks at every node, and picks the plan of least [`Cost`]. It changes nothing.

mod budgets;
mod candidate;
mod cost;
mod search;

use std::time::Duration;

use rustc_hash::FxHashMap;

use self::{
    budgets::Allowances,
    candidate::{Candidate, Pricing},
    cost::Cost,
    search::{Found, Search},
};
use crate::{
    Time,
    config::Preemption,
    diagnosis::Tally,
    filter::{Fit, Refusal, Site, Wake},
    placer::Placer,
    snapshot::{NodeId, NodeState, PodId, PodState},
};

/// Room that will be free this soon anyway needs no victim.
const SOON: Duration = Duration::from_secs(60);
/// Search steps for all nodes together.
const MAX_STEPS: usize = 25 * search::MAX_STEPS;

const NOT_HELPFUL: Refusal = Refusal::incurable("Preemption is not helpful for scheduling", Wake::empty());
const NO_VICTIMS: Refusal = Refusal::incurable("No preemption victims found for incoming pod", Wake::empty());

#[derive(Debug)]
pub struct Plan {
    pub node: NodeId,
    /// Empty if pods that are leaving anyway make the room.
    pub victims: Vec<PodId>,
    pub violations: usize,
    /// Until the room is free.
    wait: Duration,
}

/// What the rules allow one preemptor to do with other pods.
#[derive(Clone, Copy)]
pub struct Rules<'a> {
    pub settings: &'a Preemption,
    /// Pods whose eviction was refused lately, and until when they are left alone.
    pub protected: &'a FxHashMap<PodId, Time>,
    pub priority: i32,
    pub now: Time,
}

enum Prospect {
    Stays,
    LeavesIn(Duration),
    Evictable,
}

impl Rules<'_> {
    /// When the preemptor stops counting on a leaving pod. `None` if it is not leaving, or is stuck.
    pub fn gives_up_on(&self, state: &PodState) -> Option<Time> {
        // The kubelet replaces a mirror pod that is deleted, so its room never comes free.
        let due = state.leaves_by().filter(|_| !state.pod.mirror)?;
        Some(due + self.settings.stuck_victim_timeout).filter(|&limit| limit > self.now)
    }

    /// Whether any plan could have this pod's room.
    pub fn could_use(&self, id: PodId, state: &PodState) -> bool {
        !matches!(self.prospect(id, state), Prospect::Stays)
    }

    fn prospect(&self, id: PodId, state: &PodState) -> Prospect {
        if state.pod.mirror {
            return Prospect::Stays;
        }
        match state.leaves_by() {
            Some(time) if self.gives_up_on(state).is_some() => Prospect::LeavesIn(time.since(self.now)),
            None if state.pod.priority() < self.priority && !self.protected.contains_key(&id) => {
                Prospect::Evictable
            }
            _ => Prospect::Stays,
        }
    }
}

pub struct Planner<'a> {
    fit: &'a Fit<'a>,
    rules: Rules<'a>,
    placer: &'a mut Placer,
    pricing: Pricing<'a>,
    steps: usize,
}

impl<'a> Planner<'a> {
    pub fn new(fit: &'a Fit<'a>, rules: Rules<'a>, placer: &'a mut Placer) -> Self {
        let preemptor_size = cost::size(&fit.pod.shape.requests);
        let pricing = Pricing { allowances: Allowances::new(fit.snapshot), preemptor_size };
        Self { fit, rules, placer, pricing, steps: MAX_STEPS }
    }

    /// The best plan, or each node's reason for having none. `preferred` wins a tie.
    pub fn plan(mut self, preferred: Option<NodeId>) -> Result<Plan, Tally> {
        let plan = self.best(SOON, preferred)?;
        if plan.victims.is_empty() || plan.wait <= SOON {
            return Ok(plan);
        }
        // The wait is long either way, so whatever leaves within it needs no victim either.
        Ok(self.best(plan.wait, preferred).unwrap_or(plan))
    }

    /// Pods that leave within `horizon` count as gone.
    fn best(&mut self, horizon: Duration, preferred: Option<NodeId>) -> Result<Plan, Tally> {
        let snapshot = self.fit.snapshot;
        let others = snapshot.nodes().filter(|state| Some(state.id) != preferred);
        let mut best: Option<(NodeId, Found)> = None;
        let mut tally = Tally::default();
        for state in preferred.and_then(|id| snapshot.existing_node(id)).into_iter().chain(others) {
            match self.on_node(state, horizon, best.as_ref().map(|(_, found)| &found.cost)) {
                Ok(found) => best = Some((state.id, found)),
                Err(refusal) if best.is_none() => tally.add(refusal),
                Err(_) => {}
            }
        }
        let (node, Found { cost, taken }) = best.ok_or(tally)?;
        let pods = taken.iter().map(|candidate| candidate.pod);
        Ok(Plan {
            node,
            victims: pods.filter(|&id| snapshot.pod(id).leaves_by().is_none()).collect(),
            violations: cost.violations,
            wait: taken.iter().map(|candidate| candidate.wait).max().unwrap_or_default(),
        })
    }

    /// The refusal means something only while there is no cost to beat.
    fn on_node(
        &mut self,
        state: &NodeState,
        horizon: Duration,
        to_beat: Option<&Cost>,
    ) -> Result<Found, Refusal> {
        let (fit, snapshot, now) = (self.fit, self.fit.snapshot, self.rules.now);
        let (mut soon, mut soon_wait, mut usable) = (Vec::new(), Duration::ZERO, Vec::new());
        for &id in &state.residents {
            let resident = snapshot.pod(id);
            let least_work = match self.rules.prospect(id, resident) {
                Prospect::Stays => continue,
                Prospect::LeavesIn(wait) if wait <= horizon => {
                    soon.push(id);
                    soon_wait = soon_wait.max(wait);
                    continue;
                }
                Prospect::LeavesIn(_) => 0,
                Prospect::Evictable => cost::work_lost(&resident.pod, false, now),
            };
            if to_beat.is_none_or(|best| best.could_be_beaten_with(resident.pod.priority(), least_work)) {
                usable.push(id);
            }
        }
        if to_beat.is_some() && soon.is_empty() && usable.is_empty() {
            return Err(NO_VICTIMS);
        }

        let site = Site::new(snapshot, state, self.rules.priority);
        if to_beat.is_none() {
            NOT_HELPFUL.unless(fit.check(&site).err().is_none_or(|refusal| refusal.curable))?;
            NO_VICTIMS.unless(!soon.is_empty() || !usable.is_empty())?;
        }
        let everyone = [soon.as_slice(), &usable].concat();
        let site = site.without(&soon);
        if let Some(refusal) = fit.refusals(&site.without(&everyone)).find(|refusal| refusal.curable) {
            return Err(refusal);
        }
        // A pod that is leaving may go at any moment, so it is no company for the preemptor.
        let is_leaving = |&id: &PodId| self.rules.gives_up_on(snapshot.pod(id)).is_some();
        let leaving: Vec<_> = state.residents.iter().copied().filter(is_leaving).collect();
        if let Some(refusal) = fit.refusals(&site.without(&leaving)).find(|refusal| !refusal.curable) {
            return Err(refusal);
        }

        if fit.check(&site).is_ok() {
            let mut cost = Cost::default();
            cost.add_wait(cost::work(1.0, soon_wait));
            NO_VICTIMS.unless(to_beat.is_none_or(|best| cost < *best))?;
            return Ok(Found { cost, taken: Vec::new() });
        }
        let mut candidates: Vec<_> = usable.into_iter().map(|id| self.candidate(id, state.id)).collect();
        Search::run(fit, site, &self.pricing, &mut candidates, to_beat.cloned(), &mut self.steps)
            .ok_or_else(|| fit.check(&site.without(&everyone)).err().unwrap_or(NO_VICTIMS))
    }

    fn candidate(&mut self, id: PodId, node: NodeId) -> Candidate {
        let (snapshot, now) = (self.fit.snapshot, self.rules.now);
        let state = snapshot.pod(id);
        let (pod, priority) = (&state.pod, state.pod.priority());
        if let Some(time) = state.leaves_by() {
            // Only the wait is lost. The one unit keeps a pod that is not needed out of the plan.
            return Candidate {
                pod: id,
                priority,
                work: 1,
                wait: time.since(now),
                daemon: false,
                budgets: Vec::new(),
            };
        }
        let daemon = pod.is_daemon();
        let stranded = daemon || !self.placer.has_room_elsewhere(&pod.shape, snapshot, node);
        Candidate {
            pod: id,
            priority,
            work: cost::work_lost(pod, stranded, now),
            wait: pod.grace_period,
            daemon,
            budgets: self.pricing.allowances.charged_for(pod),
        }
    }
}
