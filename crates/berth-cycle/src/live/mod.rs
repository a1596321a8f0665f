//! Plans, runs or aborts a cycle on a real cluster.

mod driver;
mod journal;
mod lock;
mod reading;
mod store;
mod writing;

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use berth_core::Config;
use berth_kube::{
    Api,
    access::{self, Permission},
};
use jiff::Timestamp;
use serde::Serialize;

pub use self::journal::Journal;
use self::{driver::Driver, lock::Lock, store::RecordStore};
use crate::{
    Forecast, Record, Rules, StateMachine, client, node_group, objects,
    plan::{self, Plan},
    pool::Pool,
    provider::{ClusterApi, Provider},
    record::{self, Call, MAX_NODES, Stage},
    rules::Mode,
    some_of,
};

/// An error in the flags or the permissions, as opposed to a cycle that has failed.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadRequest(pub String);

pub struct Cycle {
    api: Api,
    store: RecordStore,
    selector: String,
    /// See [`Record::only`].
    only: Option<String>,
    config: Config,
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Aborted {
    pub unmarked: Vec<String>,
    /// Nodes that the provider has been told to remove or re-image. That cannot be undone.
    pub with_provider: Vec<String>,
    /// How far above its size the pool is left; below, if negative.
    pub extra_nodes: isize,
    pub had_record: bool,
}

impl Cycle {
    pub fn new(api: &Api, selector: &str, only: Option<String>, config: Config) -> Self {
        let api = client::with_retries(api);
        let store = RecordStore::new(&api, &record::name_for(selector));
        Self { api, store, selector: selector.into(), only, config }
    }

    /// Writes nothing to the cluster.
    pub async fn plan(mut self, rules: Rules, journal: &mut dyn Journal) -> Result<Plan> {
        let stored = self.store.load().await?;
        let (nodes, record) = self.open(stored, &rules).await?;
        let pool = reading::offers(&self.api, &nodes).await?;
        plan::make(self.forecast(&rules, journal).await?, &pool, &record, &rules, Timestamp::now())
    }

    /// Returns the new nodes. `stop` takes effect between steps, so that no call to the provider is interrupted.
    pub async fn run(
        mut self,
        rules: Rules,
        mut provider: Provider,
        journal: &mut dyn Journal,
        stop: impl Future<Output = ()>,
    ) -> Result<Vec<String>> {
        self.check_permissions(&rules).await?;
        let mut lock = Lock::take(&self.api, &record::name_for(&self.selector), journal).await?;
        let cycle = async {
            let machine = self.prepare(rules, &mut provider, journal).await?;
            let (Self { api, store, config, .. }, deferred) = (self, Default::default());
            Driver { api, store, config, lock: &mut lock, journal, machine, provider, deferred }
                .run(stop)
                .await
        };
        let nodes = cycle.await;
        lock.release().await;
        nodes
    }

    pub async fn abort(mut self, machines: ClusterApi, journal: &mut dyn Journal) -> Result<Aborted> {
        let lock = Lock::take(&self.api, &record::name_for(&self.selector), journal).await?;
        let aborted = self.clean_up(machines, journal).await;
        lock.release().await;
        aborted
    }

    async fn clean_up(&mut self, mut machines: ClusterApi, journal: &mut dyn Journal) -> Result<Aborted> {
        let mut aborted = Aborted::default();
        // A record that cannot be read must not keep nodes cordoned.
        match self.store.load().await {
            Ok(None) => {}
            Ok(Some(mut record)) => {
                let is_removing = record.call.as_ref().is_some_and(|it| matches!(it.call, Call::Remove(_)));
                if is_removing && record.machine_deployment.is_some() {
                    machines.attach(&[], &mut record).await.context(
                        "a Machine may be marked for deletion; reach it with --cluster-api --management-kubeconfig",
                    )?;
                }
                aborted.had_record = true;
                aborted.with_provider = record.named(|stage| stage.is_cordoned() && !stage.is_draining());
                aborted.extra_nodes = record.provider_size() as isize - record.size as isize;
            }
            Err(error) => journal.log(&format!("warning: {error:#}")),
        }
        aborted.unmarked = writing::unmark_all(&self.api, &self.store.owner).await?;
        self.store.delete().await?;
        Ok(aborted)
    }

    /// Lists the pool's nodes, and resumes the stored record or else makes a new one.
    async fn open(&self, stored: Option<Record>, rules: &Rules) -> Result<(Vec<objects::Node>, Record)> {
        let (now, nodes) = (Timestamp::now(), reading::nodes(&self.api, &self.selector).await?);
        nodes.iter().try_for_each(|node| writing::check_owner(node, &self.store.owner))?;
        let mut record = match stored {
            Some(record) => record,
            None => self.new_record(&nodes, rules.mode, now).await?,
        };
        if record.only != self.only {
            let flag = record.only.map_or("no --only".into(), |only| format!("--only '{only}'"));
            bail!(BadRequest(format!("a cycle with {flag} is under way on this pool; resume or --abort it")));
        }
        let Record { mode, size, .. } = record;
        if mode != rules.mode {
            bail!(BadRequest(format!(
                "a cycle with --mode {mode} is under way on this pool; resume or --abort it"
            )));
        }
        if size > MAX_NODES {
            bail!(BadRequest(format!("--selector: {size} nodes, and a pool may have {MAX_NODES}")));
        }
        record.resume(now);
        Ok((nodes, record))
    }

    async fn new_record(&self, nodes: &[objects::Node], mode: Mode, now: Timestamp) -> Result<Record> {
        if nodes.is_empty() {
            bail!(BadRequest(format!("--selector {:?}: no node has these labels", self.selector)));
        }
        if mode == Mode::Replace {
            let all = reading::nodes(&self.api, "").await?;
            node_group::check_whole(&self.selector, nodes, &all).map_err(BadRequest)?;
        }
        let mut record = Record::new(&self.selector, mode, &Pool::of(nodes), now);
        if let Some(only) = &self.only {
            let chosen = reading::nodes(&self.api, &format!("{},{only}", self.selector)).await?;
            if chosen.is_empty() {
                bail!(BadRequest(format!("--only {only:?}: no node of the pool has these labels")));
            }
            record.restrict(only, &Pool::of(&chosen));
        }
        Ok(record)
    }

    /// Makes every check that can refuse the cycle before a node is changed.
    async fn prepare(
        &mut self,
        rules: Rules,
        provider: &mut Provider,
        journal: &mut dyn Journal,
    ) -> Result<StateMachine> {
        let stored = self.store.load().await?;
        let verb = if stored.is_some() { "resuming" } else { "starting" };
        let (nodes, mut record) = self.open(stored, &rules).await?;
        let old = record.named(|stage| *stage == Stage::Old || stage.is_draining());
        let forecast = self.forecast(&rules, journal).await?;
        let mut obstacles = forecast.pod_obstacles(&old, &rules, record.started, Timestamp::now());
        obstacles.retain(|obstacle| obstacle.reason.needs_flag());
        for obstacle in &obstacles {
            journal.log(&obstacle.to_string());
        }
        ensure!(obstacles.is_empty(), "refused, and nothing was changed: {}", some_of(&obstacles));
        provider.attach(&nodes, &mut record).await?;
        journal.log(&format!(
            "{verb} the cycle of {} (mode {}, size {}, record {})",
            self.selector, record.mode, record.size, self.store.owner
        ));
        Ok(StateMachine::new(record, rules))
    }

    async fn forecast(&self, rules: &Rules, journal: &mut dyn Journal) -> Result<Forecast> {
        let (forecast, problems) =
            Forecast::new(self.config.clone(), reading::cluster(&self.api).await?, rules);
        for problem in problems {
            journal.log(&format!("warning: left out of the forecast: {problem}"));
        }
        Ok(forecast)
    }

    /// Permissions to list need no check, because every kind is listed before anything is changed.
    async fn check_permissions(&self, rules: &Rules) -> Result<()> {
        let wanted = [("get", "nodes"), ("patch", "nodes"), ("get", "pods"), ("create", "pods/eviction")];
        let wanted = wanted.into_iter().chain(rules.force.then_some(("delete", "pods")));
        let permissions = wanted.map(|(verb, resource)| Permission::new(verb, "", resource)).collect();
        let api = self.api.retrying_for(Duration::ZERO);
        match access::require(&api, &permissions, "manifests/cycle/rbac.yaml").await {
            Err(denied @ access::Error::Denied { .. }) => bail!(BadRequest(denied.to_string())),
            other => Ok(other?),
        }
    }
}
