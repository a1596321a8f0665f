//! The control loop. It reads the watches and the load, and writes routes, replica counts and events.

mod cluster;
mod replicas;
mod reporting;
mod served;
mod stored;
mod warnings;
mod watches;
mod writes;

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use berth_core::model::{Key, Name};
use berth_kube::{
    Api,
    access::Permission,
    api,
    election::Leadership,
    events::{Event, EventQueue},
    host_name, watch,
};
use prometheus::Registry;
use tokio::{
    sync::{Notify, mpsc, oneshot},
    task::JoinSet,
    time::{Interval, MissedTickBehavior, interval, sleep},
};

pub use self::reporting::Identity;
use self::{
    cluster::Cluster,
    served::{Role, Round, Served},
    stored::Stored,
    watches::{Body, Kind},
    writes::{Scale, Writes},
};
use crate::{
    leader::Leader,
    metrics::Metrics,
    peers::{Peers, Reply, Report},
    records::Records,
    settings::Defaults,
    upstream::Endpoint,
    workload::{Routes, Workload},
};

const TICK: Duration = Duration::from_secs(1);
/// Updates that may wait before the watches stop reading.
const BACKLOG: usize = 1024;
/// Events wait while this many writes are in flight.
const BUSY: usize = 32;
/// How long a gateway keeps its queues after it last knew of a leader. A dead leader's Lease expires within it.
const LONGEST_TAKEOVER: Duration = Duration::from_secs(20);
const WRITE_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Control {
    pub routes: Arc<Routes>,
    /// A stopping gateway scales nothing down, since its successor may have requests.
    pub is_stopping: bool,
    /// No gateway will be there to wake a Deployment, so all are scaled up and none down.
    pub is_uninstalling: bool,
    pub identity: Identity,
    defaults: Defaults,
    cluster: Cluster,
    /// By UID.
    served: HashMap<String, Served>,
    has_synced: bool,
    /// The UID of the Deployment that runs this gateway.
    own_deployment: Option<String>,
    records: Records,
    /// The ConfigMaps of `records.owners` and `records.in_use`.
    stored: [Stored; 2],
    /// The Deployments that have opted out, and are being given their replicas back.
    restoring: HashSet<String>,
    leadership: Leadership,
    leader: Arc<Leader>,
    /// When this gateway last led, or heard from one that did.
    last_led: Instant,
    peers: Peers,
    reports: mpsc::Receiver<(Report, oneshot::Sender<Reply>)>,
    is_reporting: bool,
    has_lost_leader: bool,
    metrics: Metrics,
    api: Api,
    host: Arc<str>,
    events: EventQueue,
    /// The namespaces that have an event in flight. Each has one at most, so that none holds up another.
    posting: HashSet<Name>,
    updates: mpsc::Receiver<(Kind, watch::Event)>,
    cold_start: Arc<Notify>,
    ticks: Interval,
    tasks: JoinSet<Ended>,
    _watches: JoinSet<()>,
}

/// How a write or a report has ended.
enum Ended {
    /// The Deployment's UID, and the result of [`Writes::apply`] if that has succeeded.
    Deployment(String, Option<Option<u32>>),
    /// An index into [`Control::stored`], and what the write has stored.
    Record(usize, Option<String>),
    Report(Result<(Endpoint, Reply)>),
    /// The event's namespace, and the event again if it was not stored.
    Event(Name, Result<(), Event>),
}

/// The permissions that the gateway needs in all namespaces.
pub fn permissions() -> BTreeSet<Permission> {
    let reads = watches::collections().flat_map(|collection| Permission::to_follow(&collection));
    let writes = [
        Permission::new("get", "apps", "deployments/scale"),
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
        identity: Identity,
        leadership: Leadership,
        registry: &Registry,
    ) -> Result<Self> {
        let (api, (sender, updates)) = (api.with_timeout(WRITE_TIMEOUT), mpsc::channel(BACKLOG));
        let (hosts, owners) = Stored::load(&api, "berth-gateway-hosts", "hosts.json").await?;
        let (traffic, in_use) = Stored::load(&api, "berth-gateway-traffic", "traffic.json").await?;
        let (leadership, (reporter, reports)) = (leadership.in_any_term(), mpsc::channel(BUSY));
        let follow = |collection| watches::follow(api.clone(), collection, sender.clone());
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Ok(Self {
            _watches: watches::collections().map(follow).collect(),
            routes: Routes {
                workloads: Default::default(),
                token: identity.token.clone(),
                reports: reporter,
            }
            .into(),
            is_stopping: false,
            is_uninstalling: false,
            identity,
            defaults: defaults.clone(),
            cluster: Cluster::default(),
            served: HashMap::new(),
            has_synced: false,
            own_deployment: None,
            records: Records { owners, in_use },
            stored: [hosts, traffic],
            restoring: HashSet::new(),
            leader: Leader::new(leadership.clone()).into(),
            leadership,
            last_led: Instant::now(),
            peers: Peers::default(),
            reports,
            is_reporting: false,
            has_lost_leader: false,
            metrics: Metrics::new(registry)?,
            api,
            host: host_name().into(),
            events: EventQueue::default(),
            posting: HashSet::new(),
            updates,
            cold_start: Arc::default(),
            ticks,
            tasks: JoinSet::new(),
        })
    }

    /// Whether the routes are complete. They stay as they are while a watch is down.
    pub fn has_synced(&self) -> bool {
        self.has_synced
    }

    /// Whether every Deployment could do without the gateway.
    pub fn has_restored_all(&self) -> bool {
        let is_restored = |served: &Served| served.restoration(&self.cluster, &self.records.in_use).is_none();
        self.has_synced && self.served.values().all(is_restored)
    }

    /// Waits for one thing to happen, and handles it. It can be cancelled without loss.
    pub async fn turn(&mut self) {
        tokio::select! {
            Some((kind, update)) = self.updates.recv() => {
                self.cluster.apply(kind, update, &self.defaults);
                self.take_changes();
            }
            Some(Ok(ended)) = self.tasks.join_next() => self.take_outcome(ended),
            Some((report, sender)) = self.reports.recv() => {
                self.hear(report).map(|reply| sender.send(reply));
            }
            () = self.cold_start.notified() => for uid in self.uids() {
                self.scale_from_zero(&uid);
            },
            () = self.leadership.changed() => self.follow_election(),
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
        let mut reroutes = std::mem::take(&mut self.cluster.have_namespaces_changed);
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
                let workload = Workload::new(series, self.leader.clone(), self.cold_start.clone());
                let is_new = self.has_synced || deployment.generation == 1;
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
        let table = self.records.owners.assign(deployments, |name| self.cluster.has_namespace(name));
        let workload = |uid: &String| Some(self.served.get(uid)?.workload.clone());
        let routes = table.routes.into_iter().filter_map(|(host, it)| Some((host, workload(&it.uid)?)));
        *self.routes.workloads.write() = routes.collect();
        let refused: Vec<_> = table.refused.into_iter().map(|(it, host)| (it.uid.clone(), host)).collect();
        for served in self.served.values_mut() {
            served.refused_hosts.clear();
        }
        for (uid, host) in refused {
            self.served.entry(uid).and_modify(|served| served.refused_hosts.push(host));
        }
        self.store_records();
    }

    fn store_records(&mut self) {
        if !self.leadership.leads() || self.is_uninstalling {
            return;
        }
        if let Some(write) = self.stored[0].write(&self.records.owners) {
            self.tasks.spawn(async { Ended::Record(0, write.await) });
        }
        if let Some(write) = self.stored[1].write(&self.records.in_use) {
            self.tasks.spawn(async { Ended::Record(1, write.await) });
        }
    }

    fn scale_from_zero(&mut self, uid: &str) {
        let scale = self.served.get(uid).and_then(|served| served.scale_from_zero(&self.cluster));
        self.write(uid, Writes::scale(scale));
    }

    fn decide(&mut self) {
        if !self.has_synced {
            return;
        }
        self.notice_uninstall();
        let (now, role) = (Instant::now(), self.role());
        for uid in self.uids() {
            let Some(served) = self.served.get_mut(&uid) else { continue };
            let round = Round { cluster: &self.cluster, peers: &self.peers, role, now };
            let mut writes = served.decide(&round, &mut self.records.in_use);
            if self.is_uninstalling {
                writes.scale = writes.scale.or(served.restoration(&self.cluster, &self.records.in_use));
            }
            if role == Role::Leader {
                for event in served.take_warnings(&self.cluster, now) {
                    self.queue(event);
                }
            }
            self.write(&uid, writes);
        }
        if role == Role::Leader {
            self.restore_opted_out();
        }
        self.peers.age(now);
        self.store_records();
        self.start_report();
    }

    /// The gateway is being uninstalled if the Deployment that runs it has been deleted.
    fn notice_uninstall(&mut self) {
        match &self.own_deployment {
            Some(uid) => self.is_uninstalling |= self.cluster.body(uid).is_none(),
            None => {
                let pod = Key::new(self.api.namespace(), &*self.host);
                self.own_deployment = self.cluster.deployment_of(pod).map(str::to_owned);
            }
        }
    }

    /// Gives a Deployment whose annotations have been removed its replicas back, and forgets those that have gone.
    fn restore_opted_out(&mut self) {
        self.records.in_use.deployments.retain(|uid, _| self.cluster.body(uid).is_some());
        for (uid, &before) in &self.records.in_use.deployments {
            if let Some(Body::Unserved { namespace, name }) = self.cluster.body(uid)
                && self.restoring.insert(uid.clone())
            {
                let writes = Writes::scale(Some(Scale::AtLeast(before.max(1))));
                self.tasks.spawn(apply(self.api.clone(), Key::new(namespace, name), uid.clone(), writes));
            }
        }
    }

    fn role(&mut self) -> Role {
        let (now, leads) = (Instant::now(), self.leadership.leads());
        self.metrics.leader.set(leads.into());
        if leads {
            self.last_led = now;
        }
        match leads {
            true if self.cluster.is_in_sync() && !self.is_stopping && !self.is_uninstalling => Role::Leader,
            false if self.leader.other().is_some() => Role::Follower,
            _ if now < self.last_led + LONGEST_TAKEOVER => Role::Interim,
            _ => Role::Leaderless,
        }
    }

    fn write(&mut self, uid: &str, writes: Writes) {
        let Some(served) = self.served.get_mut(uid).filter(|served| !served.is_writing) else { return };
        if writes != Writes::default() {
            served.is_writing = true;
            self.tasks.spawn(apply(self.api.clone(), served.deployment.key(), uid.into(), writes));
        }
    }

    fn queue(&mut self, event: Event) {
        if !self.events.push(event) {
            tracing::warn!("dropped an event that could not be posted");
        }
    }

    fn post_events(&mut self) {
        while self.tasks.len() < BUSY
            && let Some(event) = self.events.pop(|namespace| !self.posting.contains(namespace))
        {
            let (api, host, namespace) = (self.api.clone(), self.host.clone(), event.namespace().clone());
            self.posting.insert(namespace.clone());
            self.tasks.spawn(async move { Ended::Event(namespace, event.post(&api, &host).await) });
        }
    }

    fn take_outcome(&mut self, ended: Ended) {
        match ended {
            Ended::Deployment(uid, outcome) if self.restoring.remove(&uid) => {
                self.records.in_use.deployments.retain(|other, _| *other != uid || outcome.is_none());
            }
            Ended::Deployment(uid, outcome) => {
                let Some(served) = self.served.get_mut(&uid) else { return };
                served.is_writing = false;
                if let Some(Some(replicas)) = outcome {
                    served.deployment.replicas = replicas;
                    // A request may have come while the Deployment was being scaled to zero.
                    self.scale_from_zero(&uid);
                }
            }
            Ended::Record(index, text) => self.stored[index].written(text),
            Ended::Report(outcome) => self.take_reply(outcome),
            Ended::Event(namespace, outcome) => {
                self.posting.remove(&namespace);
                if let Err(event) = outcome {
                    self.queue(event);
                }
            }
        }
    }
}

async fn apply(api: Api, deployment: Key, uid: String, writes: Writes) -> Ended {
    let outcome = succeeded(&deployment.to_string(), writes.apply(&api, &deployment, &uid).await).await;
    Ended::Deployment(uid, outcome)
}

/// Logs a failed write, and takes any pause that the server has asked for before the write can be repeated.
async fn succeeded<T>(object: &str, result: Result<T, api::Error>) -> Option<T> {
    if let Err(error) = &result {
        tracing::warn!(object, error = error.to_string(), "cannot write");
        sleep(error.requested_pause()).await;
    }
    result.ok()
}
