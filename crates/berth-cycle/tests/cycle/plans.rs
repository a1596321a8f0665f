//! What the engine makes of a cycle: the choice of each wave, and whole plans.

use std::{collections::BTreeSet, time::Duration};

use berth_core::Config;
use berth_cycle::{
    Forecast, Record, Rules,
    plan::{self, Plan},
    pool::Pool,
    rules::Mode,
    wave::{Limits, Reason, Wave},
};
use berth_objects::{manifest::Input, raw};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::cloud::rules;

const START: &str = "2026-12-01T00:00:00Z";
const HOUR: Duration = Duration::from_secs(3600);

fn now() -> Timestamp {
    START.parse::<Timestamp>().unwrap() + HOUR
}

fn node(name: &str) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Node",
        "metadata": {"name": name, "uid": name, "labels": {"kubernetes.io/hostname": name}},
        "status": {
            "allocatable": {"cpu": "4", "memory": "8Gi", "pods": "20"},
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    })
}

fn pod(name: &str, cpus: u32, node: &str) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {
            "name": name, "namespace": "default", "labels": {"app": name},
            "ownerReferences": [{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": name, "controller": true}],
        },
        "spec": {"nodeName": node, "containers": [{"name": "main", "resources": {"requests": {"cpu": cpus}}}]},
        "status": {"phase": "Running", "startTime": START},
    })
}

fn with(mut object: Value, path: &str, value: Value) -> Value {
    raw::set(&mut object, path, value);
    object
}

fn member(name: &str, node: &str, min: &str) -> Value {
    let gang = json!({"gang.scheduling.koordinator.sh/name": "train", "gang.scheduling.koordinator.sh/min-available": min});
    with(with(pod(name, 1, node), "metadata.annotations", gang), "metadata.labels.app", json!("train"))
}

fn budget(app: &str, min_available: u32) -> Value {
    json!({
        "apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": app, "namespace": "default"},
        "spec": {"minAvailable": min_available, "selector": {"matchLabels": {"app": app}}},
    })
}

fn forecast(nodes: &[&str], objects: &[Value]) -> Forecast {
    let mut input = Input::default();
    let all = nodes.iter().map(|name| node(name)).chain(objects.iter().cloned());
    all.for_each(|object| input.add_object("test", object));
    let (forecast, problems) = Forecast::new(Config::default(), input, &rules(Mode::Replace, "", ""));
    assert!(problems.is_empty(), "{problems:?}");
    forecast
}

/// Of the old nodes a, b and c, beside a new one.
fn choose(size: usize, objects: &[Value], rules: &Rules, at: Timestamp) -> Wave {
    let candidates = ["a", "b", "c"].map(|name| (name.into(), true)).into();
    let limits =
        Limits { candidates, max_nodes: size, max_usable: size, started: now(), ..Limits::default() };
    let tainted =
        |name| with(node(name), "spec.taints", json!([{"key": "old", "effect": "PreferNoSchedule"}]));
    forecast(&["new"], &[&["a", "b", "c"].map(tainted), objects].concat()).choose(
        &limits,
        rules,
        &mut BTreeSet::new(),
        at,
    )
}

fn next(size: usize, objects: &[Value]) -> Vec<String> {
    choose(size, objects, &rules(Mode::Replace, "1", "0"), now()).nodes.into_keys().collect()
}

fn plan(objects: &[Value], rules: Rules) -> Plan {
    plan_for(&["a", "b", "c"].map(node), objects, rules)
}

fn plan_for(nodes: &[Value], objects: &[Value], rules: Rules) -> Plan {
    let pool =
        Pool::of(&nodes.iter().map(|node| serde_json::from_value(node.clone()).unwrap()).collect::<Vec<_>>());
    let record = Record::new("pool=a", rules.mode, &pool, now());
    plan::make(forecast(&[], &[nodes, objects].concat()), &pool, &record, &rules, now()).unwrap()
}

fn moves(plan: &Plan) -> Vec<String> {
    let all = plan.waves.iter().flat_map(|wave| &wave.moves);
    all.map(|it| format!("{} {}>{}", it.pod, it.from, it.to.as_deref().unwrap_or(""))).collect()
}

#[test]
fn the_cheapest_node_goes_first_and_one_that_a_budget_keeps_last() {
    let pods = [pod("large", 3, "a"), pod("small", 1, "b"), pod("medium", 2, "c")];
    assert_eq!(next(1, &pods), ["b"]);
    assert_eq!(next(1, &[&pods[..], &[budget("small", 1)]].concat()), ["c"]);
}

#[test]
fn a_node_whose_pod_has_nowhere_to_go_is_passed_over() {
    let pinned = with(pod("pinned", 1, "a"), "spec.nodeSelector", json!({"kubernetes.io/hostname": "a"}));
    let pods = [pinned, pod("other", 2, "b"), pod("third", 3, "c")];
    let wave = choose(1, &pods, &rules(Mode::Replace, "1", "0"), now());
    assert_eq!(wave.nodes.keys().collect::<Vec<_>>(), ["b"]);
    assert!(wave.obstacles[0].to_string().starts_with("a: pod default/pinned has nowhere to go: 0/4 nodes"));
}

#[test]
fn two_nodes_of_a_wave_do_not_count_on_the_same_room() {
    assert_eq!(next(2, &[pod("one", 4, "a"), pod("two", 4, "b"), pod("three", 4, "c")]), ["a"]);
}

#[test]
fn room_that_only_a_preemption_could_make_does_not_count() {
    let urgent = |name| with(pod(name, 4, name), "spec.priority", json!(10));
    assert!(next(1, &[urgent("a"), urgent("b"), urgent("c"), pod("batch", 4, "new")]).is_empty());
}

#[test]
fn a_fillers_room_counts_and_a_filler_needs_none() {
    let filler = |name: &str| with(pod(name, 4, name), "spec.priority", json!(-10));
    assert_eq!(next(1, &["a", "b", "c", "new"].map(filler)), ["a"]);
    let plan = plan(&[pod("web", 4, "a"), filler("b"), filler("c")], rules(Mode::Reimage, "", "1"));
    assert_eq!((plan.waves.len(), plan.blockers), (3, vec![]));
}

#[test]
fn a_gang_moves_in_one_wave_and_goes_whole_where_it_cannot() {
    let pods = |min| [member("train-0", "a", min), member("train-1", "c", min), pod("web", 3, "b")];
    assert_eq!(next(2, &pods("2")), ["a", "c"]);
    let along = |min| choose(1, &pods(min), &rules(Mode::Replace, "1", "0"), now()).nodes["a"].clone();
    assert_eq!(along("2").iter().map(|pod| &pod.name).collect::<Vec<_>>(), ["train-1"]);
    assert_eq!(along("1"), [], "it keeps its minimum");
}

#[test]
fn a_gang_is_evicted_once_or_the_plan_names_the_budget_for_that() {
    let job = json!([{"apiVersion": "batch/v1", "kind": "Job", "name": "train", "controller": true}]);
    let gang = ["a", "b", "c"].map(|node| {
        let large = pod("train", 4, node)["spec"].clone();
        with(
            with(member(&format!("train-{node}"), node, "3"), "spec", large),
            "metadata.ownerReferences",
            job.clone(),
        )
    });
    for (narrow, wide, flag) in [
        (rules(Mode::Replace, "1", "0"), rules(Mode::Replace, "3", "0"), "--max-surge 3"),
        (rules(Mode::Reimage, "", "2"), rules(Mode::Reimage, "", "3"), "--max-unavailable 3"),
    ] {
        let blockers = plan(&gang, narrow).blockers;
        assert!(blockers.len() == 1 && blockers[0].to_string().contains(flag), "{blockers:?}");
        let plan = plan(&gang, wide);
        assert_eq!((moves(&plan).len(), plan.is_blocked()), (3, false));
        assert!(plan.waves[0].moves.iter().all(|it| it.to.is_some()));
    }
}

#[test]
fn a_plan_drains_fewer_nodes_than_the_budget_allows_where_a_run_would() {
    let names = ["a", "b", "c", "d", "e", "f"];
    let plan =
        plan_for(&names.map(node), &names.map(|name| pod(name, 2, name)), rules(Mode::Replace, "0", "4"));
    assert_eq!((plan.waves[0].drained.len(), plan.blockers), (3, vec![]));
}

#[test]
fn a_node_that_is_not_to_be_disrupted_goes_last_and_is_waited_for() {
    let kept = with(node("a"), "metadata.annotations", json!({"karpenter.sh/do-not-disrupt": "true"}));
    let plan = plan_for(&[kept, node("b")], &[], rules(Mode::Replace, "1", "0"));
    assert_eq!(plan.waves.iter().map(|wave| wave.drained.concat()).collect::<Vec<_>>(), ["b", "a"]);
    assert!(
        plan.waits[0].to_string().starts_with("a: the node has the annotation karpenter.sh/do-not-disrupt")
    );
}

#[test]
fn data_in_memory_or_declared_safe_needs_no_flag() {
    let cache = |volume: Value, annotations: Value| {
        let pod = with(pod("cache", 1, "a"), "spec.volumes", json!([{"name": "tmp", "emptyDir": volume}]));
        plan(&[with(pod, "metadata.annotations", annotations)], rules(Mode::Replace, "1", "0")).is_blocked()
    };
    let safe = |key: &str, value: &str| json!({format!("cluster-autoscaler.kubernetes.io/{key}"): value});
    assert!(!cache(json!({"medium": "Memory"}), json!({})));
    assert!(!cache(json!({}), safe("safe-to-evict", "true")));
    assert!(!cache(json!({}), safe("safe-to-evict-local-volumes", "logs, tmp")));
    assert!(cache(json!({}), safe("safe-to-evict-local-volumes", "logs")));
}

#[test]
fn a_gang_is_not_broken_against_a_budget_that_lets_only_a_part_of_it_go() {
    let pods =
        [member("train-0", "a", "2"), member("train-1", "c", "2"), pod("web", 3, "b"), budget("train", 1)];
    assert_eq!(next(2, &pods), ["b"]);
}

#[test]
fn protected_pods_are_waited_for_until_their_time_or_the_limit() {
    let marked =
        |name, key: &str, value| with(pod(name, 1, name), "metadata.annotations", json!({key: value}));
    let pods = [
        marked("a", "karpenter.sh/do-not-disrupt", "true"),
        marked("b", "karpenter.sh/do-not-disrupt", "3h"),
        marked("c", "cluster-autoscaler.kubernetes.io/safe-to-evict", "false"),
    ];
    let rules = Rules { do_not_disrupt_timeout: 200 * HOUR, ..rules(Mode::Replace, "3", "0") };
    let free_after =
        |hours| choose(3, &pods, &rules, now() + hours * HOUR).nodes.into_keys().collect::<String>();
    assert_eq!([1, 2, 167, 200].map(free_after), ["", "b", "bc", "abc"]);
}

#[test]
fn with_a_surge_each_pod_moves_once_and_no_capacity_is_lost() {
    let plan =
        plan(&[pod("one", 1, "a"), pod("two", 2, "b"), pod("three", 3, "c")], rules(Mode::Replace, "1", "0"));
    assert_eq!(moves(&plan), ["default/one a>new#1", "default/two b>new#2", "default/three c>new#3"]);
    assert_eq!((plan.least_capacity, plan.extra_nodes, plan.is_blocked()), (plan.capacity_now, 1, false));
}

#[test]
fn a_reimage_costs_capacity_and_no_node() {
    let plan =
        plan(&[pod("one", 1, "a"), pod("two", 2, "b"), pod("three", 4, "c")], rules(Mode::Reimage, "", "1"));
    assert_eq!(moves(&plan)[0], "default/one a>b");
    assert_eq!(moves(&plan).iter().filter(|it| it.starts_with("default/one ")).count(), 2);
    assert_eq!((plan.least_capacity.nodes, plan.least_capacity.cpu_millis, plan.extra_nodes), (2, 8000, 0));
}

#[test]
fn a_plan_goes_on_past_each_blocker_and_names_it() {
    let objects = [
        with(pod("bare", 1, "a"), "metadata.ownerReferences", json!([])),
        with(pod("cache", 1, "a"), "spec.volumes", json!([{"name": "cache", "emptyDir": {}}])),
        with(pod("pinned", 1, "b"), "spec.nodeSelector", json!({"kubernetes.io/hostname": "b"})),
        pod("web", 1, "c"),
        budget("web", 1),
    ];
    let plan = plan(&objects, rules(Mode::Replace, "1", "0"));
    let reason = |pod: &str| {
        plan.blockers.iter().find(|it| it.pod == format!("default/{pod}")).unwrap().reason.clone()
    };
    assert_eq!([reason("bare"), reason("cache")], [Reason::Unmanaged, Reason::EmptyDir]);
    assert_eq!(reason("web"), Reason::Budget { budgets: vec!["default/web".into()] });
    assert!(matches!(reason("pinned"), Reason::NowhereToGo { .. }));
    assert_eq!((plan.waves.len(), plan.blockers.len()), (3, 4));
}

#[test]
fn a_new_node_has_the_daemon_set_pods_of_an_old_one() {
    let owner = json!([{"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "agent", "controller": true}]);
    let agent =
        |node| with(pod(&format!("agent-{node}"), 2, node), "metadata.ownerReferences", owner.clone());
    let objects =
        [agent("a"), agent("b"), agent("c"), pod("one", 2, "a"), pod("two", 2, "b"), pod("three", 2, "c")];
    // The budgets allow two nodes, but beside its agent the new node has room for one pod.
    let plan = plan(&objects, rules(Mode::Replace, "1", "1"));
    assert_eq!(plan.waves[0].drained, ["a"]);
    assert_eq!((moves(&plan)[0].as_str(), plan.is_blocked()), ("default/one a>new#1", false));
}

#[test]
fn a_plan_passes_over_the_nodes_that_a_run_would() {
    let pinned = with(pod("pinned", 1, "a"), "spec.nodeSelector", json!({"kubernetes.io/hostname": "a"}));
    let pods = [pinned, pod("other", 2, "b"), pod("third", 3, "c")];
    let plan = plan(&pods, rules(Mode::Replace, "1", "0"));
    assert_eq!(plan.waves[0].drained, next(1, &pods));
    assert_eq!(plan.waves.iter().map(|wave| wave.drained.concat()).collect::<Vec<_>>(), ["b", "c", "a"]);
    assert_eq!(plan.blockers.iter().map(|it| &it.pod).collect::<Vec<_>>(), ["default/pinned"]);
}
