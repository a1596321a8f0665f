//! A running Deployment comes to no harm by joining the gateway, or by leaving it.

use super::site::*;
use crate::harness::*;

tests![a_deployment_keeps_its_replicas_while_its_traffic_goes_round_the_gateway];

fn a_deployment_keeps_its_replicas_while_its_traffic_goes_round_the_gateway() {
    let site = Site::new();
    let cluster = &site.cluster;
    let [unused, bypassed, moved, misspelt] = ["unused", "bypassed", "moved", "misspelt"]
        .map(|name| cluster.create(site.deployment(name, 2, json!({}))));
    let service = json!({"selector": {"app": "bypassed"}, "ports": [{"port": 80}]});
    cluster.create(Object::new("v1", "Service", "direct").within("default").with("spec", service));
    let gateway = site.gateway(shortest_windows());
    for deployment in [&unused, &bypassed, &moved] {
        site.annotate(deployment, json!({MAX_SCALE: "4"}));
    }
    site.annotate(&misspelt, json!({"autoscaling.knative.dev/mi-scale": "2"}));
    for name in ["bypassed", "moved", "misspelt"] {
        gateway.reports(name, "ready_replicas", 2);
        assert_eq!(gateway.get(&format!("{name}.default"), "/").status, 200);
    }

    eventually("the one whose traffic has moved is at zero", || site.replicas(&moved) == 0);
    let note = |deployment, reason| cluster.event(deployment, reason).text("/note").unwrap().to_owned();
    assert!(note(&unused, "TrafficElsewhere").starts_with("no request has come through the gateway"));
    assert!(note(&bypassed, "TrafficElsewhere").starts_with("the Service direct"));
    assert!(note(&misspelt, "InvalidAnnotation").contains(&format!("the nearest is {MIN_SCALE}")));
    consistently("the others stay", || [&unused, &bypassed, &misspelt].map(|it| site.replicas(it)) == [2; 3]);

    // Another gateway knows which have had requests, and how many replicas they had.
    gateway.stop();
    let gateway = site.gateway(shortest_windows());
    site.annotate(&bypassed, json!({MIN_SCALE: "0"}));
    site.annotate(&moved, json!({MAX_SCALE: null}));
    eventually("both follow their annotations", || [&bypassed, &moved].map(|it| site.replicas(it)) == [0, 2]);

    gateway.stop();
    site.uninstall();
    assert_eq!(site.replicas(&bypassed), 2);
}
