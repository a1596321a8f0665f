//! Bad days: what one event costs, and how long it keeps an urgent pod and the driver waiting.

use std::{collections::HashSet, time::Duration};

use berth_core::{
    Change,
    model::{Effect, Key, Kind, Node, Object, Pod, Taint},
};

use crate::{
    cluster::Cluster,
    objects::{self, PODS_PER_NODE, pick, resources},
};

const WAITING_PER_NODE: usize = 4;
const TINY_PER_NODE: usize = 250;

pub struct Day {
    pub name: &'static str,
    pub about: &'static str,
    prepare: fn(usize) -> Cluster,
    /// Gets the number of nodes, and its own serial number.
    event: fn(&mut Cluster, usize, usize),
}

pub const ALL: [Day; 8] = [
    Day { name: "backlog", about: "a job ends while 20,000 wait", prepare: backlog, event: finish },
    Day {
        name: "backlog-holding",
        about: "the same, with nodes reserved for them",
        prepare: old_backlog,
        event: finish,
    },
    Day {
        name: "backlog-refresh",
        about: "all 20,000 have their periodic retry",
        prepare: old_backlog,
        event: five_minutes,
    },
    Day {
        name: "flapping-taints",
        about: "a node gains or loses a taint",
        prepare: backlog,
        event: flip_taint,
    },
    Day {
        name: "flapping-nodes",
        about: "a node goes and comes back",
        prepare: backlog,
        event: replace_node,
    },
    Day { name: "relist", about: "every pod and node is listed again", prepare: backlog, event: relist },
    Day {
        name: "tiny-victims",
        about: "a preemption, on nodes of 250 pods",
        prepare: tiny_victims,
        event: |cluster, _, _| _ = urgent_pod(cluster),
    },
    Day { name: "idle", about: "a heartbeat and a pod's status", prepare: full, event: heartbeat },
];

fn full(nodes: usize) -> Cluster {
    Cluster::new(nodes, 0, |node, index| objects::residents(node, index, 100))
}

/// A job of one of 20 shapes, which fits no full node and outranks no resident.
fn job(name: String, serial: usize) -> Pod {
    objects::pod(name, 0, resources(4000, 4096 + 256 * pick(serial, 20), 0))
}

/// Each node runs a job beside its residents, and four more wait.
fn backlog(nodes: usize) -> Cluster {
    let mut cluster = Cluster::new(nodes, 0, |node, index| {
        let mut rest = node.clone();
        rest.allocatable.cpu -= 4000;
        let job = Pod { node_name: Some(node.name.clone()), ..job(format!("job-{index}"), index) };
        objects::residents(&rest, index, 100).into_iter().chain([job]).collect()
    });
    let waiting = nodes * WAITING_PER_NODE;
    (nodes..nodes + waiting).for_each(|serial| cluster.apply(job(format!("job-{serial}"), serial)));
    cluster.settle();
    assert_eq!(cluster.engine.queue_sizes().unschedulable, waiting);
    cluster
}

/// The jobs have waited for so long that nodes are held for them.
fn old_backlog(nodes: usize) -> Cluster {
    let mut cluster = backlog(nodes);
    cluster.now = cluster.now + Duration::from_secs(600);
    cluster.settle();
    assert!(cluster.engine.snapshot().reserved_nodes() > 0);
    cluster
}

fn tiny_victims(nodes: usize) -> Cluster {
    Cluster::new(nodes, 0, |node, index| {
        let millicores = node.allocatable.cpu as usize / TINY_PER_NODE;
        let seeds = index * TINY_PER_NODE..(index + 1) * TINY_PER_NODE;
        let requests = |seed| resources(millicores - pick(seed, 4), 64 << pick(seed + 1, 3), 0);
        seeds.map(|seed| objects::resident(node, seed, requests(seed))).collect()
    })
}

/// A job ends, one that waits takes its room, and another joins the backlog.
fn finish(cluster: &mut Cluster, nodes: usize, serial: usize) {
    let snapshot = cluster.engine.snapshot();
    let residents = &snapshot.node(snapshot.node_ids()[pick(serial, nodes)]).residents;
    let mut keys = residents.iter().map(|&id| &snapshot.pod(id).pod.key);
    let Some(done) = keys.find(|key| key.name.starts_with("job-")).cloned() else { return };
    assert!(
        cluster.engine.queue_sizes().unschedulable <= nodes * WAITING_PER_NODE + 1,
        "room is left unused"
    );
    cluster.delete(done);
    cluster.apply(job(format!("job-late-{serial}"), serial));
}

fn five_minutes(cluster: &mut Cluster, _: usize, _: usize) {
    cluster.now = cluster.now + Duration::from_secs(300);
}

fn in_first_zone(nodes: usize, serial: usize) -> Node {
    objects::node(serial % (nodes / 3) * 3, 0)
}

/// The zone's nodes become unreachable one by one, and then come back.
fn flip_taint(cluster: &mut Cluster, nodes: usize, serial: usize) {
    let mut node = in_first_zone(nodes, serial);
    if (serial / (nodes / 3)).is_multiple_of(2) {
        let key = "node.kubernetes.io/unreachable".into();
        node.taints.push(Taint { key, value: "".into(), effect: Effect::NoSchedule });
    }
    cluster.change(Change::Applied(Object::Node(node)));
}

fn replace_node(cluster: &mut Cluster, nodes: usize, serial: usize) {
    let node = in_first_zone(nodes, serial);
    cluster.change(Change::Deleted { kind: Kind::Node, key: Key::cluster_wide(node.name.clone()) });
    cluster.change(Change::Applied(Object::Node(node)));
}

/// Every node and pod comes again, unchanged.
fn relist(cluster: &mut Cluster, nodes: usize, _: usize) {
    for index in 0..nodes {
        cluster.change(Change::Applied(Object::Node(objects::node(index, 0))));
    }
    let pods: Vec<_> = cluster.engine.snapshot().pods().map(|(_, state)| decoded(&state.pod)).collect();
    pods.into_iter().for_each(|pod| cluster.change(Change::Applied(Object::Pod(Box::new(pod)))));
    for kind in [Kind::Node, Kind::Pod] {
        let keys: HashSet<_> = cluster.engine.snapshot().keys(kind).into_iter().collect();
        cluster.change(Change::Listed { kind, keys });
    }
}

/// One node's heartbeat, and one pod's status update.
fn heartbeat(cluster: &mut Cluster, nodes: usize, serial: usize) {
    cluster.change(Change::Applied(Object::Node(objects::node(serial % nodes, 0))));
    let key = Key::new("default", format!("resident-{}", pick(serial, nodes * PODS_PER_NODE)));
    cluster.update(&key, |pod| Pod { ready: !pod.ready, ..decoded(&pod) });
}

/// A copy that shares no shape with the engine's.
fn decoded(pod: &Pod) -> Pod {
    Pod { shape: (*pod.shape).clone().into(), relations: (*pod.relations).clone().into(), ..pod.clone() }
}

/// Returns the time until it was nominated or bound. It then leaves the cluster as it was.
fn urgent_pod(cluster: &mut Cluster) -> Duration {
    let pod = objects::pod("urgent".into(), 1000, resources(6000, 8192, 0));
    let (key, arrived) = (pod.key.clone(), cluster.busy);
    cluster.apply(pod);
    let is_undecided = |pod: &Pod| pod.node_name.is_none() && pod.status.nominated_node_name.is_none();
    while cluster.pod(&key).is_some_and(is_undecided) && cluster.advance() {}
    let wait = cluster.busy - arrived;
    while !cluster.is_bound(&key) {
        assert!(cluster.advance(), "the urgent pod was left pending");
    }
    cluster.delete(key);
    std::mem::take(&mut cluster.evicted).into_iter().for_each(|victim| cluster.apply(victim));
    wait
}

/// A day under way.
pub struct Run {
    day: &'static Day,
    cluster: Cluster,
    nodes: usize,
    events: usize,
}

impl Run {
    pub fn new(day: &'static Day, nodes: usize) -> Self {
        let mut cluster = (day.prepare)(nodes);
        cluster.longest_call = Duration::ZERO;
        Self { day, cluster, nodes, events: 0 }
    }

    /// The engine's time for an event and all that follows from it.
    pub fn event(&mut self) -> Duration {
        self.begin_event();
        self.cluster.settle();
        self.cluster.busy
    }

    /// The longest wait of an urgent pod that arrives once the engine has begun on an event, over a few more events.
    pub fn interrupt(&mut self) -> Duration {
        let wait = |_| {
            self.begin_event();
            self.cluster.advance();
            let wait = urgent_pod(&mut self.cluster);
            self.cluster.settle();
            wait
        };
        (0..3).map(wait).max().unwrap_or_default()
    }

    pub fn longest_call(&self) -> Duration {
        self.cluster.longest_call
    }

    fn begin_event(&mut self) {
        self.cluster.busy = Duration::ZERO;
        self.cluster.now = self.cluster.now + Duration::from_millis(1);
        (self.day.event)(&mut self.cluster, self.nodes, self.events);
        self.events += 1;
    }
}
