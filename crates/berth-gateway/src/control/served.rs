//! One Deployment in the control loop: its pods go to the throttle, and its load to the scaler.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use berth_core::model::Key;
use berth_kube::events::{Class, Event, Reference};

use super::{
    cluster::{Cluster, OwnedPod},
    writes::Writes,
};
use crate::{
    deployment::{Deployment, target_port},
    scale_down,
    scaler::{Replicas, Scaler},
    settings::Settings,
    throttle::Replica,
    upstream::{self, Endpoint},
    workload::{State, Workload},
};

/// How long the pods of a scale-down go on draining. By then they are terminating, unless it was undone in time.
const DELETION_DELAY: Duration = Duration::from_secs(5);
/// How often a warning is repeated. By default the API server keeps an event for an hour.
const REPEAT_INTERVAL: Duration = Duration::from_secs(50 * 60);

const INVALID_ANNOTATION: Class = warning("InvalidAnnotation");
const SCALED_ELSEWHERE: Class = warning("ScaledElsewhere");
const HOST_TAKEN: Class = warning("HostTaken");

const fn warning(reason: &'static str) -> Class {
    Class { r#type: "Warning", reason, action: "Scaling", api_version: "apps/v1", kind: "Deployment" }
}

pub struct Served {
    /// Its `replicas` are those that we wrote last, until the watch shows a change.
    pub deployment: Deployment,
    pub workload: Arc<Workload>,
    pub refused_hosts: Vec<String>,
    /// One batch of writes is in flight at a time, so that none overtakes another.
    pub is_writing: bool,
    /// The last settings that were valid.
    settings: Option<Settings>,
    scaler: Scaler,
    scaled_down_at: Option<Instant>,
    /// When each warning that still applies was last given, by its class and its note.
    warned: BTreeMap<(&'static Class, String), Instant>,
}

/// What this gateway may do at the moment.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Leader,
    /// It leads but is stopping or out of sync, or it may lead soon. It scales up for requests of its own.
    ScaleUpOnly,
    /// It is not about to lead, so a request that waits for a limited slot would wait in vain.
    Standby,
}

impl Served {
    pub fn new(deployment: &Deployment, workload: Workload, is_new: bool, now: Instant) -> Self {
        Self {
            deployment: deployment.clone(),
            workload: workload.into(),
            refused_hosts: Vec::new(),
            is_writing: false,
            settings: None,
            scaler: Scaler::new(is_new, now),
            scaled_down_at: None,
            warned: BTreeMap::new(),
        }
    }

    pub fn update(&mut self, deployment: &Deployment, cluster: &Cluster) {
        self.deployment = deployment.clone();
        self.settings = deployment.settings.clone().ok().or(self.settings.take());
        let Some(settings) = &self.settings else { return };
        self.workload.change(|state| {
            state.request_timeout = Some(settings.request_timeout);
            (state.throttle.limit, state.throttle.queue_length) =
                (settings.container_concurrency, settings.queue_length);
            set_replicas(state, &cluster.pods_of(deployment), settings);
        });
    }

    /// The replicas to scale to at once, if a request is waiting at zero.
    pub fn scale_from_zero(&self, cluster: &Cluster) -> Option<u32> {
        let is_needed = self.deployment.replicas == 0
            && self.other_autoscaler(cluster).is_none()
            && self.workload.change(|state| state.throttle.waiting() > 0);
        is_needed.then_some(self.settings.as_ref()?.activation_replicas())
    }

    /// Decides the number of replicas. It is called once a second.
    pub fn decide(&mut self, cluster: &Cluster, role: Role, now: Instant) -> Writes {
        let (workload, pods) = (self.workload.clone(), cluster.pods_of(&self.deployment));
        let is_scaled_elsewhere = self.other_autoscaler(cluster).is_some();
        let ready = pods.iter().filter(|owned| owned.pod.is_ready).count() as u32;
        let replicas = Replicas { wanted: self.deployment.replicas, ready };
        if role != Role::Leader {
            self.scaler.defer_scale_down(now);
        }
        // All this is under one lock, so that a pod that is found idle gets no request before it is draining.
        workload.change(|state| {
            let Some(settings) = &self.settings else { return Writes::default() };
            let load = state.throttle.take_load(now);
            let desired = self.scaler.decide(settings, load, replicas, now);
            let desired = if is_scaled_elsewhere { replicas.wanted } else { desired };
            workload.series.sample(&state.throttle, desired, ready, self.scaler.is_panicking());
            tidy(state, role);
            let mut writes = self.scale_down(state, &pods, desired, role, now);
            if desired > replicas.wanted && (role == Role::Leader || load.concurrency > 0.0) {
                writes.scale_to = Some(desired);
            }
            writes
        })
    }

    /// Takes the next step down, unless the last is still under way. A gateway that does not lead only puts
    /// draining pods back into use.
    fn scale_down(
        &mut self,
        state: &mut State,
        pods: &[OwnedPod],
        desired: u32,
        role: Role,
        now: Instant,
    ) -> Writes {
        self.scaled_down_at.take_if(|at| now >= *at + DELETION_DELAY);
        if self.scaled_down_at.is_some() || self.is_writing {
            return Writes::default();
        }
        let wanted = self.deployment.replicas;
        if role != Role::Leader {
            step_down(state, pods, wanted, wanted);
            return Writes::default();
        }
        let step = step_down(state, pods, wanted, desired.min(wanted));
        self.scaled_down_at = step.scale_to.map(|_| now);
        Writes { scale_to: step.scale_to, low_costs: step.low_costs }
    }

    /// Logs the warnings that have not been given lately, and returns them as events.
    pub fn take_warnings(&mut self, cluster: &Cluster, now: Instant) -> Vec<Event> {
        let mut current = self.warnings(cluster);
        self.warned.retain(|warning, at| now < *at + REPEAT_INTERVAL && current.remove(warning));
        let Deployment { namespace, name, uid, .. } = &self.deployment;
        let mut events = Vec::new();
        for (class, note) in current {
            tracing::warn!(namespace, deployment = name, reason = class.reason, note);
            let regarding = Reference { key: Key::new(namespace, name), uid: uid.into() };
            events.push(Event::new(class, "berth-gateway".into(), regarding, &note));
            self.warned.insert((class, note), now);
        }
        events
    }

    fn warnings(&self, cluster: &Cluster) -> BTreeSet<(&'static Class, String)> {
        let mut warnings = BTreeSet::new();
        if let Err(problem) = &self.deployment.settings {
            let outcome =
                if self.settings.is_some() { "the last valid settings stay" } else { "it is not served" };
            warnings.insert((&INVALID_ANNOTATION, format!("{problem}; {outcome}")));
        }
        if let Some(other) = self.other_autoscaler(cluster) {
            let note = format!("{other} scales this Deployment, so the gateway does not");
            warnings.insert((&SCALED_ELSEWHERE, note));
        }
        for host in &self.refused_hosts {
            let note = format!("the host {host} belongs to another Deployment or namespace");
            warnings.insert((&HOST_TAKEN, note));
        }
        warnings
    }

    fn other_autoscaler(&self, cluster: &Cluster) -> Option<String> {
        let class = self.settings.as_ref().and_then(|settings| settings.foreign_class.as_ref());
        let autoscaler =
            cluster.autoscaler_of(&self.deployment).map(|name| format!("the HorizontalPodAutoscaler {name}"));
        autoscaler.or(class.map(|class| format!("an autoscaler of class {class:?}")))
    }
}

/// Drops the replicas, the connections and the waiting requests that are of no further use.
fn tidy(State { throttle, .. }: &mut State, role: Role) {
    throttle.replicas.retain(|replica| replica.is_ready || replica.in_flight > 0 || replica.is_draining);
    for replica in &throttle.replicas {
        replica.pod.close_idle();
    }
    if role == Role::Standby && throttle.limit > 0 {
        throttle.reject_waiting();
    }
}

/// A pod that is no longer Ready stays while it has requests, so that they count if it recovers.
fn set_replicas(state: &mut State, pods: &[OwnedPod], settings: &Settings) {
    let replicas = &mut state.throttle.replicas;
    for replica in replicas.iter_mut() {
        replica.is_ready = false;
    }
    for OwnedPod { uid, pod, .. } in pods {
        let Some((ip, (port, speaks_h2c))) = pod.address.zip(target_port(&pod.ports, settings)) else {
            continue;
        };
        let address = SocketAddr::new(ip, port);
        let is_same = |it: &Replica<Endpoint>| {
            it.pod.uid == *uid && (it.pod.address, it.pod.speaks_h2c) == (address, speaks_h2c)
        };
        let index = replicas.iter().position(is_same).unwrap_or_else(|| {
            let mut replica = Replica::new(upstream::Pod::new(uid.to_string(), address, speaks_h2c).into());
            replica.is_draining = pod.has_low_cost;
            replicas.push(replica);
            replicas.len() - 1
        });
        replicas[index].is_ready = pod.is_ready;
    }
}

fn step_down(state: &mut State, pods: &[OwnedPod], wanted: u32, desired: u32) -> scale_down::Step {
    let replicas = &mut state.throttle.replicas;
    let has_low_costs = pods.iter().any(|owned| owned.pod.has_low_cost);
    if desired == wanted && !has_low_costs && replicas.iter().all(|replica| !replica.is_draining) {
        return scale_down::Step::default();
    }
    let describe = |OwnedPod { uid, replica_set, pod }: &OwnedPod| {
        let own = || replicas.iter().filter(|replica| replica.pod.uid == *uid);
        scale_down::Pod {
            name: pod.name.clone(),
            replica_set: replica_set.to_string(),
            is_ready: pod.is_ready,
            in_flight: own().map(|replica| replica.in_flight).sum(),
            is_draining: own().any(|replica| replica.is_draining),
            has_low_cost: pod.has_low_cost,
        }
    };
    let step = scale_down::step(pods.iter().map(describe).collect(), wanted, desired);
    let draining: BTreeSet<_> =
        pods.iter().filter(|owned| step.draining.contains(&owned.pod.name)).map(|owned| owned.uid).collect();
    for replica in replicas {
        replica.is_draining = draining.contains(replica.pod.uid.as_str());
    }
    step
}
