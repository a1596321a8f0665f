//! The shadow, fed with what another scheduler does.

use berth_core::{
    Change, Config, Time,
    model::Kind,
    shadow::{Finding, Loss, Shadow},
};
use berth_objects::{decode, raw};
use berth_sim::admit;
use serde_json::{Value, json};

use crate::build::*;

struct Watcher(Shadow);

impl Watcher {
    fn of(objects: impl IntoIterator<Item = Value>) -> Self {
        let mut watcher = Self(Shadow::new(Config::default()));
        objects.into_iter().for_each(|object| _ = watcher.sees(object));
        watcher
    }

    /// The findings that follow, in short.
    fn sees(&mut self, mut object: Value) -> Vec<String> {
        admit::apply_defaults(&mut object);
        let kind = if raw::kind(&object) == "Pod" { Kind::Pod } else { Kind::Node };
        let now = Time::from_millis(at(0).as_millisecond());
        self.0.handle_change(Change::Applied(decode::object(kind, &object.to_string()).unwrap()), now);
        while self.0.step(now) {}
        std::iter::from_fn(|| self.0.poll_finding()).map(brief).collect()
    }
}

fn brief(finding: Finding) -> String {
    let names = |victims: Vec<Loss>| victims.iter().map(|it| it.pod.key.name.to_string()).collect::<String>();
    match finding {
        Finding::WouldBind { node, .. } => format!("bind {node}"),
        Finding::WouldWait { .. } => "wait".into(),
        Finding::WouldPreempt { victims, .. } => format!("preempt {}", names(victims)),
        Finding::Preempted { victim, agreed } => format!("really {} agreed={agreed}", victim.pod.key.name),
        Finding::Bound { node, berth_node, berth_victims, real_victims, .. } => {
            let berth_node = berth_node.unwrap_or_default();
            format!("real {node}[{}] berth {berth_node}[{}]", names(real_victims), names(berth_victims))
        }
    }
}

#[test]
fn the_pods_of_a_burst_do_not_share_room() {
    let mut shadow = Watcher::of([node("a", "cpu=1"), node("b", "cpu=1")]);
    let findings = ["p", "q", "r"].map(|name| shadow.sees(pod(name, "cpu=1").foreign()));
    assert_eq!(findings, [["bind a"], ["bind b"], ["wait"]]);
    // The same reason is not told again.
    assert_eq!(shadow.sees(pod("r", "cpu=1").foreign().with("metadata.resourceVersion", "2")), [""; 0]);
    assert_eq!(shadow.sees(pod("p", "cpu=1").foreign().on("b"))[0], "real b[] berth a[]");
}

#[test]
fn the_pods_of_a_burst_do_not_share_victims() {
    let (x, y) = (pod("x", "cpu=1").on("a"), pod("y", "cpu=1").on("b").priority(1));
    let mut shadow = Watcher::of([node("a", "cpu=1"), node("b", "cpu=1"), x, y]);
    let findings = ["p", "q"].map(|name| shadow.sees(pod(name, "cpu=1").foreign().priority(10)));
    assert_eq!(findings, [["preempt x"], ["preempt y"]]);
}

#[test]
fn a_victim_that_was_really_spared_can_be_chosen_again() {
    let (x, y) = (pod("x", "cpu=1").on("a"), pod("y", "cpu=1").on("b").priority(1));
    let urgent = |name| pod(name, "cpu=1").foreign().priority(10);
    let mut shadow = Watcher::of([node("a", "cpu=1"), node("b", "cpu=1"), x, y.clone(), urgent("p")]);
    let mark = json!([{"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}]);

    assert_eq!(shadow.sees(y.with("status.conditions", mark)), ["really y agreed=false"]);
    assert_eq!(shadow.sees(urgent("p").on("b")), ["real b[y] berth a[x]"]);
    assert_eq!(shadow.sees(urgent("q")), ["preempt x"]);
}

#[test]
fn a_decision_that_follows_the_real_eviction_is_not_compared() {
    let mark = json!([{"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}]);
    let (x, y) = (pod("x", "cpu=1").on("a"), pod("y", "cpu=1").on("b").priority(1));
    let urgent = pod("p", "cpu=1").foreign().priority(10);
    for (urgent, expected) in
        [(urgent.clone(), "real b[y] berth a[x]"), (urgent.never_preempts(), "real b[y] berth []")]
    {
        let mut shadow =
            Watcher::of([node("a", "cpu=1"), node("b", "cpu=1"), x.clone(), y.clone(), urgent.clone()]);
        let evicted = y.clone().with("status.conditions", mark.clone());
        shadow.sees(evicted.clone());
        assert_eq!(shadow.sees(evicted.with("status.phase", "Failed")), [""; 0]);
        assert_eq!(shadow.sees(urgent.on("b")), [expected]);
    }
}
