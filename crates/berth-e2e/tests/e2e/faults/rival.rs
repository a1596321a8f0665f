//! berth and the real kube-scheduler at work at the same time.
//!
//! The API server does not check a bind against its node, so a pod that is created while berth's bind is in
//! flight can be given the same room. How often is measured here, and not asserted.

use std::{thread::sleep, time::Duration};

use super::pods_by_node;
use crate::harness::*;

tests![double_bookings_on_shared_nodes_are_measured, separate_pools_are_never_double_booked];

const NODES: usize = 50;
const PODS_PER_NODE: usize = 4;
const ROOM: usize = NODES * PODS_PER_NODE;
const SCHEDULERS: [&str; 2] = ["berth", "default-scheduler"];

/// Each scheduler has a pool of half the nodes, which pods may or may not select.
fn two_schedulers() -> (Cluster, Berth, Process) {
    let nodes = (0..NODES)
        .map(|index| node(&format!("n{index}"), PODS_PER_NODE as u32).label("pool", SCHEDULERS[index % 2]));
    let cluster = Cluster::with(nodes);
    let (berth, rival) = (cluster.berth(&[]), cluster.kube_scheduler());
    cluster.create(pod("ready", 0).scheduler(SCHEDULERS[1]));
    cluster.bound("ready");
    cluster.remove_pod("ready");
    (cluster, berth, rival)
}

/// Creates a fifth more pods than fit, for each scheduler in turn. Returns how many were bound beyond
/// their nodes' room.
fn fill(cluster: &Cluster, pause: Duration, place: impl Fn(Object, &str) -> Object) -> usize {
    for (index, scheduler) in SCHEDULERS.into_iter().cycle().take(ROOM * 6 / 5).enumerate() {
        cluster.create(place(pod(&format!("{scheduler}-{index}"), 1).scheduler(scheduler), scheduler));
        sleep(pause);
    }
    let counts = wait_for("every pod is answered, and every node is full", || {
        let pods = cluster.pods();
        let counts = pods_by_node(&pods);
        let is_full = counts.values().filter(|&&count| count >= PODS_PER_NODE).count() == NODES;
        (is_full && pods.iter().all(|pod| !pod.condition("PodScheduled").is_null())).then_some(counts)
    });
    counts.values().sum::<usize>() - ROOM
}

fn double_bookings_on_shared_nodes_are_measured() {
    let (cluster, _berth, rival) = two_schedulers();
    let pause = Duration::from_millis(setting("BERTH_TEST_PAUSE_MS").unwrap_or(0) as u64);
    let start = std::time::Instant::now();
    let surplus = fill(&cluster, pause, |pod, _| pod);
    drop(rival);
    let faults = cluster.take_faults();
    let by_berth = faults.iter().filter(|fault| fault.contains("default/berth-")).count();
    eprintln!(
        "{surplus} double bookings in filling {ROOM} places in {:.1?}; berth's bind came second in {by_berth}",
        start.elapsed()
    );
    assert_eq!(faults.len(), surplus, "{faults:#?}");

    // A race excuses only what berth could not have seen. All its own binds it knows of.
    let own = pods_by_node(cluster.pods().iter().filter(|pod| pod["spec"]["schedulerName"] == "berth"));
    assert!(own.values().all(|&count| count <= PODS_PER_NODE), "{own:?}");
    cluster.create(pod("late", 1));
    assert!(cluster.unschedulable("late").contains(&format!("{NODES} Insufficient cpu")));
}

fn separate_pools_are_never_double_booked() {
    let (cluster, _berth, _rival) = two_schedulers();
    assert_eq!(fill(&cluster, Duration::ZERO, |pod, scheduler| pod.selects("pool", scheduler)), 0);
}
