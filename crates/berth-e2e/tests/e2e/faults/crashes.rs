//! `kill -9` between any two writes of a preemption or of a gang's start.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use super::{assert_contest_is_won, contested_cluster, is_write};
use crate::harness::*;

tests![
    a_preemption_survives_a_crash_at_each_write,
    a_gang_ends_whole_after_a_crash_at_each_write,
    a_gang_that_cannot_be_completed_is_evicted_after_its_timeout,
];

/// Runs berth until it tries one write more than these, and kills it. Returns that write, or `None`
/// if berth was done before.
fn crash_after(cluster: &Cluster, writes: usize, is_done: impl Fn() -> bool) -> Option<String> {
    let proxy = Proxy::to(&cluster.scheduler);
    let cut_off = Arc::new(AtomicBool::new(false));
    let (flag, mut seen) = (cut_off.clone(), 0);
    proxy.spoil(move |request| {
        seen += usize::from(is_write(request));
        flag.store(seen > writes, Ordering::Relaxed);
        (seen > writes && is_write(request)).then_some(Fault::Swallow)
    });
    let _berth = Berth::spawn(&proxy.kubeconfig, &[]);
    eventually("berth is cut off, or done", || cut_off.load(Ordering::Relaxed) || is_done());
    proxy.requests("").into_iter().filter(|request| is_write(request)).nth(writes)
}

/// Plays the scene once for each write, and checks what a new berth makes of it. To the API server, a
/// crash just after one write is the same as one just before the next. Returns the writes that were lost.
fn crash_at_each_write(
    scene: fn() -> Cluster,
    is_done: fn(&Cluster) -> bool,
    check: fn(&Cluster),
) -> Vec<String> {
    let play = |writes| {
        let cluster = scene();
        let lost = crash_after(&cluster, writes, || is_done(&cluster));
        report(&format!("crashed after {writes} writes, before {lost:?}"));
        let _berth = cluster.berth(&[]);
        check(&cluster);
        lost
    };
    (0..30).map_while(play).collect()
}

#[track_caller]
fn assert_among(lost: &[String], pattern: &str, times: usize) {
    assert!(lost.iter().filter(|write| write.contains(pattern)).count() >= times, "{pattern}: {lost:#?}");
}

fn a_preemption_survives_a_crash_at_each_write() {
    let scene = || {
        let cluster = contested_cluster();
        cluster.create(urgent(2));
        cluster
    };
    let is_done = |cluster: &Cluster| {
        cluster.pod("urgent").node_name().is_some()
            && cluster.api.get("/api/v1/nodes/a")["spec"]["taints"].is_null()
    };
    let lost = crash_at_each_write(scene, is_done, assert_contest_is_won);

    // Writes that are sent together come in any order, so not each of them is lost in every run.
    for write in ["/status", "PATCH /api/v1/nodes/a", "DELETE", "/urgent/binding"] {
        assert_among(&lost, write, 1);
    }
    assert!(
        lost.len() >= 8,
        "a nomination, a fence, two conditions, two deletions, a bind and a lift: {lost:#?}"
    );
}

const MEMBERS: [&str; 3] = ["m0", "m1", "m2"];

fn member(name: &str) -> Object {
    pod(name, 1).gang("train", MEMBERS.len()).priority(1000)
}

fn a_gang_ends_whole_after_a_crash_at_each_write() {
    let scene = || {
        let others =
            [node("a", 3), node("b", 3), pod("batch", 3).on("a"), pod("bystander", 3).priority(50).on("b")];
        Cluster::with(others.into_iter().chain(MEMBERS.map(member)))
    };
    let is_done = |cluster: &Cluster| MEMBERS.iter().all(|name| cluster.pod(name).node_name().is_some());
    let check = |cluster: &Cluster| {
        assert_eq!(MEMBERS.map(|name| cluster.bound(name)), ["a"; 3]);
        assert_eq!(cluster.victims(), ["batch"]);
    };
    let lost = crash_at_each_write(scene, is_done, check);

    assert_among(&lost, "/status", MEMBERS.len() + 1);
    assert_among(&lost, "DELETE", 1);
    assert_among(&lost, "/binding", MEMBERS.len());
}

fn a_gang_that_cannot_be_completed_is_evicted_after_its_timeout() {
    let cluster = Cluster::with(MEMBERS.map(member).into_iter().chain([node("a", 3)]));
    crash_after(&cluster, 2, || false);
    eventually("two members are bound", || super::bound_pods(&cluster) == 2);
    let started = cluster.pods().into_iter().filter(|pod| pod.node_name().is_some()).collect::<Vec<_>>();
    cluster.create(pod("squatter", 1).priority(2000).on("a"));

    let profile = json!({"schedulerName": "berth", "gangTimeout": "3s"});
    let configuration = json!({"apiVersion": "berth.dev/v1", "kind": "Configuration", "profiles": [profile]});
    let start = std::time::Instant::now();
    let _berth = Berth::spawn_configured(&cluster.scheduler, &configuration.to_string());
    eventually("the started members have gone", || cluster.pods().len() == 2);
    assert!(start.elapsed().as_secs() >= 3);
    assert_eq!(cluster.victims(), [started[0].name(), started[1].name()]);
    let event = cluster.event(&started[0], "Preempted");
    assert!(event.text("/note").unwrap().contains("fewer than its 3 members running for too long"));

    // Their replacements wait for room for all three.
    started.iter().for_each(|pod| _ = cluster.create(member(pod.name())));
    cluster.stays_pending(started[0].name());
    cluster.remove_pod("squatter");
    assert_eq!(MEMBERS.map(|name| cluster.bound(name)), ["a"; 3]);
}
