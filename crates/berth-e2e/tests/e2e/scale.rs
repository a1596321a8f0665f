//! `berth scale` writes valid annotations and nothing else, and tells what is in force.

use std::process::Command;

use serde_json::Value;

use crate::harness::*;

tests![
    flags_set_the_deployments_own_annotations_and_restart_nothing,
    a_hard_limit_alone_makes_a_deployment_served,
    a_refused_change_writes_nothing,
    without_a_setting_it_shows_what_is_in_force,
    an_invalid_annotation_is_shown_and_can_be_mended,
];

/// The exit status, standard output and standard error.
fn scale(kubeconfig: &Kubeconfig, line: &str) -> (i32, String, String) {
    let (file, mut berth) = (kubeconfig.save(), Command::new(berth_binary()));
    berth.env_clear().args(["scale", "--kubeconfig"]).arg(file.path()).args(line.split(' '));
    let (output, text) = (berth.output().unwrap(), |bytes| String::from_utf8(bytes).unwrap());
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

/// With the annotations' names in full.
fn knative(annotations: Value) -> Value {
    let full =
        |name: &str| if name.contains('/') { name.into() } else { format!("autoscaling.knative.dev/{name}") };
    annotations.as_object().unwrap().iter().map(|(name, value)| (full(name), value.clone())).collect()
}

fn workload(name: &str, annotations: Value) -> Object {
    let mut pod = pod(name, 1);
    pod.0["spec"]["containers"][0]["ports"] = json!([{"containerPort": 8000}]);
    deployment(name, 2, pod).meta("annotations", knative(annotations))
}

fn flags_set_the_deployments_own_annotations_and_restart_nothing() {
    let cluster = Cluster::with([]);
    let mut llm =
        workload("llm", json!({"minScale": "9", "scaleDownDelay": "5s", "team.example/owner": "ml"}));
    llm.0["spec"]["template"]["metadata"]["annotations"] = knative(json!({"max-scale": "20"}));
    let before = cluster.create(llm);

    let (status, report, errors) = scale(
        &cluster.admin,
        "deployment/llm --scale-min 1 --scale-max 4 --scale-target 2.5 --concurrency-limit 8 --scale-init 3 \
         --scale-activation 2 --scale-metric rps --scale-utilization 80 --scale-window 1m30s -o json",
    );

    assert_eq!((status, errors.as_str()), (0, ""));
    let after = cluster.api.get(&before.path());
    let expected = json!({
        "min-scale": "1", "max-scale": "4", "target": "2.5", "initial-scale": "3", "activation-scale": "2",
        "metric": "rps", "target-utilization-percentage": "80", "window": "1m30s",
        "berth.dev/container-concurrency": "8", "scaleDownDelay": "5s", "team.example/owner": "ml",
    });
    assert_eq!(after["metadata"]["annotations"], knative(expected));
    assert_eq!(after["spec"], before["spec"]);
    let report: Value = serde_json::from_str(&report).unwrap();
    assert_eq!(report["settings"]["max-scale"], json!({"value": 4, "default": false}));
    assert_eq!(report["goalPerReplica"], 2.0);
}

fn a_hard_limit_alone_makes_a_deployment_served() {
    let cluster = Cluster::with([workload("llm", json!({}))]);
    let (status, report, _) = scale(&cluster.admin, "llm");
    assert!(status == 1 && report.contains("not served"), "{status}: {report}");

    let shipped = save(repo_file!("manifests/gateway/config.yaml"));
    let line = format!("llm --concurrency-limit 10 --config {}", shipped.path().display());
    assert_eq!(scale(&cluster.admin, &line).0, 0);

    let report: Value = serde_json::from_str(&scale(&cluster.admin, "llm -o json").1).unwrap();
    assert_eq!((&report["served"], &report["goalPerReplica"]), (&json!(true), &json!(7.0)));
}

fn a_refused_change_writes_nothing() {
    let revision =
        json!({"apiVersion": "serving.knative.dev/v1", "kind": "Revision", "name": "r", "uid": "1"});
    let cluster = Cluster::with([]);
    let before = [
        cluster.create(workload("llm", json!({"max-scale": "3"}))),
        cluster.create(workload("theirs", json!({})).meta("ownerReferences", json!([revision]))),
    ];
    let config = save("{apiVersion: berth.dev/v1, kind: Configuration, gateway: {stable-window: 1s}}");

    for (line, complaint) in [
        ("llm --scale-min 4", "max-scale"),
        ("llm --scale-min 1 --scale-window 2s", "window"),
        ("llm --concurrency-target NaN", "target"),
        ("llm --scale-max many", "--scale-max"),
        (&format!("llm --scale-min 1 --config {}", config.path().display()), "stable-window"),
        ("theirs --scale-min 1", "Knative Revision"),
        ("lm --scale-min 1", "\"lm\" not found"),
        ("llm -n other --scale-min 1", "other/llm"),
        ("statefulset/llm --scale-min 1", "only Deployments"),
        ("deployment/llm/scale --scale-min 1", "lower-case letters"),
    ] {
        let (status, report, errors) = scale(&cluster.admin, line);
        assert!(status == 2 && report.is_empty() && errors.contains(complaint), "{line}: {status} {errors}");
    }
    assert!(scale(&cluster.nobody, "llm --scale-min 1").2.contains("forbidden"));
    for deployment in before {
        assert_eq!(cluster.api.get(&deployment.path()).version(), deployment.version());
    }
}

fn without_a_setting_it_shows_what_is_in_force() {
    let autoscaler = |name: &str| {
        let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": name});
        let object = Object::new("autoscaling/v2", "HorizontalPodAutoscaler", &format!("{name}-cpu"));
        object.within("default").spec("scaleTargetRef", target).spec("maxReplicas", json!(3))
    };
    let cluster = Cluster::with([autoscaler("api"), autoscaler("llm")]);
    let llm = workload("llm", json!({"minScale": "0", "berth.dev/hosts": "chat.example"}));
    let before = cluster.create(llm.with("status", json!({"replicas": 2, "readyReplicas": 1})));
    let config = save("{apiVersion: berth.dev/v1, kind: Configuration, gateway: {max-scale: 6}}");

    let (status, report, _) = scale(&cluster.admin, &format!("llm --config {}", config.path().display()));

    assert_eq!(status, 0);
    let lines: Vec<_> =
        report.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ")).collect();
    for line in [
        "Replicas: 2 wanted, 1 ready",
        "Hosts: llm.default, chat.example",
        "Scaled by: the HorizontalPodAutoscaler llm-cpu; the gateway only proxies",
        "min-scale 0",
        "max-scale 6 (default)",
    ] {
        assert!(lines.iter().any(|shown| shown == line), "no {line:?} in:\n{report}");
    }
    assert_eq!(cluster.api.get(&before.path()).version(), before.version());
}

fn an_invalid_annotation_is_shown_and_can_be_mended() {
    let cluster = Cluster::with([workload("llm", json!({"maxScale": "\u{1b}[2J"}))]);

    let (status, report, _) = scale(&cluster.admin, "llm");
    assert!(status == 1 && report.contains("Invalid:") && !report.contains('\u{1b}'), "{status}: {report:?}");

    assert_eq!(scale(&cluster.admin, "llm --scale-min 1").0, 2);
    assert_eq!(scale(&cluster.admin, "llm --scale-max 2").0, 0);
}
