//! Manifests that have the names of live objects.

use berth_core::Config;
use berth_objects::{
    manifest::{Input, Keep, Reader},
    raw,
};
use berth_sim::cluster::{Change, Cluster};
use serde_json::{Value, json};

use crate::build::*;

fn workload(kind: &str, replicas: u32, requests: &str) -> Value {
    let template =
        json!({"metadata": {"labels": {"app": "w"}}, "spec": {"containers": [container("c", requests)]}});
    let spec = json!({"selector": {"matchLabels": {"app": "w"}}, "template": template});
    let workload = json!({"kind": kind, "metadata": {"name": "w", "namespace": "default"}, "spec": spec});
    workload.with(if kind == "Job" { "spec.parallelism" } else { "spec.replicas" }, replicas)
}

/// Each pod and its node, then each problem, after a change to a workload on a node with 4 CPUs.
fn after(live: Value, manifest: Value) -> String {
    let input = |objects: Value| Reader::new(Keep::Whole).parse("test", objects.to_string().as_bytes());
    let live = input(json!([node("a", "cpu=4"), live]));
    let change = Change::new(input(manifest), "default", &live);
    let (mut cluster, _) = Cluster::load(Config { adopt_all: true, ..Config::default() }, live);
    cluster.settle();
    let problems = cluster.apply(change);
    cluster.run_to_end();
    let pods = cluster.snapshot().pods().map(|(_, state)| &state.pod);
    let mut pods: Vec<_> = pods
        .map(|pod| {
            format!("{}@{}", pod.shape.requests.cpu / 1000, pod.node_name.as_deref().unwrap_or("waits"))
        })
        .collect();
    pods.sort();
    pods.extend(problems.into_iter().map(|problem| problem.message));
    pods.join(" ")
}

/// A budget's `expectedPods` and `disruptionsAllowed` after a change to a Deployment of four pods of 1 CPU.
fn budget_after(manifest: Value) -> [Value; 2] {
    let input = |objects: Value| Input::parse("test", &objects.to_string());
    let pdb = budget("w", "app=w").with("spec.maxUnavailable", 1);
    let live = input(json!([node("a", "cpu=8"), workload("Deployment", 4, "cpu=1"), pdb]));
    let change = Change::new(input(manifest), "default", &live);
    let (mut cluster, _) = Cluster::load(Config { adopt_all: true, ..Config::default() }, live);
    cluster.settle();
    assert_eq!(cluster.apply(change), []);
    cluster.run_to_end();
    let status = &cluster.store.get("PodDisruptionBudget", "default/w").unwrap()["status"];
    ["expectedPods", "disruptionsAllowed"].map(|field| status[field].clone())
}

#[test]
fn a_budget_expects_the_replicas_of_a_scaled_workload() {
    assert_eq!(budget_after(workload("Deployment", 2, "cpu=1")), [2, 1]);
    assert_eq!(budget_after(workload("Deployment", 6, "cpu=1")), [6, 1]);
}

#[test]
fn a_budget_does_not_expect_the_surge_of_a_rollout() {
    let rollout =
        |requests| workload("Deployment", 4, requests).with("spec.strategy.rollingUpdate.maxUnavailable", 0);
    assert_eq!(budget_after(rollout("cpu=500m")), [4, 1]);
    // This rollout stalls, with four old pods running and one new pod pending.
    assert_eq!(budget_after(rollout("cpu=9")), [4, 1]);
}

#[test]
fn replicas_are_added_and_removed() {
    for kind in ["Deployment", "StatefulSet", "ReplicaSet", "Job"] {
        let scaled = |replicas| after(workload(kind, 2, "cpu=2"), workload(kind, replicas, "cpu=2000m"));
        assert_eq!([0, 1, 2, 3].map(scaled), ["", "2@a", "2@a 2@a", "2@a 2@a 2@waits"], "{kind}");
    }
}

#[test]
fn a_manifest_without_replicas_keeps_the_live_number() {
    let manifest = workload("Deployment", 0, "cpu=1").with("spec.replicas", Value::Null);
    assert_eq!(after(workload("Deployment", 2, "cpu=1"), manifest), "1@a 1@a");
}

#[test]
fn a_new_template_replaces_the_pods() {
    for (kind, pods) in [("Deployment", "1@a 1@a"), ("StatefulSet", "1@a 1@a"), ("DaemonSet", "1@a")] {
        assert_eq!(after(workload(kind, 2, "cpu=0.5"), workload(kind, 2, "cpu=1")), pods, "{kind}");
        assert_eq!(after(workload(kind, 1, "cpu=1"), workload(kind, 1, "cpu=3")), "3@a", "{kind}");
    }
}

#[test]
fn a_rolling_update_stalls_without_room_for_its_surge() {
    let rolled = |strategy| {
        after(
            workload("Deployment", 1, "cpu=3"),
            workload("Deployment", 1, "cpu=4").with("spec.strategy", strategy),
        )
    };
    assert_eq!(rolled(json!({})), "3@a 4@waits");
    assert_eq!(rolled(json!({"rollingUpdate": {"maxUnavailable": 1}})), "4@a");
    assert_eq!(rolled(json!({"type": "Recreate"})), "4@a");
}

#[test]
fn a_refused_change_leaves_the_pods_alone() {
    let job = after(workload("Job", 1, "cpu=1"), workload("Job", 1, "cpu=2"));
    assert!(job.starts_with("1@a spec.template: a Job's cannot change"), "{job}");
    let typo = after(workload("Deployment", 1, "cpu=1"), workload("Deployment", 1, "cpu=x"));
    assert!(typo.starts_with("1@a spec.template.spec.containers[0]"), "{typo}");
}

#[test]
fn a_new_node_gets_its_daemons_and_an_old_one_keeps_its_room() {
    assert_eq!(after(workload("DaemonSet", 0, "cpu=1"), node("b", "cpu=4")), "1@a 1@b");
    let relabelled = json!({"kind": "Node", "metadata": {"name": "a", "labels": {"pool": "gpu"}}});
    assert_eq!(after(pod("p", "cpu=1").selects("pool=gpu"), relabelled), "1@a");
}

#[test]
fn any_field_of_a_template_starts_a_rollout_and_the_servers_defaults_do_not() {
    let with = |fields: Value| {
        let mut deployment = workload("Deployment", 1, "cpu=4");
        raw::overlay(&mut deployment["spec"]["template"]["spec"]["containers"][0], &fields);
        deployment
    };
    let probe = json!({"httpGet": {"port": 80, "path": "/", "scheme": "HTTP"}, "periodSeconds": 10});
    let live = with(
        json!({"args": ["v1"], "livenessProbe": probe, "imagePullPolicy": "Always", "terminationMessagePolicy": "File"}),
    );
    let written = |args| {
        with(
            json!({"args": args, "livenessProbe": {"httpGet": {"port": 80}}, "resources": {"requests": {"cpu": "4000m"}}}),
        )
    };
    let same = || written(json!(["v1"]));
    assert_eq!(after(live.clone(), same()), "4@a");
    assert_eq!(after(live.clone(), same().with("spec.template.spec.hostNetwork", false)), "4@a");
    let restart = json!({"kubectl.kubernetes.io/restartedAt": "2026-01-01T00:00:00Z"});
    let restarted =
        |deployment: Value| deployment.with("spec.template.metadata.annotations", restart.clone());
    assert_eq!(after(restarted(live.clone()), same()), "4@a");
    for changed in [
        written(json!(["v2"])),
        written(json!([])),
        written(json!(["v1", ""])),
        restarted(same()),
        same().with("spec.template.metadata.annotations.sum", "2"),
        same().with("spec.template.metadata.annotations.debug", ""),
        same().with("spec.template.spec.automountServiceAccountToken", false),
        same().with("spec.template.spec.securityContext.runAsUser", 0),
        same().with("spec.template.spec.enableServiceLinks", true),
    ] {
        assert_eq!(after(live.clone(), changed.clone()), "4@a 4@waits");
        assert_eq!(after(live.clone(), changed.with("spec.paused", true)), "4@a");
    }
}
