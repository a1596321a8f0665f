//! Drives the engine: watches and outcomes in, and writes out through a bounded window.
//!
//! The API server is the scarce resource. It goes first to binds and evictions, then to conditions,
//! and last to events.

use std::{
    collections::{BTreeSet, VecDeque},
    sync::Arc,
    time::{Duration, Instant},
};

use berth_core::{Change, Engine, Outcome, Time, Write, WriteId, model::Kind};
use berth_kube::{
    events::{Event, EventQueue},
    informer::Update,
    writer::Writer,
};
use tokio::{sync::mpsc::Receiver, task::JoinSet};

use super::{endpoints::Readiness, journal, metrics::Metrics};

/// Requests in flight at once.
const WINDOW: usize = 32;
/// Events go out only while fewer requests than this are in flight.
const EVENT_WINDOW: usize = 8;
/// Under a flood of binds, one condition still goes out this often. Autoscalers wait for them.
const REPORT_INTERVAL: Duration = Duration::from_millis(50);
/// How long decisions may keep the thread from the watches and the endpoints.
const SLICE: Duration = Duration::from_millis(5);
/// Another scheduler watches nodes and pods separately. If it saw a fence come down before it saw our
/// bind, it would fill the same room.
const FENCE_LINGER: Duration = Duration::from_secs(2);
const SETTLE_TIMEOUT: Duration = Duration::from_secs(5);
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

enum Finished {
    Write(WriteId, Outcome),
    Event(Result<(), Event>),
}

pub struct Driver {
    engine: Engine,
    clock: Clock,
    updates: Receiver<Update>,
    /// Nothing is decided until this is empty.
    stale: BTreeSet<Kind>,
    writer: Writer,
    requests: JoinSet<Finished>,
    /// Writes that lift a fence, and when each is due. There is at most one for a node.
    lingering: VecDeque<(Time, WriteId, Write)>,
    events: EventQueue,
    last_report: Instant,
    host: Arc<str>,
    metrics: Metrics,
    readiness: Readiness,
}

impl Driver {
    pub fn new(
        engine: Engine,
        updates: Receiver<Update>,
        kinds: BTreeSet<Kind>,
        writer: Writer,
        metrics: Metrics,
        readiness: Readiness,
    ) -> Self {
        Self {
            engine,
            clock: Clock::start(),
            updates,
            stale: kinds,
            writer,
            requests: JoinSet::new(),
            lingering: VecDeque::new(),
            events: EventQueue::default(),
            last_report: Instant::now(),
            host: std::env::var("HOSTNAME").unwrap_or_else(|_| "local".into()).into(),
            metrics,
            readiness,
        }
    }

    /// Runs for as long as the informers do. It can be cancelled at any await without loss.
    pub async fn schedule(&mut self) {
        loop {
            self.take_arrivals();
            let unfinished = self.stale.is_empty() && self.decide();
            self.publish();
            if unfinished {
                tokio::task::yield_now().await;
                continue;
            }
            self.post_events();
            let lift = self.lingering.front().map(|(due, ..)| *due);
            let deadline = self
                .engine
                .next_deadline()
                .into_iter()
                .chain(lift)
                .min()
                .filter(|_| self.stale.is_empty() && self.has_room());
            let sleep = deadline.map_or(LONGEST_SLEEP, |due| due.since(self.clock.now()).min(LONGEST_SLEEP));
            let recount =
                self.stale.is_empty().then(|| self.metrics.gpus.sample(self.engine.snapshot())).flatten();
            let sleep = recount.map_or(sleep, |recount| recount.min(sleep));
            tokio::select! { update = self.updates.recv() => match update {
                    Some(update) => self.take_update(update),
                    None => return,
                },
                Some(Ok(finished)) = self.requests.join_next() => self.take_finished(finished),
                () = tokio::time::sleep(sleep) => {}
            }
        }
    }

    /// Decides nothing more, lifts the fences, and gives the writes and events under way a little time.
    pub async fn settle(&mut self) {
        self.readiness.set(false);
        let drain = async {
            // A fence must not go up after it has been taken down, so the writes in flight end first.
            while let Some(Ok(finished)) = self.requests.join_next().await {
                self.take_finished(finished);
            }
            while self.engine.poll_write().is_some() {}
            self.engine.lift_fences();
            while let Some((id, write)) = self.engine.poll_write() {
                self.send(id, write);
            }
            self.publish();
            self.post_events();
            while let Some(Ok(finished)) = self.requests.join_next().await {
                self.take_finished(finished);
                self.publish();
                self.post_events();
            }
        };
        if tokio::time::timeout(SETTLE_TIMEOUT, drain).await.is_err() {
            tracing::warn!(requests = self.requests.len(), events = self.events.waiting(), "left unfinished");
        }
    }

    fn take_arrivals(&mut self) {
        while let Ok(update) = self.updates.try_recv() {
            self.take_update(update);
        }
        while let Some(Ok(finished)) = self.requests.try_join_next() {
            self.take_finished(finished);
        }
    }

    fn take_update(&mut self, update: Update) {
        match update {
            Update::Stale(kind) => _ = self.stale.insert(kind),
            Update::Change(change) => {
                let synced = matches!(&change, Change::Listed { kind, .. } | Change::Unserved(kind) if self.stale.remove(kind));
                self.engine.handle_change(change, self.clock.now());
                if synced && self.stale.is_empty() {
                    let snapshot = self.engine.snapshot();
                    tracing::info!(
                        nodes = snapshot.node_ids().len(),
                        pods = snapshot.pods().len(),
                        "in sync"
                    );
                }
            }
        }
        self.readiness.set(self.stale.is_empty());
    }

    fn take_finished(&mut self, finished: Finished) {
        match finished {
            Finished::Write(id, outcome) => self.engine.handle_outcome(id, outcome, self.clock.now()),
            Finished::Event(Err(event)) => self.queue_event(event),
            Finished::Event(Ok(())) => {}
        }
    }

    /// Fills the window. True if the time slice ran out first.
    fn decide(&mut self) -> bool {
        let started = Instant::now();
        if self.has_room() && self.last_report.elapsed() >= REPORT_INTERVAL {
            self.send_report();
        }
        while self.has_room() {
            let now = self.clock.now();
            if let Some((_, id, write)) = self.lingering.pop_front_if(|(due, ..)| *due <= now) {
                self.send(id, write);
            } else if let Some((id, write)) = self.engine.poll_write() {
                match write {
                    Write::Fence { up: false, .. } => {
                        self.lingering.push_back((now + FENCE_LINGER, id, write))
                    }
                    _ => self.send(id, write),
                }
            } else if started.elapsed() >= SLICE {
                return true;
            } else if !self.step() && !self.send_report() {
                break;
            }
        }
        false
    }

    fn step(&mut self) -> bool {
        let started = Instant::now();
        let stepped = self.engine.step(self.clock.now());
        if stepped {
            self.metrics.algorithm_duration.observe(started.elapsed().as_secs_f64());
            self.take_notes(started.elapsed());
        }
        stepped
    }

    fn send_report(&mut self) -> bool {
        self.last_report = Instant::now();
        self.engine.poll_report().map(|(id, write)| self.send(id, write)).is_some()
    }

    fn send(&mut self, id: WriteId, write: Write) {
        let writer = self.writer.clone();
        self.requests.spawn(async move { Finished::Write(id, writer.apply(&write).await) });
    }

    fn has_room(&self) -> bool {
        self.requests.len() < WINDOW
    }

    fn publish(&mut self) {
        self.take_notes(Duration::ZERO);
        self.metrics.sample(&self.engine, self.events.waiting());
    }

    /// `spent` is how long the step that left the notes took.
    fn take_notes(&mut self, spent: Duration) {
        while let Some(note) = self.engine.poll_note() {
            journal::log(&note);
            self.metrics.count(&note, spent, self.clock.now());
            Event::of(note).into_iter().for_each(|event| self.queue_event(event));
        }
    }

    fn queue_event(&mut self, event: Event) {
        if !self.events.push(event) {
            self.metrics.events_dropped.inc();
        }
    }

    fn post_events(&mut self) {
        // While a watch is down the server probably is too, and events would only use up their tries.
        while self.stale.is_empty()
            && self.requests.len() < EVENT_WINDOW
            && let Some(event) = self.events.pop()
        {
            let (writer, host) = (self.writer.clone(), self.host.clone());
            self.requests.spawn(async move { Finished::Event(event.post(&writer, &host).await) });
        }
    }
}

/// The wall clock as it was at the start, advanced by the monotonic one, so that it never goes back.
struct Clock {
    origin: Time,
    started: Instant,
}

impl Clock {
    fn start() -> Self {
        Self { origin: Time::from_millis(jiff::Timestamp::now().as_millisecond()), started: Instant::now() }
    }

    fn now(&self) -> Time {
        self.origin + self.started.elapsed()
    }
}
