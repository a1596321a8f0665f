//! An instance with a node selector sees the whole cluster, and acts only on its own pool.

use berth_core::{
    Config, EngineEvent, Write,
    model::{LabelSelector, Requirement},
};
use berth_sim::cluster::Cluster;
use serde_json::Value;

use crate::{auditor::Audited, build::*, relations::*, scenario::Scenario};

fn ours(name: &str) -> Value {
    node(name, "cpu=4").labels("pool=ours zone=1")
}

fn theirs(name: &str) -> Value {
    node(name, "cpu=4").labels("pool=theirs zone=1")
}

fn pool(objects: impl IntoIterator<Item = Value>) -> Scenario {
    let node_selector = LabelSelector(vec![Requirement::equals(&"pool".into(), &"ours".into())]);
    let mut cluster = Scenario(Cluster::audited(Config { node_selector, ..Config::default() }, at(0)));
    cluster.stage(objects).wait(0);
    cluster
}

fn urgent() -> Value {
    pod("urgent", "cpu=4").priority(10)
}

#[test]
fn a_node_is_used_only_while_its_labels_match() {
    let mut cluster = pool([theirs("a"), pod("p", "cpu=1")]);
    cluster.expect_message("p", "1 node(s) didn't match the scheduler's node selector");
    cluster.add(ours("a")).expect("p=a");
    cluster.add(theirs("a")).add(pod("q", "cpu=1")).wait(60).expect("p=a q=waits");
}

#[test]
fn a_cheaper_victim_outside_the_pool_is_spared() {
    let (cheap, dear) = (pod("cheap", "cpu=4").on("a"), pod("dear", "cpu=4").on("b").priority(5));
    pool([theirs("a"), ours("b"), cheap, dear, urgent()]).wait(60).expect("cheap=a dear=gone urgent=b");
}

#[test]
fn a_pod_outside_the_pool_repels_and_is_no_remote_victim() {
    let rival = pod("rival", "cpu=1").labels("app=db").on("a");
    let mut cluster = pool([theirs("a"), ours("b"), rival, urgent().avoids(term("zone", "app=db"))]);
    cluster.wait(60).expect("rival=a urgent=waits");
    cluster.add(ours("a").cordoned()).wait(60).expect("rival=gone urgent=b");
}

#[test]
fn a_pod_outside_the_pool_attracts() {
    let db = pod("db", "cpu=1").labels("app=db").on("a");
    let web = pod("web", "cpu=1").near(term("zone", "app=db"));
    pool([theirs("a"), ours("b").label("zone", "2"), ours("c"), db, web]).expect("web=c");
}

#[test]
fn a_gang_that_straddles_pools_loses_only_what_it_can_spare() {
    for (min, outcome) in [(3, "g0=a g1=a g2=b urgent=waits"), (2, "g0=a g1=a g2=gone urgent=b")] {
        let members = [("g0", "a"), ("g1", "a"), ("g2", "b")]
            .map(|(name, node)| pod(name, "cpu=2").member("g", min).on(node));
        pool([theirs("a"), ours("b")]).stage(members).add(urgent()).wait(60).expect(outcome);
    }
}

#[test]
fn a_half_started_gang_is_disbanded_only_in_the_pool() {
    let member = |name| pod(name, "cpu=4").member("g", 3);
    let mut cluster =
        pool([theirs("a"), ours("b"), member("g0").on("a"), member("g1").on("b"), member("g2")]);
    cluster.wait(1000).expect("g0=a g1=gone g2=waits");
}

#[test]
fn an_old_nomination_outside_the_pool_is_dropped_and_nothing_is_fenced() {
    let leaving = pod("old", "cpu=4").foreign().on("a").leaving_at(30);
    let mut cluster = pool([theirs("a"), leaving, urgent().nominated("a")]);
    cluster.expect("urgent=waits").wait(60).expect("urgent=waits");
    assert_eq!(cluster.count(|note| matches!(note, EngineEvent::Fenced { .. })), 0);
}

#[test]
fn a_plan_is_given_up_and_its_fence_lifted_when_the_node_leaves_the_pool() {
    let mut cluster = pool([ours("a"), pod("batch", "cpu=4").foreign().on("a")]);
    let (id, fence) = cluster.stage([urgent()]).until(|write| matches!(write, Write::Fence { .. }));
    cluster.stage([theirs("a")]).decide();
    let outcome = cluster.0.land(&fence);
    cluster.0.answer(id, &fence, outcome);
    cluster.wait(60).expect("batch=a urgent=waits");
    assert_eq!(cluster.count(|note| matches!(note, EngineEvent::Fenced { up: false, .. })), 1);
}

#[test]
fn room_is_held_in_the_pool_though_a_node_outside_is_emptier() {
    let running = [pod("x", "cpu=1").on("a"), pod("y", "cpu=3").on("b")];
    let mut cluster = pool([theirs("a"), ours("b")]);
    cluster.stage(running).add(pod("large", "cpu=4")).wait(700);
    cluster.add(pod("small", "cpu=1")).expect("small=waits");
}

#[test]
fn spread_counts_other_pools_domains_unless_the_pod_selects_its_own() {
    let web = |name| {
        pod(name, "cpu=1").labels("app=web").push("spec.topologySpreadConstraints", spread("zone", "app=web"))
    };
    let mut cluster = pool([theirs("a").label("zone", "2"), ours("b"), web("w0"), web("w1")]);
    cluster.expect("w0=b w1=waits").add(web("w2").selects("pool=ours")).expect("w2=b");
    cluster.stage([web("w3").on("a"), web("w4").on("a")]).wait(60).expect("w1=b");
}

#[test]
fn a_pod_that_only_the_pool_keeps_waiting_is_told_that_no_autoscaler_will_help() {
    let mut cluster = pool([theirs("a"), ours("b"), pod("x", "cpu=4").on("b"), pod("p", "cpu=4")]);
    cluster.expect_message("p", "outside berth's pool: give it a nodeSelector for the pool's labels");
    assert!(!cluster.add(pod("q", "cpu=4").selects("pool=ours")).pod("q").to_string().contains("autoscaler"));
}
