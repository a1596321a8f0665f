//! `berth webhook` behind the API server, under the configuration that it ships with.

use std::io::{Read, Write};

use k8s_openapi::ByteString;
use serde_json::Value;

use crate::harness::*;

tests![
    a_pod_is_adjusted_with_a_warning_and_a_record,
    a_refusal_names_the_limit,
    a_dry_run_shows_the_result_and_stores_nothing,
    the_configuration_file_and_flags_choose_the_rules,
    a_container_from_a_later_webhook_is_adjusted_and_the_record_stays_true,
    an_outage_stops_only_pods_with_rules,
    replicas_publish_their_own_certificates_and_keep_them_there,
    a_missing_permission_to_publish_is_named,
    a_new_pair_is_taken_only_once_it_is_whole,
    bad_requests_and_bad_keys_are_refused,
    stalled_uploads_and_idle_connections_hold_up_no_review,
];

const PODS: &str = "/api/v1/namespaces/default/pods";
const DRY_RUN: &str = "/api/v1/namespaces/default/pods?dryRun=All";
const RECORD: &str = "autopilot.gke.io/resource-adjustment";
const RBAC: &str = repo_file!("manifests/webhook/base/rbac.yaml");

/// It has too little memory for its CPUs, and gets 4Gi.
fn lean_pod() -> Object {
    pod("web", 4).requests("memory", "1Gi").scheduler("berth-autopilot")
}

fn memory(container: &Value) -> &Value {
    &container["resources"]["requests"]["memory"]
}

fn documents(text: &str) -> Vec<Object> {
    serde_saphyr::from_multiple(text).unwrap().into_iter().map(Object).collect()
}

/// The API server takes a moment to notice a configuration.
#[track_caller]
fn wait_until_admitted(cluster: &Cluster, with: &str) {
    eventually(&format!("pods get {with}"), || {
        let (status, pod) = cluster.api.send("POST", DRY_RUN, &lean_pod());
        status == 201 && pod.contains(with)
    });
}

fn cluster_with_webhook(flags: &[&str]) -> (Cluster, Webhook) {
    let pair = KeyPair::generate();
    let webhook = Webhook::with_files(&pair, flags);
    let cluster = Cluster::with([webhook_configuration(webhook.port, &pair.certificate)]);
    wait_until_admitted(&cluster, RECORD);
    (cluster, webhook)
}

fn record(pod: &Object) -> Value {
    serde_json::from_str(pod["metadata"]["annotations"][RECORD].as_str().unwrap()).unwrap()
}

fn a_pod_is_adjusted_with_a_warning_and_a_record() {
    let (cluster, _webhook) = cluster_with_webhook(&[]);
    let body = lean_pod().meta("annotations", json!({"team": "shop"})).to_string().into_bytes();
    let request = http::Request::post(PODS).header("content-type", "application/json").body(body.into());
    let reply = RUNTIME.block_on(cluster.api.client.send(request.unwrap())).unwrap();

    let warning = reply.headers()["warning"].to_str().unwrap();
    assert!(warning.contains("Pod default/web") && warning.contains("[main]"), "{warning}");
    let pod = cluster.pod("web");
    assert_eq!(memory(&pod["spec"]["containers"][0]), "4Gi");
    assert_eq!(pod["metadata"]["annotations"]["team"], "shop");
    let record = record(&pod);
    assert_eq!(record["input"]["containers"][0]["requests"]["memory"], "1Gi");
    assert_eq!(
        record["output"]["containers"][0]["requests"],
        pod["spec"]["containers"][0]["resources"]["requests"]
    );
}

fn a_refusal_names_the_limit() {
    let (cluster, _webhook) = cluster_with_webhook(&[]);
    let (status, reply) = cluster.api.send("POST", PODS, &lean_pod().requests("cpu", "31"));

    assert_eq!(status, 400, "{reply}");
    assert!(reply.contains("workload 'web' is higher than the Autopilot maximum of '30'"), "{reply}");
}

fn a_dry_run_shows_the_result_and_stores_nothing() {
    let (cluster, _webhook) = cluster_with_webhook(&[]);
    let shown = cluster.api.call("POST", DRY_RUN, &lean_pod());

    assert!(cluster.pods().is_empty());
    let stored = cluster.create(lean_pod());
    assert_eq!((&shown["spec"], record(&shown)), (&stored["spec"], record(&stored)));
}

fn the_configuration_file_and_flags_choose_the_rules() {
    let file = save(
        "{apiVersion: berth.dev/v1, kind: Configuration,
          profiles: [{schedulerName: berth-autopilot, requestRules: {bursting: false}}]}",
    );
    let config = format!("--config={}", file.path().display());
    for (flags, cpu) in [(&[&*config][..], "250m"), (&[&*config, "--bursting=true"], "100m")] {
        let (cluster, _webhook) = cluster_with_webhook(flags);
        let pod = cluster.create(lean_pod().requests("cpu", "100m").requests("memory", "512Mi"));
        assert_eq!(pod["spec"]["containers"][0]["resources"]["requests"]["cpu"], cpu);
    }
}

fn a_container_from_a_later_webhook_is_adjusted_and_the_record_stays_true() {
    let (cluster, _webhook) = cluster_with_webhook(&[]);
    let proxy = json!({"name": "proxy", "image": "proxy:1"});
    let (_injector, configuration) =
        patching_webhook(&json!([{"op": "add", "path": "/spec/containers/-", "value": proxy}]));
    cluster.create(configuration);
    wait_until_admitted(&cluster, "proxy:1");
    let pod = cluster.create(lean_pod());

    let (containers, record) = (&pod["spec"]["containers"], record(&pod));
    assert_eq!([memory(&containers[0]), memory(&containers[1])], ["4Gi", "2Gi"]);
    let asked = json!({"cpu": "4", "memory": "1Gi"});
    assert_eq!(
        record["input"]["containers"],
        json!([{"name": "main", "requests": asked, "limits": asked}, {"name": "proxy"}])
    );
    for index in 0..2 {
        assert_eq!(
            record["output"]["containers"][index]["requests"],
            containers[index]["resources"]["requests"]
        );
    }
}

fn an_outage_stops_only_pods_with_rules() {
    let (cluster, mut webhook) = cluster_with_webhook(&[]);
    // The API server still holds an idle connection.
    webhook.process.signal("TERM");
    assert!(webhook.process.wait().success());
    assert!(!webhook.process.log().contains("unanswered"));

    let (status, reply) = cluster.api.send("POST", PODS, &lean_pod());
    assert!(status == 500 && reply.contains("requests.berth.dev"), "{status} {reply}");
    let mut own = lean_pod().within("berth-system");
    own.0["spec"]["containers"][0]["securityContext"] = json!({
        "runAsNonRoot": true,
        "allowPrivilegeEscalation": false,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    });
    for pod in [pod("plain", 1), pod("other", 1).scheduler("default-scheduler"), own] {
        cluster.create(pod);
    }
}

fn replicas_publish_their_own_certificates_and_keep_them_there() {
    let subjects = json!([{"kind": "User", "name": "nobody"}]);
    let rbac = documents(RBAC);
    let cluster = Cluster::with([rbac[1].clone(), rbac[2].clone().with("subjects", subjects)]);
    let path = webhook_configuration(0, "").path();
    eventually("the role is in force", || Api::new(&cluster.nobody).text(&path).0 == 404);
    let mut replicas = [(); 2].map(|()| Webhook::self_signed(&cluster.nobody));
    replicas.iter_mut().for_each(|replica| replica.logs("does not exist"));
    cluster.create(webhook_configuration(replicas[0].port, ""));

    let call = |replica: &Webhook| {
        let mut configuration = webhook_configuration(replica.port, "");
        let marker = format!("port-{}", replica.port);

        configuration.0["webhooks"][0]["name"] = json!(format!("{marker}.berth.dev"));
        // This wipes the bundle, as replacing the configuration does.
        cluster.patch(&path, json!({"webhooks": configuration["webhooks"]}));
        let too_big = lean_pod().requests("cpu", "31");
        eventually("the API server trusts the replica", || {
            let (status, reply) = cluster.api.send("POST", DRY_RUN, &too_big);
            status == 400 && reply.contains(&marker)
        });
    };
    replicas.iter().for_each(call);

    let restarted = Webhook::self_signed(&cluster.nobody);
    eventually("all three are trusted at once", || {
        let bundle = cluster.api.get(&path)["webhooks"][0]["clientConfig"]["caBundle"].clone();
        let bundle = String::from_utf8(serde_json::from_value::<ByteString>(bundle).unwrap().0).unwrap();
        let alone = |replica: &Webhook| {
            bundle
                .split_inclusive("END CERTIFICATE-----")
                .any(|certificate| replica.is_ready_for(certificate))
        };
        replicas.iter().chain([&restarted]).all(alone)
    });
    let version = || cluster.api.get(&path)["metadata"]["resourceVersion"].clone();
    let settled = version();
    consistently("the replicas write no more", || version() == settled);
    call(&restarted);
}

fn a_missing_permission_to_publish_is_named() {
    let cluster = Cluster::with([]);
    let mut webhook = Webhook::self_signed(&cluster.scheduler);

    assert_eq!(webhook.process.wait().code(), Some(2));
    assert!(webhook.process.log().contains("\"berth\": permission denied"));
}

fn a_new_pair_is_taken_only_once_it_is_whole() {
    let (old, new) = (KeyPair::generate(), KeyPair::generate());
    let mut webhook = Webhook::with_files(&old, &[]);
    webhook.logs("starting");

    for (written, complaint) in
        [(&new.certificate[..200], "not complete PEM"), (&new.certificate, "not a pair")]
    {
        webhook.write_certificate(written);
        webhook.logs(complaint);
        assert!(webhook.is_ready_for(&old.certificate));
    }
    webhook.write_key(&format!("\u{feff}{}", new.key.replace('\n', "\r\n")));
    webhook.logs("reloaded");
    assert!(!webhook.is_ready_for(&old.certificate));
    wait_until_admitted(&Cluster::with([webhook_configuration(webhook.port, &new.certificate)]), RECORD);
}

fn bad_requests_and_bad_keys_are_refused() {
    let pair = KeyPair::generate();
    let mut webhook = Webhook::with_files(&pair, &[]);
    webhook.logs("starting");
    let post = |rest: &str| webhook.status(&pair.certificate, &format!("POST /mutate HTTP/1.1\r\n{rest}"));
    let sized = |body: &str| post(&format!("content-length: {}\r\n\r\n{body}", body.len()));

    let size = (4 << 20) + 1;
    assert_eq!(post(&format!("content-length: {size}\r\n\r\n")), Some(413));
    assert_eq!(
        post(&format!("transfer-encoding: chunked\r\n\r\n{size:x}\r\n{}", " ".repeat(size))),
        Some(413)
    );
    assert_eq!(sized("{}"), Some(400));
    assert_eq!(sized(&format!(r#"{{"request": {{"object": {}"#, "[".repeat(100_000))), Some(400));
    assert!(webhook.is_ready_for(&pair.certificate));

    let mut mismatched = Webhook::with_files(&KeyPair { key: KeyPair::generate().key, ..pair }, &[]);
    assert_eq!(mismatched.process.wait().code(), Some(2));
    assert!(mismatched.process.log().contains("not a pair"));
}

fn stalled_uploads_and_idle_connections_hold_up_no_review() {
    let pair = KeyPair::generate();
    let mut webhook = Webhook::with_files(&pair, &[]);
    webhook.logs("starting");
    let hold = |count, request| {
        Vec::from_iter((0..count).map(|_| webhook.send(&pair.certificate, request).unwrap()))
    };
    let _idle = hold(600, "GET /livez HTTP/1.1\r\n\r\n");
    let mut stalled = hold(32, "POST /mutate HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n1\r\n{\r\n");
    assert_eq!(
        webhook.status(&pair.certificate, "POST /mutate HTTP/1.1\r\ncontent-length: 2\r\n\r\n{}"),
        Some(400)
    );

    // They have not timed out yet, so the review has not waited for them.
    stalled[0].write_all(b"0\r\n\r\n").unwrap();
    let mut start = [0; 12];
    stalled[0].read_exact(&mut start).unwrap();
    assert_eq!(&start, b"HTTP/1.1 400");
}
