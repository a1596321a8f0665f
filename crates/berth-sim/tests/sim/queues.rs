//! Which queue a pod is in, who goes first, limits and status. `reclaims.rs` has the evictions between queues.

use berth_core::{Change, Config, EngineEvent, Write, config::ReclaimUpTo, model::Kind};
use berth_objects::raw;
use serde_json::{Value, json};

use crate::{build::*, scenario::Scenario};

/// A queue for the namespace of its name.
pub fn queue(name: &str, quota: &str) -> Value {
    parent(name, quota).with("spec.namespaces", json!([name]))
}

pub fn parent(name: &str, quota: &str) -> Value {
    object("Queue", name, json!({"apiVersion": "berth.dev/v1", "spec": {"quota": pairs(quota)}}))
}

pub fn limited(queue: Value, limit: &str) -> Value {
    queue.with("spec.limit", pairs(limit))
}

/// The key is like `team/name`.
pub fn job(key: &str, gpus: u32) -> Value {
    let (namespace, name) = key.split_once('/').unwrap();
    pod(name, &format!("cpu=1 gpu={gpus}"))
        .with("metadata.namespace", namespace)
        .with("metadata.uid", key)
        .grace(0)
}

pub fn gpu_node(name: &str, gpus: u32) -> Value {
    node(name, &format!("cpu=200 gpu={gpus}"))
}

fn status(scenario: &mut Scenario, queue: &str) -> Value {
    scenario.wait(15).0.store.get("Queue", queue).unwrap()["status"].clone()
}

fn reason<'a>(scenario: &'a Scenario, pod: &str) -> &'a str {
    raw::text(&raw::condition(scenario.pod(pod), "PodScheduled")["reason"])
}

#[test]
fn idle_quota_is_lent_up_to_the_borrowers_limit() {
    let queues = [limited(queue("a", "gpu=2"), "gpu=6"), queue("b", "gpu=6")];
    let mut scenario = Scenario::new(queues.into_iter().chain([
        gpu_node("n", 8),
        job("a/1", 4),
        job("a/2", 2),
        job("a/3", 1),
    ]));
    scenario.expect("a/1=n a/2=n a/3=waits");
    scenario.expect_message(
        "a/3",
        "another 1 nvidia.com/gpu would take queue a past its limit of 6 nvidia.com/gpu",
    );
    assert_eq!(reason(&scenario, "a/3"), "WaitingForQueue");
    scenario.delete("a/2").expect("a/3=n");
    scenario.add(job("a/huge", 7)).expect_message("a/huge", "more than queue a's whole limit of 6");
    scenario.add(queue("a", "gpu=2")).delete("a/1").expect("a/huge=n");
}

#[test]
fn a_limit_counts_other_schedulers_pods_and_terminating_ones_but_no_daemons() {
    let (foreign, daemon) =
        (job("a/theirs", 2).foreign().on("n").grace(30), job("a/agent", 2).daemon().on("n"));
    Scenario::new([
        limited(queue("a", ""), "gpu=3"),
        gpu_node("n", 8),
        foreign,
        daemon,
        job("a/1", 1),
        job("a/2", 2),
    ])
    .expect("a/1=n a/2=waits")
    .delete("a/theirs")
    .expect("a/2=nominated:n")
    .wait(30)
    .expect("a/2=n");
}

#[test]
fn a_gang_starts_only_if_all_of_it_is_within_every_limit_above() {
    let queues = [
        limited(parent("top", ""), "gpu=6"),
        queue("a", "").with("spec.parent", "top"),
        queue("b", "").with("spec.parent", "top"),
    ];
    let pods = [job("b/1", 1).on("m"), job("a/0", 3).member("g", 2), job("a/1", 3).member("g", 2)];
    Scenario::new(queues.into_iter().chain([gpu_node("n", 8), gpu_node("m", 1)]).chain(pods))
        .expect("a/0=waits a/1=waits")
        .expect_message("a/0", "another 6 nvidia.com/gpu would take queue top past its limit of 6")
        .delete("b/1")
        .expect("a/0=n a/1=n");
}

#[test]
fn a_higher_priority_makes_room_within_its_queues_limit_on_any_nodes() {
    let nodes = (0..5).map(|number| gpu_node(&format!("n{number}"), 1)).chain([gpu_node("wide", 5)]);
    let pods =
        (0..5).map(|number| job(&format!("a/{number}"), 1).on(&format!("n{number}")).started(-100 * number));
    Scenario::new(
        nodes.chain(pods).chain([limited(queue("a", ""), "gpu=5"), job("a/urgent", 4).priority(9)]),
    )
    .expect("a/urgent=wide a/0=gone a/1=gone a/2=gone a/3=gone a/4=n4");
}

#[test]
fn a_gang_starts_with_the_members_that_its_limit_allows() {
    let members = [("a/wide", 4), ("a/1", 1), ("a/2", 1)].map(|(key, gpus)| job(key, gpus).member("g", 2));
    Scenario::new([limited(queue("a", ""), "gpu=2"), gpu_node("n", 8)].into_iter().chain(members))
        .expect("a/1=n a/2=n a/wide=waits");
}

#[test]
fn a_nominee_starts_as_soon_as_its_limit_is_raised() {
    let objects = [limited(queue("a", ""), "gpu=1"), gpu_node("n", 8), job("a/low", 1).grace(600).on("n")];
    Scenario::new(objects)
        .add(job("a/high", 1).priority(9))
        .expect("a/high=nominated:n")
        .add(queue("a", ""))
        .expect("a/high=n");
}

#[test]
fn freed_room_goes_to_a_job_within_its_quota_and_then_to_the_least_use_of_a_share() {
    let queues = [queue("a", "gpu=1"), queue("b", "gpu=1"), queue("c", "gpu=1")];
    let own = (0..3).map(|number| job(&format!("default/{number}"), 1).priority(1000).on("n"));
    let running = [job("a/x", 3).priority(500).on("n"), job("b/x", 1).on("n")];
    let waiting =
        [job("a/1", 1).priority(500).created(-30), job("b/1", 1).created(-20), job("c/1", 1).created(-10)];
    let config = Config { reclaim: ReclaimUpTo::Never, ..Config::default() };
    Scenario::with_config(
        config,
        queues.into_iter().chain([gpu_node("n", 7)]).chain(own).chain(running).chain(waiting),
    )
    .delete("0")
    .expect("a/1=waits b/1=waits c/1=n")
    .delete("1")
    .expect("a/1=waits b/1=n")
    .delete("2")
    .expect("a/1=n");
}

#[test]
fn spare_room_is_shared_by_weight_and_the_status_says_so() {
    let queues = [queue("a", "gpu=40"), queue("b", "gpu=20").with("spec.weight", 3), queue("c", "gpu=40")];
    let jobs = [("a", 100), ("b", 100), ("c", 10)]
        .map(|(team, pods)| (0..pods).map(move |it| job(&format!("{team}/{it}"), 1)));
    let objects = queues.into_iter().chain([gpu_node("n", 100)]).chain(jobs.into_iter().flatten());
    let mut scenario = Scenario::unchecked(Config::default(), objects);
    let figures = ["a", "b", "c"].map(|name| status(&mut scenario, name));
    let gpus = |field: &str| {
        figures.each_ref().map(|status| raw::text(&status[field]["nvidia.com/gpu"]).parse::<i32>().unwrap())
    };
    assert_eq!(gpus("share"), [47, 42, 10]);
    assert!([[48, 42, 10], [47, 43, 10]].contains(&gpus("used")), "{figures:?}");
    assert_eq!(
        (&figures[2]["waiting"], figures[0]["waiting"].as_i64()),
        (&json!(0), Some(100 - i64::from(gpus("used")[0])))
    );
}

#[test]
fn a_pod_is_in_the_queue_that_it_names_or_else_in_that_of_its_namespace() {
    // Each queue has a limit of 0, so a waiting pod's message names its queue.
    let closed = |queue| limited(queue, "gpu=0");
    let everybody = |name| closed(parent(name, "").with("spec.namespaceSelector", json!({})));
    let group = object(
        "PodGroup",
        "g",
        json!({"apiVersion": "scheduling.volcano.sh/v1beta1", "spec": {"minMember": 1, "queue": "open"}}),
    );
    let job_object =
        object("Job", "j", json!({})).label("kai.scheduler/queue", "open").with("metadata.uid", "j");
    let pods = [
        ("team/plain", job("team/plain", 1), "queue team's"),
        ("other/plain", job("other/plain", 1), "queue all's"),
        (
            "team/ours",
            job("team/ours", 1).label("berth.dev/queue", "open").label("kai.scheduler/queue", "all"),
            "queue open's",
        ),
        ("team/kai", job("team/kai", 1).label("kai.scheduler/queue", "open"), "queue open's"),
        (
            "team/volcano",
            job("team/volcano", 1).notes("scheduling.volcano.sh/queue-name=open"),
            "queue open's",
        ),
        (
            "team/yunikorn",
            job("team/yunikorn", 1).label("yunikorn.apache.org/queue", "root.x.open"),
            "queue open's",
        ),
        (
            "default/grouped",
            job("default/grouped", 1).notes("scheduling.k8s.io/group-name=g"),
            "queue open's",
        ),
        ("default/owned", job("default/owned", 1).of_job("j"), "queue open's"),
        ("team/lost", job("team/lost", 1).label("kai.scheduler/queue", "nowhere"), "queue team's"),
        ("team/typo", job("team/typo", 1).label("berth.dev/queue", "nowhere"), "there is no Queue nowhere"),
        (
            "other/intruder",
            job("other/intruder", 1).label("runai/queue", "team"),
            "queue team does not admit namespace other",
        ),
    ];
    let objects =
        [closed(queue("team", "")), everybody("open"), everybody("all"), gpu_node("n", 8), group, job_object];
    let mut scenario =
        Scenario::unchecked(Config::default(), pods.iter().map(|(_, pod, _)| pod.clone()).chain(objects));
    for (key, _, message) in &pods {
        scenario.expect_message(key, message);
    }
    scenario.wait(1000);
    let is_warning = |event: &EngineEvent| matches!(event, EngineEvent::QueueNotFound { pod, named, used: Some(used) } if pod.key.name == "lost" && named == "nowhere" && used == "team");
    assert_eq!(
        [scenario.count(is_warning), scenario.count(|it| matches!(it, EngineEvent::QueueNotFound { .. }))],
        [1, 1]
    );
}

#[test]
fn a_namespace_joins_a_queue_when_it_is_labelled() {
    let namespace = object("Namespace", "a", json!({}));
    let research = limited(parent("research", ""), "gpu=1")
        .with("spec.namespaceSelector.matchLabels", pairs("kind=research"));
    Scenario::new([namespace.clone(), research, gpu_node("n", 8), job("a/1", 1)])
        .add(namespace.clone().label("kind", "research"))
        .add(job("a/2", 1))
        .expect("a/1=n a/2=waits")
        .add(namespace)
        .expect("a/2=n");
}

#[test]
fn relabelling_a_running_pod_escapes_no_limit() {
    Scenario::new([
        limited(queue("a", ""), "gpu=2"),
        queue("b", ""),
        gpu_node("n", 8),
        job("a/1", 2),
        job("a/2", 2),
    ])
    .edit("a/1", |pod| pod.label("berth.dev/queue", "b"))
    .edit("a/1", |pod| pod.label("berth.dev/queue", "nowhere"))
    .expect("a/1=n a/2=waits");
}

#[test]
fn without_the_crd_the_label_means_nothing() {
    let mut scenario = Scenario::unchecked(
        Config::default(),
        [gpu_node("n", 8), job("a/1", 1).label("berth.dev/queue", "a")],
    );
    scenario
        .expect("a/1=waits")
        .0
        .drive(|engine, now| engine.handle_change(Change::Unserved(Kind::Queue), now));
    scenario.wait(0).expect("a/1=n");
}

#[test]
fn a_bad_queue_is_told_so_and_stops_no_other() {
    let below = |name, parent| queue(name, "gpu=1").with("spec.parent", parent);
    let queues = [
        below("a", "b"),
        below("b", "a"),
        below("orphan", "nobody"),
        below("child", "orphan"),
        queue("good", "gpu=1"),
    ];
    let pods = ["a/1", "child/1", "good/1"].map(|key| job(key, 1));
    let mut scenario =
        Scenario::unchecked(Config::default(), queues.into_iter().chain([gpu_node("n", 8)]).chain(pods));
    scenario
        .expect("a/1=waits child/1=waits good/1=n")
        .expect_message("a/1", "queue a is not ready: spec.parent: its parents form a cycle");
    let problems = ["b", "orphan", "child", "good"]
        .map(|name| status(&mut scenario, name)["conditions"][0]["message"].clone());
    let expected = ["its parents form a cycle", "there is no Queue nobody", "Queue orphan is not ready"];
    assert_eq!(problems[..3], expected.map(|problem| json!(format!("spec.parent: {problem}"))));
    assert_eq!(problems[3], Value::Null);
    scenario.add(parent("nobody", "")).expect("child/1=n");
    scenario.add(job("orphan/1", 1)).expect_message("orphan/1", "queue orphan has queues below it");
}

#[test]
fn shrinking_or_deleting_a_queue_evicts_nothing() {
    let mut scenario = Scenario::new([
        queue("a", "gpu=8"),
        queue("b", "gpu=0"),
        gpu_node("n", 8),
        job("a/1", 8),
        job("b/1", 8),
    ]);
    scenario.add(limited(queue("a", "gpu=1"), "gpu=1")).wait(600).expect("a/1=n b/1=waits");
    scenario.0.store.remove("Queue", "a");
    scenario.wait(600).expect("a/1=n b/1=waits");
}

#[test]
fn a_limit_by_model_sends_a_pod_to_another_model() {
    let of_model = |name, model| gpu_node(name, 4).label("nvidia.com/gpu.product", model);
    let team = queue("a", "").with("spec.models", json!([{"model": "H100", "limit": 2}]));
    let picky = job("a/3", 1).selects("nvidia.com/gpu.product=H100");
    Scenario::unchecked(
        Config::default(),
        [team, of_model("fast", "H100"), job("a/1", 2).on("fast"), job("a/2", 2), picky],
    )
    .expect("a/2=waits")
    .add(of_model("slow", "T4"))
    .expect("a/2=slow a/3=waits")
    .expect_message("a/3", "past its limit of 2 GPUs of model H100")
    .delete("a/1")
    .expect("a/3=fast");
}

#[test]
fn the_gpus_of_resource_claims_count_and_a_shared_claim_counts_once() {
    let devices: Vec<_> = (0..8).map(|number| json!({"name": format!("gpu-{number}")})).collect();
    let slice = json!({"driver": "gpu.nvidia.com", "nodeName": "n", "devices": devices,
        "pool": {"name": "n", "generation": 1, "resourceSliceCount": 1}});
    let claim = |name, count| {
        let requests = json!([{"name": "gpus", "exactly": {"deviceClassName": "gpu", "count": count}}]);
        object("ResourceClaim", name, json!({"spec": {"devices": {"requests": requests}}}))
    };
    let user = |name, claim| {
        pod(name, "cpu=1")
            .grace(0)
            .with("spec.resourceClaims", json!([{"name": "gpus", "resourceClaimName": claim}]))
    };
    let objects = [
        limited(queue("default", "gpu=8"), "gpu=4"),
        node("n", "cpu=8"),
        object("DeviceClass", "gpu", json!({})),
        object("ResourceSlice", "n", json!({"spec": slice})),
        claim("shared", 3),
        claim("two", 2),
    ];
    let pods = [user("x", "shared"), user("y", "shared"), user("z", "two")];
    let mut scenario = Scenario::unchecked(Config::default(), objects.into_iter().chain(pods));
    scenario
        .expect("x=n y=n z=waits")
        .expect_message("z", "another 2 nvidia.com/gpu would take queue default past");
    assert_eq!(status(&mut scenario, "default")["used"]["nvidia.com/gpu"], "3");
    scenario.delete("x").expect("z=waits").delete("y").expect("z=n");
}

#[test]
fn a_limit_is_checked_again_before_the_bind_is_sent() {
    let mut scenario = Scenario::new([queue("a", ""), gpu_node("n", 8)]);
    scenario.0.pause_writes(true);
    scenario.stage([job("a/1", 2)]).decide().stage([limited(queue("a", ""), "gpu=1")]).0.deliver_all();
    scenario.0.pause_writes(false);
    scenario.wait(0).expect("a/1=waits");
}

#[test]
fn the_status_is_written_seldom() {
    let (mut scenario, mut writes) =
        (Scenario::unchecked(Config::default(), [queue("a", "gpu=8"), gpu_node("n", 100)]), 0);
    for second in 0..60 {
        scenario.stage([job(&format!("a/{second}"), 1)]).0.store.advance_to(at(second));
        while let Some((id, write)) = scenario.decide().0.send() {
            writes += usize::from(matches!(write, Write::QueueStatus(_)));
            let outcome = scenario.0.land(&write);
            scenario.0.answer(id, &write, outcome);
        }
    }
    assert_eq!(writes, 6);
    assert_eq!(status(&mut scenario, "a")["used"]["nvidia.com/gpu"], "60");
}
