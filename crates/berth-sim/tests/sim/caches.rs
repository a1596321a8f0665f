//! No cache changes a decision: the same random history gives the same log with and without them.

use std::time::Duration;

use berth_core::Config;
use berth_objects::raw;
use berth_sim::cluster::Cluster;
use jiff::SignedDuration;
use serde_json::{Value, json};

use crate::{
    autopilot::extended,
    build::*,
    devices,
    golden::decisions,
    random::{Dice, seeds},
    relations::Relate,
    storage::classes,
};

const NODES: usize = 14;

#[test]
fn the_engine_decides_the_same_with_its_caches_off() {
    compare(history);
}

#[test]
fn a_full_cluster_loses_the_same_victims_with_the_caches_off() {
    compare(preemptions);
}

#[test]
fn replicas_land_on_the_same_nodes_with_the_caches_off() {
    compare(replicas);
}

#[test]
fn claims_cost_the_same_victims_with_the_caches_off() {
    compare(claims);
}

fn compare(history: fn(u64, bool) -> Cluster) {
    let (mut binds, mut evictions) = (0, 0);
    for seed in seeds(20) {
        let [cached, afresh] = [true, false].map(|caches| decisions(&history(seed, caches)));
        let difference = cached.iter().zip(&afresh).find(|(cached, afresh)| cached != afresh);
        assert_eq!((difference, cached.len()), (None, afresh.len()), "BERTH_SEED={seed}");
        binds += cached.iter().filter(|line| line.contains("bound")).count();
        evictions += cached.iter().filter(|line| line.contains("evicted")).count();
    }
    assert!(binds > 0 && evictions > 0 || seeds(20).count() < 10, "{binds} binds, {evictions} evictions");
}

/// Unlike the other random clusters, it has many nodes and few shapes, so that the caches are used.
pub fn history(seed: u64, caches: bool) -> Cluster {
    let mut dice = Dice::new(seed);
    let mut cluster = Cluster::new(Config { caches, ..dice.config() }, at(0));
    let with_gpus = dice.one_in(2);
    let mut templates: Vec<_> = (0..5).map(|_| dice.pod("p")).collect();
    templates
        .extend(["cpu=500m", "cpu=1 nvidia.com/gpu=1", "cpu=1 nvidia.com/gpu=2"].map(|asks| pod("p", asks)));
    templates.push(pod("p", "cpu=2").priority(1000));
    classes().into_iter().for_each(|class| cluster.store.apply(class));
    (0..NODES).for_each(|index| cluster.store.apply(some_node(&mut dice, index, with_gpus)));

    for step in 0..90 {
        match dice.below(12) {
            0 => {
                let index = dice.below(NODES);
                cluster.store.apply(some_node(&mut dice, index, with_gpus));
            }
            1 if dice.one_in(2) => cluster.store.remove("Node", &format!("n{}", dice.below(NODES))),
            1..=3 => {
                let pods: Vec<_> = cluster.store.list("Pod").map(|pod| raw::key(pod)).collect();
                pods.get(dice.below(pods.len() + 1)).inspect(|pod| cluster.store.terminate(pod));
            }
            _ => {
                let template = &templates[dice.below(templates.len())];
                for replica in 0..=dice.below(3) {
                    let name = format!("p{step}-{replica}");
                    cluster
                        .store
                        .apply(template.clone().with("metadata.uid", &*name).with("metadata.name", name));
                }
            }
        }
        cluster.run_for(SignedDuration::from_secs(dice.pick(&[0, 0, 0, 1, 40])));
    }
    cluster
}

/// The pods of two Services, on nodes that differ in all that the relative scores read.
pub fn replicas(seed: u64, caches: bool) -> Cluster {
    const MANY: usize = 24;
    let mut dice = Dice::new(seed);
    let mut cluster = Cluster::new(Config { caches, ..Config::default() }, at(0));
    let varied = [(); 4].map(|()| dice.one_in(2));
    let some_node = |dice: &mut Dice, index: usize| {
        let [gpus, taint, image, disk] = varied.map(|varied| varied && dice.one_in(3));
        let size = format!("cpu={} pods=99 nvidia.com/gpu={}", dice.pick(&[2, 3, 8]), 4 * u8::from(gpus));
        let node = node(&format!("n{index}"), &size)
            .label("kubernetes.io/hostname", &format!("n{index}"))
            .label("topology.kubernetes.io/zone", dice.pick(&["x", "x", "y", "z"]))
            .label("disk", if disk { "ssd" } else { "hdd" });
        let cached = json!({"names": ["web:1"], "sizeBytes": dice.pick(&[1 << 29, 1 << 30])});
        let node = if image { node.push("status.images", cached) } else { node };
        if taint { node.taint("spare", "PreferNoSchedule") } else { node }
    };
    (0..MANY).for_each(|index| cluster.store.apply(some_node(&mut dice, index)));
    for app in ["web", "db"] {
        let selector = json!({}).with("spec.selector", pairs(&format!("app={app}")));
        cluster.store.apply(object("Service", app, selector));
    }
    let on_ssd = json!({"matchExpressions": [{"key": "disk", "operator": "In", "values": ["ssd"]}]});
    let preference = "spec.affinity.nodeAffinity.preferredDuringSchedulingIgnoredDuringExecution";
    for step in 0..110 {
        let replica =
            pod(&format!("p{step}"), dice.pick(&["cpu=1", "cpu=1", "cpu=1", "cpu=1 nvidia.com/gpu=1"]))
                .push("spec.containers", json!({"name": "web", "image": "web:1"}))
                .labels(dice.pick(&["app=web", "app=web", "app=db", ""]))
                .priority(dice.pick(&[0, 0, 0, 0, 5]));
        let index = dice.below(MANY);
        cluster.store.apply(match dice.below(10) {
            0 => some_node(&mut dice, index),
            1 | 2 => replica.push(preference, json!({"weight": 5, "preference": on_ssd})),
            _ => replica,
        });
        cluster.run_for(SignedDuration::from_secs(dice.pick(&[0, 0, 40])));
    }
    cluster
}

/// Two shapes of preemptor, while victims age, lose their protection, restart and find room elsewhere.
pub fn preemptions(seed: u64, caches: bool) -> Cluster {
    const WEEK: i64 = 7 * 24 * 3600;
    let mut dice = Dice::new(seed);
    let mut config = Config { caches, ..Config::default() };
    config.profiles[0].preemption.min_runtime = Duration::from_secs(dice.pick(&[0, 300]));
    let mut cluster = Cluster::new(config, at(0));
    let mut residents = Vec::new();
    for index in 0..NODES {
        let name = format!("n{index}");
        cluster.store.apply(node(&name, "cpu=8 pods=100"));
        for (slot, cores) in dice.pick(&[[1, 1, 2, 4], [1, 2, 2, 3], [2, 2, 2, 2]]).into_iter().enumerate() {
            let resident = pod(&format!("r{index}-{slot}"), &format!("cpu={cores}"))
                .priority(dice.pick(&[0, 0, 0, 1]))
                .grace(dice.pick(&[0, 30, 30, 200]))
                .on(&name);
            residents.push(match dice.below(5) {
                0 => extended(resident)
                    .with("spec.resources.limits.cpu", 8)
                    .started(dice.below(600) as i64 - WEEK),
                1 => resident.started(-(dice.below(300) as i64)),
                _ => resident.started(-(dice.below(5000) as i64)),
            });
        }
    }
    residents.iter().for_each(|resident| cluster.store.apply(resident.clone()));

    let mut now = 0;
    for step in 0..40 {
        let resident = &residents[dice.below(residents.len())];
        let is_there = cluster.store.list("Pod").any(|pod| raw::key(pod) == raw::key(resident));
        match dice.below(6) {
            0 if is_there => cluster.store.terminate(&raw::key(resident)),
            1 if is_there => cluster.store.apply(resident.clone().started(now)),
            _ => cluster.store.apply(pod(&format!("p{step}"), dice.pick(&["cpu=3", "cpu=4"])).priority(10)),
        }
        let pause = dice.pick(&[0, 0, 1, 20, 100]);
        cluster.run_for(SignedDuration::from_secs(pause));
        now += pause;
    }
    cluster
}

/// Claims for one to three devices, on nodes that they soon fill, while slices change.
fn claims(seed: u64, caches: bool) -> Cluster {
    let mut dice = Dice::new(seed);
    let mut cluster = Cluster::new(Config { caches, ..Config::default() }, at(0));
    let slice = |dice: &mut Dice, index| {
        devices::slice(&format!("n{index}"), dice.pick(&["h100 h100 t4", "t4 t4", "h100 t4 t4 t4"]))
    };
    for index in 0..5 {
        cluster.store.apply(node(&format!("n{index}"), "cpu=16"));
        cluster.store.apply(slice(&mut dice, index));
    }
    cluster.store.apply(devices::class());
    for step in 0..50 {
        let (name, earlier) = (format!("p{step}"), format!("p{}", dice.below(step + 1)));
        match dice.below(12) {
            0 => cluster.store.terminate(&format!("default/{earlier}")),
            1 => {
                let index = dice.below(5);
                cluster.store.apply(slice(&mut dice, index));
            }
            2 => cluster.store.apply(devices::user(&name, &earlier).priority(step as i32 / 10)),
            _ => {
                let request = [devices::gpus(1), devices::gpus(2), devices::gpus(3), devices::model("h100")];
                cluster.store.apply(devices::claim(&name, [request[dice.below(4)].clone()]));
                let user = devices::user(&name, &name).priority(step as i32 / 10);
                cluster.store.apply(user.grace(dice.pick(&[0, 30, 200])));
            }
        }
        cluster.run_for(SignedDuration::from_secs(dice.pick(&[0, 0, 5, 100])));
    }
    cluster
}

fn some_node(dice: &mut Dice, index: usize, with_gpus: bool) -> Value {
    let mut node = dice.node(&format!("n{index}"));
    let gpus = if with_gpus { dice.pick(&[0, 2, 4, 8]) } else { 0 };
    node["status"]["allocatable"]["nvidia.com/gpu"] = gpus.to_string().into();
    node
}
