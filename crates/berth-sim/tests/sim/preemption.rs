//! Whom the engine evicts, and what it does while they leave.

use serde_json::Value;

use crate::{build::*, scenario::Scenario};

/// One node, filled by the pod `x`.
fn full_node() -> [Value; 2] {
    [node("a", "cpu=4"), pod("x", "cpu=4").on("a").grace(120)]
}

/// Two nodes, filled by `x` and `y`.
fn two_full_nodes() -> Scenario {
    Scenario::new(full_node().into_iter().chain([node("b", "cpu=4"), pod("y", "cpu=4").on("b").priority(1)]))
}

fn urgent() -> Value {
    pod("p", "cpu=4").priority(10)
}

#[test]
fn a_victim_gets_its_whole_grace_period_and_then_the_preemptor_runs() {
    let mut cluster = Scenario::new(full_node());
    cluster.add(urgent()).expect("x=leaving p=nominated:a");
    assert_eq!(
        berth_objects::raw::condition(cluster.pod("x"), "DisruptionTarget")["reason"],
        "PreemptionByScheduler"
    );
    cluster.wait(119).expect("x=leaving p=nominated:a").wait(1).expect("x=gone p=a");
}

#[test]
fn equals_mirror_pods_and_polite_pods_see_no_eviction() {
    Scenario::new(full_node()).add(urgent().priority(0)).expect("x=a p=waits");
    Scenario::new(full_node()).add(urgent().never_preempts()).expect("x=a p=waits");
    Scenario::new(full_node()).edit("x", Build::mirror).add(urgent()).expect("x=a p=waits");
}

#[test]
fn nobody_is_evicted_where_it_would_not_help() {
    Scenario::new(full_node()).add(urgent().selects("zone=x")).expect("x=a p=waits");
    Scenario::new(full_node()).add(pod("p", "cpu=5").priority(10)).expect("x=a p=waits");
}

#[test]
fn the_lowest_priority_is_evicted() {
    two_full_nodes().add(urgent()).expect("x=leaving y=b");
}

#[test]
fn a_budget_is_kept_if_it_can_be_and_broken_if_it_must_be() {
    let mut cluster = two_full_nodes();
    cluster.edit("x", |x| x.labels("app=db")).add(budget("db", "app=db").with("spec.minAvailable", 1));
    cluster.add(urgent()).expect("x=a y=leaving");
    cluster.add(pod("q", "cpu=4").priority(10)).expect("x=leaving q=nominated:a");
}

#[test]
fn there_is_no_second_eviction_while_victims_leave_or_after_a_restart() {
    let mut cluster = two_full_nodes();
    cluster
        .add(urgent())
        .wait(20)
        .add(node("c", "cpu=1"))
        .restart()
        .wait(20)
        .expect("x=leaving y=b p=nominated:a");
    cluster.wait(80).expect("y=b p=a");
}

#[test]
fn nominated_room_yields_only_to_a_higher_priority() {
    let mut cluster = Scenario::new([node("a", "cpu=4"), pod("x", "cpu=2").on("a")]);
    cluster.add(urgent()).add(pod("equal", "cpu=2").priority(10)).expect("equal=waits p=nominated:a");
    cluster.add(pod("higher", "cpu=2").priority(11)).expect("higher=a p=waits");
}

#[test]
fn a_nominee_takes_room_that_appears_elsewhere() {
    Scenario::new(full_node()).add(urgent()).add(node("b", "cpu=4")).expect("p=b");
}

#[test]
fn a_nomination_is_cleared_when_its_node_is_cordoned() {
    Scenario::new(full_node()).add(urgent()).add(node("a", "cpu=4").cordoned()).expect("p=waits");
}

#[test]
fn a_deleted_nominee_frees_its_room() {
    let mut cluster = Scenario::new([node("a", "cpu=4"), pod("x", "cpu=2").on("a")]);
    cluster.add(urgent()).add(pod("q", "cpu=2")).expect("q=waits").delete("p").expect("q=a");
}

#[test]
fn a_victim_that_never_goes_is_given_up_on() {
    two_full_nodes().hang("x").add(urgent()).wait(1200).expect("x=leaving y=gone p=b");
}

#[test]
fn with_preemption_off_priority_still_orders_the_queue() {
    let mut cluster = Scenario::tuned(|it| it.preemption.enabled = false, full_node());
    cluster.add(pod("older", "cpu=4")).wait(1).add(urgent()).expect("x=a p=waits");
    cluster.delete("x").wait(120).expect("p=a older=waits");
}

#[test]
fn no_nomination_rests_on_a_terminating_mirror_pod() {
    let mut cluster = Scenario::new(full_node());
    cluster.edit("x", Build::mirror).delete("x").add(urgent().nominated("a")).expect("p=waits");
}
