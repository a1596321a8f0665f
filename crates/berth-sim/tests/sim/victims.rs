//! What a victim loses, and how long it may take to go.

use std::time::Duration;

use berth_core::EngineEvent;
use serde_json::Value;

use crate::{build::*, scenario::Scenario};

const DAY: i64 = 24 * 3600;

fn contest(on_a: Value, on_b: Value) -> Scenario {
    let nodes = ["a", "b"].map(|name| node(name, "cpu=40"));
    Scenario::new(nodes.into_iter().chain([on_a.on("a"), on_b.on("b"), pod("p", "cpu=40").priority(5)]))
}

fn weeks() -> Value {
    pod("weeks", "cpu=32").started(-20 * DAY)
}

fn day() -> Value {
    pod("day", "cpu=33").started(-DAY - 3600)
}

#[test]
fn work_counts_however_old_it_is() {
    contest(weeks(), day()).expect("weeks=a day=leaving");
}

#[test]
fn only_the_work_since_a_checkpoint_counts() {
    let saved = |pod: Value, second| pod.annotated(&format!("berth.dev/checkpointed-at={}", at(second)));
    contest(saved(weeks(), -600), day()).expect("weeks=leaving day=b");
    // A checkpoint from before the pod's start is that of its predecessor.
    contest(weeks(), saved(day(), -90 * DAY)).expect("weeks=a day=leaving");
}

#[test]
fn a_checkpoint_that_is_no_time_saves_nothing_and_is_named() {
    let cluster = contest(weeks(), day().annotated("berth.dev/checkpointed-at=noon"));
    let names_it =
        |event: &EngineEvent| matches!(event, EngineEvent::Evicted(it) if it.why.contains("checkpointed-at"));
    assert_eq!(cluster.count(names_it), 1);
}

#[test]
fn a_cap_shortens_a_long_grace_period_and_lengthens_none() {
    let capped = |grace| {
        let objects =
            [node("a", "cpu=4"), pod("x", "cpu=4").on("a").grace(grace), pod("p", "cpu=4").priority(5)];
        Scenario::tuned(
            |profile| profile.preemption.max_grace_period = Some(Duration::from_secs(60)),
            objects,
        )
    };
    capped(DAY).wait(59).expect("x=leaving").wait(1).expect("x=gone p=a");
    capped(5).wait(5).expect("x=gone p=a");
}

#[test]
fn a_pod_that_is_a_day_past_its_grace_period_never_frees_its_room() {
    let stuck = pod("x", "cpu=4").on("a").leaving_at(-DAY);
    Scenario::new([node("a", "cpu=4"), stuck, pod("p", "cpu=4")]).wait(600).expect("x=leaving p=waits");
}
