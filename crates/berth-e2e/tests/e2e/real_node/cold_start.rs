//! Measures what the gateway adds to a cold start. docs/reference/gateway.md has the method.

use std::time::Instant;

use futures::StreamExt;
use kube::runtime::watcher::Event;
use tokio::task::JoinHandle;

use super::{
    example::{Example, ask},
    node::is_ready,
};
use crate::harness::*;

tests![cold_starts_are_measured];

fn cold_starts_are_measured() {
    let Some(rounds) = setting("BERTH_TEST_COLD_STARTS").filter(|&rounds| rounds > 0) else {
        ignore("set BERTH_TEST_COLD_STARTS to a number of cold starts".into());
    };
    let example = Example::start();
    example.remove_fillers();

    let print = |name: &str, [answer, pod, before, after]: [f64; 4]| {
        let share = 100.0 * (before + after) / pod;
        println!("{name:>6} {answer:>9.1} {pod:>9.1} {before:>9.1} {after:>9.1} {share:>6.1}%");
    };
    println!("\n    ms    answer       pod  to scale from Ready  added");
    let mut sums = [0.0; 4];
    for round in 1..=rounds {
        let times = cold_start(&example);
        print(&round.to_string(), times);
        sums = std::array::from_fn(|column| sums[column] + times[column]);
        example.returns_to_zero();
    }
    print("mean", sums.map(|sum| sum / rounds as f64));
}

/// In milliseconds: request to answer, scale write to Ready, request to scale write, and Ready to answer.
fn cold_start(example: &Example) -> [f64; 4] {
    let api = &example.cluster.api;
    let scaled = first_sight(api, "apps/v1", "Deployment", |deployment| deployment["spec"]["replicas"] == 1);
    let ready = first_sight(api, "v1", "Pod", is_ready);

    let asked = Instant::now();
    ask(example.port);
    let answered = Instant::now();

    let [scaled, ready] = [scaled, ready].map(|sight| RUNTIME.block_on(sight).unwrap());
    let [scaled, ready, answered] = [scaled, ready, answered].map(|at| (at - asked).as_secs_f64() * 1e3);
    [answered, ready - scaled, scaled, answered - ready]
}

/// Starts a watch, which ends with the instant at which it first shows such an object.
pub fn first_sight(
    api: &Api,
    api_version: &'static str,
    kind: &'static str,
    is_it: fn(&Object) -> bool,
) -> JoinHandle<Instant> {
    let mut events = watch(api, api_version, kind);
    while !matches!(RUNTIME.block_on(events.next()), Some(Event::InitDone)) {}
    RUNTIME.spawn(async move {
        let sight =
            events.any(|event| async move { matches!(event, Event::Apply(object) if is_it(&object)) });
        assert!(tokio::time::timeout(PATIENCE, sight).await.unwrap());
        Instant::now()
    })
}
