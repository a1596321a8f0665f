//! Writes that wait for a place among the requests in flight are checked again when they are sent.

use berth_core::{EngineEvent, Outcome, Write};
use serde_json::Value;

use crate::{build::*, scenario::Scenario};

/// The engine has decided about these pods, and none of its binds or evictions has been sent.
fn decided(cluster: impl IntoIterator<Item = Value>, pods: impl IntoIterator<Item = Value>) -> Scenario {
    let mut cluster = Scenario::new(cluster);
    cluster.0.pause_writes(true);
    cluster.stage(pods).decide();
    cluster
}

/// `x` and `y` are the victims of `p`, whose nomination is stored.
fn planned() -> Scenario {
    let running = ["x", "y"].map(|name| pod(name, "cpu=2").on("a").labels("app=db"));
    let mut cluster = Scenario::new([node("a", "cpu=4")].into_iter().chain(running));
    let (id, nomination) =
        cluster.stage([pod("p", "cpu=4").priority(10)]).until(|write| matches!(write, Write::Status { .. }));
    cluster.0.pause_writes(true);
    let outcome = cluster.0.land(&nomination);
    cluster.0.answer(id, &nomination, outcome);
    cluster.decide();
    cluster
}

fn resume(cluster: &mut Scenario) -> &mut Scenario {
    cluster.decide().0.pause_writes(false);
    cluster.wait(0)
}

#[test]
fn a_late_bind_goes_elsewhere_if_its_node_has_changed() {
    let changes =
        [pod("other", "cpu=4").foreign().on("a"), node("a", "cpu=4").cordoned(), node("a", "cpu=1")];
    for change in changes {
        let mut cluster = decided([node("a", "cpu=4")], [pod("p", "cpu=4")]);
        resume(cluster.stage([change, node("b", "cpu=4")])).expect("p=b");
    }
}

#[test]
fn no_member_of_a_gang_is_bound_late_once_another_has_lost_its_node() {
    let members = ["p", "q"].map(|name| pod(name, "cpu=4").member("g", 2));
    let mut cluster = decided([node("a", "cpu=4"), node("b", "cpu=4")], members);
    cluster.0.store.remove("Node", "b");
    resume(&mut cluster).expect("p=waits q=waits");
}

#[test]
fn a_pod_whose_bind_is_unsent_makes_way_without_being_evicted() {
    let mut cluster = decided([node("a", "cpu=4")], [pod("p", "cpu=4")]);
    resume(cluster.stage([pod("urgent", "cpu=4").priority(10)])).expect("p=waits urgent=a");
}

#[test]
fn a_late_eviction_is_sent_only_if_its_plan_still_stands() {
    resume(planned().stage([node("unrelated", "cpu=1")])).expect("x=leaving y=leaving");
    resume(planned().stage([node("b", "cpu=4")])).expect("x=a y=a p=b");
    resume(planned().stage([node("a", "cpu=4").cordoned()])).expect("x=a y=a p=waits");
    resume(planned().stage([node("a", "cpu=6")])).expect("x=leaving y=a");
    let mut cluster = planned();
    cluster.0.store.terminate("default/p");
    resume(&mut cluster).expect("x=a y=a");
}

#[test]
fn an_eviction_whose_reply_is_lost_is_reported_once() {
    for watch_is_first in [true, false] {
        let mut cluster = Scenario::new([node("a", "cpu=4"), pod("x", "cpu=4").on("a")]);
        let (id, eviction) =
            cluster.stage([pod("p", "cpu=4").priority(10)]).until(|write| matches!(write, Write::Evict(_)));
        cluster.0.land(&eviction);
        if watch_is_first {
            cluster.decide();
        }
        cluster.0.answer(id, &eviction, Outcome::Unknown("timed out".into()));
        assert_eq!(cluster.wait(30).expect("p=a").count(|note| matches!(note, EngineEvent::Evicted(_))), 1);
    }
}
