//! The control loop: watches and load in; routes, replicas and events out.

mod cluster;
mod served;
mod watches;
mod writes;

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use berth_kube::{Client, access::Permission, election::Mandate};
use prometheus::Registry;
use tokio::{
    sync::{Notify, mpsc},
    task::JoinSet,
    time::{Interval, MissedTickBehavior, interval},
};

use self::{
    cluster::Cluster,
    served::{Role, Served},
    watches::{Kind, Update},
    writes::{Writer, Writes},
};
use crate::{hosts::Claims, metrics::Metrics, proxy::Routes, settings::Defaults, workload::Workload};

const TICK: Duration = Duration::from_secs(1);
/// Updates that may wait before the watches stop reading.
const BACKLOG: usize = 1024;
/// Events wait while this many writes are in flight.
const BUSY: usize = 32;
/// Long enough for a dead leader's Lease to expire.
const LONGEST_TAKEOVER: Duration = Duration::from_secs(20);

pub struct Control {
    pub routes: Arc<Routes>,
    /// It scales nothing down from then on, since its successor may have requests.
    pub is_stopping: bool,
    cluster: Cluster,
    /// By UID.
    served: HashMap<String, Served>,
    has_synced: bool,
    claims: Claims,
    /// `None` after a write that may or may not have landed.
    stored_claims: Option<Claims>,
    is_storing_claims: bool,
    mandate: Mandate,
    /// When it last led, or was about to.
    last_in_line: Instant,
    metrics: Metrics,
    writer: Writer,
    updates: mpsc::Receiver<Update>,
    alarm: Arc<Notify>,
    ticks: Interval,
    writes: JoinSet<Written>,
    _watches: JoinSet<Option<()>>,
}

enum Written {
    /// With the replicas that it now has, if they were written.
    Deployment(String, Result<Option<u32>>),
    Claims(Claims, Result<()>),
    Event(Result<()>),
}

/// Those across the cluster.
pub fn permissions() -> BTreeSet<Permission> {
    let reads = Kind::ALL
        .map(Kind::address)
        .into_iter()
        .flat_map(|[group, _, plural]| ["list", "watch"].map(|verb| Permission::new(verb, group, plural)));
    let writes = [
        ("patch", "apps", "deployments/scale"),
        ("patch", "", "pods"),
        ("create", "events.k8s.io", "events"),
    ];
    reads.chain(writes.map(|(verb, group, resource)| Permission::new(verb, group, resource))).collect()
}

impl Control {
    pub async fn start(
        client: Client,
        defaults: &Defaults,
        mandate: Mandate,
        registry: &Registry,
    ) -> Result<Self> {
        let (writer, (sender, updates)) = (Writer(client.clone()), mpsc::channel(BACKLOG));
        let claims = writer.load_claims().await?;
        let follow = |kind| watches::follow(client.clone(), kind, defaults.clone(), sender.clone());
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Ok(Self {
            routes: Arc::default(),
            is_stopping: false,
            cluster: Cluster::new(),
            served: HashMap::new(),
            has_synced: false,
            stored_claims: Some(claims.clone()),
            is_storing_claims: false,
            claims,
            mandate,
            last_in_line: Instant::now(),
            metrics: Metrics::new(registry)?,
            writer,
            updates,
            alarm: Arc::default(),
            ticks,
            writes: JoinSet::new(),
            _watches: Kind::ALL.into_iter().map(follow).collect(),
        })
    }

    /// Whether the routes are complete. They stay as they are while a watch is down.
    pub fn has_synced(&self) -> bool {
        self.has_synced
    }

    /// Whether requests should be sent to this gateway. A leader that cannot renew its Lease stays ready: no
    /// other can take over while the API server is away, and workloads with no hard limit are still served.
    pub fn is_ready(&self) -> bool {
        self.has_synced && self.mandate.is_in_line()
    }

    /// Waits for one thing to happen, and handles it. It can be cancelled without loss.
    pub async fn turn(&mut self) {
        tokio::select! {
            Some(update) = self.updates.recv() => {
                self.cluster.take(update);
                self.take_changes();
            }
            Some(Ok(written)) = self.writes.join_next() => self.take_outcome(written),
            () = self.alarm.notified() => self.served.keys().cloned().collect::<Vec<_>>().iter().for_each(|uid| self.wake(uid)),
            () = self.mandate.changed() => self.served.values().for_each(|served| served.workload.change(|_| {})),
            _ = self.ticks.tick() => self.decide(),
        }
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
                state.throttle.turn_the_queue_away();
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
                let workload = Workload::new(series, self.mandate.clone(), self.alarm.clone());
                Served::new(deployment, workload, self.has_synced || deployment.is_untouched, Instant::now())
            });
            served.update(deployment, &self.cluster);
            self.wake(&uid);
        }
        if reroutes || !self.has_synced {
            self.route();
        }
        self.has_synced = true;
    }

    fn route(&mut self) {
        let deployments = self.served.values().map(|served| &served.deployment).collect();
        let table = self.claims.settle(deployments, |name| self.cluster.has_namespace(name));
        let workload = |uid: &String| Some(self.served.get(uid)?.workload.clone());
        *self.routes.0.write() = table
            .routes
            .into_iter()
            .filter_map(|(host, deployment)| Some((host, workload(&deployment.uid)?)))
            .collect();
        let refused: Vec<_> = table.refused.into_iter().map(|(it, host)| (it.uid.clone(), host)).collect();
        self.served.values_mut().for_each(|served| served.refused_hosts.clear());
        for (uid, host) in refused {
            self.served.entry(uid).and_modify(|served| served.refused_hosts.push(host));
        }
        self.store_claims();
    }

    fn store_claims(&mut self) {
        let leads = self.mandate.next().lead(Instant::now()).is_some();
        if leads && !self.is_storing_claims && self.stored_claims.as_ref() != Some(&self.claims) {
            self.is_storing_claims = true;
            let (writer, claims) = (self.writer.clone(), self.claims.clone());
            self.writes.spawn(async move {
                let stored = writer.store_claims(&claims).await;
                Written::Claims(claims, stored)
            });
        }
    }

    fn wake(&mut self, uid: &str) {
        if let Some(writes) = self.served.get(uid).map(|served| served.wake(&self.cluster)) {
            self.write(uid, writes);
        }
    }

    fn decide(&mut self) {
        let (now, role) = (Instant::now(), self.role());
        for uid in self.served.keys().cloned().collect::<Vec<_>>() {
            let Some(served) = self.served.get_mut(&uid) else { continue };
            let writes = served.decide(&self.cluster, role, now);
            if role == Role::Leader && self.writes.len() < BUSY {
                for warning in served.take_warnings(&self.cluster, now) {
                    let (writer, deployment) = (self.writer.clone(), served.deployment.clone());
                    self.writes
                        .spawn(async move { Written::Event(writer.warn(&deployment, &warning).await) });
                }
            }
            self.write(&uid, writes);
        }
        self.store_claims();
    }

    fn role(&mut self) -> Role {
        let (now, mandate) = (Instant::now(), self.mandate.next());
        let leads = mandate.lead(now).is_some();
        self.metrics.leader.set(leads.into());
        if leads || mandate.is_heir() {
            self.last_in_line = now;
        }
        match leads {
            true if self.cluster.is_in_sync() && !self.is_stopping => Role::Leader,
            _ if now < self.last_in_line + LONGEST_TAKEOVER => Role::Helper,
            _ => Role::Standby,
        }
    }

    fn write(&mut self, uid: &str, writes: Writes) {
        let Some(served) = self.served.get_mut(uid).filter(|served| !served.is_writing) else { return };
        if writes != Writes::default() {
            served.is_writing = true;
            let (writer, deployment) = (self.writer.clone(), served.deployment.clone());
            self.writes.spawn(async move {
                let written = writer.write(&deployment, &writes).await;
                Written::Deployment(deployment.uid, written.map(|()| writes.scale_to))
            });
        }
    }

    fn take_outcome(&mut self, written: Written) {
        let outcome = match written {
            Written::Deployment(uid, outcome) => {
                self.served.entry(uid.clone()).and_modify(|served| served.is_writing = false);
                outcome.map(|replicas| {
                    let served = self.served.get_mut(&uid);
                    served
                        .zip(replicas)
                        .into_iter()
                        .for_each(|(served, replicas)| served.deployment.replicas = replicas);
                    // A request may have come while it was being scaled to zero.
                    self.wake(&uid);
                })
            }
            Written::Claims(claims, outcome) => {
                (self.stored_claims, self.is_storing_claims) = (outcome.is_ok().then_some(claims), false);
                outcome
            }
            Written::Event(outcome) => outcome,
        };
        if let Err(error) = outcome {
            tracing::warn!(error = format!("{error:#}"), "cannot write");
        }
    }
}
