//! The generated clusters. A workload and a scale always give the same one.

use std::fmt;

use clap::ValueEnum;
use jiff::{SignedDuration, Timestamp};
use rand::{Rng, SeedableRng, rngs::SmallRng, seq::IndexedRandom};
use serde::Serialize;
use serde_json::{Value, json};

use crate::harness::{Object, node, pod};

pub const ZONES: usize = 3;
const REPLICAS: usize = 50;
const MEAN_AGE_HOURS: f64 = 12.0;
const HOST: &str = "kubernetes.io/hostname";
const ZONE: &str = "topology.kubernetes.io/zone";
const RESOURCES: [(&str, &str); 4] = [("cpu", "m"), ("memory", "Mi"), ("nvidia.com/gpu", ""), ("pods", "")];

/// The amount of each resource, in the order and the units of `RESOURCES`.
pub type Amounts = [u64; 4];

#[derive(Clone, Copy, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    /// 10,000 plain pods wait for 5,000 nodes
    Basic,
    /// Services of 50 with zone spread and host anti-affinity: 10,000 pods run and 3,000 wait
    Spread,
    /// 1,000 nodes of 8 GPUs are full of batch pods, and urgent pods ask for 1,000 GPUs
    Preempt,
}

/// A cluster of identical nodes, and its pods. Nodes and pods are named after their index.
pub struct Workload {
    pub nodes: usize,
    pub allocatable: Amounts,
    pub pods: Vec<Pod>,
}

#[derive(Clone, Default)]
pub struct Pod {
    pub requests: Amounts,
    pub priority: i32,
    pub service: Option<usize>,
    /// The node that the pod runs on at the start.
    pub node: Option<usize>,
    pub hours_run: Option<f64>,
}

impl Workload {
    pub fn generate(kind: Kind, scale: f64) -> Self {
        let scaled = |count: f64| (count * scale).round() as usize;
        let small = Pod { requests: [100, 500, 0, 1], ..Pod::default() };
        let plain = |nodes, pods| Self { nodes, allocatable: [4_000, 32 << 10, 0, 110], pods };
        match kind {
            Kind::Basic => plain(scaled(5_000.0), vec![small; scaled(10_000.0)]),
            Kind::Spread => {
                // A running service takes consecutive nodes, and so starts out even over the zones.
                let nodes = scaled(5_000.0).next_multiple_of(REPLICAS);
                let replica = |index| Pod {
                    service: Some(index / REPLICAS),
                    node: (index < 2 * nodes).then_some(index % nodes),
                    ..small
                };
                plain(nodes, (0..2 * nodes + scaled(3_000.0)).map(replica).collect())
            }
            Kind::Preempt => Self::full_of_batch_pods(scaled(1_000.0)),
        }
    }

    fn full_of_batch_pods(nodes: usize) -> Self {
        let (mut rng, mut pods) = (SmallRng::seed_from_u64(1), Vec::new());
        for node in 0..nodes {
            for pod in gpu_pods(8, &mut rng) {
                let priority = if rng.random() { 10 } else { 100 };
                let hours = -MEAN_AGE_HOURS * (1.0 - rng.random::<f64>()).ln();
                pods.push(Pod { priority, node: Some(node), hours_run: Some(hours), ..pod });
            }
        }
        pods.extend(gpu_pods(nodes as u64, &mut rng).into_iter().map(|pod| Pod { priority: 1000, ..pod }));
        Self { nodes, allocatable: [96_000, 768 << 10, 8, 110], pods }
    }

    /// The indexes of the pods that wait at the start.
    pub fn waiting(&self) -> impl Iterator<Item = usize> {
        (0..self.pods.len()).filter(|&index| self.pods[index].node.is_none())
    }

    pub fn node_object(&self, index: usize) -> Object {
        let node = node(&node_name(index), 0).label(ZONE, &format!("z{}", index % ZONES));
        quantities(self.allocatable).fold(node, |node, (resource, quantity)| node.offers(resource, &quantity))
    }

    /// The pod's object. It has no grace period, so a victim is deleted at once and no kubelet is needed.
    pub fn pod_object(&self, index: usize) -> Object {
        let Pod { requests, priority, service, node, .. } = self.pods[index];
        let bare = pod(&pod_name(index), 0).priority(priority).grace(0);
        let pod = quantities(requests)
            .filter(|&(resource, _)| resource != "pods")
            .fold(bare, |pod, (resource, quantity)| pod.requests(resource, &quantity))
            .spec("nodeName", json!(node.map(node_name)));
        let Some(app) = service.map(|service| format!("service{service}")) else { return pod };
        let peers = json!({"matchLabels": {"app": app}});
        let apart = json!([{"labelSelector": peers, "topologyKey": HOST}]);
        let even = json!({
            "labelSelector": peers, "topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule",
        });
        pod.label("app", &app)
            .spec(
                "affinity",
                json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": apart}}),
            )
            .spec("topologySpreadConstraints", json!([even]))
    }
}

impl Pod {
    pub fn gpu_hours(&self) -> f64 {
        let [_, _, gpus, _] = self.requests;
        gpus as f64 * self.hours_run.unwrap_or_default()
    }

    /// The status that the pod's kubelet would have reported, if the pod's age matters.
    pub fn status(&self, now: Timestamp) -> Option<Value> {
        let started = format!("{:.0}", now - SignedDuration::from_secs_f64(self.hours_run? * 3600.0));
        let conditions = ["PodScheduled", "Ready"]
            .map(|kind| json!({"type": kind, "status": "True", "lastTransitionTime": started}));
        Some(json!({"phase": "Running", "startTime": started, "conditions": conditions}))
    }
}

/// Pods of 1, 2, 4 or 8 GPUs, mostly small, that ask for exactly this many.
fn gpu_pods(mut left: u64, rng: &mut SmallRng) -> Vec<Pod> {
    let mut pods = Vec::new();
    while left > 0 {
        let gpus = *[1, 1, 1, 1, 2, 2, 4, 8].choose(rng).unwrap();
        if gpus <= left {
            left -= gpus;
            let (cpus, gibibytes) = (gpus * rng.random_range(4..=12), gpus * 16 * rng.random_range(2..=6));
            pods.push(Pod { requests: [cpus * 1000, gibibytes << 10, gpus, 1], ..Pod::default() });
        }
    }
    pods
}

fn quantities(amounts: Amounts) -> impl Iterator<Item = (&'static str, String)> {
    let present = RESOURCES.into_iter().zip(amounts).filter(|&(_, amount)| amount > 0);
    present.map(|((resource, unit), amount)| (resource, format!("{amount}{unit}")))
}

pub fn node_name(index: usize) -> String {
    format!("n{index}")
}

pub fn pod_name(index: usize) -> String {
    format!("p{index:06}")
}

/// The index in a node's or a pod's name.
pub fn index_of(name: &str) -> usize {
    name[1..].parse().unwrap()
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&super::name(self))
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let waiting = self.waiting().count();
        write!(f, "{} nodes, {} pods running and {waiting} waiting", self.nodes, self.pods.len() - waiting)
    }
}
