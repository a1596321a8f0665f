//! Replicas that come and go under requests.

use std::time::{Duration, Instant};

use serde_json::Value;

use super::{client::Crowd, site::*};
use crate::harness::*;

tests![
    a_burst_at_zero_is_answered_and_the_pods_go_again,
    load_adds_replicas_and_the_idle_ones_go_first,
    a_rollout_and_a_deleted_replica_drop_no_request,
    a_restart_shrinks_nothing,
    a_refused_watch_is_resumed_with_no_list_after_the_pause_that_was_asked_for,
    a_deployment_that_cannot_be_scaled_is_reported_and_affects_no_other,
];

const TARGET: &str = "autoscaling.knative.dev/target";

/// One replica for each request, up to three.
fn one_each() -> Value {
    json!({HARD_LIMIT: "1", MAX_SCALE: "3", "autoscaling.knative.dev/targetUtilizationPercentage": "100"})
}

fn a_burst_at_zero_is_answered_and_the_pods_go_again() {
    let site = Site::new();
    let annotations = json!({MAX_SCALE: "2", HARD_LIMIT: "4", "autoscaling.knative.dev/initial-scale": "0"});
    let web = site.cluster.create(site.deployment("web", 0, annotations));
    let gateway = site.gateway(shortest_windows());
    gateway.reports("web", "desired_replicas", 0);
    assert_eq!(site.replicas(&web), 0);

    let mut burst = [(); 50].map(|()| gateway.begin(WEB, "/work"));
    burst.iter_mut().for_each(|client| assert_eq!(client.reply().body, "done"));
    gateway.reports("web", "requests_total", 50);
    gateway.reports("web", "cold_start_seconds_count", 1);

    eventually("web is back at zero", || site.replicas(&web) == 0);
    // The last pod may still be on its way out.
    assert_eq!(gateway.get(WEB, "/work").status, 200);
    assert_eq!(site.backends().arrivals("/work").len(), 51);
}

fn load_adds_replicas_and_the_idle_ones_go_first() {
    let site = Site::new();
    let web = site.cluster.create(site.deployment("web", 1, one_each()));
    let gateway = site.gateway(shortest_windows());
    let mut streams = Vec::from([(); 3].map(|()| gateway.begin(WEB, "/stream")));
    let pods: Vec<_> = streams.iter_mut().map(|stream| stream.head().pod().to_owned()).collect();
    gateway.reports("web", "desired_replicas", 3);
    gateway.reports("web", "ready_replicas", 3);

    // Left to itself, a ReplicaSet removes its youngest pod first.
    let youngest = (0..3)
        .max_by_key(|&at| site.cluster.pod(&pods[at]).text("/metadata/creationTimestamp").map(str::to_owned));
    let (mut busy, pod) = (streams.remove(youngest.unwrap()), &pods[youngest.unwrap()]);
    drop(streams);
    assert_eq!(site.running("web", 1)[0].name(), pod);
    assert_eq!(site.replicas(&web), 1);
    site.backends().let_go(1);
    busy.until("last\r\n0\r\n\r\n");
    assert_eq!(gateway.get(WEB, "/").pod(), pod);
}

fn a_rollout_and_a_deleted_replica_drop_no_request() {
    let site = Site::new();
    let web = site.fixed("web", 2, json!({HARD_LIMIT: "4"}));
    let old = site.running("web", 2);
    let gateway = site.gateway(json!({}));
    let mut stream = gateway.begin(WEB, "/stream");
    let streaming = stream.head().pod().to_owned();
    let crowd = Crowd::of(8, gateway.port, WEB);
    crowd.is_answered(20);
    let is_gone = |pod: &Object| site.cluster.api.text(&pod.path()).0 == 404;

    site.cluster
        .patch(&web.path(), json!({"spec": {"template": {"metadata": {"labels": {"version": "2"}}}}}));
    site.cluster.terminating(&streaming);
    crowd.is_answered(20);
    site.backends().let_go(1);
    stream.until("last\r\n0\r\n\r\n");
    eventually("the old pods are gone", || old.iter().all(is_gone));

    let deleted = site.running("web", 2).remove(0);
    site.cluster.api.call("DELETE", &deleted.path(), &json!({}));
    eventually("the deleted pod is gone", || is_gone(&deleted));
    for pod in site.running("web", 2) {
        eventually("each new pod has work", || site.backends().load(pod.name()).peak > 0);
    }
    assert_eq!(crowd.leaves(), site.backends().arrivals("/work").len());
}

fn a_restart_shrinks_nothing() {
    let site = Site::new();
    let web = site.cluster.create(site.deployment("web", 1, one_each()));
    let mut gateway = site.gateway(json!({"panic-window-percentage": 1}));
    let mut streams = [(); 3].map(|()| gateway.begin(WEB, "/stream"));
    streams.iter_mut().for_each(|stream| _ = stream.until("first"));
    gateway.reports("web", "panic_mode", 1);
    let mut idle = gateway.connect();
    assert_eq!(idle.send("GET /", "unknown", &[]).reply().status, 404);

    gateway.terminate();
    idle.sees_it_close();
    site.backends().let_go(3);
    streams.iter_mut().for_each(|stream| _ = stream.until("last\r\n0\r\n\r\n"));
    gateway.exits_cleanly();

    // The new gateway sees a third of the load, as when clients come back one by one.
    let gateway = site.gateway(json!({}));
    let _stream = gateway.begin(WEB, "/stream");
    gateway.reports("web", "concurrency", 1);
    consistently("web keeps its replicas", || site.replicas(&web) == 3);
    gateway.reports("web", "desired_replicas", 3);
}

fn a_refused_watch_is_resumed_with_no_list_after_the_pause_that_was_asked_for() {
    const PAUSE: u64 = 3;
    let site = Site::new();
    let web = site.fixed("web", 1, json!({}));
    let (proxy, gateway) = site.gateway_behind_a_proxy();
    gateway.reports("web", "ready_replicas", 1);
    proxy.stall_watches("deployments");
    site.annotate(&web, json!({MIN_SCALE: "2", MAX_SCALE: "2"}));

    let ((sender, tries), mut faults) =
        (std::sync::mpsc::channel(), [Fault::Overload(PAUSE), Fault::Disconnect].into_iter());
    proxy.spoil(move |request| {
        request.find("/deployments?&watch=true")?;
        _ = sender.send(Instant::now());
        faults.next()
    });
    proxy.cut_watches("deployments");
    // Only a leader whose watches are all in sync raises the replicas of an idle Deployment.
    gateway.reports("web", "ready_replicas", 2);
    let tries: Vec<_> = tries.try_iter().collect();
    assert!(tries[1] - tries[0] >= Duration::from_secs(PAUSE));
    assert_eq!(proxy.lists("deployments"), 1);
}

fn a_deployment_that_cannot_be_scaled_is_reported_and_affects_no_other() {
    let site = Site::new();
    let cluster = &site.cluster;
    let broken = cluster.create(site.deployment("broken", 1, json!({TARGET: "many", MIN_SCALE: "2"})));
    let shared = cluster.create(site.deployment("shared", 1, json!({MIN_SCALE: "2"})));
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "shared"});
    let autoscaler = Object::new("autoscaling/v2", "HorizontalPodAutoscaler", "cpu").within("default");
    let autoscaler = cluster.create(autoscaler.spec("scaleTargetRef", target).spec("maxReplicas", json!(5)));
    let web = cluster.create(site.deployment("web", 1, json!({"autoscaling.knative.dev/minScale": "2"})));
    let gateway = site.gateway(json!({}));

    let event = cluster.event(&broken, "InvalidAnnotation");
    assert_eq!(event["type"], "Warning");
    assert!(event.text("/note").unwrap().contains(TARGET), "{event:?}");
    cluster.event(&shared, "ScaledElsewhere");
    gateway.reports("web", "ready_replicas", 2);
    assert_eq!(gateway.get("broken.default", "/").status, 503);
    assert_eq!(gateway.get("shared.default", "/").status, 200);

    // The last valid settings stay.
    site.annotate(&web, json!({MIN_SCALE: "-1"}));
    cluster.event(&web, "InvalidAnnotation");
    assert_eq!(gateway.get(WEB, "/").status, 200);
    consistently("none is scaled", || [&broken, &shared, &web].map(|it| site.replicas(it)) == [1, 1, 2]);

    site.annotate(&broken, json!({TARGET: "10"}));
    cluster.api.remove(&autoscaler.path());
    eventually("both are scaled", || [&broken, &shared].map(|it| site.replicas(it)) == [2, 2]);
    assert_eq!(gateway.get("broken.default", "/").status, 200);
}
