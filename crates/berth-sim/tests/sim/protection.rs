//! Budgets, marks and brakes: what spares a pod, or holds a preemptor back.

use std::time::Duration;

use berth_core::{EngineEvent, Write, config::Profile};
use serde_json::{Value, json};

use crate::{build::*, scenario::Scenario};

/// The nodes `a`, `b` and `c`, filled by the replicas `x` and `y`, and by `z` of a higher priority.
fn three_full_nodes(tune: impl FnOnce(&mut Profile)) -> Scenario {
    let replica = |name, node, started| pod(name, "cpu=4").on(node).labels("app=db").started(started);
    let pods = [replica("x", "a", -10), replica("y", "b", -20), pod("z", "cpu=4").on("c").priority(1)];
    Scenario::tuned(tune, ["a", "b", "c"].map(|name| node(name, "cpu=4")).into_iter().chain(pods))
}

fn strict(profile: &mut Profile) {
    profile.preemption.strict_budgets = true;
}

fn db(max_unavailable: i32) -> Value {
    budget("db", "app=db").with("spec.maxUnavailable", max_unavailable)
}

fn urgent(name: &str) -> Value {
    pod(name, "cpu=4").priority(10)
}

#[test]
fn a_burst_counts_its_own_evictions_before_the_budget_shows_them() {
    let mut cluster = three_full_nodes(|_| {});
    cluster.add(db(1)).stage([urgent("p"), urgent("q")]).decide().wait(0).expect("x=leaving y=b z=leaving");
}

#[test]
fn a_pod_in_disrupted_pods_costs_its_budget_nothing() {
    let spent = db(1).with("status.disruptedPods.y", at(0).to_string());
    three_full_nodes(|_| {}).add(spent).add(urgent("p")).expect("x=a y=leaving z=c");
}

#[test]
fn an_empty_selector_covers_the_namespace_and_an_absent_one_nothing() {
    let with = |selector| db(0).with("spec.selector", selector);
    three_full_nodes(strict).add(with(json!({}))).add(urgent("p")).expect("x=a y=b z=c p=waits");
    three_full_nodes(strict).add(with(Value::Null)).add(urgent("p")).expect("x=leaving");
}

#[test]
fn a_strict_budget_holds_a_pod_back_until_it_allows_an_eviction() {
    let mut cluster = three_full_nodes(strict);
    cluster.add(db(0)).add(urgent("p").priority(1)).expect("x=a y=b p=waits");
    cluster.expect_message("p", "disruption budget").add(db(1)).expect("x=leaving y=b");
}

#[test]
fn a_budget_that_tightens_after_the_plan_is_kept() {
    for tune in [strict, |_: &mut Profile| {}] {
        let mut cluster = three_full_nodes(tune);
        cluster.stage([urgent("p")]).decide().stage([db(0)]).wait(0).expect("x=a y=b z=leaving");
    }
}

#[test]
fn the_eviction_api_stops_an_eviction_that_a_budget_has_overtaken() {
    let mut cluster = three_full_nodes(strict);
    let (id, write) = cluster.stage([urgent("p")]).until(|write| matches!(write, Write::Evict(_)));
    let outcome = cluster.stage([db(0)]).0.land(&write);
    cluster.0.answer(id, &write, outcome);
    cluster.play(60, |_| false).expect("x=a y=b p=c");
}

#[test]
fn a_stuck_victim_is_counted_on_until_the_timeout() {
    let mut cluster = three_full_nodes(|it| it.preemption.stuck_victim_timeout = Duration::from_secs(50));
    cluster.hang("x").add(urgent("p")).wait(79).expect("x=leaving y=b p=nominated:a");
    cluster.wait(1).expect("y=leaving p=nominated:b");
}

#[test]
fn a_pod_is_no_victim_before_its_minimum_runtime() {
    let mut cluster = three_full_nodes(|it| it.preemption.min_runtime = Duration::from_secs(100));
    cluster.add(urgent("p")).wait(79).expect("x=a y=b p=waits").wait(1).expect("x=a y=leaving");
}

#[test]
fn the_delay_outlasts_a_restart_and_lets_a_new_node_come_first() {
    let delayed = || three_full_nodes(|it| it.preemption.delay = Duration::from_secs(90));
    delayed().add(urgent("p")).wait(50).restart().wait(39).expect("x=a p=waits").wait(1).expect("x=leaving");
    delayed().add(urgent("p")).wait(50).add(node("d", "cpu=4")).wait(100).expect("x=a p=d");
}

#[test]
fn evictions_keep_to_the_limit_for_a_minute() {
    let mut cluster = three_full_nodes(|it| it.preemption.max_evictions_per_minute = Some(2));
    cluster.add(urgent("p")).wait(10).add(urgent("q")).add(urgent("r")).wait(49);
    cluster.expect("p=a q=b r=waits z=c").wait(1).expect("z=leaving");
}

#[test]
fn a_plan_larger_than_the_limit_is_never_made() {
    let objects = [node("a", "cpu=4"), pod("x", "cpu=2").on("a"), pod("y", "cpu=2").on("a"), urgent("p")];
    let mut cluster = Scenario::tuned(|it| it.preemption.max_evictions_per_minute = Some(1), objects);
    cluster.wait(200).expect("x=a y=a p=waits");
}

#[test]
fn marks_against_preemption_count_only_where_the_profile_says_so() {
    let marks = [
        ("annotations", "volcano.sh/preemptable=false"),
        ("annotations", "yunikorn.apache.org/allow-preemption=false"),
        ("annotations", "godel.bytedance.com/can-be-preempted=false"),
        ("labels", "volcano.sh/preemptable=false"),
        ("labels", "kai.scheduler/preemptibility=non-preemptible"),
        ("labels", "quota.scheduling.koordinator.sh/preemptible=false"),
        ("labels", "scheduling.koordinator.sh/disable-preemptible=true"),
    ];
    for (map, mark) in marks {
        for (honored, states) in [(true, "x=a y=leaving"), (false, "x=leaving y=b")] {
            three_full_nodes(|it| it.preemption.honor_do_not_preempt = honored)
                .edit("x", |x| x.with(&format!("metadata.{map}"), pairs(mark)))
                .add(urgent("p"))
                .expect(states);
        }
    }
}

#[test]
fn a_pod_that_keeps_losing_its_room_pauses() {
    let mut cluster = Scenario::new([node("a", "cpu=4"), pod("x0", "cpu=4").on("a"), urgent("p")]);
    for thief in ["x1", "x2", "x3"] {
        cluster.0.store.advance_to(cluster.0.store.next_departure().unwrap());
        cluster.add(pod(thief, "cpu=4").on("a"));
    }
    assert_eq!(cluster.count(|note| matches!(note, EngineEvent::RoomLost { .. })), 3);
    cluster.expect_message("p", "paused").wait(599).expect("x3=a p=waits").wait(1).expect("x3=leaving");
}

#[test]
fn a_filler_evicts_nobody_and_asks_for_no_node() {
    let objects = [node("a", "cpu=4"), pod("x", "cpu=2").on("a").priority(-9), urgent("p").priority(-1)];
    let mut cluster = Scenario::new(objects);
    cluster.wait(700).add(pod("q", "cpu=2").priority(-5)).expect("x=a p=waits q=a");
    assert_eq!(berth_objects::raw::condition(cluster.pod("p"), "PodScheduled")["reason"], "WaitingForRoom");
}

#[test]
fn a_higher_pod_that_arrives_between_a_plan_and_its_evictions_holds_nobody_up() {
    let mut cluster = three_full_nodes(|_| {});
    cluster.edit("z", |z| z.priority(100)).stage([urgent("low")]).decide().expect("x=a y=b");
    cluster.stage([urgent("high").priority(20)]).decide().wait(0).expect("x=leaving y=leaving");
    cluster.wait(30).expect("high=a low=b");
}
