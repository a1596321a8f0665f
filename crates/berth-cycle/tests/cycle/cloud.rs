//! A pool and its provider, which keep their own counts and check each thing that the machine does to them.

use std::time::Duration;

use berth_cycle::{
    Record, Rules, StateMachine,
    machine::{CallOutcome, Failure, Request},
    pod::{Pod, PodRef},
    pool::{Marks, Node, Pool},
    record::{Call, Stage},
    rules::Mode,
    wait::Refusal,
    wave::{Limits, Wave},
    workload::Workload,
};
use jiff::Timestamp;
use rand::{Rng, SeedableRng, rngs::SmallRng};

pub const TICK: Duration = Duration::from_secs(1);
/// No effect of a call takes longer.
const SLOWEST: u32 = 8;

enum Effect {
    Register(String),
    TurnReady(String),
    Leave(String),
    Restart(String),
    PodGone(PodRef),
    Detach(String),
}

pub struct Cloud {
    pub dice: SmallRng,
    pub now: Timestamp,
    pub pool: Pool,
    pub machine: StateMachine,
    /// What the operator wants, and what the provider has been told.
    pub size: usize,
    pub target: usize,
    pub calls: Vec<Call>,
    /// At each point where a process could die, the chance that it does.
    pub mortality: f64,
    pub new_nodes_start: bool,
    pub evictions_are_refused: bool,
    stored: String,
    coming: Vec<(Timestamp, Effect)>,
    serial: usize,
}

/// A process has died.
struct Killed;

pub fn rules(mode: Mode, surge: &str, unavailable: &str) -> Rules {
    let rules = Rules::new(mode, surge.parse().ok(), unavailable.parse().ok()).unwrap();
    Rules {
        repeat_delay: Some(2 * SLOWEST * TICK),
        drain_timeout: 120 * TICK,
        node_timeout: 120 * TICK,
        ..rules
    }
}

impl Cloud {
    pub fn new(seed: u64, size: usize, rules: Rules) -> Self {
        let (mut dice, now) = (SmallRng::seed_from_u64(seed), Timestamp::from_second(1_800_000_000).unwrap());
        let mut pool = Pool::default();
        for name in (0..size).map(|index| format!("old-{index}")) {
            let pod = |index| {
                let name = format!("{name}-pod-{index}");
                let id = PodRef { namespace: "default".into(), uid: name.clone(), name };
                Pod { id, workload: Some(Workload::default()), ..Pod::default() }
            };
            let (pods, volumes) = ((0..dice.random_range(1..4)).map(pod).collect(), dice.random_range(0..2));
            let node =
                Node { name: name.clone(), uid: name.clone(), ready: true, pods, volumes, ..Node::default() };
            pool.nodes.insert(name, node);
        }
        let record = Record::new("pool=a", rules.mode, &pool, now);
        Self {
            stored: serde_json::to_string(&record).unwrap(),
            machine: StateMachine::new(record, rules),
            dice,
            now,
            pool,
            size,
            target: size,
            calls: Vec::new(),
            mortality: 0.0,
            new_nodes_start: true,
            evictions_are_refused: false,
            coming: Vec::new(),
            serial: 0,
        }
    }

    pub fn node(&mut self, name: &str) -> &mut Node {
        self.pool.nodes.get_mut(name).unwrap()
    }

    pub fn usable(&self) -> usize {
        self.pool.nodes.values().filter(|node| node.ready && !node.cordoned).count()
    }

    /// Somebody else takes a node out of the pool.
    pub fn shrink(&mut self, name: &str) {
        self.pool.nodes.remove(name).unwrap();
        self.target -= 1;
    }

    pub fn run(&mut self) -> Result<(), Failure> {
        self.run_with(|_| {})
    }

    /// `meddle` is called before each turn.
    pub fn run_with(&mut self, mut meddle: impl FnMut(&mut Self)) -> Result<(), Failure> {
        for _ in 0..20_000 {
            self.now += TICK;
            self.take_effects();
            meddle(self);
            match self.turn() {
                Ok(Ok(false)) => {}
                Ok(ended) => return ended.map(drop),
                Err(Killed) => {
                    self.machine =
                        StateMachine::new(Record::parse(&self.stored).unwrap(), self.machine.rules.clone());
                }
            }
        }
        panic!("the cycle never ends: {:#?}", self.machine.record);
    }

    fn turn(&mut self) -> Result<Result<bool, Failure>, Killed> {
        let turn = match self.machine.reconcile(&self.pool, self.now) {
            Ok(turn) => turn,
            Err(failure) => return Ok(Err(failure)),
        };
        self.store()?;
        for (name, marks) in turn.marks {
            self.mark(&name, marks);
            self.risk()?;
        }
        for eviction in turn.evictions {
            if !eviction.forced && (self.evictions_are_refused || self.dice.random_bool(0.3)) {
                self.machine.eviction_refused(&eviction.pod, Refusal::Budgets(vec!["web".into()]), self.now);
            } else {
                self.evict(eviction.pod);
            }
        }
        if let Some(request) = turn.call {
            self.call(request);
            self.risk()?;
            self.machine.call_ended(CallOutcome::Accepted);
        }
        let begun = turn.next_wave.map(|limits| self.machine.begin(&limits, any_wave(&limits), self.now));
        self.store()?;
        Ok(begun.transpose().map(|_| turn.is_done))
    }

    fn store(&mut self) -> Result<(), Killed> {
        self.risk()?;
        self.stored = serde_json::to_string(&self.machine.record).unwrap();
        self.risk()
    }

    fn risk(&mut self) -> Result<(), Killed> {
        if self.dice.random_bool(self.mortality) { Err(Killed) } else { Ok(()) }
    }

    fn mark(&mut self, name: &str, marks: Marks) {
        let before = self.usable();
        self.node(name).mark(marks);
        let fewest = self.size - self.machine.rules.max_unavailable.of(self.size);
        assert!(self.usable() >= fewest.min(before), "cordoning {name} leaves too few usable nodes");
    }

    fn evict(&mut self, id: PodRef) {
        let leaves = self.later(Effect::PodGone(id.clone()));
        for node in self.pool.nodes.values_mut() {
            for pod in node.pods.iter_mut().filter(|pod| pod.id == id) {
                assert!(node.cordoned, "{id} is evicted from a node that is not cordoned");
                pod.deletion_time = Some(leaves);
            }
        }
    }

    fn call(&mut self, Request { call, size, zone }: Request) {
        match &call {
            Call::Resize => {
                assert!(size >= self.target, "a resize to {size} would end a node that is not drained");
                let leaving =
                    self.coming.iter().filter(|(_, effect)| matches!(effect, Effect::Leave(_))).count();
                let ceiling = self.size + self.machine.rules.max_surge.of(self.size);
                assert!(
                    size == self.target || size + leaving <= ceiling,
                    "a resize to {size} passes the surge"
                );
                (self.target..size).for_each(|_| _ = self.later(Effect::Register(zone.clone())));
                self.target = size;
            }
            Call::Remove(name) | Call::Reimage(name) => {
                assert!(!self.calls.contains(&call), "{call:?} is made twice");
                let node = self.node(name);
                let is_empty = node.pods.is_empty() && node.volumes == 0;
                assert!(node.cordoned && (is_empty || !node.ready), "{name} is not drained");
                if call == Call::Remove(name.clone()) {
                    self.target -= 1;
                    assert_eq!(size, self.target);
                    self.later(Effect::Leave(name.clone()));
                } else {
                    self.later(Effect::Restart(name.clone()));
                }
            }
        }
        self.calls.push(call);
    }

    fn later(&mut self, effect: Effect) -> Timestamp {
        let due = self.now + self.dice.random_range(0..SLOWEST) * TICK;
        self.coming.push((due, effect));
        due
    }

    fn take_effects(&mut self) {
        let now = self.now;
        for (_, effect) in self.coming.extract_if(.., |(due, _)| *due <= now).collect::<Vec<_>>() {
            self.take(effect);
        }
    }

    fn take(&mut self, effect: Effect) {
        match effect {
            Effect::Register(zone) => {
                self.serial += 1;
                let name = format!("new-{}", self.serial);
                self.pool.nodes.insert(
                    name.clone(),
                    Node { name: name.clone(), uid: name.clone(), zone, ..Node::default() },
                );
                self.later(Effect::TurnReady(name));
            }
            Effect::TurnReady(name) => {
                self.pool.nodes.get_mut(&name).into_iter().for_each(|node| node.ready = self.new_nodes_start);
            }
            Effect::Leave(name) => _ = self.pool.nodes.remove(&name),
            Effect::Restart(name) => {
                let node = self.node(&name);
                (node.ready, node.boot, node.pods) = (false, "second".into(), Vec::new());
                self.later(Effect::TurnReady(name));
            }
            Effect::PodGone(id) => {
                let home = self
                    .pool
                    .nodes
                    .values_mut()
                    .find(|node| node.ready && node.pods.iter().any(|pod| pod.id == id));
                let Some(node) = home else { return };
                node.pods.retain(|pod| pod.id != id);
                if node.pods.is_empty() {
                    let name = node.name.clone();
                    self.later(Effect::Detach(name));
                }
            }
            Effect::Detach(name) => {
                self.pool.nodes.get_mut(&name).into_iter().for_each(|node| node.volumes = 0)
            }
        }
    }

    pub fn in_stage(&self, wanted: impl Fn(&Stage) -> bool) -> Vec<String> {
        self.machine.record.named(wanted)
    }
}

/// As full as the limits allow.
fn any_wave(limits: &Limits) -> Wave {
    let nodes =
        |usable| limits.candidates.iter().filter(move |(_, it)| **it == usable).map(|(name, _)| name.clone());
    let chosen = nodes(false).chain(nodes(true).take(limits.max_usable)).take(limits.max_nodes);
    Wave { nodes: chosen.map(|name| (name, Vec::new())).collect(), obstacles: Vec::new() }
}
