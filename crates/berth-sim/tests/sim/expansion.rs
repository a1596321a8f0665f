//! The pods that operators make of their objects, and the objects whose pods a simulation lacks.

use berth_core::Config;
use berth_objects::{
    manifest::{Input, LIVE_ORIGIN},
    raw,
};
use berth_sim::cluster::Cluster;
use serde_json::{Value, json};

use crate::build::*;

fn template(requests: &str) -> Value {
    json!({"spec": {"containers": [container("node", requests)]}})
}

fn custom(api_version: &str, kind: &str, spec: Value) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "x"}, "spec": spec})
}

fn input(objects: &[Value]) -> Input {
    Input::parse("f", &json!(objects).to_string())
}

/// Each pod with its node, and then each problem, with derived gangs on nodes of these racks and 2 GPUs each.
fn outcome(racks: &[&str], objects: &[Value]) -> String {
    let nodes = racks
        .iter()
        .enumerate()
        .map(|(index, rack)| node(&format!("n{index}"), "cpu=8 memory=8Gi gpu=2").label("rack", rack));
    let config = Config { adopt_all: true, derive_gangs: true, ..Config::default() };
    let (mut cluster, problems) =
        Cluster::load(config, input(&Vec::from_iter(nodes.chain(objects.to_vec()))));
    cluster.run_to_end();
    let rack =
        |pod: &Value| raw::node_name(pod).map_or("waits", |node| racks[node[1..].parse::<usize>().unwrap()]);
    let pods = cluster.store.scan("Pod").map(|pod| format!("{}={}", raw::name(&pod), rack(&pod)));
    pods.chain(problems.into_iter().map(|problem| problem.message)).collect::<Vec<_>>().join(" ")
}

fn job_set_spec(replicas: usize, parallelism: usize) -> Value {
    let job = json!({"spec": {"parallelism": parallelism, "completions": parallelism, "template": template("gpu=2")}});
    json!({"replicatedJobs": [{"name": "node", "replicas": replicas, "template": job}]})
}

fn job_set(replicas: usize, parallelism: usize) -> Value {
    custom("jobset.x-k8s.io/v1alpha2", "JobSet", job_set_spec(replicas, parallelism))
}

fn py_torch(workers: i64, requests: &str) -> Value {
    let specs = json!({"Master": {"template": template("gpu=2")}, "Worker": {"replicas": workers, "template": template(requests)}});
    custom("kubeflow.org/v1", "PyTorchJob", json!({"pytorchReplicaSpecs": specs}))
}

fn ray_cluster_spec() -> Value {
    let group = json!({"groupName": "g", "replicas": 5, "maxReplicas": 1, "numOfHosts": 2, "template": template("gpu=2")});
    json!({"headGroupSpec": {"template": template("cpu=1")}, "workerGroupSpecs": [group]})
}

#[test]
fn a_job_set_starts_whole_and_an_exclusive_job_has_a_domain_to_itself() {
    assert_eq!(outcome(&["a"], &[job_set(2, 1)]), "x-node-0-0=waits x-node-1-0=waits");
    let exclusive = job_set(2, 1).notes("alpha.jobset.sigs.k8s.io/exclusive-topology=rack");
    assert_eq!(outcome(&["a", "a"], &[job_set(2, 1)]), "x-node-0-0=a x-node-1-0=a");
    assert_eq!(outcome(&["a", "a", "b"], &[exclusive]), "x-node-0-0=a x-node-1-0=b");
}

#[test]
fn a_train_job_sizes_the_job_set_of_its_runtime() {
    let api = "trainer.kubeflow.org/v1alpha1";
    let runtime = custom(api, "ClusterTrainingRuntime", json!({"template": {"spec": job_set_spec(1, 1)}}));
    let job = json!({
        "runtimeRef": {"name": "x"},
        "trainer": {"numNodes": 2, "resourcesPerNode": {"limits": pairs("gpu=1")}},
        "podTemplateOverrides": [{"targetJobs": [{"name": "node"}], "spec": {"nodeSelector": {"rack": "b"}}}],
    });
    let job = custom(api, "TrainJob", job);
    assert_eq!(outcome(&["a", "b"], &[job.clone(), runtime]), "x-node-0-0=b x-node-0-1=b");
    assert!(
        outcome(&["a"], &[job])
            .starts_with("spec.runtimeRef: not simulated, since there is no ClusterTrainingRuntime")
    );
}

#[test]
fn a_py_torch_job_has_its_master_and_its_workers() {
    assert_eq!(outcome(&["a", "a"], &[py_torch(2, "gpu=1")]), "x-master-0=a x-worker-0=a x-worker-1=a");
    assert_eq!(outcome(&["a"], &[py_torch(1, "gpu=1")]), "x-master-0=waits x-worker-0=waits");
}

#[test]
fn a_ray_job_has_a_cluster_and_a_submitter() {
    let pods = "x-g-worker-0=a x-g-worker-1=a x-head=a";
    assert_eq!(outcome(&["a", "a"], &[custom("ray.io/v1", "RayCluster", ray_cluster_spec())]), pods);
    let job = custom("ray.io/v1", "RayJob", json!({"rayClusterSpec": ray_cluster_spec()}));
    assert_eq!(outcome(&["a", "a"], &[job]), format!("x-0=a {}", pods.replace("x-", "x-raycluster-")));
}

#[test]
fn each_group_of_a_leader_worker_set_starts_by_itself() {
    let spec =
        json!({"replicas": 2, "leaderWorkerTemplate": {"size": 2, "workerTemplate": template("gpu=2")}});
    let set = custom("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", spec);
    assert_eq!(outcome(&["a", "a", "a"], &[set]), "x-0=a x-0-1=a x-1=waits x-1-1=waits");
}

#[test]
fn a_bad_template_or_count_is_reported_once_with_its_field() {
    let of = |job| outcome(&["a"], &[job]);
    let field = "spec.pytorchReplicaSpecs.Worker";
    assert!(
        of(py_torch(9, "cpu=lots")).starts_with(&format!("{field}.template.spec.containers[0].resources"))
    );
    assert_eq!(
        of(py_torch(-1, "")),
        format!("{field}.replicas: invalid value: integer `-1`, expected usize")
    );
    assert_eq!(
        of(py_torch(1 << 30, "")),
        format!("{field}.template: operators may add at most 150000 objects in all")
    );
}

#[test]
fn no_pods_are_added_to_a_live_cluster_or_to_a_workload_that_has_begun_or_ended() {
    let header = json!({"apiVersion": "berth.dev/v1", "kind": "Snapshot"});
    let job = object("Job", "j", json!({"spec": {"template": template("cpu=1")}}));
    let mut live = Input::default();
    for object in [header.clone(), job.clone(), job_set(1, 1)] {
        live.add_object(LIVE_ORIGIN, object);
    }
    assert_eq!(Cluster::load(Config::default(), live).0.store.scan("Pod").count(), 0);
    assert_eq!(outcome(&["a"], &[header, job]), "j-0=a");
    assert_eq!(
        outcome(&["a"], &[py_torch(1, ""), pod("p", "").controlled_by("PyTorchJob", "x").on("n0")]),
        "p=a"
    );
    let ended = json!([{"type": "Succeeded", "status": "True"}]);
    assert_eq!(outcome(&["a"], &[py_torch(1, "").with("status.conditions", ended)]), "");

    let set = object("StatefulSet", "db", json!({"spec": {"replicas": 1, "template": template("cpu=1")}}));
    let leaving = pod("db-0", "").controlled_by("StatefulSet", "db").on("n0").leaving_at(30);
    let (cluster, _) = Cluster::load(Config::default(), input(&[set, leaving]));
    assert_eq!(cluster.store.scan("Pod").count(), 1);
}

#[test]
fn only_kinds_that_are_known_to_make_no_pods_pass_in_silence() {
    let is_named = |object: Value| !input(&[object]).unexpanded.is_empty();
    let of_kind = |api_version, kind| is_named(custom(api_version, kind, json!({"replicas": 2})));
    assert!(of_kind("monitoring.coreos.com/v1", "Prometheus") && of_kind("example.com/v1", "Database"));
    assert!(
        !of_kind("monitoring.coreos.com/v1", "PodMonitor") && !of_kind("networking.k8s.io/v1", "Ingress")
    );
    assert!(!of_kind("v1", "ConfigMap") && !is_named(job_set(1, 1)));

    let suspended = job_set(1, 1).with("spec.suspend", true);
    assert!(is_named(suspended.clone()) && outcome(&["a"], std::slice::from_ref(&suspended)).is_empty());
    assert!(!is_named(suspended.with("metadata.uid", "u").with("metadata.resourceVersion", "1")));
}
