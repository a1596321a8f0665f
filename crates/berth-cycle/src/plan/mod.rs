//! `--plan`: the machine's whole cycle on a virtual cluster, where whatever it waits for happens at once.

mod budgets;
mod provider;

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use berth_core::model::Resources;
use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

pub use crate::forecast::Move;
use crate::{
    Forecast, Machine, Record, Rules,
    forecast::Group,
    machine::Ending,
    pool::Pool,
    record::Stage,
    rules::Mode,
    wave::{Obstacle, Room, Wave},
};

/// A node takes a handful of turns.
const TURNS_PER_NODE: usize = 20;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    pub selector: String,
    pub mode: Mode,
    pub size: usize,
    pub max_surge: usize,
    pub max_unavailable: usize,
    pub waves: Vec<PlannedWave>,
    /// Each would fail the cycle, unless it is cleared in time or a flag allows it.
    pub blockers: Vec<Obstacle>,
    /// The pods that would be waited for.
    pub waits: Vec<Obstacle>,
    /// Why the plan stops short of the end.
    pub failure: Option<String>,
    pub capacity_now: Capacity,
    /// The least of each figure at any moment.
    pub least_capacity: Capacity,
    /// The most nodes beyond the pool's size at any moment.
    pub extra_nodes: usize,
}

#[derive(Debug, Serialize)]
pub struct PlannedWave {
    /// Stand-ins for the nodes that are ordered before it.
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

struct Rehearsal {
    forecast: Forecast,
    machine: Machine,
    pool: Pool,
    plan: Plan,
    /// The old nodes, last first, that new ones have yet to be modelled on.
    models: Vec<provider::Model>,
    added: Vec<String>,
    /// The real name of each pod that has been replaced on the way.
    real_names: BTreeMap<String, String>,
}

pub fn make(
    forecast: Forecast,
    pool: Pool,
    record: Record,
    rules: Rules,
    mut now: Timestamp,
) -> Result<Plan> {
    let mut rehearsal = Rehearsal::new(forecast, pool, record, rules, now);
    for _ in 0..TURNS_PER_NODE * (rehearsal.machine.record.nodes.len() + 1) {
        match rehearsal.turn(now) {
            Ok(false) => now = now.checked_add(SignedDuration::from_secs(1))?,
            ended => return Ok(Plan { failure: ended.err(), ..rehearsal.plan }),
        }
    }
    bail!("the plan does not come to an end")
}

impl Rehearsal {
    fn new(forecast: Forecast, pool: Pool, mut record: Record, rules: Rules, now: Timestamp) -> Self {
        // A cycle that is under way is planned from where it stands, with all its time still to come.
        (record.call, record.failure) = (None, Some(String::new()));
        record.resume(now);
        for node in record.named(Stage::is_draining) {
            record.set_stage(&node, Stage::Old);
        }
        let capacity = capacity(&forecast, &pool);
        let plan = Plan {
            selector: record.selector.clone(),
            mode: record.mode,
            size: record.size,
            max_surge: rules.max_surge.of(record.size),
            max_unavailable: rules.max_unavailable.of(record.size),
            waves: Vec::new(),
            blockers: Vec::new(),
            waits: Vec::new(),
            failure: None,
            capacity_now: capacity,
            least_capacity: capacity,
            extra_nodes: 0,
        };
        let models = provider::models(&forecast, &pool, &record, now);
        let rules = Rules { node_timeout: crate::rules::LONGEST_CYCLE, ..rules };
        let machine = Machine::new(record, rules);
        Self { forecast, machine, pool, plan, models, added: Vec::new(), real_names: BTreeMap::new() }
    }

    /// True once the cycle is done.
    fn turn(&mut self, now: Timestamp) -> Result<bool, String> {
        self.provide();
        let turn = self.machine.turn(&self.pool, now).map_err(|failure| failure.0)?;
        if turn.call.is_some() {
            self.machine.call_ended(Ending::Accepted);
        }
        for (name, marks) in turn.marks {
            self.forecast.mark(&name, marks);
            if let Some(node) = self.pool.nodes.get_mut(&name) {
                node.mark(marks);
            }
        }
        self.forecast.cluster.settle();
        self.measure();
        if let Some(room) = turn.room {
            let wave = self.drain(&room, now);
            if let Some(why) = self.machine.begin(&room, wave, now).map_err(|failure| failure.0)? {
                return Err(why);
            }
        }
        Ok(turn.is_done)
    }

    /// Unlike a real cycle, it goes on past an obstacle, so as to show the rest.
    fn drain(&mut self, room: &Room, now: Timestamp) -> Wave {
        let (forecast, rules) = (&self.forecast, &self.machine.rules);
        let (mut chosen, mut obstacles) = (Group::new(), Vec::new());
        let order = forecast.cheapest_first(room, now);
        for heeds_objections in [true, false] {
            for node in &order {
                let Some(group) = forecast.group(node, room, &chosen) else { continue };
                let found = forecast.objections(&group, room, rules, now);
                if found.is_empty() || !heeds_objections {
                    chosen.extend(group);
                    obstacles.extend(found);
                }
            }
            if !chosen.is_empty() {
                break;
            }
        }
        let nodes: BTreeMap<_, _> = chosen.keys().map(|node| (node.clone(), Vec::new())).collect();
        obstacles.extend(budgets::blockers(forecast, &chosen));
        let (mut moves, stranded) = self.forecast.drain(&chosen);

        let real_name = |pod: &String| self.real_names.get(pod).unwrap_or(pod).clone();
        for obstacle in obstacles.into_iter().chain(stranded) {
            let obstacle = Obstacle { pod: real_name(&obstacle.pod), ..obstacle };
            let list = if obstacle.reason.passes() { &mut self.plan.waits } else { &mut self.plan.blockers };
            if !list.iter().any(|known| (&known.pod, &known.reason) == (&obstacle.pod, &obstacle.reason)) {
                list.push(obstacle);
            }
        }
        moves.iter_mut().for_each(|it| it.pod = real_name(&it.pod));
        let heirs: Vec<_> =
            self.forecast.heirs().into_iter().map(|(pod, heir)| (heir, real_name(&pod))).collect();
        self.real_names.extend(heirs);
        if !nodes.is_empty() {
            let (added, drained) = (std::mem::take(&mut self.added), nodes.keys().cloned().collect());
            self.plan.waves.push(PlannedWave { added, drained, moves });
        }
        Wave { nodes, obstacles: Vec::new() }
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
        states
            .map(|state| u64::try_from(amount(&state.node.allocatable)).unwrap_or(0))
            .fold(0, u64::saturating_add)
    };
    Capacity {
        nodes: usable().count(),
        cpu_millis: sum(|it| it.cpu),
        memory_bytes: sum(|it| it.memory),
        gpus: sum(Resources::gpus),
    }
}
