//! `--plan`: runs the whole cycle on a simulated cluster, where whatever it waits for happens at once.

mod provider;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use berth_core::model::Resources;
use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

pub use crate::forecast::Move;
use crate::{
    Forecast, Record, Rules, StateMachine,
    forecast::{Checks, Group},
    machine::CallOutcome,
    pool::Pool,
    record::Stage,
    rules::{LONGEST_CYCLE, Mode},
    wave::{Limits, Obstacle, Wave},
};

/// A bound on the simulation. A node needs only a handful of steps.
const STEPS_PER_NODE: usize = 20;

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    pub selector: String,
    pub mode: Mode,
    pub size: usize,
    pub max_surge: usize,
    pub max_unavailable: usize,
    pub waves: Vec<PlannedWave>,
    /// What would fail the cycle, unless it is cleared in time or a flag allows it.
    pub blockers: Vec<Obstacle>,
    /// The pods and nodes that would be waited for.
    pub waits: Vec<Obstacle>,
    /// Why the plan ends before every node is cycled.
    pub failure: Option<String>,
    pub capacity_now: Capacity,
    /// The least of each figure at any moment.
    pub least_capacity: Capacity,
    /// The most nodes beyond the pool's size at any moment.
    pub extra_nodes: usize,
}

#[derive(Debug, Serialize)]
pub struct PlannedWave {
    /// Placeholder names for the nodes that are ordered before this wave.
    pub added: Vec<String>,
    pub drained: Vec<String>,
    pub moves: Vec<Move>,
}

/// What the pool's usable nodes can allocate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Capacity {
    pub nodes: usize,
    pub cpu_millis: u64,
    pub memory_bytes: u64,
    pub gpus: u64,
}

impl Plan {
    pub fn is_blocked(&self) -> bool {
        !self.blockers.is_empty() || self.failure.is_some()
    }
}

struct DryRun {
    forecast: Forecast,
    machine: StateMachine,
    pool: Pool,
    plan: Plan,
    checks: Checks,
    /// See [`Forecast::choose`].
    deferred: BTreeSet<String>,
    /// The old nodes that new ones are copied from, in the order in which they are likely to be drained.
    templates: Vec<provider::Template>,
    added: Vec<String>,
    /// The name in the real cluster of each replacement pod.
    real_names: BTreeMap<String, String>,
}

pub fn make(forecast: Forecast, pool: &Pool, record: &Record, rules: &Rules, now: Timestamp) -> Result<Plan> {
    // A cycle that is under way is planned from its current state, with fresh timeouts.
    let mut record = record.clone();
    record.call = None;
    record.restart_timeouts(now);
    for node in record.named(Stage::is_draining) {
        record.set_stage(&node, Stage::Old);
    }
    let rules = Rules { node_timeout: LONGEST_CYCLE, allow_smaller_nodes: true, ..rules.clone() };
    let machine = || StateMachine::new(record.clone(), rules.clone());
    let run = |forecast, checks| DryRun::new(forecast, pool.clone(), machine(), checks, now).run(now);
    // Trial drains copy the cluster for each wave, and matter only if the waves that need none are blocked.
    let plan = run(forecast.fork(), Checks::NoTrial)?;
    match plan.blockers.iter().any(|blocker| blocker.reason.needs_trial()) {
        true => run(forecast, Checks::All),
        false => Ok(plan),
    }
}

impl DryRun {
    fn new(forecast: Forecast, pool: Pool, machine: StateMachine, checks: Checks, now: Timestamp) -> Self {
        let StateMachine { record, rules, .. } = &machine;
        let capacity = capacity(&forecast, &pool);
        let plan = Plan {
            selector: record.selector.clone(),
            mode: record.mode,
            size: record.size,
            max_surge: rules.max_surge.of(record.size),
            max_unavailable: rules.max_unavailable.of(record.size),
            capacity_now: capacity,
            least_capacity: capacity,
            ..Plan::default()
        };
        let templates = provider::templates(&forecast, &pool, record, now);
        let (deferred, added, real_names) = Default::default();
        Self { forecast, machine, pool, plan, checks, deferred, templates, added, real_names }
    }

    fn run(mut self, mut now: Timestamp) -> Result<Plan> {
        for _ in 0..STEPS_PER_NODE * (self.machine.record.nodes.len() + 1) {
            match self.step(now) {
                Ok(false) => now = now.checked_add(SignedDuration::from_secs(1))?,
                ended => return Ok(Plan { failure: ended.err(), ..self.plan }),
            }
        }
        bail!("the plan does not come to an end")
    }

    /// Returns true once the cycle is done.
    fn step(&mut self, now: Timestamp) -> Result<bool, String> {
        self.provide();
        let actions = self.machine.reconcile(&self.pool, now).map_err(|failure| failure.0)?;
        if actions.call.is_some() {
            self.machine.call_ended(CallOutcome::Accepted);
        }
        for (name, marks) in actions.marks {
            self.forecast.mark(&name, marks);
            if let Some(node) = self.pool.nodes.get_mut(&name) {
                node.mark(marks);
            }
        }
        self.forecast.cluster.settle();
        self.measure();
        if actions.next_wave.is_some() || actions.is_done {
            let moves = self.plan.waves.last_mut().map(|wave| wave.moves.as_mut_slice()).unwrap_or_default();
            let pending = self.forecast.end_wave(moves);
            self.report(pending);
        }
        if let Some(limits) = actions.next_wave {
            let wave = self.drain(&limits, now);
            if let Some(stall) = self.machine.begin(&limits, wave, now).map_err(|failure| failure.0)? {
                return Err(stall.to_string());
            }
        }
        Ok(actions.is_done)
    }

    /// Chooses as a run does. Where a run would stall, it takes the cheapest nodes anyway and returns their
    /// obstacles, so that the plan can show the rest.
    fn choose(&mut self, limits: &Limits, now: Timestamp) -> (Group, Vec<Obstacle>) {
        let (forecast, rules) = (&self.forecast, &self.machine.rules);
        if limits.candidates.keys().all(|node| self.deferred.contains(node)) {
            self.deferred.clear();
        }
        loop {
            let tried = self.deferred.len();
            let (chosen, _) = forecast.select(self.checks, limits, rules, &mut self.deferred, now);
            if !chosen.is_empty() {
                return (chosen, Vec::new());
            }
            if self.deferred.len() == tried {
                return forecast.select(Checks::ReportOnly, limits, rules, &mut BTreeSet::new(), now);
            }
        }
    }

    fn drain(&mut self, limits: &Limits, now: Timestamp) -> Wave {
        let (chosen, mut obstacles) = self.choose(limits, now);
        let nodes: BTreeMap<_, _> = chosen.keys().map(|node| (node.clone(), Vec::new())).collect();
        obstacles.extend(self.forecast.budget_blockers(&chosen));
        // The wait for a protected node is reported, and then counts as over.
        for node in self.pool.nodes.values_mut().filter(|node| chosen.contains_key(&node.name)) {
            node.is_protected = false;
        }
        let (mut moves, of_trial) = self.forecast.drain(&chosen, limits, &self.machine.rules);
        self.report(obstacles.into_iter().chain(of_trial));
        for it in &mut moves {
            it.pod = self.real_name(&it.pod);
            self.real_names.extend(it.replacement.clone().map(|replacement| (replacement, it.pod.clone())));
        }
        if !nodes.is_empty() {
            let (added, drained) = (std::mem::take(&mut self.added), nodes.keys().cloned().collect());
            self.plan.waves.push(PlannedWave { added, drained, moves });
        }
        Wave { nodes, obstacles: Vec::new() }
    }

    fn report(&mut self, obstacles: impl IntoIterator<Item = Obstacle>) {
        for obstacle in obstacles {
            let obstacle = Obstacle { pod: self.real_name(&obstacle.pod), ..obstacle };
            let list = if obstacle.reason.expires() { &mut self.plan.waits } else { &mut self.plan.blockers };
            if !list.iter().any(|known| obstacle.repeats(known)) {
                list.push(obstacle);
            }
        }
    }

    fn real_name(&self, pod: &str) -> String {
        self.real_names.get(pod).map_or(pod, String::as_str).into()
    }

    fn measure(&mut self) {
        let (now, least) = (capacity(&self.forecast, &self.pool), &mut self.plan.least_capacity);
        least.nodes = least.nodes.min(now.nodes);
        least.cpu_millis = least.cpu_millis.min(now.cpu_millis);
        least.memory_bytes = least.memory_bytes.min(now.memory_bytes);
        least.gpus = least.gpus.min(now.gpus);
        self.plan.extra_nodes =
            self.plan.extra_nodes.max(self.pool.nodes.len().saturating_sub(self.plan.size));
    }
}

fn capacity(forecast: &Forecast, pool: &Pool) -> Capacity {
    let usable = || pool.nodes.values().filter(|node| node.is_usable());
    let sum = |amount: fn(&Resources) -> _| {
        let states = usable().filter_map(|node| forecast.cluster.snapshot().node_named(&node.name));
        let amounts = states.map(|state| u64::try_from(amount(&state.node.allocatable)).unwrap_or(0));
        amounts.fold(0, u64::saturating_add)
    };
    Capacity {
        nodes: usable().count(),
        cpu_millis: sum(|it| it.cpu),
        memory_bytes: sum(|it| it.memory),
        gpus: sum(Resources::gpus),
    }
}
