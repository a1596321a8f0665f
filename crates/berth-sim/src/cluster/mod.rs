//! The engine and a virtual API server, wired together on a virtual clock.
//!
//! - `store` is the API server and the kubelets, and `wire` translates between it and the engine.
//! - `budgets`, `volumes`, `provisioner`, `device_claims`, `controllers` and `rollout` are Kubernetes'
//!   controllers.
//! - `timeline` holds the objects that are yet to arrive or end. `change`, `template` and `apply` are `kubectl apply`.
//! - `observer` defines what callers learn about a run.

mod apply;
mod budgets;
mod change;
mod controllers;
mod device_claims;
mod objects;
mod observer;
mod provisioner;
mod rollout;
mod store;
mod template;
mod timeline;
mod volumes;
mod wire;

use std::{collections::VecDeque, iter, sync::Arc};

use berth_core::{Config, Engine, EngineEvent, Outcome, Time, Write, WriteId, snapshot::Snapshot};
use berth_objects::{
    decode::Decoder,
    manifest::{Input, Packed, Problem},
    raw,
};
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use self::controllers::Controllers;
pub use self::{
    change::Change,
    observer::{Entry, Observation, Observer, Sink},
    store::{Store, WatchEvent},
    timeline::{Timeline, TimelineEvent},
    wire::{set_fence, timestamp, validate},
};
use crate::admit::{Admitted, admit};

/// Some of the engine's timers recur for ever, such as the wait for a volume that never comes.
pub(crate) const MAX_IDLE_WAITS: usize = 1000;

/// [`settle`](Self::settle) and the `run` methods simulate a perfect network. To simulate a bad one, call
/// `deliver`, `step`, `send`, `land` and `answer` in any order.
pub struct Cluster {
    pub store: Store,
    pub timeline: Timeline,
    /// Collects the entries while there is no `sink`. A long run sets a sink, so that its memory stays bounded.
    pub log: Vec<(Timestamp, Entry)>,
    pub sink: Option<Sink>,
    pub observer: Option<Box<dyn Observer>>,
    pub decoder: Decoder,
    config: Config,
    engine: Engine,
    outbox: VecDeque<(WriteId, Write)>,
    /// The engine keeps its writes, as it does while a driver's window is full.
    writes_paused: bool,
    /// The engine keeps the writes that only tell why a pod waits.
    pub(crate) reports_paused: bool,
    controllers: Controllers,
    /// Whether a pod has been bound, evicted or removed since the clock last moved.
    progressed: bool,
}

impl Cluster {
    pub fn new(config: Config, now: Timestamp) -> Self {
        Self {
            store: Store::new(now),
            timeline: Timeline::default(),
            log: Vec::new(),
            sink: None,
            observer: None,
            decoder: Decoder::new(&config),
            engine: Engine::new(config.clone()),
            config,
            outbox: VecDeque::new(),
            writes_paused: false,
            reports_paused: false,
            controllers: Controllers::default(),
            progressed: false,
        }
    }

    /// A cluster in which all that admission accepts arrives at the start, and nothing ends. The engine sees
    /// the objects once their watch events are delivered.
    pub fn load(config: Config, input: Input) -> (Self, Vec<Problem>) {
        let taken_at = input.taken_at().unwrap_or_default();
        let Admitted { objects, latest, problems } = admit(input, validate);
        let start = latest.max(taken_at);
        let mut cluster = Self::new(config, start);
        for object in objects {
            cluster.timeline.add(start, TimelineEvent::Arrive(object));
        }
        cluster.timeline.play(&mut cluster.store);
        (cluster, problems)
    }

    /// Replaces the configuration of an engine that has seen nothing yet.
    pub fn configure(&mut self, config: Config) {
        (self.decoder, self.engine) = (Decoder::new(&config), Engine::new(config.clone()));
        self.config = config;
    }

    /// Delivers every event, and returns the engine, which has decided nothing yet, and the time.
    pub fn into_engine(mut self) -> (Engine, Time) {
        self.deliver_all();
        let now = self.time();
        (self.engine, now)
    }

    /// The cluster as the engine has seen it so far.
    pub fn snapshot(&self) -> &Snapshot {
        self.engine.snapshot()
    }

    pub fn pod(&self, key: &str) -> Option<Arc<Value>> {
        self.store.get("Pod", key).cloned().map(Arc::new)
    }

    /// Gives the engine the next watch event. Returns false if there is none.
    pub fn deliver(&mut self) -> bool {
        let Some(event) = self.store.next_event() else { return false };
        self.deliver_event(event);
        true
    }

    pub fn deliver_all(&mut self) {
        while self.deliver() {}
    }

    /// Expires the watch of one kind. The engine has to infer deletions from the list that follows.
    pub fn relist(&mut self, kind: &str) {
        let objects = self.store.expire_watch(kind);
        let Some(end) = wire::listed(kind, &objects) else { return };
        self.notify(Observation::Relisting(kind));
        for object in objects {
            self.deliver_event(WatchEvent { json: Packed::new(&object), object, deleted: false });
        }
        self.engine.handle_change(end, self.time());
        self.poll_engine();
    }

    fn deliver_event(&mut self, event: WatchEvent) {
        if let Some(change) = wire::change(&event, &self.decoder) {
            self.engine.handle_change(change, self.time());
        }
        self.notify(Observation::Delivered(&event));
        if event.deleted && raw::node_name(&event.object).is_some() {
            self.record(Entry::Left(event.object.clone()));
            self.pod_gone(&event.object);
        }
        self.poll_engine();
    }

    /// Lets the engine take one decision. Returns false if it has none to take.
    pub fn step(&mut self) -> bool {
        self.drive(Engine::step)
    }

    /// Calls the engine, and then collects its writes and events.
    pub fn drive<T>(&mut self, call: impl FnOnce(&mut Engine, Time) -> T) -> T {
        let (queued, now) = (self.outbox.len(), self.time());
        self.notify(Observation::Polling);
        let result = call(&mut self.engine, now);
        self.outbox.extend(iter::from_fn(|| self.engine.poll_write(|_| !self.writes_paused, now)));
        let events: Vec<_> = iter::from_fn(|| self.engine.poll_event()).collect();
        if let Some(observer) = &mut self.observer {
            let writes = self.outbox.range(queued..).map(|(_, write)| write).collect();
            observer.observe(Observation::Polled(&events, writes), self.engine.snapshot(), self.store.now());
        }
        for event in events {
            self.record(Entry::Engine(event));
        }
        result
    }

    fn poll_engine(&mut self) {
        self.drive(|_, _| ());
    }

    /// Takes the engine's most urgent write.
    pub fn send(&mut self) -> Option<(WriteId, Write)> {
        let now = self.time();
        let is_open = !self.writes_paused && !self.reports_paused;
        self.outbox.pop_front().or_else(|| is_open.then(|| self.engine.poll_report(|_| true, now)).flatten())
    }

    /// Stops or resumes taking writes from the engine.
    pub fn pause_writes(&mut self, paused: bool) {
        self.writes_paused = paused;
        self.poll_engine();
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
        if outcome == Outcome::Done {
            self.controllers.victims.extend(victim.filter(|victim| raw::is_active(victim)));
            self.notify(Observation::Landed(write));
        }
        outcome
    }

    /// Tells the engine how a write has ended.
    pub fn answer(&mut self, id: WriteId, write: &Write, outcome: Outcome) {
        self.notify(Observation::Answered(write, &outcome));
        self.engine.handle_outcome(id, outcome, self.time());
        self.poll_engine();
        for victim in std::mem::take(&mut self.controllers.victims) {
            self.replace_victim(victim);
        }
    }

    /// Replaces the engine with a new one, which lists every object. The old engine's outbox is lost.
    pub fn restart(&mut self) {
        self.deliver_all();
        self.engine = Engine::new(self.config.clone());
        self.outbox.clear();
        self.notify(Observation::Restarted);
        self.store.replay();
        // A driver sends nothing until its watches are in sync.
        let was_paused = std::mem::replace(&mut self.writes_paused, true);
        self.deliver_all();
        self.pause_writes(was_paused);
    }

    /// Does all that can be done without time passing.
    pub fn settle(&mut self) {
        self.deliver_all();
        self.poll_engine();
        loop {
            self.deliver_all();
            if self.outbox.is_empty() && self.step() {
                continue;
            }
            if let Some((id, write)) = self.send() {
                let outcome = self.land(&write);
                self.answer(id, &write, outcome);
            } else if !self.advance_rollouts() {
                return;
            }
        }
    }

    /// Lets time pass, stopping at each of the engine's deadlines.
    pub fn run_for(&mut self, span: SignedDuration) {
        let end = self.after(span);
        self.run_to(self.store.now());
        while self.store.now() < end {
            self.run_to(self.next_stop(self.engine.next_deadline()).map_or(end, |next| next.min(end)));
        }
    }

    /// Runs until the timeline is empty, no pod is terminating and the engine has no timer left. The clock
    /// jumps from one stop to the next, so a grace period of years takes no longer than any other.
    pub fn run_to_end(&mut self) {
        self.run_to(self.store.now());
        loop {
            let mut idle_waits = 0;
            while let Some(next) =
                self.next_stop(if idle_waits < MAX_IDLE_WAITS { self.engine.next_awaited() } else { None })
            {
                idle_waits = if self.run_to(next) { 0 } else { idle_waits + 1 };
            }
            // The engine's periodic retry brings the messages of waiting pods up to date.
            if !self.run_to(self.after(SignedDuration::from_mins(5))) {
                return;
            }
        }
    }

    /// Runs to the next moment at which anything is due. Returns whether that was progress, or `None` if there is none.
    pub(crate) fn run_to_next(&mut self) -> Option<bool> {
        Some(self.run_to(self.next_stop(self.engine.next_awaited())?))
    }

    /// The earliest of the engine's deadline, the end of a grace period and the timeline's next event.
    fn next_stop(&self, deadline: Option<Time>) -> Option<Timestamp> {
        let stops = [deadline.map(timestamp), self.store.next_departure(), self.timeline.next_time()];
        stops.into_iter().flatten().min()
    }

    /// Moves the clock and settles. Returns whether the timeline moved on, or a pod was bound, evicted or removed.
    fn run_to(&mut self, time: Timestamp) -> bool {
        self.store.advance_to(time);
        self.progressed = self.timeline.play(&mut self.store);
        self.settle();
        self.progressed
    }

    fn record(&mut self, entry: Entry) {
        self.progressed |= matches!(
            entry,
            Entry::Left(_) | Entry::Engine(EngineEvent::Bound { .. } | EngineEvent::Evicted(_))
        );
        match &mut self.sink {
            Some(sink) => sink(self.store.now(), entry),
            None => self.log.push((self.store.now(), entry)),
        }
    }

    fn notify(&mut self, observation: Observation) {
        if let Some(observer) = &mut self.observer {
            observer.observe(observation, self.engine.snapshot(), self.store.now());
        }
    }

    fn time(&self) -> Time {
        Time::from_millis(self.store.now().as_millisecond())
    }

    fn after(&self, span: SignedDuration) -> Timestamp {
        self.store.now().checked_add(span).unwrap_or(Timestamp::MAX)
    }
}
