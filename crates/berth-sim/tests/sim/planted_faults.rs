//! Wrong decisions about devices, racks, pools, profiles and handovers, each of which must be noticed.

use std::time::Duration;

use berth_check::{
    CheckResult,
    Invariant::{self, *},
    Policy, RESERVED, World,
};
use berth_core::{
    Config, Profile,
    model::{LabelSelector, Requirement},
};
use berth_objects::raw;
use berth_sim::cluster::Cluster;
use jiff::SignedDuration;
use serde_json::{Value, json};

use crate::{
    auditor::{Audited, Phase},
    build::*,
    devices::{claim, class, gpus, model, slice, user},
    relations::*,
};

fn world(objects: impl IntoIterator<Item = Value>) -> World {
    let (nodes, pods, others) = Default::default();
    let mut world = World { nodes, pods, objects: others, now: at(0), policy: Policy::default() };
    for object in objects {
        match raw::kind(&object) {
            "Node" => world.nodes.push(object.into()),
            "Pod" => world.pods.push(object.into()),
            _ => world.objects.push(object.into()),
        }
    }
    world
}

fn broken(result: CheckResult) -> Option<Invariant> {
    result.err().map(|violation| violation.invariant)
}

/// A running pod on the node `a`, and its claim, which holds this device.
fn holder(name: &str, device: &str) -> [Value; 2] {
    let pod = user(name, name).on("a");
    let result = json!({"driver": "gpu.example.com", "pool": "a", "device": device});
    let status =
        json!({"allocation": {"devices": {"results": [result]}}, "reservedFor": [{"uid": raw::uid(&pod)}]});
    let finalizers = json!(["resource.kubernetes.io/delete-protection"]);
    [pod, claim(name, [gpus(1)]).with("status", status).with("metadata.finalizers", finalizers)]
}

#[test]
fn a_plan_for_devices_must_free_enough_and_no_more() {
    let ([x, x_claim], [y, y_claim], p) =
        (holder("x", "gpu0"), holder("y", "gpu1"), user("p", "p").priority(5));
    let check = |request: Value, victims: &[&Value], elsewhere: &str| {
        let nodes = [node("a", "cpu=8"), slice("a", "t4 h100"), node("b", "cpu=8"), slice("b", elsewhere)];
        let rest = [&x, &x_claim, &y, &y_claim].map(Value::clone);
        let world = world(nodes.into_iter().chain(rest).chain([class(), claim("p", [request])]));
        broken(world.check_plan(&[(&p, "a")], victims))
    };
    assert_eq!(check(model("h100"), &[&y], "t4"), None);
    assert_eq!(check(gpus(2), &[&x, &y], "t4"), None);
    assert_eq!(check(model("h100"), &[&x], "t4"), Some(NeededVictim));
    assert_eq!(check(gpus(2), &[&y], "t4"), Some(NeededVictim));
    assert_eq!(check(model("h100"), &[&x, &y], "t4"), Some(NeededVictim));
    assert_eq!(check(model("h100"), &[&y], "h100"), Some(NeededVictim));
}

#[test]
fn a_bind_needs_devices_of_its_own_on_its_node() {
    let [x, x_claim] = holder("x", "gpu0");
    let check = |device, node_name| {
        let [p, claim] = holder("p", device);
        let nodes = [node("a", "cpu=8"), slice("a", "t4 t4"), node("b", "cpu=8")];
        let world = world(nodes.into_iter().chain([class(), x.clone(), x_claim.clone(), claim]));
        broken(world.check_bind(&p.on(""), node_name))
    };
    assert_eq!(check("gpu1", "a"), None);
    assert_eq!(check("gpu0", "a"), Some(BindFits));
    assert_eq!(check("gpu1", "b"), Some(BindFits));
}

#[test]
fn a_pod_may_wait_for_devices_only_if_no_allocation_exists() {
    let check = |requests: &[Value], priority| {
        let p = user("p", "p").priority(priority);
        let objects =
            [node("a", "cpu=8"), slice("a", "a100 t4 h100"), class(), claim("p", requests.to_vec())];
        broken(world(objects.into_iter().chain(holder("x", "gpu0"))).check_wait(&p, true))
    };
    assert_eq!(check(&[gpus(1), model("t4")], 0), Some(NoLostWakeUp));
    assert_eq!(check(&[model("t4"), model("t4")], 5), None);
    assert_eq!(check(&[model("a100")], 0), None);
    assert_eq!(check(&[model("a100")], 5), Some(NoLostWakeUp));
    let unknown = gpus(1).with("selectors", json!([{"cel": {"expression": "1 < 2"}}]));
    assert_eq!(check(&[unknown], 0), None);
}

/// Racks `x` and `y` of two nodes each, these pods, and a gang of two that needs a whole rack.
fn racks(pods: &[&Value]) -> (World, [Value; 2]) {
    let nodes = ["x1", "x2", "y1", "y2"].map(|name| node(name, "cpu=4").label("rack", &name[..1]));
    let member =
        |name| pod(name, "cpu=4").labels("job=g").member("g", 2).priority(100).near(term("rack", "job=g"));
    let gang = ["g0", "g1"].map(member);
    (world(nodes.into_iter().chain(pods.iter().copied().cloned()).chain(gang.clone())), gang)
}

#[test]
fn a_gang_evicts_only_in_the_rack_with_the_lowest_priorities() {
    let victim = pod("victim", "cpu=4").on("x1").priority(5);
    let check = |others: &[&Value]| {
        let (world, [g0, g1]) = racks(&[&[&victim], others].concat());
        broken(world.check_plan(&[(&g0, "x1"), (&g1, "x2")], &[&victim]))
    };
    let other = |priority| pod("other", "cpu=4").on("y1").priority(priority);
    assert_eq!(check(&[&other(5)]), None);
    assert_eq!(check(&[&other(4)]), Some(NeededVictim));
    assert_eq!(check(&[]), Some(NeededVictim));
}

#[test]
fn a_gang_may_wait_only_if_no_rack_holds_it() {
    let check = |pods: &[&Value]| {
        let (world, [g0, _]) = racks(pods);
        broken(world.check_wait(&g0, false))
    };
    let [x, y] = ["x1", "y1"].map(|node| pod(node, "cpu=4").on(node));
    assert_eq!(check(&[&x, &y]), None);
    assert_eq!(check(&[&x]), Some(NoLostWakeUp));
}

/// Runs an engine with the default settings under an auditor that expects others.
fn audit(expected: impl FnOnce(&mut Config), phase: Phase, objects: &[Value]) -> Option<Invariant> {
    let mut config = Config { profiles: ["berth", "second"].map(Profile::named).into(), ..Config::default() };
    config.profiles[0].preemption.delay = Duration::from_secs(60);
    let mut cluster = Cluster::new(config.clone(), at(0));
    expected(&mut config);
    cluster.observer = Cluster::audited(config, at(0)).observer;
    cluster.auditor().phase = phase;
    for object in objects {
        cluster.store.apply(object.clone());
    }
    cluster.run_for(SignedDuration::from_secs(40));
    cluster.check_rest();
    cluster.violation().map(|violation| violation.invariant)
}

fn preemption(profile: &str) -> [Value; 3] {
    let urgent = pod("urgent", "cpu=4").priority(5).with("spec.schedulerName", profile);
    [node("a", "cpu=4"), pod("x", "cpu=4").on("a"), urgent]
}

fn one_pod() -> [Value; 2] {
    [node("a", "cpu=4"), pod("p", "cpu=1")]
}

#[test]
fn nothing_is_bound_or_evicted_outside_the_pool() {
    let pool = |config: &mut Config| {
        config.node_selector = LabelSelector(vec![Requirement::equals(&"pool".into(), &"ours".into())]);
    };
    assert_eq!(audit(pool, Phase::Leading, &one_pod()), Some(BindFits));

    let db = pod("db", "cpu=1").labels("app=db").on("b");
    let p = pod("p", "cpu=1").priority(5).avoids(term("zone", "app=db"));
    let nodes = [node("a", "cpu=4").labels("zone=1 pool=ours"), node("b", "cpu=4").labels("zone=1")];
    let mut world = world(nodes.into_iter().chain([db.clone()]));
    world.policy.max_remote_victims = 1;
    assert_eq!(broken(world.check_plan(&[(&p, "a")], &[&db])), None);
    world.policy.pool = Some(json!({"matchLabels": {"pool": "ours"}}));
    assert_eq!(broken(world.check_plan(&[(&p, "a")], &[&db])), Some(FairVictim));
}

#[test]
fn no_room_is_reserved_and_no_partial_gang_evicted_outside_the_pool() {
    let large = pod("large", "cpu=4").with("metadata.annotations", json!({RESERVED: "a"}));
    let (running, waiting) = (pod("g0", "cpu=1").member("g", 2).on("a"), pod("g1", "cpu=9").member("g", 2));
    let check = |labels| {
        let mut world = world([node("a", "cpu=4").labels(labels), running.clone(), waiting.clone()]);
        world.policy.pool = Some(json!({"matchLabels": {"pool": "ours"}}));
        [world.check_wait(&large, false), world.check_partial_gang_eviction(&waiting, &[&running])]
            .map(broken)
    };
    assert_eq!(check("pool=ours"), [None, None]);
    assert_eq!(check("pool=theirs"), [Some(UsefulReservation), Some(WholeGang)]);
}

#[test]
fn a_pod_is_checked_under_its_own_profile() {
    let protect = |index: usize| {
        move |config: &mut Config| config.profiles[index].preemption.min_runtime = Duration::from_secs(600)
    };
    assert_eq!(audit(protect(0), Phase::Leading, &preemption("second")), None);
    assert_eq!(audit(protect(1), Phase::Leading, &preemption("second")), Some(FairVictim));
}

#[test]
fn a_message_about_a_delay_excuses_no_longer_wait_than_the_setting() {
    assert_eq!(audit(|_| (), Phase::Leading, &preemption("berth")), None);
    let shorter = |config: &mut Config| config.profiles[0].preemption.delay = Duration::from_secs(30);
    assert_eq!(audit(shorter, Phase::Leading, &preemption("berth")), Some(NoLostWakeUp));
}

#[test]
fn an_engine_that_ignores_its_hold_or_its_stop_is_noticed() {
    assert_eq!(audit(|_| (), Phase::Leading, &one_pod()), None);
    for phase in [Phase::Holding, Phase::Stopping] {
        assert_eq!(audit(|_| (), phase, &one_pod()), Some(Handover), "{phase:?}");
        assert_eq!(audit(|_| (), phase, &preemption("second")), Some(Handover), "{phase:?}");
    }
}
