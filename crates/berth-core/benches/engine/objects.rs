//! Nodes and pods, as varied as those of a real cluster, and the same in every run.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use berth_core::{
    Time,
    model::{
        Amount, HOSTNAME, Key, Labels, Name, Node, Phase, Pod, Quantity, ResourceList, Resources, Shape, ZONE,
    },
};

pub const PODS_PER_NODE: usize = 30;
pub const RACK: &str = "rack";
pub const START: Time = Time::from_millis(1_800_000_000_000);
const WEEK_IN_MILLIS: usize = 7 * 24 * 3600 * 1000;

/// A number below `limit` that looks random, and depends only on `seed`.
pub fn pick(seed: usize, limit: usize) -> usize {
    let mixed = (seed as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    ((mixed ^ (mixed >> 29)).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 32) as usize % limit
}

pub fn labels(pairs: &[(&str, &str)]) -> Labels {
    pairs.iter().map(|&(key, value)| (key.into(), value.into())).collect::<BTreeMap<Name, Name>>().into()
}

pub fn resources(millicores: usize, mebibytes: usize, gpus: usize) -> Resources {
    let gpus = gpus.to_string().parse::<Quantity>().map(|count| ("nvidia.com/gpu".into(), count));
    let mut resources = Resources::from(&gpus.into_iter().collect::<ResourceList>());
    resources.pods = 1;
    resources.cpu = millicores as Amount;
    resources.memory = (mebibytes as Amount) << 20;
    resources
}

/// Of 32, 48 or 64 cores, in one of three zones, and in a rack of 33 or 34 nodes.
pub fn node(index: usize, gpus: usize) -> Node {
    let name = format!("node-{index:05}");
    let cores = [32, 48, 64][pick(index, 3)];
    let mut allocatable = resources(cores * 1000, cores * 4096, gpus);
    allocatable.pods = 256;
    let labels = labels(&[
        (HOSTNAME, &name),
        (ZONE, &format!("zone-{}", index % 3)),
        (RACK, &(index * 3 / 100).to_string()),
    ]);
    Node { name: name.into(), labels, allocatable, ..Node::default() }
}

/// A pending pod. Like a decoded one, it shares no memory with its replicas.
pub fn pod(name: String, priority: i32, requests: Resources) -> Pod {
    let scoring_requests = [requests.cpu, requests.memory];
    let shape =
        Shape { scheduler_name: "berth".into(), priority, requests, scoring_requests, ..Shape::default() };
    Pod {
        uid: name.as_str().into(),
        key: Key::new("default", name),
        resource_version: "1".into(),
        created: START,
        grace_period: Duration::from_secs(30),
        shape: Arc::new(shape),
        ..Pod::default()
    }
}

/// A pod that has run for up to a week, as one of a service of about 50.
pub fn resident(node: &Node, seed: usize, requests: Resources) -> Pod {
    let started = Time::from_millis(START.as_millis() - pick(seed, WEEK_IN_MILLIS) as i64);
    let service = seed / 1500 * PODS_PER_NODE + seed % PODS_PER_NODE;
    Pod {
        labels: labels(&[("app", &format!("resident-{service}"))]),
        node_name: Some(node.name.clone()),
        phase: Phase::Running,
        ready: true,
        created: started,
        started: Some(started),
        ..pod(format!("resident-{seed}"), [0, 0, 10, 100][pick(seed + 1, 4)], requests)
    }
}

/// Thirty pods of mixed sizes, which together ask for about this share of the node's CPU, and never more.
pub fn residents(node: &Node, index: usize, percent: usize) -> Vec<Pod> {
    let seeds = index * PODS_PER_NODE..(index + 1) * PODS_PER_NODE;
    let weight = |seed| [1, 1, 2, 2, 4, 8][pick(seed + 2, 6)];
    let unit = node.allocatable.cpu as usize * percent / 100 / seeds.clone().map(weight).sum::<usize>();
    let requests = |seed| {
        let millicores = unit / 10 * 10 * weight(seed);
        resources(millicores, millicores * [1, 2, 4][pick(seed + 3, 3)], 0)
    };
    seeds.map(|seed| resident(node, seed, requests(seed))).collect()
}
