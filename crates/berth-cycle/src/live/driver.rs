//! Drives the machine: reads the pool, takes a turn, stores the record, and does what the turn says.

use std::{
    collections::BTreeSet,
    pin::pin,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use berth_objects::manifest::Input;
use jiff::Timestamp;
use serde_json::Value;
use tokio::time::sleep;

use super::{Cycle, Event, Journal, lock::Lock};
use crate::{
    Forecast, Machine, Record,
    machine::{Ending, Failure, Request},
    provider::Provider,
    record::{Call, Stage},
    wave::Room,
};

const SHORTEST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// A pause is this share of the time for which nothing has happened.
const PAUSES_PER_LULL: u32 = 10;
/// And this many times as long as the reads before it, so that a large cluster is not kept busy.
const PAUSE_PER_READ: u32 = 3;
const LONGEST_REST: Duration = Duration::from_secs(120);

pub struct Driver<'a> {
    pub cycle: &'a mut Cycle,
    pub lock: &'a mut Lock,
    pub journal: &'a mut dyn Journal,
    pub machine: Machine,
    pub provider: Provider,
    /// See [`Forecast::choose`].
    pub doubted: BTreeSet<String>,
}

impl Driver<'_> {
    /// Returns the new nodes.
    pub async fn run(mut self, stop: impl Future<Output = ()>) -> Result<Vec<String>> {
        let (mut stop, mut last_change) = (pin!(stop), Instant::now());
        loop {
            let (started, before) = (Instant::now(), self.machine.record.clone());
            match self.turn(&before).await {
                Ok(false) => {}
                Ok(true) => break,
                Err(error) => return Err(self.fail(error).await),
            }
            let pause = if self.machine.record == before {
                (last_change.elapsed() / PAUSES_PER_LULL)
                    .clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
                    .max(started.elapsed() * PAUSE_PER_READ)
            } else {
                last_change = Instant::now();
                SHORTEST_PAUSE
            };
            tokio::select! {
                biased;
                () = &mut stop => bail!("interrupted; run the command again to resume the cycle, or --abort it"),
                () = sleep(pause.min(LONGEST_REST)) => {}
            }
        }
        self.cycle.api.unmark_all(&self.cycle.store.claim()).await?;
        self.cycle.store.delete().await?;
        Ok(self.machine.record.nodes.into_keys().collect())
    }

    /// True once the cycle is done.
    async fn turn(&mut self, before: &Record) -> Result<bool> {
        let api = self.cycle.api.clone();
        let nodes = api.nodes(&self.cycle.selector).await?;
        let mut pool = api.pool(&nodes, Some(&self.machine.record)).await?;
        pool.provider_size = self.provider.size().await?;
        let turn = self.machine.turn(&pool, Timestamp::now());
        self.tell_changes(before);
        let mut turn = turn?;
        self.save().await?;

        // Marks come first: they are also how two cycles of overlapping pools find out about each other.
        for (node, marks) in &turn.marks {
            api.mark(node, *marks, &self.cycle.store.claim()).await?;
        }
        for eviction in &turn.evictions {
            self.lock.confirm().await?;
            match api.evict(eviction).await? {
                Some(why) => self.machine.eviction_refused(&eviction.pod, why, Timestamp::now()),
                None if eviction.forced => self.step(format!("deleted pod {} by force", eviction.pod)),
                None => self.step(format!("evicted pod {}", eviction.pod)),
            }
        }
        if let Some(request) = &turn.call {
            self.call(request, &nodes).await?;
        }
        if let Some(room) = &turn.room {
            turn.waiting_for
                .extend(self.choose(room).await?.map(|why| format!("a node that can be drained: {why}")));
        }
        self.save().await?;
        self.journal.note(Event::Waiting(&turn.waiting_for));
        Ok(turn.is_done)
    }

    async fn call(&mut self, request: &Request, nodes: &[Value]) -> Result<()> {
        self.step(match &request.call {
            Call::Resize => format!("resizing the pool to {}", request.size),
            Call::Remove(node) => format!("removing node {node}"),
            Call::Reimage(node) => format!("re-imaging node {node}"),
        });
        self.lock.confirm().await?;
        let called = self.provider.call(request, nodes, &self.machine).await;
        self.machine.call_ended(called.as_ref().map_or_else(|fault| fault.ending, |()| Ending::Accepted));
        Ok(called.map_err(|fault| Failure(fault.message))?)
    }

    /// Returns why no wave has begun, if none has.
    async fn choose(&mut self, room: &Room) -> Result<Option<String>> {
        let Input { manifests, .. } = self.cycle.api.cluster().await?;
        let input = || Input { manifests: manifests.clone(), ..Input::default() };
        let copy = || Forecast::new(self.cycle.config.clone(), input()).0;
        let wave = Forecast::choose(copy, room, &self.machine.rules, &mut self.doubted, Timestamp::now());
        wave.nodes.keys().for_each(|name| self.step(format!("draining node {name}")));
        Ok(self.machine.begin(room, wave, Timestamp::now())?)
    }

    async fn save(&mut self) -> Result<()> {
        self.lock.confirm().await?;
        self.cycle.store.save(&self.machine.record).await.context("cannot store the record")
    }

    async fn fail(mut self, error: anyhow::Error) -> anyhow::Error {
        if let Some(Failure(why)) = error.downcast_ref() {
            self.machine.record.failure = Some(why.clone());
            if let Err(error) = self.save().await {
                self.journal.note(Event::Warning(format!("{error:#}")));
            }
        }
        self.step("the cycle has failed; run the command again to resume it, or --abort it".into());
        error
    }

    fn tell_changes(&mut self, before: &Record) {
        let record = self.machine.record.clone();
        for name in before.nodes.keys().filter(|&name| !record.nodes.contains_key(name)) {
            self.step(format!("node {name} has gone"));
        }
        for (name, member) in &record.nodes {
            match (before.nodes.get(name).map(|member| &member.stage), &member.stage) {
                (None, Stage::Joining { .. }) => self.step(format!("node {name} has registered")),
                (earlier, Stage::New) if earlier != Some(&Stage::New) => {
                    self.step(format!("node {name} is Ready"))
                }
                _ => {}
            }
        }
        if record.size != before.size {
            self.step(format!("the pool's size has changed from {} to {}", before.size, record.size));
        }
        // A node is done once the old one has gone and its successor is Ready, whichever comes last.
        let gone = record.size.saturating_sub(record.count(Stage::is_old));
        let renewed = gone.min(record.count(|stage| *stage == Stage::New));
        self.journal.note(Event::Progress { renewed, size: record.size });
    }

    fn step(&mut self, line: String) {
        self.journal.note(Event::Step(line));
    }
}
