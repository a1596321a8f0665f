//! Drives the engine for one term: watches and outcomes in, and writes out through a bounded window.
//!
//! The API server is the scarce resource. It goes first to binds and evictions, then to conditions,
//! and last to events.

use std::time::{Duration, Instant};

use berth_core::Engine;
use berth_kube::{
    events::Event,
    informer::{Informers, Update},
};
use tokio::time::timeout;

use super::{
    clock::Clock,
    in_flight::Class,
    journal,
    metrics::Metrics,
    scheduling_gate::{GateState, SchedulingGate},
    window::Window,
};
use crate::server::endpoints::Readiness;

/// Under a flood of binds, one condition still goes out this often. Autoscalers wait for them.
const REPORT_INTERVAL: Duration = Duration::from_millis(50);
/// How long decisions may keep the thread from the watches, the Lease and the endpoints.
pub const SLICE: Duration = Duration::from_millis(5);
const SETTLE_TIMEOUT: Duration = Duration::from_secs(5);
const EVENTS_TIMEOUT: Duration = Duration::from_secs(3);
/// Nothing announces that a watch has begun to lag, or that the lead has lapsed.
pub const LONGEST_SLEEP: Duration = Duration::from_secs(1);

pub struct Driver<'a> {
    engine: Engine,
    informers: Informers,
    gate: SchedulingGate,
    window: Window,
    metrics: &'a mut Metrics,
    readiness: &'a Readiness,
    clock: Clock,
    gate_state: GateState,
    last_report: Instant,
}

impl<'a> Driver<'a> {
    pub fn new(
        engine: Engine,
        informers: Informers,
        gate: SchedulingGate,
        window: Window,
        metrics: &'a mut Metrics,
        readiness: &'a Readiness,
    ) -> Self {
        let (clock, gate_state, last_report) = (Clock::start(), GateState::Stale, Instant::now());
        Self { engine, informers, gate, window, metrics, readiness, clock, gate_state, last_report }
    }

    /// Runs until another instance has taken the lead from this one. It can be cancelled at any await
    /// without loss.
    pub async fn schedule(&mut self) {
        while !self.gate.leadership.has_ended() {
            self.take_arrivals();
            self.review_gate();
            self.window.in_flight.mark_overdue(Instant::now());
            let mut unfinished = false;
            match self.gate_state {
                GateState::Clear | GateState::Holding(_) => unfinished = self.decide(),
                GateState::Stale | GateState::Lagging(_) if self.gate.may_lift_fences(Instant::now()) => {
                    self.lift_expired_fences()
                }
                _ => {}
            }
            self.publish();
            if unfinished {
                tokio::task::yield_now().await;
                continue;
            }
            // While a watch is down the server probably is too, and events would only use up their tries.
            if self.gate_state == GateState::Clear {
                self.window.post_events();
            }
            _ = timeout(self.time_to_sleep(), self.take_next()).await;
        }
    }

    /// Decides nothing more, finishes the binds that are decided, and lifts the fences. Returns the
    /// version of pods that a successor must have seen, unless a bind is still unaccounted for.
    pub async fn settle(&mut self) -> Option<u64> {
        self.readiness.set(false);
        self.gate.leadership.lead(Instant::now())?;
        let settling = async {
            self.engine.stop();
            self.finish().await;
            // Only now, so that no fence goes up after it has been taken down.
            self.engine.lift_fences(self.clock.now());
            self.finish().await;
            while self.engine.has_unconfirmed_binds() {
                self.take_next().await;
            }
        };
        let settled = timeout(SETTLE_TIMEOUT, settling).await.is_ok();
        if !settled {
            tracing::warn!("stopping with writes that are not accounted for");
        }
        self.publish();
        // A start-up hold that was cut short is passed on to the successor.
        (settled && self.gate.has_started()).then(|| self.engine.newest_pod_version())
    }

    pub async fn flush_events(&mut self) {
        let flushing = async {
            while self.window.events_waiting() > 0 && self.gate.leadership.leads() {
                self.window.post_events();
                self.window.ended().await;
            }
        };
        if timeout(EVENTS_TIMEOUT, flushing).await.is_err() {
            tracing::warn!(events = self.window.events_waiting(), "stopping with events unsent");
        }
    }

    /// Sends what an engine that has stopped still has to send, and waits for every outcome.
    async fn finish(&mut self) {
        loop {
            self.review_gate();
            self.window.in_flight.mark_overdue(Instant::now());
            if self.gate_state == GateState::Clear {
                while self.window.has_room() && (self.send_write() || self.step()) {}
            } else {
                self.lift_expired_fences();
            }
            if !self.window.has_writes() {
                return;
            }
            self.take_next().await;
        }
    }

    async fn take_next(&mut self) {
        tokio::select! {
            update = self.informers.next() => self.take_update(update),
            ended = self.window.ended() => if let Some((id, outcome)) = ended {
                self.engine.handle_outcome(id, outcome, self.clock.now());
            },
            () = self.gate.leadership.changed() => {}
        }
    }

    fn take_arrivals(&mut self) {
        while let Some(update) = self.informers.try_next() {
            self.take_update(update);
        }
        while let Some((id, outcome)) = self.window.try_ended() {
            self.engine.handle_outcome(id, outcome, self.clock.now());
        }
    }

    fn take_update(&mut self, update: Update) {
        match update {
            Update::Change(change) => {
                self.gate.observe(&change, &self.engine, Instant::now());
                self.engine.handle_change(change, self.clock.now());
            }
            Update::Failed(kind) => self.metrics.health.count_failure(kind),
            Update::Listing(_) | Update::Resumed(_) => {}
        }
    }

    fn review_gate(&mut self) {
        let now = Instant::now();
        let gate_state = match self.informers.stale().is_empty() {
            true => self.gate.gate_state(&self.engine, now, self.clock.now()),
            false => GateState::Stale,
        };
        if std::mem::discriminant(&gate_state) != std::mem::discriminant(&self.gate_state) {
            journal::log_gate_state(gate_state, self.engine.snapshot());
        }
        match gate_state {
            GateState::Holding(_) => self.engine.hold(),
            GateState::Clear => self.engine.release(self.clock.now()),
            _ => {}
        }
        self.gate_state = gate_state;
        self.readiness.set(gate_state.is_ready() && !self.engine.is_stopping());
        let leads = self.gate.leadership.lead(now).is_some();
        self.metrics.health.sample(leads, self.informers.stale(), gate_state);
    }

    fn time_to_sleep(&mut self) -> Duration {
        let awaited = match self.gate_state {
            GateState::Holding(until) | GateState::Lagging(until) => {
                Some(until.duration_since(Instant::now()))
            }
            GateState::Clear if self.window.has_room() => {
                self.engine.next_deadline().map(|due| due.since(self.clock.now()))
            }
            _ => None,
        };
        let in_sync = self.gate_state != GateState::Stale;
        let recount = if in_sync { self.metrics.usage.sample(&self.engine) } else { None };
        let overdue = self.window.in_flight.next_overdue().map(|due| due.duration_since(Instant::now()));
        awaited.into_iter().chain(recount).chain(overdue).fold(LONGEST_SLEEP, Duration::min)
    }

    /// Fills the window. True if the time slice ran out first.
    fn decide(&mut self) -> bool {
        let started = Instant::now();
        if self.last_report.elapsed() >= REPORT_INTERVAL {
            self.send_report();
        }
        while self.window.has_room() {
            if self.send_write() {
                continue;
            }
            if started.elapsed() >= SLICE {
                return true;
            }
            if !self.step() && !self.send_report() {
                break;
            }
        }
        false
    }

    fn send_write(&mut self) -> bool {
        let is_open = |namespace: &str| self.window.in_flight.is_open_to(namespace, Class::Write);
        let Some(write) = self.engine.poll_write(is_open, self.clock.now()) else { return false };
        self.window.send(Class::Write, write);
        true
    }

    /// A fence comes down on time even while nothing can be decided.
    fn lift_expired_fences(&mut self) {
        while self.window.has_room()
            && let Some(write) = self.engine.poll_fence(false, self.clock.now())
        {
            self.window.send(Class::Write, write);
        }
    }

    fn step(&mut self) -> bool {
        let started = Instant::now();
        let stepped = self.engine.step(self.clock.now());
        if stepped {
            self.metrics.algorithm_duration.observe(started.elapsed().as_secs_f64());
            self.take_events(started.elapsed());
        }
        stepped
    }

    fn send_report(&mut self) -> bool {
        if !self.window.in_flight.has_room(Class::Report) {
            return false;
        }
        self.last_report = Instant::now();
        let is_open = |namespace: &str| self.window.in_flight.is_open_to(namespace, Class::Report);
        let Some(report) = self.engine.poll_report(is_open, self.clock.now()) else { return false };
        self.window.send(Class::Report, report);
        true
    }

    fn publish(&mut self) {
        self.take_events(Duration::ZERO);
        self.metrics.sample(&self.engine, self.window.events_waiting(), self.clock.now());
    }

    /// `spent` is how long the step that emitted the events took.
    fn take_events(&mut self, spent: Duration) {
        while let Some(event) = self.engine.poll_event() {
            // A standby sees the same as the leader, and would report it a second time.
            if self.gate.has_led(Instant::now()) {
                journal::log(&event);
                self.metrics.count(&event, spent, self.clock.now());
                if let Some(event) = Event::of(event) {
                    self.window.queue(event);
                }
            }
        }
    }
}
