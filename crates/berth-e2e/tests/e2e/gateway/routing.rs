//! Which requests reach which pods.

use super::site::*;
use crate::harness::*;

tests![
    only_the_own_pods_of_annotated_deployments_are_served,
    a_host_stays_with_the_namespace_that_had_it_first
];

const HOSTS: &str = "berth.dev/hosts";

fn only_the_own_pods_of_annotated_deployments_are_served() {
    let site = Site::new();
    let cluster = &site.cluster;
    let served = json!({MIN_SCALE: "1"});
    let web = site.fixed("web", 1, json!({HOSTS: "shop.test, www.shop.example"}));
    cluster.create(site.deployment("plain", 1, json!({})));
    let revision = json!({
        "apiVersion": "serving.knative.dev/v1", "kind": "Revision", "name": "knative", "uid": "1", "controller": true,
    });
    cluster.create(site.deployment("knative", 1, served.clone()).meta("ownerReferences", json!([revision])));
    let mut templated = site.deployment("templated", 1, json!({}));
    templated.0["spec"]["template"]["metadata"]["annotations"] = served;
    cluster.create(templated);
    for (name, port) in [("named", "api".to_owned()), ("numbered", site.pods.port.to_string())] {
        let mut deployment = site.deployment(name, 1, json!({MIN_SCALE: "1", "berth.dev/port": port}));
        let template = &mut deployment.0["spec"]["template"];
        template["spec"]["containers"][0]["ports"] =
            json!([{"containerPort": free_port()}, {"name": "api", "containerPort": site.pods.port}]);
        // The Deployment's own annotation wins.
        template["metadata"]["annotations"] = json!({"berth.dev/port": "absent"});
        cluster.create(deployment);
    }

    // Only the UID of its owner tells this pod from a replica.
    let replica = site.running("web", 1).remove(0);
    let mut owners = replica["metadata"]["ownerReferences"].clone();
    owners[0]["uid"] = json!("another");
    let twin = pod("twin", 1).with("spec", replica["spec"].clone()).meta("ownerReferences", owners);
    cluster.create(twin.meta("labels", replica["metadata"]["labels"].clone()));
    site.running("web", 2);
    eventually("the twin is ready", || cluster.pod("twin").condition("Ready")["status"] == "True");
    let gateway = site.gateway(json!({}));

    let own =
        ["web.default", "web.default.svc", "web.default.svc.cluster.local", "web.default.svc.cluster.local."];
    for host in own.into_iter().chain(["Web.Default:8080", "shop.test", "WWW.shop.example:80"]) {
        assert_eq!(gateway.get(host, "/").pod(), replica.name(), "{host}");
    }
    for name in ["templated", "named", "numbered"] {
        assert_eq!(gateway.get(&format!("{name}.default"), "/").pod(), site.running(name, 1)[0].name());
    }
    let address = format!("{}:{}", replica.text("/status/podIP").unwrap(), site.pods.port);
    for host in ["plain.default", "knative.default", "web", "web.other", "web.default.example", "", &address]
    {
        assert_eq!(gateway.get(host, "/refused").status, 404, "{host}");
    }
    assert_eq!(gateway.connect().send(&format!("CONNECT {address}"), WEB, &[]).reply().status, 405);
    assert!(site.backends().arrivals("/refused").is_empty());

    // With the replica busy, an idle twin would be the better choice.
    let _busy = [(); 8].map(|()| gateway.begin(WEB, "/wait"));
    eventually("the replica has every request", || site.backends().load(replica.name()).now == 8);
    assert_eq!(site.backends().load("twin").peak, 0);

    site.annotate(&web, json!({MIN_SCALE: null, MAX_SCALE: null}));
    eventually("web is no longer served", || gateway.get(WEB, "/").status == 404);
    assert_eq!(gateway.get("shop.test", "/").status, 404);
}

fn a_host_stays_with_the_namespace_that_had_it_first() {
    let site = Site::new();
    let cluster = &site.cluster;
    cluster.create(namespace("example"));
    let rival = cluster.create(site.deployment("rival", 1, json!({MIN_SCALE: "1"})).within("example"));
    // Creation times are in whole seconds.
    std::thread::sleep(std::time::Duration::from_secs(1));
    let web = site.fixed("web", 1, json!({HOSTS: "shop.test,www.shop.example"}));
    let [owner, taker] = ["web", "rival"].map(|name| site.running(name, 1).remove(0));
    let gateway = site.gateway(json!({}));
    eventually("the host is served", || gateway.get("shop.test", "/").status == 200);
    eventually("the host is recorded", || {
        cluster
            .api
            .text("/api/v1/namespaces/berth-system/configmaps/berth-gateway-hosts")
            .1
            .contains("shop.test")
    });

    site.annotate(&rival, json!({HOSTS: "shop.test,free.example"}));
    assert!(cluster.event(&rival, "HostTaken").text("/note").unwrap().contains("shop.test"));
    let each_has_its_own = |gateway: &Gateway| {
        eventually("the free host is served", || gateway.get("free.example", "/").status == 200);
        assert_eq!(gateway.get("free.example", "/").pod(), taker.name());
        assert_eq!(gateway.get("shop.test", "/").pod(), owner.name());
    };
    each_has_its_own(&gateway);
    gateway.stop();
    let gateway = site.gateway(json!({}));
    each_has_its_own(&gateway);

    // Nor does a Deployment get the host whose name and namespace spell it.
    let namesake = cluster.create(site.deployment("www.shop", 1, json!({MIN_SCALE: "1"})).within("example"));
    cluster.event(&namesake, "HostTaken");
    assert_eq!(gateway.get("www.shop.example", "/").pod(), owner.name());
    site.annotate(&web, json!({HOSTS: null}));
    let heir = site.running("www.shop", 1).remove(0);
    eventually("a free host is given", || {
        gateway.get("www.shop.example", "/").header("x-pod") == Some(heir.name())
    });

    site.annotate(&rival, json!({HOSTS: "web.default,web.default.svc.cluster.local"}));
    cluster.event(&rival, "InvalidAnnotation");
    for host in [WEB, "web.default.svc.cluster.local"] {
        assert_eq!(gateway.get(host, "/").pod(), owner.name());
    }
}
