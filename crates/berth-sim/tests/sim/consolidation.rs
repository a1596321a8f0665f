//! Pods that are moved, so that a job fits where free room is scattered.

use berth_core::{Config, EngineEvent, Write};
use berth_objects::raw;
use berth_sim::cluster::Entry;
use serde_json::{Value, json};

use crate::{
    build::*,
    queues::gpu_node,
    random::{Dice, seeds},
    scenario::Scenario,
};

fn config() -> Config {
    let mut config = Config::default();
    config.profiles[0].consolidate = true;
    config.profiles[0].reserve_after = None;
    config
}

fn replica(name: &str, gpus: usize) -> Value {
    pod(name, &format!("gpu={gpus}")).controlled_by("ReplicaSet", name).grace(0)
}

/// Two nodes of 4 GPUs, with a pod on each. `young` loses less work.
fn scattered(young: Value) -> Vec<Value> {
    vec![
        gpu_node("a", 4),
        gpu_node("b", 4),
        young.on("a").started(-60),
        replica("old", 2).on("b").started(-600),
    ]
}

fn evicted(cluster: &Scenario) -> Vec<String> {
    let victims = cluster.0.log.iter().filter_map(|(_, entry)| match entry {
        Entry::Engine(EngineEvent::Evicted(eviction)) => Some(eviction.victim.key.name.to_string()),
        _ => None,
    });
    let mut victims: Vec<_> = victims.collect();
    victims.sort();
    victims
}

#[test]
fn nothing_moves_by_default() {
    Scenario::new(scattered(replica("young", 2))).add(pod("big", "gpu=4")).expect("big=waits young=a old=b");
}

#[test]
fn the_pod_that_loses_least_moves_to_a_place_that_is_held_for_it() {
    let mut cluster = Scenario::unchecked(config(), scattered(replica("young", 2)));
    cluster.add(pod("big", "gpu=4")).expect("big=a young=gone");
    cluster.add(pod("rival", "gpu=2").created(-100)).expect("rival=waits");
    cluster.add(replica("young-again", 2).controlled_by("ReplicaSet", "young")).expect("young-again=b");
}

#[test]
fn a_place_is_not_held_for_ever() {
    let mut cluster = Scenario::unchecked(config(), scattered(replica("young", 2)));
    cluster
        .add(pod("big", "gpu=4"))
        .add(pod("rival", "gpu=2"))
        .wait(419)
        .expect("rival=waits")
        .wait(1)
        .expect("rival=b");
}

#[test]
fn some_pods_stay_where_they_are() {
    let young = || replica("young", 2);
    for stays in [
        pod("young", "gpu=2"),
        young().priority(1),
        young().foreign(),
        young().labels("app=guarded"),
        young().annotated("karpenter.sh/do-not-disrupt=true"),
        young().with("spec.volumes", json!([{"name": "scratch", "emptyDir": {}}])),
        young().selects("kubernetes.io/hostname=a"),
    ] {
        let guard = budget("guard", "app=guarded").with("spec.minAvailable", 1);
        let mut cluster = Scenario::with_config(config(), scattered(stays).into_iter().chain([guard]));
        cluster.add(pod("big", "gpu=4")).expect("big=b young=a old=gone");
    }
}

#[test]
fn a_plan_that_would_lose_too_much_is_refused() {
    let running = [replica("x", 2).on("a").started(-13 * 3600), replica("y", 2).on("b").started(-13 * 3600)];
    Scenario::with_config(
        config(),
        [gpu_node("a", 4), gpu_node("b", 4), pod("big", "gpu=4")].into_iter().chain(running),
    )
    .expect("big=waits x=a y=b");
}

#[test]
fn a_plan_whose_place_is_taken_stops_at_once() {
    let mut cluster = Scenario::unchecked(config(), scattered(replica("young", 2)));
    let (id, write) =
        cluster.stage([pod("big", "gpu=4")]).until(|write| matches!(write, Write::Status { .. }));
    cluster.stage([pod("intruder", "gpu=2").foreign().on("b")]).decide();
    let outcome = cluster.0.land(&write);
    cluster.0.answer(id, &write, outcome);
    cluster.wait(60).expect("big=waits young=a old=b");
}

#[test]
fn room_that_comes_free_elsewhere_starts_a_move() {
    let mut cluster = Scenario::with_config(
        config(),
        scattered(replica("young", 2)).into_iter().chain([pod("x", "gpu=1").grace(0).on("b")]),
    );
    cluster.add(pod("pin", "gpu=1").grace(0).on("a")).add(pod("big", "gpu=3")).expect("big=waits");
    cluster.delete("x").expect("big=a young=gone");
}

#[test]
fn no_pod_is_moved_twice_for_one_job() {
    let mut cluster = Scenario::unchecked(config(), [gpu_node("a", 4), gpu_node("b", 4), gpu_node("c", 2)]);
    cluster.0.replace_victims();
    cluster
        .add(replica("x", 1).grace(30).on("a"))
        .add(pod("pin", "gpu=1").grace(0).on("b"))
        .add(pod("full", "gpu=2").grace(0).on("c"));
    cluster.add(pod("big", "gpu=4")).expect("x=leaving x~1=b");
    cluster.add(gpu_node("a", 4).cordoned()).delete("pin").delete("full").wait(60).expect("big=waits x~1=b");
}

struct Running {
    name: String,
    node: usize,
    gpus: usize,
    seconds: i64,
    is_movable: bool,
}

const NODES: usize = 4;
const SIZE: usize = 4;

/// A job wants one or two nodes, or most of one. Every set of moves is tried, with every destination.
#[test]
fn a_brute_force_agrees_on_the_moves_and_the_refusals() {
    let (mut moves, mut refusals) = (0, 0);
    for seed in seeds(300) {
        let (mut dice, mut pods) = (Dice::new(seed), Vec::new());
        for node in 0..NODES {
            for &gpus in dice.pick(&[&[1][..], &[2], &[3], &[1, 1], &[1, 2], &[2, 2]]) {
                let (name, seconds) = (format!("p{}", pods.len()), dice.below(9000) as i64);
                pods.push(Running { name, node, gpus, seconds, is_movable: !dice.one_in(6) });
            }
        }
        let (members, each) = dice.pick(&[(1, 3), (1, 4), (2, 4)]);
        let running = pods.iter().map(|it| {
            let pod = if it.is_movable {
                replica(&it.name, it.gpus)
            } else {
                pod(&it.name, &format!("gpu={}", it.gpus))
            };
            pod.on(&format!("n{}", it.node)).started(-it.seconds)
        });
        let job =
            (0..members).map(|it| pod(&format!("job{it}"), &format!("gpu={each}")).member("job", members));
        let nodes = (0..NODES).map(|node| gpu_node(&format!("n{node}"), SIZE as u32));
        let cluster = Scenario::with_config(config(), nodes.chain(running).chain(job));
        let started = raw::node_name(cluster.pod("job0")).is_some().then(|| evicted(&cluster));
        assert_eq!(started, cheapest(&pods, members, each), "BERTH_SEED={seed}");
        moves += usize::from(!evicted(&cluster).is_empty());
        refusals += usize::from(started.is_none());
    }
    assert!(
        (moves > 50 && refusals > 50) || seeds(300).count() < 300,
        "{moves} moves and {refusals} refusals"
    );
}

fn cheapest(pods: &[Running], members: usize, each: usize) -> Option<Vec<String>> {
    let sets = (0..1_u32 << pods.len())
        .map(|bits| Vec::from_iter((0..pods.len()).filter(|bit| bits >> bit & 1 == 1).map(|bit| &pods[bit])));
    let works = |moved: &Vec<&Running>| {
        let mut free = [SIZE; NODES];
        pods.iter()
            .filter(|it| moved.iter().all(|other| other.name != it.name))
            .for_each(|it| free[it.node] -= it.gpus);
        let is_vacated = |node| moved.iter().any(|it| it.node == node);
        let elsewhere = Vec::from_iter((0..NODES).map(|node| if is_vacated(node) { 0 } else { free[node] }));
        moved.iter().all(|it| it.is_movable)
            && free.iter().filter(|&&free| free >= each).count() >= members
            && fit(moved, elsewhere)
    };
    // A GPU counts as 64 cores, restarting as 300 s, and each pod as 60 core-seconds.
    let cost = |moved: &Vec<&Running>| {
        moved.iter().map(|it| 64 * it.gpus as i64 * (it.seconds + 300) + 60).sum::<i64>()
    };
    Some(sets.filter(works).min_by_key(cost)?.iter().map(|it| it.name.clone()).collect())
}

fn fit(pods: &[&Running], free: Vec<usize>) -> bool {
    let Some((first, rest)) = pods.split_first() else { return true };
    (0..free.len()).filter(|&node| free[node] >= first.gpus).any(|node| {
        let mut left = free.clone();
        left[node] -= first.gpus;
        fit(rest, left)
    })
}
