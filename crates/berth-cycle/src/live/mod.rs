//! A cycle on a real cluster: the three things that the command can do, each from start to end.

pub(crate) mod api;
mod driver;
mod lock;
mod reading;
mod store;
mod writing;

use anyhow::{Result, bail, ensure};
use berth_core::Config;
use berth_kube::{
    Client,
    access::{self, Permission},
};
use jiff::Timestamp;
use serde::Serialize;

use self::{api::Api, driver::Driver, lock::Lock, store::Store};
use crate::{
    Forecast, Machine, Record, Rules,
    plan::{self, Plan},
    pool::Pool,
    provider::Provider,
    record::{MAX_NODES, Stage},
    some_of,
};

pub enum Event<'a> {
    /// Something that has been done, or has happened.
    Step(String),
    Warning(String),
    Waiting(&'a [String]),
    Progress {
        renewed: usize,
        size: usize,
    },
}

pub trait Journal {
    fn note(&mut self, event: Event);
}

/// The fault is in what the user asked for, and not in the cycle.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadRequest(pub String);

pub struct Cycle {
    api: Api,
    store: Store,
    selector: String,
    config: Config,
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Aborted {
    pub unmarked: Vec<String>,
    /// Nodes that the provider has been told to remove or re-image, which nothing can call back.
    pub with_provider: Vec<String>,
    /// How far above its size the pool is left; below, if negative.
    pub extra_nodes: isize,
    pub had_record: bool,
}

impl Cycle {
    pub fn new(client: Client, selector: &str, config: Config) -> Self {
        let api = Api(client);
        Self { store: Store::new(api.clone(), selector), api, selector: selector.into(), config }
    }

    /// Only reads.
    pub async fn plan(mut self, rules: Rules, journal: &mut dyn Journal) -> Result<Plan> {
        let (pool, record) = self.open(&rules).await?;
        let forecast = self.forecast(journal).await?;
        plan::make(forecast, pool, record, rules, Timestamp::now())
    }

    /// Returns the new nodes. `stop` is heeded between steps, so that no call to the provider is cut short.
    pub async fn run(
        mut self,
        rules: Rules,
        mut provider: Provider,
        journal: &mut dyn Journal,
        stop: impl Future<Output = ()>,
    ) -> Result<Vec<String>> {
        self.check_permissions(&rules).await?;
        let mut lock = Lock::take(&self.api, &self.store.name, journal).await?;
        let nodes = match self.prepare(rules, &mut provider, journal).await {
            Ok(machine) => {
                let (cycle, doubted) = (&mut self, Default::default());
                Driver { cycle, lock: &mut lock, journal, machine, provider, doubted }.run(stop).await
            }
            Err(error) => Err(error),
        };
        lock.release().await;
        nodes
    }

    pub async fn abort(mut self, journal: &mut dyn Journal) -> Result<Aborted> {
        let lock = Lock::take(&self.api, &self.store.name, journal).await?;
        let aborted = self.take_back(journal).await;
        lock.release().await;
        aborted
    }

    async fn take_back(&mut self, journal: &mut dyn Journal) -> Result<Aborted> {
        let mut aborted = Aborted::default();
        // A record that cannot be read must not keep nodes cordoned.
        match self.store.load().await {
            Ok(None) => {}
            Ok(Some(record)) => {
                aborted.had_record = true;
                aborted.with_provider = record.named(|stage| stage.is_cordoned() && !stage.is_draining());
                aborted.extra_nodes = record.provider_size() as isize - record.size as isize;
            }
            Err(error) => journal.note(Event::Warning(format!("{error:#}"))),
        }
        aborted.unmarked = self.api.unmark_all(&self.store.claim()).await?;
        self.store.delete().await?;
        Ok(aborted)
    }

    /// The stored record, or else a new one that is not stored yet.
    async fn open(&mut self, rules: &Rules) -> Result<(Pool, Record)> {
        let (stored, now) = (self.store.load().await?, Timestamp::now());
        let pool = self.api.pool(&self.api.nodes(&self.selector).await?, None).await?;
        pool.nodes.values().try_for_each(|node| writing::refuse_anothers(node, &self.store.claim()))?;
        let mut record =
            stored.unwrap_or_else(|| Record::new(&self.selector, rules.mode, pool.nodes.values(), now));
        let problem = match record.size {
            _ if record.mode != rules.mode => {
                format!("a cycle with --mode {} is under way on this pool; resume or --abort it", record.mode)
            }
            0 if record.started == now => format!("--selector {:?}: no node has these labels", self.selector),
            size if size > MAX_NODES => format!("--selector: {size} nodes, and a pool may have {MAX_NODES}"),
            _ => {
                record.resume(now);
                return Ok((pool, record));
            }
        };
        bail!(BadRequest(problem))
    }

    /// Everything that can be refused before a node is touched.
    async fn prepare(
        &mut self,
        rules: Rules,
        provider: &mut Provider,
        journal: &mut dyn Journal,
    ) -> Result<Machine> {
        let (_, mut record) = self.open(&rules).await?;
        let old = record.named(|stage| *stage == Stage::Old || stage.is_draining());
        let forecast = self.forecast(journal).await?;
        let mut objections = forecast.own_objections(&old, &rules, record.started, Timestamp::now());
        objections.retain(|obstacle| obstacle.reason.needs_consent());
        objections.iter().for_each(|obstacle| journal.note(Event::Step(obstacle.to_string())));
        ensure!(objections.is_empty(), "refused, and nothing was changed: {}", some_of(&objections));
        provider.attach(&self.api.nodes(&self.selector).await?, &mut record).await?;
        let verb = if self.store.has_record() { "resuming" } else { "starting" };
        journal.note(Event::Step(format!(
            "{verb} the cycle of {} (mode {}, size {}, record {})",
            self.selector,
            record.mode,
            record.size,
            self.store.claim()
        )));
        Ok(Machine::new(record, rules))
    }

    async fn forecast(&self, journal: &mut dyn Journal) -> Result<Forecast> {
        let (forecast, problems) = Forecast::new(self.config.clone(), self.api.cluster().await?);
        problems
            .iter()
            .for_each(|problem| journal.note(Event::Warning(format!("left out of the forecast: {problem}"))));
        Ok(forecast)
    }

    /// Those to read are found out by reading, which also comes before any change.
    async fn check_permissions(&self, rules: &Rules) -> Result<()> {
        let wanted = [("get", "nodes"), ("patch", "nodes"), ("get", "pods"), ("create", "pods/eviction")];
        let wanted = wanted.into_iter().chain(rules.force.then_some(("delete", "pods")));
        let permissions = wanted.map(|(verb, resource)| Permission::new(verb, "", resource)).collect();
        match access::require(
            &berth_kube::Api::new(self.api.0.clone()),
            &permissions,
            "manifests/cycle/rbac.yaml",
        )
        .await
        {
            Err(denied @ access::Error::Denied { .. }) => {
                bail!(BadRequest(denied.to_string()))
            }
            other => Ok(other?),
        }
    }
}
