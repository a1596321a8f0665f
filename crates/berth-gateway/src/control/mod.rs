//! The control loop. It reads the watches and the load, and writes routes, replica counts and events.

mod cluster;
mod served;
mod watches;
mod writes;

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use berth_core::model::Name;
use berth_kube::{
    Api,
    access::Permission,
    api,
    election::Leadership,
    events::{Event, EventQueue},
    host_name,
    store::Store,
    watch,
};
use prometheus::Registry;
use tokio::{
    sync::{Notify, mpsc},
    task::JoinSet,
    time::{Interval, MissedTickBehavior, interval, sleep},
};

use self::{
    cluster::Cluster,
    served::{Role, Served},
    watches::Kind,
    writes::Writes,
};
use crate::{
    hosts::HostOwners,
    metrics::Metrics,
    settings::Defaults,
    workload::{Routes, Workload},
};

const TICK: Duration = Duration::from_secs(1);
/// Updates that may wait before the watches stop reading.
const BACKLOG: usize = 1024;
/// Events wait while this many writes are in flight.
const BUSY: usize = 32;
/// How long a gateway keeps its queues after it last led or was about to. A dead leader's Lease expires within it.
const LONGEST_TAKEOVER: Duration = Duration::from_secs(20);
const WRITE_TIMEOUT: Duration = Duration::from_secs(5);
const HOSTS_CONFIG_MAP: &str = "berth-gateway-hosts";
const HOSTS_KEY: &str = "hosts.json";

pub struct Control {
    pub routes: Arc<Routes>,
    /// A stopping gateway scales nothing down, since its successor may have requests.
    pub is_stopping: bool,
    defaults: Defaults,
    cluster: Cluster,
    /// By UID.
    served: HashMap<String, Served>,
    has_synced: bool,
    owners: HostOwners,
    /// What the ConfigMap holds. `None` after a write that may or may not have landed.
    stored_owners: Option<HostOwners>,
    is_storing_owners: bool,
    leadership: Leadership,
    /// When this gateway was last the leader or its successor.
    last_in_line: Instant,
    metrics: Metrics,
    api: Api,
    host: Arc<str>,
    events: EventQueue,
    /// The namespaces that have an event in flight. Each has one at most, so that none holds up another.
    posting: HashSet<Name>,
    updates: mpsc::Receiver<(Kind, watch::Event)>,
    cold_start: Arc<Notify>,
    ticks: Interval,
    writes: JoinSet<Written>,
    _watches: JoinSet<()>,
}

/// How a write has ended.
enum Written {
    Deployment {
        uid: String,
        writes: Writes,
        has_succeeded: bool,
    },
    /// The owners that are now stored, if the write succeeded.
    Owners(Option<HostOwners>),
    /// The event's namespace, and the event again if it was not stored.
    Event(Name, Result<(), Event>),
}

/// The permissions that the gateway needs in all namespaces.
pub fn permissions() -> BTreeSet<Permission> {
    let reads = watches::collections().flat_map(|collection| Permission::to_follow(&collection));
    let writes = [
        Permission::new("patch", "apps", "deployments/scale"),
        Permission::new("patch", "", "pods"),
        Permission::new("create", "events.k8s.io", "events"),
    ];
    reads.chain(writes).collect()
}

impl Control {
    pub async fn start(
        api: &Api,
        defaults: &Defaults,
        leadership: Leadership,
        registry: &Registry,
    ) -> Result<Self> {
        let (api, (sender, updates)) = (api.with_timeout(WRITE_TIMEOUT), mpsc::channel(BACKLOG));
        let owners = load_owners(&api).await.with_context(|| format!("ConfigMap {HOSTS_CONFIG_MAP}"))?;
        let follow = |collection| watches::follow(api.clone(), collection, sender.clone());
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Ok(Self {
            _watches: watches::collections().map(follow).collect(),
            routes: Arc::default(),
            is_stopping: false,
            defaults: defaults.clone(),
            cluster: Cluster::default(),
            served: HashMap::new(),
            has_synced: false,
            stored_owners: Some(owners.clone()),
            is_storing_owners: false,
            owners,
            leadership: leadership.in_any_term(),
            last_in_line: Instant::now(),
            metrics: Metrics::new(registry)?,
            api,
            host: host_name().into(),
            events: EventQueue::default(),
            posting: HashSet::new(),
            updates,
            cold_start: Arc::default(),
            ticks,
            writes: JoinSet::new(),
        })
    }

    /// Whether the routes are complete. They stay as they are while a watch is down.
    pub fn has_synced(&self) -> bool {
        self.has_synced
    }

    /// Whether requests should be sent to this gateway. A leader that cannot renew its Lease stays ready: no
    /// other can take over while the API server is away, and workloads with no hard limit are still served.
    pub fn is_ready(&self) -> bool {
        self.has_synced && (self.leadership.is_last_known_leader() || self.is_successor())
    }

    /// Whether another gateway leads and is about to stop: it has said so, or its pod is of another ReplicaSet,
    /// which a rollout stops once this one is ready.
    fn is_successor(&self) -> bool {
        self.leadership.other_leader().is_some_and(|leader| {
            let pods = [leader.host.as_str(), &self.host];
            leader.is_leaving || self.cluster.are_of_different_replica_sets(self.api.namespace(), pods)
        })
    }

    /// Waits for one thing to happen, and handles it. It can be cancelled without loss.
    pub async fn turn(&mut self) {
        tokio::select! {
            Some((kind, update)) = self.updates.recv() => {
                self.cluster.apply(kind, update, &self.defaults);
                self.take_changes();
            }
            Some(Ok(written)) = self.writes.join_next() => self.take_outcome(written),
            () = self.cold_start.notified() => for uid in self.uids() {
                self.scale_from_zero(&uid);
            },
            () = self.leadership.changed() => for served in self.served.values() {
                served.workload.fill_slots();
            },
            _ = self.ticks.tick() => self.decide(),
        }
        self.post_events();
    }

    fn uids(&self) -> Vec<String> {
        self.served.keys().cloned().collect()
    }

    fn take_changes(&mut self) {
        if !self.has_synced && !self.cluster.is_in_sync() {
            return;
        }
        let mut reroutes = false;
        let (present, gone): (Vec<_>, Vec<_>) = std::mem::take(&mut self.cluster.changed)
            .into_iter()
            .partition(|uid| self.cluster.deployment(uid).is_some());
        for Served { deployment, workload, .. } in gone.iter().filter_map(|uid| self.served.remove(uid)) {
            self.metrics.forget(&deployment.namespace, &deployment.name);
            workload.change(|state| {
                state.throttle.reject_waiting();
                state.throttle.replicas.clear();
            });
            reroutes = true;
        }
        for uid in present {
            let Some(deployment) = self.cluster.deployment(&uid) else { continue };
            reroutes |=
                self.served.get(&uid).is_none_or(|served| served.deployment.hosts != deployment.hosts);
            let served = self.served.entry(uid.clone()).or_insert_with(|| {
                let series = self.metrics.series(&deployment.namespace, &deployment.name);
                let workload = Workload::new(series, self.leadership.clone(), self.cold_start.clone());
                let is_new = self.has_synced || deployment.is_first_generation;
                Served::new(deployment, workload, is_new, Instant::now())
            });
            served.update(deployment, &self.cluster);
            self.scale_from_zero(&uid);
        }
        if reroutes || !self.has_synced {
            self.route();
        }
        self.has_synced = true;
    }

    fn route(&mut self) {
        let deployments = self.served.values().map(|served| &served.deployment).collect();
        let table = self.owners.assign(deployments, |name| self.cluster.has_namespace(name));
        let workload = |uid: &String| Some(self.served.get(uid)?.workload.clone());
        let routes = table.routes.into_iter().filter_map(|(host, it)| Some((host, workload(&it.uid)?)));
        *self.routes.0.write() = routes.collect();
        let refused: Vec<_> = table.refused.into_iter().map(|(it, host)| (it.uid.clone(), host)).collect();
        for served in self.served.values_mut() {
            served.refused_hosts.clear();
        }
        for (uid, host) in refused {
            self.served.entry(uid).and_modify(|served| served.refused_hosts.push(host));
        }
        self.store_owners();
    }

    fn store_owners(&mut self) {
        if self.leadership.leads()
            && !self.is_storing_owners
            && self.stored_owners.as_ref() != Some(&self.owners)
        {
            self.is_storing_owners = true;
            let (store, owners) = (hosts_store(&self.api), self.owners.clone());
            self.writes.spawn(async move {
                let stored = store.overwrite(&serde_json::to_string(&owners).unwrap_or_default()).await;
                Written::Owners(succeeded(HOSTS_CONFIG_MAP, stored).await.then_some(owners))
            });
        }
    }

    fn scale_from_zero(&mut self, uid: &str) {
        let scale_to = self.served.get(uid).and_then(|served| served.scale_from_zero(&self.cluster));
        self.write(uid, Writes { scale_to, low_costs: Vec::new() });
    }

    fn decide(&mut self) {
        let (now, role) = (Instant::now(), self.role());
        for uid in self.uids() {
            let Some(served) = self.served.get_mut(&uid) else { continue };
            let writes = served.decide(&self.cluster, role, now);
            if role == Role::Leader {
                for event in served.take_warnings(&self.cluster, now) {
                    self.queue(event);
                }
            }
            self.write(&uid, writes);
        }
        self.store_owners();
    }

    fn role(&mut self) -> Role {
        let (now, leads) = (Instant::now(), self.leadership.leads());
        self.metrics.leader.set(leads.into());
        if leads || self.is_successor() {
            self.last_in_line = now;
        }
        match leads {
            true if self.cluster.is_in_sync() && !self.is_stopping => Role::Leader,
            _ if now < self.last_in_line + LONGEST_TAKEOVER => Role::ScaleUpOnly,
            _ => Role::Standby,
        }
    }

    fn write(&mut self, uid: &str, writes: Writes) {
        let Some(served) = self.served.get_mut(uid).filter(|served| !served.is_writing) else { return };
        if writes != Writes::default() {
            served.is_writing = true;
            let (api, deployment) = (self.api.clone(), served.deployment.clone());
            self.writes.spawn(async move {
                let object = format!("{}/{}", deployment.namespace, deployment.name);
                let has_succeeded = succeeded(&object, writes.apply(&api, &deployment).await).await;
                Written::Deployment { uid: deployment.uid, writes, has_succeeded }
            });
        }
    }

    fn queue(&mut self, event: Event) {
        if !self.events.push(event) {
            tracing::warn!("dropped an event that could not be posted");
        }
    }

    fn post_events(&mut self) {
        while self.writes.len() < BUSY
            && let Some(event) = self.events.pop(|namespace| !self.posting.contains(namespace))
        {
            let (api, host, namespace) = (self.api.clone(), self.host.clone(), event.namespace().clone());
            self.posting.insert(namespace.clone());
            self.writes.spawn(async move { Written::Event(namespace, event.post(&api, &host).await) });
        }
    }

    fn take_outcome(&mut self, written: Written) {
        match written {
            Written::Deployment { uid, writes, has_succeeded } => {
                let Some(served) = self.served.get_mut(&uid) else { return };
                served.is_writing = false;
                if has_succeeded {
                    served.deployment.replicas = writes.scale_to.unwrap_or(served.deployment.replicas);
                    // A request may have come while the Deployment was being scaled to zero.
                    self.scale_from_zero(&uid);
                }
            }
            Written::Owners(stored) => (self.stored_owners, self.is_storing_owners) = (stored, false),
            Written::Event(namespace, outcome) => {
                self.posting.remove(&namespace);
                if let Err(event) = outcome {
                    self.queue(event);
                }
            }
        }
    }
}

fn hosts_store(api: &Api) -> Store {
    Store::new(api.clone(), HOSTS_CONFIG_MAP, HOSTS_KEY)
}

async fn load_owners(api: &Api) -> Result<HostOwners> {
    let owners = hosts_store(api).load().await?.map(serde_json::from_str).transpose();
    Ok(owners.context(HOSTS_KEY)?.unwrap_or_default())
}

/// Logs a failed write, and takes any pause that the server has asked for before the write can be repeated.
async fn succeeded(object: &str, result: Result<(), api::Error>) -> bool {
    let Err(error) = result else { return true };
    tracing::warn!(object, error = error.to_string(), "cannot write");
    sleep(error.requested_pause()).await;
    false
}
