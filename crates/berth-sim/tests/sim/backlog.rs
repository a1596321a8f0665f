//! With many pods waiting, a change leads to few attempts, and nobody who could run is left waiting.

use berth_core::{EngineEvent, Write};
use serde_json::Value;

use crate::{build::*, relations::*, scenario::Scenario};

const JOBS: usize = 60;

fn job(index: usize) -> Value {
    pod(&format!("j{index:02}"), "cpu=2")
}

/// Nodes `a` and `b` are full, and the jobs wait.
fn backlog() -> Scenario {
    let (a, b) = (node("a", "cpu=4"), node("b", "cpu=2"));
    let residents = [pod("x", "cpu=4").on("a").grace(0), pod("y", "cpu=2").on("b").grace(0)];
    Scenario::new([a, b].into_iter().chain(residents).chain((0..JOBS).map(job)))
}

fn failed_attempts(cluster: &mut Scenario, action: impl FnOnce(&mut Scenario) -> &mut Scenario) -> usize {
    let count = |cluster: &Scenario| cluster.count(|note| matches!(note, EngineEvent::Unschedulable { .. }));
    let before = count(cluster);
    count(action(cluster)) - before
}

#[test]
fn freed_room_wakes_only_the_pods_that_it_takes_to_fill_it() {
    let mut cluster = backlog();
    let finish = |x: Value| x.with("status.phase", "Succeeded");
    assert_eq!(failed_attempts(&mut cluster, |cluster| cluster.edit("x", finish)), 0);
    cluster.expect("j00=a j01=a j02=waits");
    assert_eq!(failed_attempts(&mut cluster, |cluster| cluster.add(node("c", "cpu=3"))), 0);
    cluster.expect("j02=c j03=waits");
}

#[test]
fn room_that_the_first_pod_cannot_use_is_passed_on() {
    let host = |name: &str, cpu| node(name, cpu).label(HOST, name);
    let picky = pod("picky", "cpu=0").on("a").avoids(term(HOST, "app=noisy"));
    let residents = [picky, pod("x", "cpu=2").on("a"), pod("y", "cpu=2").on("b")];
    let jobs = [job(0).labels("app=noisy"), job(1), job(2)];
    Scenario::new([host("a", "cpu=2"), host("b", "cpu=2")].into_iter().chain(residents).chain(jobs))
        .edit("x", |x| x.with("status.phase", "Succeeded"))
        .expect("j00=waits j01=a j02=waits");
}

#[test]
fn offered_room_goes_to_a_waiting_pod_before_a_lesser_newcomer() {
    backlog()
        .stage([node("c", "cpu=4"), pod("lesser", "cpu=2").priority(-1)])
        .wait(0)
        .expect("j00=c j01=c lesser=waits");
}

#[test]
fn a_flapping_node_wakes_a_few_and_the_rest_are_told_later() {
    let mut cluster = backlog();
    let tainted = node("b", "cpu=2").taint("unreachable", "NoSchedule");
    assert_eq!(failed_attempts(&mut cluster, |cluster| cluster.add(tainted)), 16);
    cluster.expect_message("j00", "untolerated taint").wait(300).expect_message("j59", "untolerated taint");
}

#[test]
fn every_pod_of_a_backlog_hears_of_room_on_a_node_that_was_tainted() {
    let tainted = node("a", "cpu=200").taint("unreachable", "NoSchedule");
    Scenario::new([tainted, pod("x", "cpu=200").on("a")].into_iter().chain((0..JOBS).map(job)))
        .add(node("a", "cpu=200"))
        .edit("x", |x| x.with("status.phase", "Succeeded"))
        .expect("j00=a j59=a");
}

#[test]
fn an_urgent_pod_is_decided_next_and_written_before_the_backlog_is_told() {
    let mut cluster = backlog();
    cluster.0.store.advance_to(at(300));
    assert!(cluster.0.step());
    cluster.stage([pod("urgent", "cpu=2").priority(10)]);
    while cluster.0.deliver() {}
    assert!(cluster.0.step());
    assert_eq!(cluster.count(|note| matches!(note, EngineEvent::Preempting { .. })), 1);
    let (_, first) = cluster.until(|_| true);
    assert!(matches!(first, Write::Status { pod, .. } if pod.key.name == "urgent"));
}

#[test]
fn a_refusal_is_not_passed_on_once_time_has_made_a_victim() {
    let objects = [node("a", "cpu=2"), pod("x", "cpu=2").on("a").started(0)];
    let patient =
        |it: &mut berth_core::Profile| it.preemption.min_runtime = std::time::Duration::from_secs(60);
    Scenario::tuned(patient, objects)
        .add(job(0).priority(1))
        .wait(59)
        .expect("x=a")
        .wait(1)
        .expect("x=leaving");
}

#[test]
fn offered_room_costs_a_gang_one_attempt() {
    let members = (0..JOBS).map(|index| job(index).member("g", JOBS));
    let mut cluster =
        Scenario::new([node("a", "cpu=4"), pod("x", "cpu=4").on("a")].into_iter().chain(members));
    let finish = |x: Value| x.with("status.phase", "Succeeded");
    assert_eq!(failed_attempts(&mut cluster, |cluster| cluster.edit("x", finish)), JOBS);
}
