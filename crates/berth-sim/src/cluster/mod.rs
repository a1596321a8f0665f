//! The engine and a virtual API server, wired together on a virtual clock.
//!
//! - `store` is the API server and the kubelets, and `wire` translates between it and the engine.
//! - `budgets`, `volumes`, `provisioner`, `device_claims`, `controllers` and `rollout` play Kubernetes'
//!   controllers.
//! - `load` fills a new cluster, and `change` and `apply` play `kubectl apply` on a running one.
//! - In tests, `referee` puts each decision before the checker, with the help of `knowledge` and `fences`.

mod apply;
mod budgets;
mod change;
mod controllers;
mod device_claims;
mod fences;
mod knowledge;
mod load;
mod provisioner;
mod referee;
mod rollout;
mod store;
mod volumes;
mod wire;

use std::{collections::VecDeque, sync::Arc};

use berth_core::{Config, Engine, EngineEvent, Outcome, Time, Write, WriteId, snapshot::Snapshot};
use berth_objects::{decode::Decoder, raw};
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

pub use self::{change::Change, store::Store, wire::validate};
use self::{controllers::Controllers, referee::Referee, store::Event};
use crate::check::Violation;

/// Some waits recur for ever, such as that for a volume which never comes.
const MAX_IDLE_WAITS: usize = 1000;

/// Something that has happened.
#[derive(Clone, Debug)]
pub enum Entry {
    Engine(EngineEvent),
    /// A pod has left its node.
    Left(Arc<Value>),
    /// A pod has gone with its node.
    Lost(Arc<Value>),
    /// A pod has been added since the start, perhaps in place of the one with this key.
    Created {
        pod: Arc<Value>,
        replaces: Option<String>,
    },
    /// A controller has deleted a pod.
    Retired {
        pod: Arc<Value>,
        why: &'static str,
    },
}

/// [`settle`](Self::settle) and the `run` methods play a perfect network. To play a bad one, call
/// `deliver`, `step`, `send`, `land` and `answer` in any order.
pub struct Cluster {
    pub store: Store,
    pub log: Vec<(Timestamp, Entry)>,
    pub decoder: Decoder,
    config: Config,
    engine: Engine,
    outbox: VecDeque<(WriteId, Write)>,
    /// The engine's writes stay with it, as when a driver has no room for them.
    writes_paused: bool,
    controllers: Controllers,
    referee: Option<Referee>,
}

impl Cluster {
    pub fn new(config: Config, now: Timestamp) -> Self {
        let engine = Engine::new(config.clone());
        Self {
            store: Store::new(now),
            log: Vec::new(),
            decoder: Decoder::new(&config),
            config,
            engine,
            outbox: VecDeque::new(),
            writes_paused: false,
            controllers: Controllers::default(),
            referee: None,
        }
    }

    /// A cluster whose every decision goes before the checker, which is too slow for a large one.
    pub fn checked(config: Config, now: Timestamp) -> Self {
        Self { referee: Some(Referee::new(&config)), ..Self::new(config, now) }
    }

    /// The cluster as the engine has seen it so far.
    pub fn snapshot(&self) -> &Snapshot {
        self.engine.snapshot()
    }

    pub fn pod(&self, key: &str) -> Option<Arc<Value>> {
        self.store.get("Pod", key).cloned().map(Arc::new)
    }

    /// The first invariant that was broken.
    pub fn violation(&self) -> Option<&Violation> {
        self.referee.as_ref()?.violation.as_ref()
    }

    /// Shows the engine the next watch event, if there is one.
    pub fn deliver(&mut self) -> bool {
        let Some(event) = self.store.next_event() else { return false };
        self.show(event);
        true
    }

    pub fn deliver_all(&mut self) {
        while self.deliver() {}
    }

    /// Has the watch of one kind expire. The list that replaces it tells of no deletion.
    pub fn relist(&mut self, kind: &str) {
        let objects = self.store.expire_watch(kind);
        let Some(end) = wire::listed(kind, &objects) else { return };
        self.referee.iter_mut().for_each(|referee| referee.knowledge.forget(kind));
        objects.into_iter().for_each(|object| self.show(Event { object, deleted: false }));
        self.engine.handle_change(end, self.time());
        self.drain_engine();
    }

    fn show(&mut self, event: Event) {
        if let Some(change) = wire::change(&event, &self.decoder) {
            self.engine.handle_change(change, self.time());
        }
        if let Some(referee) = &mut self.referee {
            referee.told(&event, &self.decoder, self.store.now());
        }
        if event.deleted && raw::node_name(&event.object).is_some() {
            self.record(Entry::Left(event.object.clone()));
            self.pod_gone(&event.object);
        }
        self.drain_engine();
    }

    /// Lets the engine take one decision, if it has one to take.
    pub fn step(&mut self) -> bool {
        self.judged(|engine, now| engine.step(now))
    }

    /// Takes the engine's most pressing write.
    pub fn send(&mut self) -> Option<(WriteId, Write)> {
        let now = self.time();
        self.outbox.pop_front().or_else(|| self.engine.poll_report(|_| !self.writes_paused, now))
    }

    /// Takes no writes from the engine until this is called with false.
    pub fn pause_writes(&mut self, paused: bool) {
        self.writes_paused = paused;
        self.drain_engine();
    }

    /// Lets a write reach the API server.
    pub fn land(&mut self, write: &Write) -> Outcome {
        let victim = match write {
            Write::Evict(eviction) if self.controllers.replace_victims => {
                self.pod(&eviction.victim.key.to_string())
            }
            _ => None,
        };
        let outcome = wire::apply(&mut self.store, write);
        if let Some(victim) = victim.filter(|victim| outcome == Outcome::Done && raw::is_active(victim)) {
            self.controllers.victims.push(victim);
        }
        if let Some(referee) = self.referee.as_mut().filter(|_| outcome == Outcome::Done) {
            referee.knowledge.landed(write);
        }
        outcome
    }

    /// Tells the engine how a write has ended.
    pub fn answer(&mut self, id: WriteId, write: &Write, outcome: Outcome) {
        if let Some(referee) = &mut self.referee {
            referee.answered(write, &outcome, self.store.now());
        }
        self.engine.handle_outcome(id, outcome, self.time());
        self.drain_engine();
        std::mem::take(&mut self.controllers.victims).iter().for_each(|victim| self.replace(victim));
    }

    /// Replaces the engine with one that knows only what it can list. Writes of the old engine that
    /// have not landed must be dropped: the checker has no view of them.
    pub fn restart(&mut self) {
        self.deliver_all();
        self.engine = Engine::new(self.config.clone());
        self.outbox.clear();
        self.referee.iter_mut().for_each(|referee| referee.restart(self.store.now()));
        self.store.replay();
        // A driver sends nothing until its watches are in sync.
        let was_paused = std::mem::replace(&mut self.writes_paused, true);
        self.deliver_all();
        self.pause_writes(was_paused);
    }

    /// Does all that can be done without time passing.
    pub fn settle(&mut self) {
        let mut rounds = 0;
        self.deliver_all();
        self.drain_engine();
        while self.violation().is_none() {
            self.deliver_all();
            if self.outbox.is_empty() && self.step() {
                rounds += 1;
                self.referee.iter_mut().for_each(|referee| referee.check_progress(rounds));
                continue;
            }
            let Some((id, write)) = self.send() else {
                if self.advance_rollouts() {
                    continue;
                }
                return;
            };
            let outcome = self.land(&write);
            self.answer(id, &write, outcome);
        }
    }

    /// Lets time pass, and stops at each departure and each of the engine's deadlines.
    pub fn run_for(&mut self, span: SignedDuration) {
        let end = self.after(span);
        self.settle();
        while self.store.now() < end && self.violation().is_none() {
            let deadline = self.engine.next_deadline().map(wire::timestamp);
            let next = deadline.into_iter().chain(self.store.next_departure()).fold(end, Timestamp::min);
            self.store.advance_to(next);
            self.settle();
        }
    }

    /// Runs until no pod is terminating and the engine waits for no time to come. The clock jumps from
    /// one such moment to the next, so that a grace period of years takes no longer than any other.
    pub fn run_to_end(&mut self) {
        self.run_to(self.store.now());
        loop {
            self.run_through_waits();
            // The periodic retry brings the messages of waiting pods up to date.
            if !self.run_to(self.after(SignedDuration::from_mins(5))) {
                return;
            }
        }
    }

    /// Stops at each departure and at each time that the engine awaits, until none is left.
    fn run_through_waits(&mut self) {
        let mut idle_waits = 0;
        loop {
            let awaited = self.engine.next_awaited().filter(|_| idle_waits < MAX_IDLE_WAITS);
            let moments = awaited.map(wire::timestamp).into_iter().chain(self.store.next_departure());
            let Some(next) = moments.min() else { return };
            idle_waits = if self.run_to(next) { 0 } else { idle_waits + 1 };
        }
    }

    /// Whether any pod was bound, evicted or gone by then.
    fn run_to(&mut self, time: Timestamp) -> bool {
        let logged = self.log.len();
        self.store.advance_to(time);
        self.settle();
        (self.log[logged..].iter()).any(|(_, entry)| {
            matches!(
                entry,
                Entry::Left(_) | Entry::Engine(EngineEvent::Bound { .. } | EngineEvent::Evicted(_))
            )
        })
    }

    /// Has the checker judge who still waits. For a settled cluster with no back-off running.
    pub fn check_rest(&mut self) {
        self.referee
            .iter_mut()
            .for_each(|referee| referee.check_rest(self.engine.snapshot(), self.store.now()));
    }

    /// Makes a new engine plan everything again, and has the checker confirm that nothing changes.
    pub fn check_fixed_point(&mut self) {
        self.referee.iter_mut().for_each(|referee| referee.freeze(self.engine.snapshot(), self.store.now()));
        self.restart();
        self.settle();
        self.referee.iter_mut().for_each(|referee| referee.frozen = false);
    }

    fn record(&mut self, entry: Entry) {
        self.log.push((self.store.now(), entry));
    }

    fn drain_engine(&mut self) {
        self.judged(|_, _| ());
    }

    /// Lets the engine act, and then moves its writes to the outbox and its notes to the log. The referee
    /// judges what is new in both.
    fn judged<T>(&mut self, act: impl FnOnce(&mut Engine, Time) -> T) -> T {
        let (logged, queued, time, now) = (self.log.len(), self.outbox.len(), self.time(), self.store.now());
        if let Some(referee) = &mut self.referee {
            referee.knowledge.before_step(self.engine.snapshot());
        }
        let result = act(&mut self.engine, time);
        self.outbox.extend(std::iter::from_fn(|| self.engine.poll_write(|_| !self.writes_paused, time)));
        self.log
            .extend(std::iter::from_fn(|| self.engine.poll_event()).map(|note| (now, Entry::Engine(note))));
        if let Some(referee) = &mut self.referee {
            let entries = self.log[logged..].iter().map(|(_, entry)| entry);
            let writes = self.outbox.range(queued..).map(|(_, write)| write);
            referee.after_step(self.engine.snapshot(), now, entries, writes);
        }
        result
    }

    fn time(&self) -> Time {
        Time::from_millis(self.store.now().as_millisecond())
    }

    fn after(&self, span: SignedDuration) -> Timestamp {
        self.store.now().checked_add(span).unwrap_or(Timestamp::MAX)
    }
}
