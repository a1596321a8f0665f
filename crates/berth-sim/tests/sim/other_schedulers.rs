//! Room that another scheduler's pods want too, and pods that a fence must not harm.

use std::collections::VecDeque;

use berth_check::requests::shortage;
use berth_core::{Config, EngineEvent};
use berth_objects::raw;
use berth_sim::cluster::Cluster;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::{
    auditor::{Audited, Phase},
    build::*,
    random::{Dice, seeds},
    relations::*,
    scenario::Scenario,
};

fn host(name: &str) -> Value {
    node(name, "cpu=4").labels(&format!("{HOST}={name}"))
}

/// Another scheduler's pending pod, created at this second.
fn theirs(requests: &str, created: i64) -> Value {
    pod("theirs", requests).foreign().created(created)
}

/// The pod as its scheduler leaves it after finding no node.
fn refused(pod: Value, message: &str) -> Value {
    let condition =
        json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message});
    pod.with("status.conditions", json!([condition]))
}

fn fences(cluster: &Scenario) -> usize {
    cluster.count(|note| matches!(note, EngineEvent::Fenced { up: true, .. }))
}

#[test]
fn an_uncontested_bind_is_sent_at_once_with_no_fence() {
    for other in [
        theirs("cpu=2", -9),
        theirs("cpu=5", -9),
        theirs("cpu=4", -9).gated(),
        theirs("cpu=4", -9).selects("a=b"),
    ] {
        assert_eq!(fences(Scenario::new([host("a"), other, pod("p", "cpu=2")]).expect("p=a")), 0);
    }
}

#[test]
fn room_is_contested_over_ports_and_anti_affinity_and_by_several_pods_together() {
    let port = || json!({"hostPort": 80});
    let second = theirs("cpu=2", -9).with("metadata.name", "second");
    for objects in [
        vec![theirs("", -9).listens(port()), pod("p", "").listens(port())],
        vec![theirs("", -9).labels("app=db"), pod("p", "").avoids(term(HOST, "app=db"))],
        vec![theirs("cpu=2", -9), second, pod("p", "cpu=1")],
    ] {
        Scenario::new([host("a")].into_iter().chain(objects)).wait(4).expect("p=waits");
    }
}

#[test]
fn room_is_left_to_a_pod_that_outranks_ours_or_has_waited_longer() {
    for other in [theirs("cpu=4", -9), theirs("cpu=4", 9).priority(1)] {
        let mut cluster = Scenario::new([host("a"), other, pod("p", "cpu=4")]);
        cluster.wait(4).edit("theirs", |it| it.on("a")).wait(20).expect("p=waits");
        assert_eq!(fences(&cluster), 0);
    }
}

#[test]
fn a_pod_that_goes_first_fences_the_node_and_awaits_the_other_schedulers_answer() {
    let mut cluster = Scenario::new([host("a"), theirs("cpu=4", 9), pod("p", "cpu=4")]);
    assert!(cluster.wait(8).expect("p=waits").is_fenced("a"));
    cluster.edit("theirs", |it| refused(it, "taint")).wait(1).expect("p=a");
    assert!(!cluster.wait(2).is_fenced("a"));
}

#[test]
fn a_bind_that_lands_behind_the_fence_sends_our_pod_elsewhere_with_no_error() {
    let pinned = theirs("cpu=4", 9).selects(&format!("{HOST}=a"));
    let mut cluster = Scenario::new([host("a"), host("b"), pinned, pod("p", "cpu=4")]);
    cluster.wait(7).expect("p=waits").edit("theirs", |it| it.on("a")).wait(1).expect("p=b");
    assert_eq!(cluster.count(|note| matches!(note, EngineEvent::Failed { .. })), 0);
}

#[test]
fn a_pod_of_an_absent_scheduler_delays_one_bind_by_ten_seconds_and_later_ones_by_one() {
    let mut cluster = Scenario::new([host("a"), theirs("cpu=4", -9), pod("p", "cpu=4")]);
    cluster.wait(9).expect("p=waits").wait(1).expect("p=a");
    cluster.wait(5).add(host("b")).add(pod("q", "cpu=4")).expect("q=waits").wait(1).expect("q=b");
}

#[test]
fn freed_room_is_left_for_a_moment_if_another_pod_waits_for_more_of_the_node() {
    let running = ["x", "y"].map(|name| pod(name, "cpu=2").on("a").grace(0));
    let mut cluster =
        Scenario::new([host("a"), theirs("cpu=4", -9), pod("p", "cpu=2")].into_iter().chain(running));
    cluster
        .delete("x")
        .expect("p=waits")
        .delete("y")
        .edit("theirs", |it| it.on("a"))
        .wait(20)
        .expect("p=waits");
}

#[test]
fn room_that_our_own_victim_frees_is_fenced_first_and_goes_to_the_preemptor() {
    let older = refused(theirs("cpu=4", -9).priority(10), "full");
    let mut cluster = Scenario::new([host("a"), pod("x", "cpu=4").on("a"), older]);
    assert!(cluster.add(pod("p", "cpu=4").priority(10)).expect("x=leaving").is_fenced("a"));
    cluster.wait(30).expect("p=a");
}

#[test]
fn room_that_comes_free_in_parts_is_fenced_before_anybody_else_wants_it() {
    let victims = [pod("x", "cpu=2").on("a").grace(1), pod("y", "cpu=2").on("a")];
    let mut cluster = Scenario::new([host("a"), pod("p", "cpu=4").priority(10)].into_iter().chain(victims));
    assert!(cluster.wait(29).is_fenced("a"));
}

#[test]
fn victims_with_no_grace_period_need_no_fence_after_a_start_up_hold() {
    let victims = ["x", "y"].map(|name| pod(name, "cpu=2").on("a").grace(0));
    let mut cluster = Scenario::new([host("a")].into_iter().chain(victims));
    cluster.0.enter(Phase::Holding);
    cluster.stage([pod("p", "cpu=4").priority(10)]).0.run_for(SignedDuration::from_secs(3));
    cluster.0.enter(Phase::Leading);
    assert_eq!(cluster.wait(1).expect("p=a").count(|event| matches!(event, EngineEvent::Fenced { .. })), 0);
}

#[test]
fn a_nominee_that_evicts_nobody_does_not_fence_out_an_older_pod() {
    let objects = [host("a"), pod("x", "cpu=4").on("a").leaving_at(30), pod("p", "cpu=4")];
    for (created, is_fenced) in [(-9, false), (9, true)] {
        let mut cluster = Scenario::new(objects.clone().into_iter().chain([theirs("cpu=4", created)]));
        assert_eq!(cluster.expect("p=nominated:a").is_fenced("a"), is_fenced);
    }
}

/// `p` has waited longer than `theirs`, which has taken the room all the same. `next` waits behind it.
fn overtaken() -> Scenario {
    let mut cluster = Scenario::new([host("a"), pod("x", "cpu=4").on("a").grace(0), pod("p", "cpu=4")]);
    cluster.wait(5).add(theirs("cpu=4", 5).grace(0)).add(theirs("cpu=4", 5).with("metadata.name", "next"));
    cluster.0.store.terminate("default/x");
    cluster.edit("theirs", |it| it.on("a"));
    cluster
}

#[test]
fn a_pod_that_was_overtaken_has_the_node_fenced_until_its_turn() {
    assert!(overtaken().wait(3600).is_fenced("a"));
    overtaken().wait(3600).delete("theirs").expect("p=a");
}

#[test]
fn a_reservation_keeps_other_schedulers_out_of_free_room_only_until_the_timeout() {
    let mut cluster = Scenario::new([host("a"), pod("service", "cpu=2").on("a"), pod("large", "cpu=4")]);
    assert!(!cluster.wait(600).is_fenced("a"));
    assert!(cluster.add(theirs("cpu=1", 600)).wait(119).is_fenced("a"));
    assert!(!cluster.wait(3).is_fenced("a"));
}

fn from_kueue(pod: Value) -> Value {
    pod.selects(&format!("{HOST}=a")).with("metadata.annotations", pairs("kueue.x-k8s.io/workload=job-1"))
}

#[test]
fn a_node_is_not_fenced_while_kueue_has_a_pod_pinned_to_it_that_would_fail() {
    let node = || [host("a"), pod("x", "cpu=4").on("a").foreign()];
    let urgent = || pod("p", "cpu=4").priority(10);
    assert_eq!(fences(Scenario::new(node()).add(from_kueue(urgent())).wait(30).expect("p=a")), 0);
    assert_eq!(
        fences(Scenario::new(node()).add(from_kueue(urgent()).tolerates(berth_core::model::FENCE_TAINT))),
        1
    );
    assert!(!Scenario::new(node()).add(urgent()).add(from_kueue(theirs("", 0))).wait(2).is_fenced("a"));
}

fn long_fence(more: impl IntoIterator<Item = Value>) -> Scenario {
    let objects = [host("a"), pod("x", "cpu=3").on("a").foreign().grace(600), pod("p", "cpu=3").priority(10)];
    let mut cluster = Scenario::new(objects.into_iter().chain(more));
    assert!(cluster.wait(60).is_fenced("a"));
    cluster
}

fn daemon_set(template: Value) -> Value {
    object("DaemonSet", "agent", json!({"spec": {"template": {"spec": template.foreign()["spec"]}}}))
}

fn agent(name: &str) -> Value {
    pod(name, "cpu=1").foreign().daemon().grace(0).priority(10).selects(&format!("{HOST}=a"))
}

#[test]
fn a_fence_opens_until_a_daemon_set_has_replaced_its_pod() {
    let mut cluster = long_fence([daemon_set(pod("", "")), agent("old").on("a")]);
    assert!(!cluster.delete("old").wait(2).is_fenced("a"));
    assert!(cluster.add(agent("new").on("a")).is_fenced("a"));
    assert!(!long_fence([]).add(agent("pending")).wait(2).is_fenced("a"));
}

#[test]
fn a_fence_opens_once_for_a_daemon_set_that_makes_no_pod_and_never_for_one_of_other_nodes() {
    let mut cluster = long_fence([]);
    assert!(!cluster.add(daemon_set(pod("", ""))).wait(9).is_fenced("a"));
    assert!(cluster.wait(1).is_fenced("a"));
    assert_eq!(fences(cluster.wait(300)), 2);
    assert!(long_fence([]).add(daemon_set(pod("", "").selects("a=b"))).wait(5).is_fenced("a"));
}

/// Stands in for kube-scheduler. It decides at once on what the API server has, and its writes land in order,
/// each up to 3 s after the one before.
#[derive(Default)]
struct Rival {
    /// The pod, its node or else the message for its condition, and when the write lands.
    writes: VecDeque<(Value, Result<String, String>, Timestamp)>,
}

impl Rival {
    fn act(&mut self, cluster: &mut Cluster, dice: &mut Dice) {
        let now = cluster.store.now();
        while let Some((pod, decision, _)) = self.writes.pop_front_if(|(.., due)| *due <= now) {
            cluster.store.apply(match decision {
                Ok(node) => pod.on(&node),
                Err(message) => refused(pod, &message),
            });
        }
        let [nodes, pods] = ["Node", "Pod"].map(|kind| cluster.store.scan(kind).collect::<Vec<_>>());
        for pod in pods.iter().filter(|pod| raw::is_pending(pod) && pod["spec"]["schedulerName"] != "berth") {
            let is_open = |node: &&Value| raw::items(&node["spec"]["taints"]).is_empty();
            let has_room = |node: &&Value| {
                let name = raw::name(node);
                let assumed =
                    self.writes.iter().filter(|(_, to, _)| to.as_deref() == Ok(name)).map(|(pod, ..)| pod);
                shortage(pod, node, &residents(&pods, name).chain(assumed).collect::<Vec<_>>(), |_| false)
                    .is_none()
            };
            let message = || format!("{:?}", nodes.iter().map(|node| is_open(&node)).collect::<Vec<_>>());
            let decision = nodes
                .iter()
                .filter(is_open)
                .find(has_room)
                .map(|node| raw::name(node).to_owned())
                .ok_or_else(message);
            let is_news = decision
                .as_ref()
                .err()
                .is_none_or(|it| raw::condition(pod, "PodScheduled")["message"] != **it);
            if is_news && self.writes.iter().all(|(other, ..)| raw::uid(other) != raw::uid(pod)) {
                let delay = SignedDuration::from_millis(dice.pick(&[0, 0, 0, 0, 250, 3000]));
                self.writes.push_back((
                    pod.clone(),
                    decision,
                    self.writes.back().map_or(now, |(.., due)| *due) + delay,
                ));
            }
        }
    }
}

fn residents<'a>(pods: &'a [Value], node: &'a str) -> impl Iterator<Item = &'a Value> {
    pods.iter().filter(move |pod| raw::node_name(pod) == Some(node) && !raw::is_finished(pod))
}

#[test]
fn two_schedulers_with_backlogs_book_no_room_twice_and_both_get_through() {
    for seed in seeds(40) {
        let (mut dice, mut rival) = (Dice::new(seed), Rival::default());
        let mut cluster = Cluster::new(Config::default(), at(0));
        ["a", "b"].into_iter().for_each(|name| cluster.store.apply(host(name)));
        for index in 0..10 {
            let pod = pod(&format!("p{index}"), dice.pick(&["cpu=1", "cpu=2", "cpu=4"]))
                .created(index - 10)
                .grace(dice.pick(&[0, 3]));
            cluster.store.apply(if dice.one_in(2) { pod.foreign() } else { pod });
        }
        for _ in 0..4 * 600 {
            cluster.settle();
            rival.act(&mut cluster, &mut dice);
            let pods: Vec<_> = cluster.store.scan("Pod").collect();
            for node in ["a", "b"].map(host) {
                let mut residents: Vec<_> = residents(&pods, raw::name(&node)).collect();
                let Some(last) = residents.pop() else { continue };
                assert_eq!(shortage(last, &node, &residents, |_| false), None, "BERTH_SEED={seed}");
                if dice.one_in(30) {
                    cluster.store.terminate(&raw::key(last));
                }
            }
            if pods.is_empty() {
                break;
            }
            cluster.store.advance_to(cluster.store.now() + SignedDuration::from_millis(250));
        }
        assert_eq!(cluster.store.scan("Pod").count(), 0, "BERTH_SEED={seed}");
    }
}
