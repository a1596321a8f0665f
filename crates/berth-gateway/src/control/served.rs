//! One Deployment in the control loop: its pods go to the throttle, and its load to the scaler.

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, Instant},
};

use berth_kube::events::Event;

use super::{
    cluster::{Cluster, OwnedPod},
    replicas::{set_replicas, step_down},
    warnings::{HOST_TAKEN, INVALID_ANNOTATION, SCALED_ELSEWHERE, TRAFFIC_ELSEWHERE, Warned},
    writes::{Scale, Writes},
};
use crate::{
    deployment::Deployment,
    peers::{Peers, Report},
    records::InUse,
    scaler::{Load, Replicas, Scaler},
    settings::Settings,
    workload::{State, Workload},
};

/// How long the pods of a scale-down go on draining. By then they are terminating, unless it was undone in time.
const DELETION_DELAY: Duration = Duration::from_secs(5);

pub struct Served {
    /// Its `replicas` are those that the last write found or left, until the watch shows a change.
    pub deployment: Deployment,
    pub workload: Arc<Workload>,
    pub refused_hosts: Vec<String>,
    /// One batch of writes is in flight at a time, so that none overtakes another.
    pub is_writing: bool,
    /// The last settings that were valid.
    settings: Option<Settings>,
    scaler: Scaler,
    scaled_down_at: Option<Instant>,
    /// The replicas to record at its first request. A start from zero is the work of that request.
    replicas_before: u32,
    /// It was created for the gateway, so no traffic can depend on the replicas that it began with.
    has_initial_scale: bool,
    /// Why the last decision kept replicas that the load does not call for.
    kept_for: Option<String>,
    /// The highest load since the last report to the leader.
    unreported: Load,
    warned: Warned,
}

/// What this gateway may do at the moment.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Leader,
    /// Another gateway leads, and says which pods to drain. This one scales up for requests of its own.
    Follower,
    /// It leads but is stopping or out of sync, or the leader has just gone. It scales up for requests of its own.
    Interim,
    /// Nobody has led for long, so a request that waits for a limited slot would wait in vain.
    Leaderless,
}

/// What each decision of a round goes by.
pub struct Round<'a> {
    pub cluster: &'a Cluster,
    pub peers: &'a Peers,
    pub role: Role,
    pub now: Instant,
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
            replicas_before: deployment.replicas,
            has_initial_scale: deployment.generation == 1 && deployment.sets("initial-scale"),
            kept_for: None,
            unreported: Load::default(),
            warned: Warned::default(),
        }
    }

    pub fn update(&mut self, deployment: &Deployment, cluster: &Cluster) {
        // While the watch of Deployments lags, a pod's change must not bring back the replicas of before a write.
        if deployment.generation != self.deployment.generation {
            self.deployment = deployment.clone();
            self.replicas_before = if self.replicas_before > 0 { deployment.replicas } else { 0 };
        }
        self.settings = deployment.settings.clone().ok().or(self.settings.take());
        let Some(settings) = &self.settings else { return };
        self.workload.change(|state| {
            state.request_timeout = Some(settings.request_timeout);
            (state.throttle.limit, state.throttle.queue_length) =
                (settings.container_concurrency, settings.queue_length);
            set_replicas(state, &cluster.pods_of(deployment), settings);
        });
    }

    /// The scale-up to make at once, if a request is waiting at zero.
    pub fn scale_from_zero(&self, cluster: &Cluster) -> Option<Scale> {
        let is_needed = self.deployment.replicas == 0
            && self.other_autoscaler(cluster).is_none()
            && self.workload.change(|state| state.throttle.waiting() > 0);
        is_needed.then_some(Scale::AtLeast(self.settings.as_ref()?.activation_replicas()))
    }

    /// The scale-up that leaves it running, for when there will be no gateway.
    pub fn restoration(&self, cluster: &Cluster, in_use: &InUse) -> Option<Scale> {
        let least = in_use.deployments.get(&self.deployment.uid).copied().unwrap_or(0).max(1);
        (self.deployment.replicas < least && self.other_autoscaler(cluster).is_none())
            .then_some(Scale::AtLeast(least))
    }

    /// Decides the number of replicas. It is called once a second.
    pub fn decide(&mut self, round: &Round, in_use: &mut InUse) -> Writes {
        let (workload, pods) = (self.workload.clone(), round.cluster.pods_of(&self.deployment));
        let ready = pods.iter().filter(|owned| owned.pod.is_ready).count() as u32;
        let replicas = Replicas { wanted: self.deployment.replicas, ready };
        // All this is under one lock, so that a pod that is found idle gets no request before it is draining.
        workload.change(|state| {
            let own = state.throttle.take_load(round.now);
            if state.throttle.limit == 0 {
                self.unreported.raise_to(own);
            }
            let load = round.peers.total_load(&self.deployment.uid, own);
            let desired = self.desired(round, load, replicas, in_use);
            workload.series.sample(&state.throttle, desired, ready, self.scaler.is_panicking());
            tidy(state, round);
            let mut writes = self.scale_down(state, &pods, desired, round);
            if desired > replicas.wanted && (round.role == Role::Leader || load.concurrency > 0.0) {
                writes.scale = Some(Scale::AtLeast(desired));
            }
            writes
        })
    }

    fn desired(&mut self, round: &Round, load: Load, replicas: Replicas, in_use: &mut InUse) -> u32 {
        let Some(settings) = &self.settings else { return replicas.wanted };
        let Deployment { uid, .. } = &self.deployment;
        if round.role != Role::Leader {
            self.scaler.defer_scale_down(round.now);
        } else if self.has_initial_scale {
            in_use.add(uid, 0);
        } else if load != Load::default() {
            in_use.add(uid, self.replicas_before);
        }
        let desired = self.scaler.decide(settings, load, replicas, round.now);
        self.kept_for = None;
        if self.deployment.problem().is_some() || self.other_autoscaler(round.cluster).is_some() {
            return replicas.wanted;
        }
        let before = in_use.deployments.get(uid);
        let least = settings.clamp(before.map_or(replicas.wanted, |&before| before.min(replicas.wanted)));
        if desired < least {
            self.kept_for = self.other_traffic(round.cluster, before.is_some());
        }
        if self.kept_for.is_some() { least } else { desired }
    }

    /// Why the Deployment may have traffic that the gateway does not see.
    fn other_traffic(&self, cluster: &Cluster, is_in_use: bool) -> Option<String> {
        if !is_in_use {
            return Some("no request has come through the gateway yet, so it keeps its replicas".into());
        }
        let service = cluster.service_of(&self.deployment).filter(|_| !self.deployment.sets("min-scale"))?;
        Some(format!(
            "the Service {service} sends traffic round the gateway, so it keeps the replicas that it had; set \
             min-scale to let it go lower"
        ))
    }

    /// Takes the next step down, unless the last is still under way. With no leader, draining pods go back into use.
    fn scale_down(&mut self, state: &mut State, pods: &[OwnedPod], desired: u32, round: &Round) -> Writes {
        self.scaled_down_at.take_if(|at| round.now >= *at + DELETION_DELAY);
        if self.scaled_down_at.is_some() || self.is_writing || round.role == Role::Follower {
            return Writes::default();
        }
        let from = self.deployment.replicas;
        if round.role != Role::Leader {
            step_down(state, pods, round.peers, from, from);
            return Writes::default();
        }
        let step = step_down(state, pods, round.peers, from, desired.min(from));
        self.scaled_down_at = step.scale_to.map(|_| round.now);
        Writes { scale: step.scale_to.map(|to| Scale::Down { from, to }), low_costs: step.low_costs }
    }

    /// Adds this Deployment's figures. Those of other gateways are passed on, for a leader that has yet to hear them.
    pub fn report(&mut self, report: &mut Report) {
        let load = std::mem::take(&mut self.unreported);
        if load != Load::default() {
            report.loads.insert(self.deployment.uid.clone(), load);
        }
        self.workload.change(|state| {
            for replica in &state.throttle.replicas {
                if let in_flight @ 1.. = replica.in_flight.saturating_add(replica.elsewhere) {
                    *report.in_flight.entry(replica.pod.uid.clone()).or_default() += in_flight;
                }
                report.draining.extend(replica.is_draining.then(|| replica.pod.uid.clone()));
            }
        });
    }

    pub fn take_warnings(&mut self, cluster: &Cluster, now: Instant) -> Vec<Event> {
        let mut warnings = BTreeSet::new();
        if let Some(problem) = self.deployment.problem() {
            let outcome =
                if self.settings.is_some() { "its replicas are left alone" } else { "it is not served" };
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
        warnings.extend(self.kept_for.clone().map(|note| (&TRAFFIC_ELSEWHERE, note)));
        self.warned.give(warnings, &self.deployment, now)
    }

    fn other_autoscaler(&self, cluster: &Cluster) -> Option<String> {
        let class = self.settings.as_ref().and_then(|settings| settings.foreign_class.as_ref());
        let autoscaler =
            cluster.autoscaler_of(&self.deployment).map(|name| format!("the HorizontalPodAutoscaler {name}"));
        autoscaler.or(class.map(|class| format!("an autoscaler of class {class:?}")))
    }
}

/// Drops the replicas, the connections, the counts and the waiting requests that are of no further use.
fn tidy(State { throttle, .. }: &mut State, round: &Round) {
    throttle.replicas.retain(|replica| replica.is_ready || replica.in_flight > 0 || replica.is_draining);
    for replica in &mut throttle.replicas {
        replica.pod.close_idle();
        replica.elsewhere = round.peers.in_flight(&replica.pod.uid);
    }
    if round.role == Role::Leaderless && throttle.limit > 0 {
        throttle.reject_waiting();
    }
}
