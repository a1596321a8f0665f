//! Pods that come and go at a steady rate. One round is one pod, or one whole gang.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use berth_core::{
    Change,
    model::{
        Gang, HOSTNAME, Key, Kind, LabelSelector, Labels, Level, MinMembers, Node, Object, Pod, PodSelector,
        PodTerm, Relations, Scope, Spread, TopologyConstraint, ZONE,
    },
};

use crate::{
    cluster::Cluster,
    objects::{self, RACK, labels, pick, resources},
};

const GANG: usize = 512;
const RACK_GANG: usize = 64;
const SERVICES: usize = 8;

pub struct Workload {
    pub name: &'static str,
    pub about: &'static str,
    pods_per_round: usize,
    gpus_per_node: usize,
    /// A full cluster has room for no pod without evictions.
    full: bool,
    /// How many rounds' pods run at a time.
    alive: usize,
    pod: fn(usize) -> Pod,
}

const PLAIN: Workload = Workload {
    name: "plain",
    about: "one shape",
    pods_per_round: 1,
    gpus_per_node: 0,
    full: false,
    alive: 200,
    pod: plain,
};

pub const GANG_IN_RACK: Workload = Workload {
    name: "gang-rack",
    about: "64 members preempt within one rack",
    pods_per_round: RACK_GANG,
    gpus_per_node: 8,
    full: true,
    alive: 1,
    pod: member_in_rack,
};

pub const ALL: [Workload; 10] = [
    PLAIN,
    Workload { name: "replicas", about: "spread by default", pod: replica, ..PLAIN },
    Workload { name: "spread", about: "by constraints, with anti-affinity", pod: spread, ..PLAIN },
    Workload { name: "preferred", about: "the same as preferences", pod: preferred, ..PLAIN },
    Workload { name: "gpu", about: "packed", gpus_per_node: 8, pod: gpu, ..PLAIN },
    Workload { name: "preempt", about: "with victims", full: true, alive: 20, pod: urgent, ..PLAIN },
    Workload {
        name: "preempt-new",
        about: "a new shape each time, with victims",
        full: true,
        alive: 20,
        pod: urgent_and_distinct,
        ..PLAIN
    },
    Workload { name: "gang", about: "all 512 members", pods_per_round: GANG, alive: 1, pod: member, ..PLAIN },
    GANG_IN_RACK,
    Workload { name: "distinct", about: "a new shape each time", pod: distinct, ..PLAIN },
];

fn plain(serial: usize) -> Pod {
    objects::pod(format!("pod-{serial}"), 0, resources(500, 1024, 0))
}

/// Services of 50 with no constraints, which are spread by default.
fn replica(serial: usize) -> Pod {
    Pod { labels: service_labels(serial / 50 % SERVICES), ..plain(serial) }
}

fn service_labels(service: usize) -> Labels {
    labels(&[("app", &format!("replicas-{service}"))])
}

/// Services of 50, each spread over the zones with one pod to a node.
fn spread(serial: usize) -> Pod {
    let pod = Pod { labels: labels(&[("app", &format!("service-{}", serial / 50))]), ..plain(serial) };
    let pods = PodSelector::within(&pod.key.namespace, Some(LabelSelector::from(&pod.labels)));
    let term = |key: &str| PodTerm { pods: pods.clone(), topology_key: key.into() };
    let zones = Spread {
        term: term(ZONE),
        hard: true,
        max_skew: 1,
        min_domains: 1,
        honor_node_affinity: true,
        honor_taints: false,
    };
    let relations =
        Relations { anti_affinity: vec![term(HOSTNAME)], spread: vec![zones], ..Relations::default() };
    Pod { relations: Arc::new(relations), ..pod }
}

/// The same services, which only prefer both.
fn preferred(serial: usize) -> Pod {
    let pod = spread(serial);
    let preferred = pod.relations.anti_affinity.iter().map(|term| (-100, term.clone())).collect();
    let spread = pod.relations.spread.iter().map(|it| Spread { hard: false, ..it.clone() }).collect();
    Pod { relations: Arc::new(Relations { preferred, spread, ..Relations::default() }), ..pod }
}

fn gpu(serial: usize) -> Pod {
    let gpus = [1, 1, 1, 2, 4, 8][pick(serial, 6)];
    objects::pod(format!("pod-{serial}"), 0, resources(1000 * gpus, 4096 * gpus, gpus))
}

fn urgent(serial: usize) -> Pod {
    objects::pod(format!("pod-{serial}"), 1000, resources(6000, 8192, 0))
}

fn urgent_and_distinct(serial: usize) -> Pod {
    objects::pod(format!("pod-{serial}"), 1000, resources(5500 + serial % 1000, 8192, 0))
}

fn member(serial: usize) -> Pod {
    let gang = Gang::new(format!("gang-{}", serial / GANG), MinMembers::Stated(GANG));
    Pod { gang: Some(Box::new(gang)), ..plain(serial) }
}

/// Each takes half of a node's GPUs, so the gang needs nearly all of a rack.
fn member_in_rack(serial: usize) -> Pod {
    let topology = vec![(Scope::Gang, TopologyConstraint::new(Level::Label(RACK.into()), true))];
    let gang =
        Gang { topology, ..Gang::new(format!("gang-{}", serial / RACK_GANG), MinMembers::Stated(RACK_GANG)) };
    Pod {
        gang: Some(Box::new(gang)),
        ..objects::pod(format!("pod-{serial}"), 1000, resources(2000, 8192, 4))
    }
}

fn distinct(serial: usize) -> Pod {
    objects::pod(format!("pod-{serial}"), 0, resources(100 + serial % 900, 128 + serial / 900 % 4096, 0))
}

/// Pods of 1, 2, 4 or 8 GPUs, which together take all of the node's.
fn gpu_residents(node: &Node, index: usize) -> Vec<Pod> {
    let (mut free, mut pods) = (node.allocatable.gpus() as usize, Vec::new());
    while free > 0 {
        let seed = index * objects::PODS_PER_NODE + pods.len();
        let gpus = [1, 1, 2, 4, 8][pick(seed + 5, 5)].min(free);
        pods.push(objects::resident(node, seed, resources(1000 * gpus, 4096 * gpus, gpus)));
        free -= gpus;
    }
    pods
}

/// A workload under way.
pub struct Run {
    workload: &'static Workload,
    cluster: Cluster,
    serial: usize,
    /// The pods of each round, with the victims that come back when they leave.
    alive: VecDeque<(Vec<Key>, Vec<Pod>)>,
}

impl Run {
    pub fn new(workload: &'static Workload, nodes: usize) -> Self {
        let residents = |node: &Node, index| {
            if workload.full && workload.gpus_per_node > 0 {
                return gpu_residents(node, index);
            }
            let percent = if workload.full { 100 } else { 40 + pick(index + 7, 35) };
            let mut pods = objects::residents(node, index, percent);
            // One resident takes some of the node's GPUs, or none.
            let gpus = workload.gpus_per_node.min([0, 0, 1, 2, 4, 6, 8][pick(index + 9, 7)]);
            if gpus > 0 {
                let requests = resources(500 * gpus, 2048 * gpus, gpus);
                pods[0] = objects::resident(node, index * objects::PODS_PER_NODE, requests);
            }
            pods
        };
        let mut cluster = Cluster::new(nodes, workload.gpus_per_node, residents);
        for service in 0..SERVICES {
            let key = Key::new("default", format!("replicas-{service}"));
            let selector = LabelSelector::from(&service_labels(service));
            cluster.change(Change::Applied(Object::Selector(Kind::Selector("Service"), key, Some(selector))));
        }
        let mut run = Self { workload, cluster, serial: 0, alive: VecDeque::new() };
        (0..workload.alive).for_each(|_| _ = run.round());
        run
    }

    /// The engine's longest call in a round. For a gang that preempts, that is the one which makes its plan.
    pub fn longest_call(&mut self) -> Duration {
        self.cluster.longest_call = Duration::ZERO;
        self.round();
        self.cluster.longest_call
    }

    /// The engine's time for the arrival, decision and bind of new pods, and the end of as many old ones.
    pub fn round(&mut self) -> Duration {
        let cluster = &mut self.cluster;
        cluster.busy = Duration::ZERO;
        cluster.now = cluster.now + Duration::from_millis(1);
        let serials = self.serial..self.serial + self.workload.pods_per_round;
        self.serial = serials.end;
        let pods: Vec<_> = serials.map(self.workload.pod).collect();
        let keys: Vec<_> = pods.iter().map(|pod| pod.key.clone()).collect();
        for pod in pods {
            cluster.apply(pod);
            cluster.settle();
        }
        assert!(keys.iter().all(|key| cluster.is_bound(key)), "a pod was left pending");
        assert_eq!(!cluster.evicted.is_empty(), self.workload.full, "evictions");

        self.alive.push_back((keys, std::mem::take(&mut cluster.evicted)));
        if self.alive.len() > self.workload.alive
            && let Some((keys, victims)) = self.alive.pop_front()
        {
            keys.into_iter().for_each(|key| cluster.delete(key));
            victims.into_iter().for_each(|victim| cluster.apply(victim));
        }
        cluster.busy
    }
}
