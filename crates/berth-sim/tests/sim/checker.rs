//! The checker accepts a clean example, and notices each way of breaking it.

use berth_check::{
    CheckResult, History,
    Invariant::{self, *},
    Policy, RESERVED, World, quantity, requests,
};
use jiff::SignedDuration;
use serde_json::{Value, json};

use crate::{build::*, relations::*};

fn world(node: Value, pods: &[&Value]) -> World {
    let pods = pods.iter().copied().cloned().map(Into::into).collect();
    World {
        objects: Vec::new(),
        nodes: vec![node.into()],
        pods,
        now: at(0),
        policy: Policy { stuck_after: SignedDuration::from_mins(5), ..Policy::default() },
    }
}

fn four_cpus(pods: &[&Value]) -> World {
    world(node("a", "cpu=4"), pods)
}

fn broken(result: CheckResult) -> Option<Invariant> {
    result.err().map(|violation| violation.invariant)
}

#[test]
fn quantities_are_exact() {
    for (text, millis) in [("1.5", 1500), (".5", 500), ("1n", 1), ("1e3", 1_000_000), ("1.5Ki", 1_536_000)] {
        assert_eq!(quantity::count("cpu", quantity::nanos(&json!(text)).unwrap()), millis, "{text}");
    }
    assert_eq!(quantity::nanos(&json!(0.25)), Some(250_000_000));
    assert_eq!(quantity::nanos(&json!("1E")), Some(10_i128.pow(27)));
    for text in ["", "1K", "1GB", "1e99", "1.2.3"] {
        assert_eq!(quantity::nanos(&json!(text)), None, "{text}");
    }
}

#[test]
fn requests_count_as_kubernetes_counts_them() {
    let cpu = |pod: Value| requests::effective(&pod)["cpu"];
    let base = || pod("p", "cpu=1");
    let init = |containers: &[Value]| base().with("spec.initContainers", containers);
    assert_eq!(cpu(init(&[container("i", "cpu=3"), sidecar("s", "cpu=1")])), 3000);
    assert_eq!(cpu(init(&[sidecar("s", "cpu=1"), container("i", "cpu=3")])), 4000);
    assert_eq!(cpu(init(&[sidecar("s", "cpu=2")])), 3000);
    let overhead = base().with("spec.overhead", pairs("cpu=100m"));
    assert_eq!(cpu(overhead.with("spec.resources.requests", pairs("cpu=2"))), 2100);

    let resized = |from| base().on("a").with("status.containerStatuses", json!([container("main", from)]));
    let infeasible = json!([{"type": "PodResizePending", "status": "True", "reason": "Infeasible"}]);
    assert_eq!(cpu(resized("cpu=2")), 2000);
    assert_eq!(cpu(resized("cpu=500m")), 1000);
    assert_eq!(cpu(resized("cpu=500m").with("status.conditions", infeasible)), 500);
}

#[test]
fn a_bind_must_meet_every_constraint() {
    let a = || node("a", "cpu=4").labels("zone=x cores=8");
    let p = || pod("p", "cpu=2");
    let claim = json!([{"name": "gpu"}]);
    let cases = [
        (a(), p(), None),
        (a(), pod("p", "cpu=2001m"), Some(BindFits)),
        (a(), pod("p", "gpu=1"), Some(BindFits)),
        (node("a", "cpu=4 pods=1"), p(), Some(BindFits)),
        (node("b", "cpu=4"), p(), Some(BindFits)),
        (a().cordoned(), p(), Some(BindFits)),
        (a().cordoned(), p().tolerates("node.kubernetes.io/unschedulable"), None),
        (a().taint("t", "NoExecute"), p().tolerates("other"), Some(BindFits)),
        (a().taint("t", "NoSchedule"), p().tolerates(""), None),
        (a().taint("t", "PreferNoSchedule"), p(), None),
        (a(), p().selects("zone=y"), Some(BindFits)),
        (a(), p().requires("zone", "NotIn", &["x"]), Some(BindFits)),
        (a(), p().requires("cores", "Gt", &["8"]), Some(BindFits)),
        (a(), p().requires("cores", "Lt", &["10"]), None),
        (a(), p().terms(json!([{}])), Some(BindFits)),
        (a(), p().gated(), Some(BindFits)),
        (a(), p().leaving_at(5), Some(BindFits)),
        (a(), p().on("b"), Some(NothingTwice)),
        (a(), p().with("spec.resourceClaims", claim), Some(BindFits)),
    ];
    let terminating = pod("old", "cpu=2").on("a").leaving_at(5);
    for (node, pod, expected) in cases {
        assert_eq!(broken(world(node, &[&terminating]).check_bind(&pod, "a")), expected, "{pod}");
    }
}

#[test]
fn nominated_room_yields_only_to_a_higher_priority() {
    let nominee = pod("nominee", "cpu=3").priority(5).nominated("a");
    let world = four_cpus(&[&nominee]);
    assert_eq!(broken(world.check_bind(&nominee, "a")), None);
    assert_eq!(broken(world.check_bind(&pod("p", "cpu=2").priority(6), "a")), None);
    assert_eq!(broken(world.check_bind(&pod("p", "cpu=2").priority(5), "a")), Some(NominationHolds));
}

#[test]
fn a_plan_must_be_fair_sufficient_and_minimal() {
    let (x, y) = (pod("x", "cpu=2").on("a"), pod("y", "cpu=2").on("a"));
    let needs = |cpu| pod("p", cpu).priority(5);
    let check = |pod: Value, x: &Value, victims: &[&Value]| {
        broken(four_cpus(&[x, &y]).check_plan(&[(&pod, "a")], victims))
    };
    assert_eq!(check(needs("cpu=2"), &x, &[&y]), None);
    assert_eq!(check(needs("cpu=3"), &x, &[&y]), Some(NeededVictim));
    assert_eq!(check(needs("cpu=2"), &x, &[&x, &y]), Some(NeededVictim));
    assert_eq!(check(needs("cpu=2").priority(0), &x, &[&y]), Some(FairVictim));
    assert_eq!(check(needs("cpu=2").never_preempts(), &x, &[&y]), Some(FairVictim));
    assert_eq!(check(needs("cpu=2"), &x, &[&x.clone().mirror()]), Some(FairVictim));

    let [soon, slow, stuck] = [60, 61, -300].map(|second| x.clone().leaving_at(second));
    assert_eq!(check(needs("cpu=2"), &soon, &[&y]), Some(NeededVictim));
    assert_eq!(check(needs("cpu=2"), &slow, &[&y]), None);
    assert_eq!(check(needs("cpu=2"), &slow, &[]), None);
    assert_eq!(check(needs("cpu=2"), &stuck, &[]), Some(NeededVictim));
    assert_eq!(check(needs("cpu=2"), &slow, &[&slow]), Some(NothingTwice));
    assert_eq!(check(needs("cpu=2").nominated("a"), &slow, &[&y]), Some(NothingTwice));

    let mut roomy = four_cpus(&[&x, &y]);
    roomy.nodes.push(node("b", "cpu=2").into());
    assert_eq!(broken(roomy.check_plan(&[(&needs("cpu=2"), "a")], &[&y])), Some(NeededVictim));
}

#[test]
fn a_pod_may_wait_only_for_a_reason() {
    let resident = pod("x", "cpu=3").on("a");
    let check = |pod: Value, preemption| broken(four_cpus(&[&resident, &pod]).check_wait(&pod, preemption));
    assert_eq!(check(pod("p", "cpu=2"), true), None);
    assert_eq!(check(pod("p", "cpu=1"), true), Some(NoLostWakeUp));
    assert_eq!(check(pod("p", "cpu=1").gated(), true), None);
    assert_eq!(check(pod("p", "cpu=2").priority(1), true), Some(NoLostWakeUp));
    assert_eq!(check(pod("p", "cpu=2").priority(1), false), None);
    assert_eq!(check(pod("p", "cpu=2").nominated("a"), true), Some(NoLostWakeUp));

    let claimant = pod("p", "cpu=1").with("spec.workloadRef.name", "g");
    let told = json!([{"type": "PodScheduled", "status": "False", "message": "no workloadRef yet"}]);
    assert_eq!(check(claimant.clone(), true), Some(UnsupportedWaits));
    assert_eq!(check(claimant.with("status.conditions", told), true), None);
}

#[test]
fn a_plan_keeps_to_strict_budgets_and_the_limit_on_remote_victims() {
    let ready = json!([{"type": "Ready", "status": "True"}]);
    let db = pod("db", "").on("b").labels("app=db").with("status.conditions", ready);
    let p = pod("p", "cpu=1").priority(5).avoids(term("zone", "app=db"));
    let check = |node_name, max_remote_victims, strict_budgets, desired: i32| {
        let mut world = four_cpus(&[&db]);
        world.nodes = ["a", "b"].map(|name| node(name, "cpu=4").labels("zone=x").into()).into();
        world.objects.push(budget("db", "app=db").with("status.desiredHealthy", desired).into());
        world.policy = Policy { max_remote_victims, strict_budgets, ..world.policy };
        broken(world.check_plan(&[(&p, node_name)], &[&db]))
    };
    assert_eq!(check("a", 1, true, 0), None);
    assert_eq!(check("a", 0, false, 0), Some(FairVictim));
    assert_eq!(check("a", 1, false, 1), Some(FairVictim));
    assert_eq!(check("b", 0, false, 1), None);
    assert_eq!(check("b", 0, true, 1), Some(FairVictim));
}

#[test]
fn reserved_room_is_kept_and_must_be_of_use() {
    let holder = |requests| pod("large", requests).with("metadata.annotations", json!({RESERVED: "a"}));
    let (large, huge, resident) = (holder("cpu=4"), holder("cpu=5"), pod("x", "cpu=1").on("a"));
    let world = four_cpus(&[&large, &resident]);
    assert_eq!(broken(world.check_bind(&pod("p", "cpu=1"), "a")), Some(NominationHolds));
    assert_eq!(broken(world.check_wait(&large, true)), None);
    assert_eq!(broken(world.check_wait(&huge, true)), Some(UsefulReservation));
}

#[test]
fn history_notices_moves_short_grace_and_churn() {
    let running = || pod("p", "cpu=1").on("a");
    let seen = || {
        let mut history = History::default();
        history.observe(&running()).unwrap();
        history
    };
    let marked =
        |kind, status| running().with("status.conditions", json!([{"type": kind, "status": status}]));
    let evicted = |grace: i64| {
        marked("DisruptionTarget", "True")
            .leaving_at(grace)
            .with("metadata.deletionGracePeriodSeconds", grace)
    };
    assert_eq!(broken(seen().observe(&evicted(30))), None);
    assert_eq!(broken(seen().observe(&evicted(29))), Some(FairVictim));
    assert_eq!(broken(seen().observe(&running().on("b"))), Some(NothingTwice));
    assert_eq!(broken(seen().observe(&marked("PodScheduled", "False"))), Some(NothingTwice));
    assert_eq!(broken(seen().check_unchanged(&running())), None);
    assert_eq!(broken(seen().check_unchanged(&evicted(30))), Some(FixedPoint));
}
