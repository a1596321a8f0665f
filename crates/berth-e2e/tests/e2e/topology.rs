//! Placement that depends on other pods, and on objects that only controllers and users' edits bring.

use crate::harness::*;

tests![a_deployment_spreads_without_being_asked, a_namespace_label_wakes_a_pod];

fn a_deployment_spreads_without_being_asked() {
    // By free room alone, every replica would go to the large node.
    let nodes = [node("large", 64), node("small-1", 8), node("small-2", 8)];
    let cluster = Cluster::with(nodes.map(|node| {
        let zone = node.name().to_owned();
        node.label("topology.kubernetes.io/zone", &zone)
    }));
    let _controllers = cluster.controllers("deployment,replicaset");
    cluster.create(deployment("web", 3, pod("template", 1)));
    eventually("the replicas exist", || cluster.pods().len() == 3);
    let _berth = cluster.berth(&[]);

    let mut nodes: Vec<_> = cluster.pods().iter().map(|pod| cluster.bound(pod.name())).collect();
    nodes.sort();
    assert_eq!(nodes, ["large", "small-1", "small-2"]);
}

fn a_namespace_label_wakes_a_pod() {
    let cache = pod("cache", 1).within("shop").label("app", "cache").on("b");
    let cluster = Cluster::with([node("a", 8), node("b", 8), namespace("shop"), cache]);
    let _berth = cluster.berth(&[]);
    let term = json!({"requiredDuringSchedulingIgnoredDuringExecution": [{
        "labelSelector": {"matchLabels": {"app": "cache"}},
        "namespaceSelector": {"matchLabels": {"team": "web"}},
        "topologyKey": "kubernetes.io/hostname",
    }]});
    let set_team =
        |team| cluster.patch("/api/v1/namespaces/shop", json!({"metadata": {"labels": {"team": team}}}));

    cluster.create(pod("friend", 1).spec("affinity", json!({"podAffinity": term})));
    assert!(cluster.unschedulable("friend").contains("2 node(s) didn't match pod affinity rules"));
    set_team("web");
    assert_eq!(cluster.bound("friend"), "b");

    let rival = pod("rival", 1).selects("kubernetes.io/hostname", "b");
    cluster.create(rival.spec("affinity", json!({"podAntiAffinity": term})));
    assert!(cluster.unschedulable("rival").contains("1 node(s) didn't match pod anti-affinity rules"));
    set_team("data");
    assert_eq!(cluster.bound("rival"), "b");
}
