//! Disruption budgets, with the real disruption controller and the Eviction API.

use crate::harness::*;

tests![
    a_victim_without_a_budget_is_preferred,
    a_budget_gives_way_when_nothing_else_helps,
    a_strict_budget_is_waited_for,
    a_burst_does_not_overspend_a_strict_budget,
    the_server_guards_a_budget_that_berth_has_not_seen_tighten,
];

const STRICT: &[&str] = &["--disruption-budgets=strict"];
const BUDGET: &str = "/apis/policy/v1/namespaces/default/poddisruptionbudgets/quorum";

fn guarded(name: &str) -> Object {
    pod(name, 2).label("app", "quorum")
}

/// Full nodes, each with one pod of the budget, which is named after its node.
fn quorum(nodes: &[&str], min_available: u32, grace: u32) -> (Cluster, Process) {
    let cluster = Cluster::with(nodes.iter().flat_map(|n| [node(n, 2), guarded(n).on(n).grace(grace)]));
    let controllers = cluster.controllers("disruption");
    cluster.create(budget("quorum", min_available));
    eventually("the budget counts its pods", || {
        cluster.api.get(BUDGET)["status"]["currentHealthy"] == nodes.len()
    });
    (cluster, controllers)
}

/// Its priority is higher than the guarded pods', so only a budget speaks for choosing it.
fn add_unguarded_pod(cluster: &Cluster) {
    cluster.create(node("b", 2));
    cluster.create(pod("unguarded", 2).priority(50).on("b"));
}

fn a_victim_without_a_budget_is_preferred() {
    let (cluster, _controllers) = quorum(&["a"], 1, 1);
    add_unguarded_pod(&cluster);
    let _berth = cluster.berth(&[]);

    cluster.create(urgent(2));
    assert_eq!(cluster.bound("urgent"), "b");
    assert_eq!(cluster.victims(), ["unguarded"]);
}

fn a_budget_gives_way_when_nothing_else_helps() {
    let (cluster, _controllers) = quorum(&["a"], 1, 1);
    let berth = cluster.berth(&[]);

    cluster.create(urgent(2));
    assert_eq!(cluster.bound("urgent"), "a");
    assert_eq!(cluster.victims(), ["a"]);
    berth.reports("berth_budget_violations_total", &[], 1.0);
}

fn a_strict_budget_is_waited_for() {
    let (cluster, _controllers) = quorum(&["a"], 1, LONG);
    let berth = cluster.berth(STRICT);
    cluster.create(urgent(2));
    cluster.stays_pending("urgent");
    assert_eq!(cluster.pod("urgent").nominated_node(), None);
    assert!(cluster.victims().is_empty());

    cluster.create(node("b", 2).taint("closed"));
    cluster.create(guarded("replica").on("b"));
    let victim = cluster.terminating("a");
    assert_eq!(victim.condition("DisruptionTarget")["reason"], "EvictionByEvictionAPI");

    cluster.remove_pod("a");
    assert_eq!(cluster.bound("urgent"), "a");
    berth.reports("berth_budget_violations_total", &[], 0.0);
}

fn a_burst_does_not_overspend_a_strict_budget() {
    let (cluster, _controllers) = quorum(&["a", "b", "c", "d"], 2, LONG);
    for n in 0..4 {
        cluster.create(pod(&format!("urgent-{n}"), 2).priority(1000));
    }
    let (proxy, _berth) = cluster.berth_behind_a_proxy(STRICT);

    eventually("two pods are evicted", || cluster.victims().len() == 2);
    // The server would refuse a third, but berth should know better than to ask.
    consistently("no third is asked for", || proxy.requests("/eviction").len() == 2);
    assert_eq!(proxy.requests("DELETE"), [""; 0]);
    assert_eq!(cluster.pods().iter().filter(|pod| pod.nominated_node().is_some()).count(), 2);
}

fn the_server_guards_a_budget_that_berth_has_not_seen_tighten() {
    let (cluster, _controllers) = quorum(&["a"], 0, 1);
    add_unguarded_pod(&cluster);
    let (proxy, _berth) = cluster.berth_behind_a_proxy(STRICT);
    proxy.stall_watches("poddisruptionbudgets");
    cluster.patch(BUDGET, json!({"spec": {"minAvailable": 1}}));
    eventually("the budget is spent", || cluster.api.get(BUDGET)["status"]["disruptionsAllowed"] == 0);

    cluster.create(urgent(2));
    assert_eq!(cluster.bound("urgent"), "b");
    assert_eq!(cluster.victims(), ["unguarded"]);
    assert_eq!(proxy.requests("/pods/a/eviction").len(), 3);
}
