//! Gangs start whole, and stop whole.

use berth_check::{Invariant::WholeGang, Policy, World};
use berth_core::{EngineEvent, Write, protocol::EvictionReason};
use berth_sim::cluster::{Entry, validate};
use serde_json::{Value, json};

use crate::{build::*, relations::*, scenario::Scenario};

/// Each fills a node.
fn member(name: &str, min: usize) -> Value {
    pod(name, "cpu=4").member("g", min)
}

fn nodes(names: &str) -> Scenario {
    Scenario::new(names.split(' ').map(|name| node(name, "cpu=4")))
}

fn pod_group(api_version: &str, spec: &str, min: usize) -> Value {
    object("PodGroup", "g", json!({"apiVersion": api_version}).with(spec, min))
}

fn is_bind_of_g1(write: &Write) -> bool {
    matches!(write, Write::Bind { pod, .. } if pod.key.name == "g1")
}

#[test]
fn every_spelling_makes_a_gang() {
    let plugins = Some(pod_group("scheduling.x-k8s.io/v1alpha1", "spec.minMember", 2));
    let volcano = Some(pod_group("scheduling.volcano.sh/v1beta1", "spec.minMember", 2));
    let upstream = |version| Some(pod_group(version, "spec.schedulingPolicy.gang.minCount", 2));
    let (labels, notes) = ("metadata.labels", "metadata.annotations");
    let spellings = [
        ("spec.schedulingGroup", "podGroupName=g", upstream("scheduling.k8s.io/v1beta1")),
        ("spec.schedulingGroup", "podGroupName=g", upstream("scheduling.k8s.io/v1alpha2")),
        (
            labels,
            "pod-group.scheduling.sigs.k8s.io/name=g pod-group.scheduling.sigs.k8s.io/min-available=2",
            None,
        ),
        (notes, "gang.scheduling.koordinator.sh/name=g gang.scheduling.koordinator.sh/min-available=2", None),
        (notes, "gang.scheduling.koordinator.sh/name=g", plugins.clone()),
        (labels, "scheduling.x-k8s.io/pod-group=g", plugins.clone()),
        (labels, "pod-group.scheduling.sigs.k8s.io=g", plugins),
        (notes, "scheduling.k8s.io/group-name=g", volcano.clone()),
        (notes, "scheduling.volcano.sh/group-name=g", volcano),
        (notes, "scheduling.k8s.io/group-name=g scheduling.volcano.sh/group-min-member=2", None),
        (notes, "pod-group-name=g", Some(pod_group("scheduling.run.ai/v2alpha2", "spec.minMember", 2))),
    ];
    for (path, spelling, group) in spellings {
        let members = ["g0", "g1"].map(|name| pod(name, "cpu=4").with(path, pairs(spelling)));
        let mut cluster = nodes("a");
        cluster.stage(group).stage(members).wait(0).expect("g0=waits g1=waits");
        cluster.expect_message("g0", "1 of the 2 members").add(node("b", "cpu=4")).expect("g0=a g1=b");
    }
}

#[test]
fn a_pod_group_of_kueue_is_a_gang_unless_its_pods_start_in_turn() {
    let members = |more: &str| {
        let count = format!("kueue.x-k8s.io/pod-group-total-count=2 {more}");
        ["g0", "g1"]
            .map(|name| pod(name, "cpu=4").labels("kueue.x-k8s.io/pod-group-name=g").annotated(&count))
    };
    nodes("a").stage(members("")).wait(0).expect("g0=waits g1=waits");
    nodes("a").stage(members("kueue.x-k8s.io/pod-group-fast-admission=true")).wait(0).expect("g0=a g1=waits");
}

#[test]
fn a_gang_waits_for_its_own_kind_of_pod_group() {
    let mut cluster = nodes("a");
    cluster.add(pod("g0", "cpu=4").labels("scheduling.x-k8s.io/pod-group=g"));
    cluster.add(pod_group("scheduling.volcano.sh/v1beta1", "spec.minMember", 1));
    cluster.expect_message("g0", "PodGroup was not found");
    cluster.add(pod_group("scheduling.x-k8s.io/v1alpha1", "spec.minMember", 1)).expect("g0=a");
    assert!(validate(&pod_group("", "spec.minMember", 1)).unwrap_err().starts_with("apiVersion: "));
}

#[test]
fn members_above_the_minimum_are_placed_as_room_allows() {
    let mut cluster = nodes("a b c");
    cluster.stage(["g0", "g1", "g2", "g3"].map(|name| member(name, 2))).wait(0);
    cluster.expect("g0=a g1=b g2=c g3=waits").add(node("d", "cpu=4")).expect("g3=d");
}

#[test]
fn a_gang_evicts_only_if_free_room_and_victims_together_are_enough() {
    let mut cluster = nodes("a b");
    cluster.add(pod("x", "cpu=4").on("a")).stage(["g0", "g1", "g2"].map(|name| member(name, 3).priority(5)));
    cluster.wait(0).expect("x=a g0=waits").add(node("c", "cpu=4")).expect("x=leaving g0=nominated:b");
    cluster.wait(30).expect("g0=b g1=c g2=a");
}

#[test]
fn a_gang_keeps_the_pod_that_one_of_its_members_needs() {
    let mut cluster = Scenario::new([node("a", "cpu=6"), pod("friend", "cpu=2").on("a").labels("app=db")]);
    let g0 = member("g0", 2).priority(5).near(term(HOST, "app=db"));
    cluster.stage([g0, pod("g1", "cpu=2").member("g", 2).priority(5)]).wait(0).expect("friend=a g0=waits");
}

#[test]
fn a_victim_gang_loses_its_surplus_and_then_goes_whole() {
    let mut cluster = nodes("a b c");
    cluster.stage(["g0", "g1", "g2"].map(|name| member(name, 2))).wait(0);
    cluster.add(pod("p", "cpu=4").priority(5)).expect("g0=leaving g1=b g2=c");
    cluster.add(pod("q", "cpu=4").priority(5)).expect("g1=leaving g2=leaving");
}

#[test]
fn a_surplus_that_is_gone_before_the_eviction_is_not_taken() {
    let mut cluster = nodes("a b c");
    cluster.stage(["g0", "g1", "g2"].map(|name| member(name, 2))).wait(0);
    cluster.stage([pod("p", "cpu=4").priority(5)]).decide();
    cluster.stage([member("g2", 2).on("c").leaving_at(500)]).wait(0).expect("g0=a g1=b p=nominated:c");
}

#[test]
fn a_gang_is_completed_after_a_refused_bind() {
    let mut cluster = nodes("a b");
    cluster.stage([member("g0", 2), member("g1", 2)]).play(0, is_bind_of_g1).expect("g0=a g1=nominated:b");
    cluster.stage([pod("p", "cpu=4")]).wait(10).expect("g1=b p=waits");
}

#[test]
fn a_gang_whose_bind_is_always_refused_is_disbanded() {
    let mut cluster = nodes("a b");
    cluster.stage([member("g0", 2), member("g1", 2)]).play(299, is_bind_of_g1).expect("g0=a");
    cluster.play(100, is_bind_of_g1).expect("g0=gone g1=waits");
}

#[test]
fn a_restart_in_the_middle_completes_the_gang_or_disbands_it() {
    let half_started = || {
        let mut cluster = nodes("a b");
        cluster.stage([member("g0", 2), member("g1", 2)]).until(is_bind_of_g1);
        cluster
    };
    half_started().expect("g0=a g1=waits").restart().expect("g1=b");

    let mut cluster = half_started();
    cluster
        .stage([pod("x", "cpu=4").on("b")])
        .restart()
        .wait(299)
        .expect("g0=a")
        .wait(1)
        .expect("g0=leaving");
    assert_eq!(
        cluster.count(|note| matches!(note, EngineEvent::Evicted(eviction) if eviction.reason == EvictionReason::PartialGang)),
        1
    );
}

#[test]
fn a_run_to_the_end_waits_for_the_gang_timeout_and_no_longer() {
    let mut cluster = nodes("a");
    cluster.stage([member("g0", 2).on("a"), member("g1", 2)]).0.run_to_end();
    let left = cluster.0.log.iter().find(|(_, entry)| matches!(entry, Entry::Left(_)));
    assert_eq!(left.map(|(time, _)| *time), Some(at(330)));
}

#[test]
fn the_checker_notices_a_split_gang() {
    let pods = [member("g0", 2).on("a"), member("g1", 2).on("b"), pod("h0", "").member("h", 2)];
    let nodes = vec![node("a", "cpu=4"), node("b", "cpu=4")];
    let world = World {
        nodes: nodes.into_iter().map(Into::into).collect(),
        pods: pods.clone().map(Into::into).into(),
        objects: Vec::new(),
        now: at(0),
        policy: Policy::default(),
    };
    let ([g0, g1, h0], p) = (&pods, pod("p", "cpu=4").priority(5));
    assert_eq!(world.check_plan(&[(&p, "a")], &[g0, g1]), Ok(()));
    for verdict in [
        world.check_plan(&[(&p, "a")], &[g0]),
        world.check_start(&[h0]),
        world.check_partial_gang_eviction(g1, &[g0]),
    ] {
        assert_eq!(verdict.unwrap_err().invariant, WholeGang);
    }
}

#[test]
fn a_gang_that_stays_in_one_zone_finds_the_zone_that_holds_it() {
    let together =
        |name| pod(name, "cpu=4").member("g", 2).with("metadata.labels.app", "g").near(term("zone", "app=g"));
    let nodes = [
        node("a", "cpu=7").labels("zone=x"),
        node("b", "cpu=4").labels("zone=y"),
        node("c", "cpu=4").labels("zone=y"),
    ];
    let gang = || ["g0", "g1"].map(|name| together(name).priority(5));
    Scenario::new(nodes.clone().into_iter().chain(gang())).expect("g0=b g1=c");

    let mut full = Scenario::new(nodes.into_iter().chain([pod("x", "cpu=4").on("c")]).chain(gang()));
    full.expect("g0=nominated:b g1=nominated:c x=leaving").wait(30).expect("g0=b g1=c");
}

#[test]
fn a_plan_is_announced_once_though_a_member_counts_on_the_victim_of_a_later_one() {
    let running = |name, cpu, node, priority| pod(name, cpu).on(node).priority(priority);
    let cluster = [node("a", "cpu=8"), node("b", "cpu=8"), node("c", "cpu=4")];
    let residents = [
        running("whole", "cpu=8", "a", 5),
        running("half", "cpu=4", "b", 5),
        running("low", "cpu=4", "b", 0),
    ];
    let members = ["g0", "g1", "g2", "g3"].map(|name| member(name, 4).priority(10));
    let mut cluster = Scenario::new(cluster.into_iter().chain(residents).chain(members));
    cluster.expect("whole=leaving half=b low=leaving");
    assert_eq!(cluster.count(|note| matches!(note, EngineEvent::Preempting { .. })), 1);
}
