//! Every other test relies on the auditor, so these play a scheduler that breaks the rules.

use crate::harness::*;

tests![wrong_binds_are_noticed, unfair_evictions_are_noticed, a_needless_victim_is_noticed];

fn bind(cluster: &Cluster, pod: &Object, node: &str) {
    let binding = json!({"metadata": {"name": pod.name()}, "target": {"name": node}});
    cluster.api.call("POST", &(pod.path() + "/binding"), &binding);
}

fn nominate(cluster: &Cluster, pod: &Object, node: &str) {
    cluster.patch(&(pod.path() + "/status"), json!({"status": {"nominatedNodeName": node}}));
}

fn evict(cluster: &Cluster, name: &str, grace: u32) {
    let path = cluster.pod(name).path();
    eventually("the pod runs", || cluster.pod(name)["status"]["phase"] == "Running");
    let condition = json!({"type": "DisruptionTarget", "status": "True"});
    cluster.patch(&format!("{path}/status"), json!({"status": {"conditions": [condition]}}));
    cluster.api.call("DELETE", &path, &json!({"gracePeriodSeconds": grace}));
}

fn wrong_binds_are_noticed() {
    let cluster = Cluster::with([node("a", 2), node("b", 2).taint("gpu"), pod("batch", 2).on("a")]);
    for (name, node) in [("too-large", "a"), ("intolerant", "b")] {
        bind(&cluster, &cluster.create(pod(name, 1)), node);
    }
    // Neither undoes the fault, since each bind is judged by the moment at which it was stored.
    cluster.remove_pod("batch");
    cluster.patch("/api/v1/nodes/b", json!({"spec": {"taints": null}}));

    let faults = [
        "BindFits: default/too-large is bound to a, but needs 1000 cpu with 0 free",
        r#"BindFits: default/intolerant is bound to b, but does not tolerate "gpu""#,
    ];
    assert_eq!(cluster.take_faults(), faults);
}

fn unfair_evictions_are_noticed() {
    let victims = ["early", "hurried", "unwarned"];
    let cluster = Cluster::with(victims.map(|name| pod(name, 1).on("a").grace(30)));
    cluster.create(node("a", 3));
    evict(&cluster, "early", 30);
    nominate(&cluster, &cluster.create(urgent(3)), "a");
    evict(&cluster, "hurried", 5);
    cluster.api.call("DELETE", &cluster.pod("unwarned").path(), &json!({}));

    let faults = [
        "NeededVictim: default/early was evicted before any pod that outranks it was nominated",
        "FairVictim: default/hurried got 5s of its grace period",
        "FairVictim: default/unwarned was deleted without a DisruptionTarget condition",
    ];
    assert_eq!(cluster.take_faults(), faults);
    assert_eq!(cluster.victims(), victims);
}

fn a_needless_victim_is_noticed() {
    let cluster = Cluster::with([node("a", 3), pod("small", 1).on("a"), pod("large", 2).on("a")]);
    let urgent = cluster.create(urgent(2));
    nominate(&cluster, &urgent, "a");
    ["small", "large"].iter().for_each(|name| evict(&cluster, name, 1));
    eventually("both have gone", || cluster.pods().len() == 1);
    bind(&cluster, &urgent, "a");

    assert_eq!(cluster.take_faults(), ["NeededVictim: default/small could be spared by default/urgent"]);
}
