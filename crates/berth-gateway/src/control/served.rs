//! One Deployment in the control loop: its pods go to the throttle, and its load to the scaler.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    cluster::{Cluster, Member},
    writes::{Warning, Writes},
};
use crate::{
    deployment::{Deployment, Port},
    metrics::Sample,
    proxy::Endpoint,
    scaler::{Replicas, Scaler},
    settings::Settings,
    shrink,
    throttle::Replica,
    workload::{State, Workload},
};

/// How long the pods of a scale-down stay withheld. By then they are terminating, unless it was undone in time.
const DELETION_DELAY: Duration = Duration::from_secs(5);
/// An event expires after an hour.
const REMINDER: Duration = Duration::from_secs(50 * 60);

pub struct Served {
    /// Its `replicas` are those that we wrote last, until the watch shows a change.
    pub deployment: Deployment,
    pub workload: Arc<Workload>,
    pub refused_hosts: Vec<String>,
    /// One batch is in flight at a time, so that none overtakes another.
    pub is_writing: bool,
    /// The last that were valid.
    settings: Option<Settings>,
    scaler: Scaler,
    shrunk_at: Option<Instant>,
    warned: BTreeMap<Warning, Instant>,
}

/// What this gateway may do at the moment.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Leader,
    /// It only scales up, for requests of its own.
    Helper,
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
            shrunk_at: None,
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

    /// For a request that has found no replica.
    pub fn wake(&self, cluster: &Cluster) -> Writes {
        let settings =
            self.settings.as_ref().filter(|_| self.deployment.replicas == 0 && self.rival(cluster).is_none());
        let is_wanted = |_: &&Settings| self.workload.change(|state| state.throttle.waiting() > 0);
        Writes { scale_to: settings.filter(is_wanted).map(Scaler::waking_scale), marks: Vec::new() }
    }

    /// Once a second.
    pub fn decide(&mut self, cluster: &Cluster, role: Role, now: Instant) -> Writes {
        let (workload, members) = (self.workload.clone(), cluster.pods_of(&self.deployment));
        let is_ours = self.rival(cluster).is_none();
        let Some(settings) = &self.settings else { return Writes::default() };
        let ready = members.iter().filter(|member| member.pod.is_ready).count() as u32;
        let replicas = Replicas { wanted: self.deployment.replicas, ready };
        if role != Role::Leader {
            self.scaler.doubt(now);
        }
        // Under one lock, so that a pod that is found idle gets no request before it is withheld.
        workload.change(|state| {
            let throttle = &mut state.throttle;
            let load = throttle.take_load(now);
            let desired = self.scaler.decide(settings, load, replicas, now);
            let desired = if is_ours { desired } else { replicas.wanted };
            let (concurrency, queue_length) = (throttle.present(), throttle.waiting());
            let is_panicking = self.scaler.is_panicking();
            workload.series.set(Sample { concurrency, queue_length, desired, ready, is_panicking });
            throttle
                .replicas
                .retain(|replica| replica.is_ready || replica.in_flight > 0 || replica.is_withheld);
            throttle.replicas.iter().for_each(|replica| replica.pod.close_idle());
            if role == Role::Standby && throttle.limit > 0 {
                throttle.turn_the_queue_away();
            }

            let mut writes = Writes::default();
            self.shrunk_at.take_if(|at| now >= *at + DELETION_DELAY);
            if self.shrunk_at.is_none() && !self.is_writing {
                let least = if role == Role::Leader { desired.min(replicas.wanted) } else { replicas.wanted };
                let step = step_down(state, &members, replicas.wanted, least);
                self.shrunk_at = step.scale_to.map(|_| now);
                writes = Writes {
                    scale_to: step.scale_to,
                    marks: if role == Role::Leader { step.marks } else { Vec::new() },
                };
            }
            if desired > replicas.wanted && (role == Role::Leader || load.concurrency > 0.0) {
                writes.scale_to = Some(desired);
            }
            writes
        })
    }

    /// Those that have not been given lately.
    pub fn take_warnings(&mut self, cluster: &Cluster, now: Instant) -> Vec<Warning> {
        let outcome =
            if self.settings.is_some() { "the last valid settings stay" } else { "it is not served" };
        let invalid = self.deployment.settings.as_ref().err().map(|problem| format!("{problem}; {outcome}"));
        let rival = self
            .rival(cluster)
            .map(|rival| format!("{rival} scales this Deployment, so the gateway does not"));
        let hosts = self
            .refused_hosts
            .iter()
            .map(|host| format!("the host {host} belongs to another Deployment or namespace"));
        let notes = (invalid.map(|note| ("InvalidAnnotation", note)).into_iter())
            .chain(rival.map(|note| ("ScaledElsewhere", note)))
            .chain(hosts.map(|note| ("HostTaken", note)));
        let current: BTreeSet<_> = notes.map(|(reason, note)| Warning { reason, note }).collect();
        self.warned.retain(|warning, at| current.contains(warning) && now < *at + REMINDER);
        let fresh: Vec<_> =
            current.into_iter().filter(|warning| !self.warned.contains_key(warning)).collect();
        self.warned.extend(fresh.iter().map(|warning| (warning.clone(), now)));
        fresh
    }

    fn rival(&self, cluster: &Cluster) -> Option<String> {
        let class = self.settings.as_ref().and_then(|settings| settings.foreign_class.as_ref());
        let autoscaler =
            cluster.autoscaler_of(&self.deployment).map(|name| format!("the HorizontalPodAutoscaler {name}"));
        autoscaler.or(class.map(|class| format!("an autoscaler of class {class:?}")))
    }
}

/// A pod that is no longer Ready stays while it has requests, so that they count if it recovers.
fn set_replicas(state: &mut State, members: &[Member], settings: &Settings) {
    let replicas = &mut state.throttle.replicas;
    replicas.iter_mut().for_each(|replica| replica.is_ready = false);
    for Member { uid, pod, .. } in members {
        let Some((address, port)) = pod.address.zip(Port::chosen(&pod.ports, settings)) else { continue };
        let (address, speaks_h2c) = (SocketAddr::new(address, port.number), port.speaks_h2c(settings));
        let is_it = |it: &Replica<Endpoint>| {
            it.pod.uid == *uid && (it.pod.address, it.pod.speaks_h2c) == (address, speaks_h2c)
        };
        let index = replicas.iter().position(is_it).unwrap_or_else(|| {
            let mut replica = Replica::new(Endpoint::new(uid.to_string(), address, speaks_h2c));
            replica.is_withheld = pod.is_marked;
            replicas.push(replica);
            replicas.len() - 1
        });
        replicas[index].is_ready = pod.is_ready;
    }
}

fn step_down(state: &mut State, members: &[Member], wanted: u32, desired: u32) -> shrink::Step {
    let replicas = &mut state.throttle.replicas;
    let has_marks = members.iter().any(|member| member.pod.is_marked);
    if desired == wanted && !has_marks && replicas.iter().all(|replica| !replica.is_withheld) {
        return shrink::Step::default();
    }
    let describe = |Member { uid, replica_set, pod }: &Member| {
        let own = || replicas.iter().filter(|replica| replica.pod.uid == *uid);
        shrink::Pod {
            name: pod.name.clone(),
            replica_set: replica_set.to_string(),
            is_ready: pod.is_ready,
            in_flight: own().map(|replica| replica.in_flight).sum(),
            is_withheld: own().any(|replica| replica.is_withheld),
            is_marked: pod.is_marked,
        }
    };
    let step = shrink::step(members.iter().map(describe).collect(), wanted, desired);
    let withheld: BTreeSet<_> = members
        .iter()
        .filter(|member| step.withheld.contains(&member.pod.name))
        .map(|member| member.uid)
        .collect();
    replicas.iter_mut().for_each(|replica| replica.is_withheld = withheld.contains(replica.pod.uid.as_str()));
    step
}
