//! The list of waiting jobs, and that it and `explain` say what a running scheduler says.

use std::collections::BTreeMap;

use berth_core::{Config, Engine, Time, explain, model::Key, waiting};
use berth_objects::{kinds, raw};
use berth_sim::cluster::Cluster;
use jiff::SignedDuration;
use serde_json::{Value, json};

use crate::{
    build::*,
    random::{Dice, seeds},
};

fn load(config: Config, objects: impl IntoIterator<Item = Value>, second: i64) -> (Engine, Time) {
    let mut cluster = Cluster::new(config, at(second));
    objects.into_iter().for_each(|object| cluster.store.apply(object));
    cluster.into_engine()
}

/// Each job with its number of pods and its reason.
fn listed(objects: impl IntoIterator<Item = Value>) -> Vec<String> {
    let (engine, now) = load(Config::default(), objects, 0);
    let line = |job: waiting::WaitingJob| {
        format!(
            "{} {} {}: {}",
            job.key.name,
            job.pods.len(),
            <&str>::from(job.reason.hold),
            job.reason.detail
        )
    };
    waiting::jobs(engine, now).into_iter().map(line).collect()
}

fn queue(name: &str, quota: &str, limit: &str) -> Value {
    let spec = json!({"namespaces": [name], "quota": pairs(quota), "limit": pairs(limit)});
    object("Queue", name, json!({"apiVersion": "berth.dev/v1", "spec": spec}))
}

#[test]
fn each_job_has_the_one_thing_that_holds_it_back() {
    let in_rack =
        |name| pod(name, "gpu=2").member("wide", 2).notes("berth.dev/required-topology=rack").priority(7);
    let objects = [
        node("a", "cpu=8 gpu=2").label("rack", "r1"),
        node("b", "cpu=8 gpu=2").label("rack", "r2"),
        node("full", "cpu=8 memory=1Gi"),
        pod("old", "memory=1Gi").on("full").priority(-1),
        pod("evicts", "memory=1Gi").priority(9),
        pod("half", "cpu=1").member("short", 2).priority(8),
        in_rack("w0"),
        in_rack("w1"),
        pod("picky", "cpu=1").selects("disk=ssd").priority(6),
        pod("first", "gpu=2").selects("rack=r1").priority(5),
        pod("second", "gpu=2").selects("rack=r1").priority(4),
        pod("locked", "cpu=1").gated(),
        pod("lost", "cpu=1").with("spec.schedulerName", "volcano").priority(-1),
    ];
    assert_eq!(
        listed(objects),
        [
            "evicts 1 victims: 1 to evict for full",
            "short 1 member: gang default/short needs 2 members, and waits for the rest to be created",
            "wide 2 domain: none has room; rack=r1 is nearest",
            "picky 1 spec: node(s) didn't match Pod's node affinity/selector",
            "first 1 nothing: it fits a",
            "second 1 turn: behind default/first",
            "locked 1 gate: it has scheduling gates",
            "lost 1 scheduler: no profile is named volcano",
        ]
    );
}

#[test]
fn a_job_within_its_quota_comes_before_older_ones_above_theirs() {
    let of = |team: &str, name, gpus| pod(name, gpus).with("metadata.namespace", team);
    let objects = [
        node("a", "gpu=4"),
        queue("red", "gpu=2", "gpu=3"),
        queue("blue", "gpu=2", ""),
        pod("service", "gpu=2").on("a").priority(9),
        of("red", "running", "gpu=2").on("a"),
        of("red", "large", "gpu=2").created(-30),
        of("red", "small", "gpu=1").created(-20),
        of("blue", "late", "gpu=1").created(-10),
    ];
    let jobs = listed(objects);
    assert_eq!(jobs[0], "late 1 room: Insufficient nvidia.com/gpu");
    assert_eq!(
        jobs[1],
        "large 1 limit: another 2 nvidia.com/gpu would take queue red past its limit of 3 nvidia.com/gpu"
    );
    assert_eq!(jobs[2..], ["small 1 room: above quota; Insufficient nvidia.com/gpu"]);
}

#[test]
fn a_gated_member_is_named_as_such() {
    let member = |name| pod(name, "cpu=1").member("g", 2);
    let mut cluster = crate::scenario::Scenario::new([node("a", "cpu=4"), member("g-0")]);
    cluster.expect_message("g-0", "waits for the rest to be created");
    cluster.add(member("g-1").gated()).wait(1).expect_message("g-0", "members that are gated, such as g-1,");
}

#[test]
fn the_list_and_explain_give_the_message_that_the_scheduler_has_written() {
    let mut compared = 0;
    for seed in seeds(30) {
        let mut dice = Dice::new(seed);
        let config = Config::default();
        let mut cluster = Cluster::new(config.clone(), at(0));
        let mut objects = dice.tree_of_queues();
        objects.extend((0..3).map(|index| dice.gpu_node(&format!("g{index}"))));
        objects.extend((0..3).map(|index| dice.node(&format!("n{index}"))));
        objects.extend((0..30).map(|index| match dice.below(4) {
            0 => dice.pod(&format!("p{index}")),
            1 => pod(&format!("p{index}"), "cpu=2 gpu=2").member(dice.pick(&["x", "y", "z"]), 3),
            _ => dice.team_pod(&format!("p{index}")),
        }));
        for object in objects {
            cluster.store.apply(object);
            cluster.run_for(SignedDuration::from_secs(1));
        }
        // The periodic retry brings the messages up to date.
        cluster.run_for(SignedDuration::from_secs(1500));
        let second = cluster.store.now().duration_since(at(0)).as_secs();
        let stored: Vec<_> = kinds::collections().flat_map(|it| cluster.store.scan(it.kind)).collect();

        let (engine, now) = load(config.clone(), stored.clone(), second);
        let mut by_pod = BTreeMap::new();
        for job in waiting::jobs(engine, now) {
            by_pod.extend(
                job.pods.iter().map(|pod| {
                    (Key::new(job.key.namespace.clone(), pod.clone()), job.reason.message.clone())
                }),
            );
        }
        let is_refused = |pod: &&Value| {
            raw::kind(pod) == "Pod" && raw::is_pending(pod) && raw::nominated_node(pod).is_none()
        };
        for pod in stored.iter().filter(is_refused) {
            let Some(written) = raw::condition(pod, "PodScheduled")["message"].as_str() else { continue };
            let (key, (engine, now)) =
                (Key::new(raw::namespace(pod), raw::name(pod)), load(config.clone(), stored.clone(), second));
            let explained = explain::explain(engine, &key, now).unwrap().message;
            assert_eq!(
                [by_pod[&key].as_deref(), explained.as_deref()],
                [Some(written); 2],
                "{key}, BERTH_SEED={seed}"
            );
            compared += 1;
        }
    }
    assert!(compared >= seeds(30).count(), "{compared} pods compared");
}

#[test]
fn explain_names_neither_a_queue_that_refuses_the_pod_nor_a_domain_beside_its_plan() {
    let explained = |objects: Vec<Value>, name| {
        let (engine, now) = load(Config::default(), objects, 0);
        explain::explain(engine, &Key::new("default", name), now).unwrap()
    };
    let stranger = pod("p", "gpu=1").label("berth.dev/queue", "red");
    assert!(
        explained(vec![queue("red", "gpu=1", ""), queue("default", "gpu=1", ""), stranger], "p")
            .queue
            .is_none()
    );

    let member =
        |name| pod(name, "gpu=1").member("g", 2).notes("berth.dev/required-topology=rack").priority(1);
    let racks = [
        node("a", "gpu=1").label("rack", "a"),
        node("b", "gpu=2").label("rack", "b"),
        pod("old", "gpu=2").on("b"),
    ];
    let explanation = explained(racks.into_iter().chain([member("m0"), member("m1")]).collect(), "m0");
    assert!(matches!(&explanation.verdict, explain::Verdict::Preempts(landing) if landing.node == "b"));
    assert!(explanation.gang.unwrap().nearest_domain.is_none() && explanation.survey.groups.is_empty());
}
