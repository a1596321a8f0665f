//! The control loop: reads the pool, reconciles, stores the record, and carries out the actions.

use std::{
    collections::BTreeSet,
    pin::pin,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use berth_core::Config;
use berth_kube::Api;
use jiff::Timestamp;
use tokio::time::sleep;

use super::{journal::Journal, lock::Lock, reading, store::RecordStore, writing};
use crate::{
    Forecast, Record, StateMachine,
    machine::{CallOutcome, Failure, Request},
    objects,
    provider::Provider,
    record::{Call, Stage},
    wait::{Stall, Wait},
    wave::Limits,
};

const MIN_PAUSE: Duration = Duration::from_millis(200);
const MAX_IDLE_PAUSE: Duration = Duration::from_secs(10);
/// The pause between steps is the time since the record last changed, divided by this.
const IDLE_DIVISOR: u32 = 10;
/// The pause is also at least this many times the last step, so that a large cluster is not kept busy.
const STEP_MULTIPLIER: u32 = 3;
const MAX_PAUSE: Duration = Duration::from_secs(120);

pub struct Driver<'a> {
    pub api: Api,
    pub store: RecordStore,
    pub config: Config,
    pub lock: &'a mut Lock,
    pub journal: &'a mut dyn Journal,
    pub machine: StateMachine,
    pub provider: Provider,
    /// See [`Forecast::choose`].
    pub deferred: BTreeSet<String>,
}

impl Driver<'_> {
    /// Returns the new nodes.
    pub async fn run(mut self, stop: impl Future<Output = ()>) -> Result<Vec<String>> {
        let (mut stop, mut last_change) = (pin!(stop), Instant::now());
        loop {
            let (started, before) = (Instant::now(), self.machine.record.clone());
            match self.step(&before).await {
                Ok(false) => {}
                Ok(true) => break,
                Err(error) => return Err(self.fail(error).await),
            }
            let pause = if self.machine.record == before {
                (last_change.elapsed() / IDLE_DIVISOR)
                    .clamp(MIN_PAUSE, MAX_IDLE_PAUSE)
                    .max(started.elapsed() * STEP_MULTIPLIER)
            } else {
                last_change = Instant::now();
                MIN_PAUSE
            };
            tokio::select! {
                biased;
                () = &mut stop => bail!("interrupted; run the command again to resume the cycle, or --abort it"),
                () = sleep(pause.min(MAX_PAUSE)) => {}
            }
        }
        writing::unmark_all(&self.api, &self.store.owner).await?;
        self.store.delete().await?;
        Ok(self.machine.record.nodes.into_keys().collect())
    }

    /// Returns true once the cycle is done.
    async fn step(&mut self, before: &Record) -> Result<bool> {
        let nodes = reading::nodes(&self.api, &self.machine.record.selector).await?;
        let mut pool = reading::pool(&self.api, &nodes, &self.machine.record).await?;
        pool.provider_size = self.provider.size().await?;
        let actions = self.machine.reconcile(&pool, Timestamp::now());
        self.report_changes(before);
        let mut actions = actions?;
        self.save().await?;

        // Marks come first: they are also how two cycles of overlapping pools find out about each other.
        for (node, marks) in &actions.marks {
            writing::mark(&self.api, node, *marks, &self.store.owner).await?;
        }
        // The call comes before the evictions, which can take long, while the node is still as it was read.
        if let Some(request) = &actions.call {
            self.call(request, &nodes).await?;
        }
        for eviction in &actions.evictions {
            self.lock.confirm().await?;
            match writing::evict(&self.api, eviction).await? {
                Some(why) => self.machine.eviction_refused(&eviction.pod, why, Timestamp::now()),
                None if eviction.forced => {
                    self.journal.log(&format!("deleted pod {} by force", eviction.pod))
                }
                None => self.journal.log(&format!("evicted pod {}", eviction.pod)),
            }
        }
        if let Some(limits) = &actions.next_wave {
            actions.waiting_for.extend(self.choose(limits).await?.map(Wait::DrainableNode));
        }
        self.save().await?;
        self.journal.waiting_for(&actions.waiting_for);
        Ok(actions.is_done)
    }

    async fn call(&mut self, request: &Request, nodes: &[objects::Node]) -> Result<()> {
        self.journal.log(&match &request.call {
            Call::Resize if request.zone.is_empty() => format!("resizing the pool to {}", request.size),
            Call::Resize => format!("resizing the pool to {}, in zone {}", request.size, request.zone),
            Call::Remove(node) => format!("removing node {node}"),
            Call::Reimage(node) => format!("re-imaging node {node}"),
        });
        self.lock.confirm().await?;
        let called = self.provider.call(request, nodes, &self.machine).await;
        self.machine.call_ended(called.as_ref().err().map_or(CallOutcome::Accepted, |failed| failed.0));
        Ok(called.map_err(|(_, failure)| failure)?)
    }

    /// Returns why no wave has begun, if none has.
    async fn choose(&mut self, limits: &Limits) -> Result<Option<Stall>> {
        let cluster = reading::cluster(&self.api).await?;
        let (forecast, _) = Forecast::new(self.config.clone(), cluster, &self.machine.rules);
        let wave = forecast.choose(limits, &self.machine.rules, &mut self.deferred, Timestamp::now());
        for name in wave.nodes.keys() {
            self.journal.log(&format!("draining node {name}"));
        }
        Ok(self.machine.begin(limits, wave, Timestamp::now())?)
    }

    async fn save(&mut self) -> Result<()> {
        self.lock.confirm().await?;
        self.store.save(&self.machine.record).await.context("cannot store the record")
    }

    async fn fail(mut self, error: anyhow::Error) -> anyhow::Error {
        if let Some(Failure(why)) = error.downcast_ref() {
            self.machine.record.failure = Some(why.clone());
            if let Err(error) = self.save().await {
                self.journal.log(&format!("warning: {error:#}"));
            }
        }
        self.journal.log("the cycle has failed; run the command again to resume it, or --abort it");
        error
    }

    fn report_changes(&mut self, before: &Record) {
        let record = &self.machine.record;
        for name in before.nodes.keys().filter(|&name| !record.nodes.contains_key(name)) {
            self.journal.log(&format!("node {name} has gone"));
        }
        for (name, member) in &record.nodes {
            match (before.nodes.get(name).map(|member| &member.stage), &member.stage) {
                (None, Stage::Joining { .. }) => self.journal.log(&format!("node {name} has registered")),
                (earlier, Stage::New) if earlier != Some(&Stage::New) => {
                    self.journal.log(&format!("node {name} is Ready"))
                }
                _ => {}
            }
        }
        if record.size != before.size {
            self.journal.log(&format!("the pool's size has changed from {} to {}", before.size, record.size));
        }
        // A node is done once the old one has gone and its successor is Ready, whichever comes last.
        let gone = record.size.saturating_sub(record.count(Stage::is_old));
        let renewed = gone.min(record.count(|stage| *stage == Stage::New));
        self.journal.progress(renewed, record.size);
    }
}
