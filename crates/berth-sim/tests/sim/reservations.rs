//! Reservations, and the pods that backfill them.

use berth_core::{Config, EngineEvent, config::Backfill};
use berth_objects::raw;
use serde_json::Value;

use crate::{build::*, queues::gpu_node, scenario::Scenario};

fn gpus(name: &str, count: u32) -> Value {
    pod(name, &format!("gpu={count}")).grace(0)
}

fn with_deadline(pod: Value, seconds: u32) -> Value {
    pod.with("spec.activeDeadlineSeconds", seconds)
}

/// `big` has reserved node `a`, and waits for the `blocker` there.
fn reserved(backfill: Backfill, blocker: Value) -> Scenario {
    let mut cluster =
        Scenario::tuned(|it| it.backfill = backfill, [gpu_node("a", 8), blocker.on("a"), gpus("big", 8)]);
    cluster.wait(600).expect_message("big", "Room on 1 node(s) is reserved for it");
    cluster
}

fn reserved_node<'a>(cluster: &'a Scenario, pod: &str) -> &'a str {
    raw::text(&raw::condition(cluster.pod(pod), "berth.dev/RoomReserved")["reason"])
}

#[test]
fn nothing_is_reserved_behind_a_service() {
    let service = gpus("chat", 1).controlled_by("ReplicaSet", "chat").on("a");
    Scenario::new([gpu_node("a", 8), service, gpus("big", 8)])
        .wait(700)
        .add(gpus("small", 1))
        .expect("small=a");
}

#[test]
fn a_reservation_moves_to_the_node_that_is_nearer_to_free() {
    let running = [gpus("x", 3).on("a"), gpus("y", 1).on("b"), gpus("z", 4).on("b")];
    let mut cluster =
        Scenario::new([gpu_node("a", 8), gpu_node("b", 8), gpus("big", 8)].into_iter().chain(running));
    assert_eq!(reserved_node(cluster.wait(600), "big"), "a");
    assert_eq!(reserved_node(cluster.delete("z").wait(300), "big"), "b");
}

#[test]
fn a_reservation_survives_a_change_of_leader() {
    let mut cluster = reserved(Backfill::Safe, gpus("x", 1));
    cluster.add(gpus("older", 1).created(-10)).expect_message("older", "room that is reserved");
    cluster.restart().expect("older=waits").delete("x").expect("big=a older=waits");
}

#[test]
fn an_idle_reservation_lapses_and_rests() {
    let mut cluster = reserved(Backfill::Safe, gpus("x", 1));
    cluster.add(gpus("small", 1)).wait(3599).expect("small=waits").wait(1).expect("small=a").wait(3590);
    assert_eq!(reserved_node(&cluster, "big"), "");
    assert_eq!(reserved_node(cluster.wait(10), "big"), "a");
}

#[test]
fn a_trickle_of_room_does_not_renew_a_reservation_for_ever() {
    let running = (0..15).map(|index| gpus(&format!("x{index}"), 1).on("a"));
    let mut cluster = Scenario::new([gpu_node("a", 16), gpus("big", 16)].into_iter().chain(running));
    cluster.wait(600).add(gpus("small", 1));
    for index in 0..14 {
        cluster.wait(3000).delete(&format!("x{index}"));
    }
    cluster.wait(1199).expect("small=waits").wait(1).expect("small=a");
}

#[test]
fn safe_backfill_takes_the_pods_that_cannot_delay_the_job() {
    let mut cluster = reserved(Backfill::Safe, with_deadline(gpus("x", 1), 2000));
    cluster.expect_message("big", &format!("deadlines free that by {}", at(2000)));
    cluster
        .add(gpus("endless", 1))
        .add(with_deadline(gpus("late", 1), 1401))
        .add(with_deadline(gpus("soon", 1), 1400));
    cluster.add(with_deadline(gpus("slow-to-stop", 1), 1400).grace(1)).add(gpus("filler", 1).priority(-1));
    cluster.expect("endless=waits late=waits soon=a slow-to-stop=waits filler=a");
    cluster.delete("soon").delete("x").expect("filler=gone big=a");
}

#[test]
fn a_deadline_is_of_no_use_while_the_start_is_unknown() {
    reserved(Backfill::Safe, gpus("x", 1)).add(with_deadline(gpus("p", 1), 1)).expect("p=waits");
}

#[test]
fn never_keeps_even_fillers_out() {
    reserved(Backfill::Never, gpus("x", 1)).add(gpus("filler", 1).priority(-1)).expect("filler=waits");
}

#[test]
fn a_guest_is_marked_and_is_evicted_only_once_that_starts_the_job() {
    let mut cluster = reserved(Backfill::Any, gpus("x", 1));
    cluster.add(gpus("guest", 4)).wait(7200).expect("guest=a big=waits");
    assert_eq!(
        raw::condition(cluster.pod("guest"), "berth.dev/Guest")["reason"],
        raw::uid(cluster.pod("big"))
    );
    cluster.restart().delete("x").expect("guest=gone big=a");
    assert!(cluster.first_eviction().contains("it was a guest"));
}

#[test]
fn a_guest_is_safe_from_other_jobs_once_its_host_has_gone() {
    let mut cluster = reserved(Backfill::Any, gpus("x", 1));
    cluster.add(gpus("guest", 4)).delete("big").add(gpus("next", 8)).wait(700).delete("x").wait(700);
    cluster.expect("guest=a next=waits");
}

#[test]
fn a_job_that_could_not_evict_a_guest_has_none() {
    let mut config = Config::default();
    config.profiles[0].backfill = Backfill::Any;
    Scenario::with_config(config, [gpu_node("a", 8), gpus("x", 1).on("a"), gpus("big", 8).never_preempts()])
        .wait(600)
        .add(gpus("p", 1))
        .expect("p=waits");
}

#[test]
fn a_gang_is_a_guest_as_a_whole() {
    let mut cluster = reserved(Backfill::Any, gpus("x", 1));
    cluster.add(gpu_node("b", 4)).stage(["p", "q"].map(|name| gpus(name, 4).member("g", 2))).wait(0);
    assert!(["p", "q"].iter().all(|name| raw::node_name(cluster.pod(name)).is_some()));
    cluster.delete("x").expect("big=a p=gone q=gone");
}

#[test]
fn a_new_reservation_does_not_have_the_others_decided_again() {
    let nodes = (0..80).flat_map(|index| {
        [gpu_node(&format!("n{index}"), 8), gpus(&format!("r{index}"), 1).on(&format!("n{index}"))]
    });
    let mut cluster = Scenario::unchecked(
        Config::default(),
        nodes.chain((0..8).map(|index| gpus(&format!("big{index}"), 8))),
    );
    let attempts =
        |cluster: &Scenario| cluster.count(|event| matches!(event, EngineEvent::Unschedulable { .. }));
    let before = attempts(cluster.wait(599));
    assert_eq!((attempts(cluster.wait(1)) - before, cluster.0.snapshot().reserved_nodes()), (8, 8));
}
