//! Gangs that are derived from an operator's workload. The pods have the labels that each operator gives them.

use berth_core::Config;
use serde_json::{Value, json};

use crate::{build::*, levels::racks, scenario::Scenario};

fn deriving(objects: &[Vec<Value>]) -> Scenario {
    Scenario::unchecked(Config { derive_gangs: true, ..Config::default() }, objects.concat())
}

fn job(name: &str, spec: Value) -> Value {
    object("Job", name, json!({"spec": spec})).with("metadata.uid", name)
}

/// Takes each replicated job's name, number of Jobs and parallelism.
fn job_set(jobs: &[(&str, usize, usize)]) -> Value {
    let job = |&(name, replicas, parallelism)| json!({"name": name, "replicas": replicas, "template": {"spec": {"parallelism": parallelism}}});
    object("JobSet", "set", json!({"spec": {"replicatedJobs": Vec::from_iter(jobs.iter().map(job))}}))
}

fn job_set_pods(role: &str, job: usize, parallelism: usize) -> Vec<Value> {
    let labels = format!(
        "jobset.sigs.k8s.io/jobset-name=set jobset.sigs.k8s.io/replicatedjob-name={role} jobset.sigs.k8s.io/job-index={job} \
         jobset.sigs.k8s.io/job-global-index={job} batch.kubernetes.io/job-completion-index"
    );
    let of_index = |index| pod(&format!("{role}{job}{index}"), "gpu=8").labels(&format!("{labels}={index}"));
    (0..parallelism).map(|index| of_index(index).of_job(&format!("set-{role}-{job}"))).collect()
}

fn set_member(group: usize, index: usize) -> Value {
    let prefix = "leaderworkerset.sigs.k8s.io";
    pod(&format!("llm{group}{index}"), "gpu=8")
        .labels(&format!("{prefix}/name=llm {prefix}/group-index={group} {prefix}/worker-index={index}"))
        .notes(&format!("{prefix}/size=2"))
        .controlled_by("StatefulSet", &if index == 0 { "llm".into() } else { format!("llm-{group}") })
}

fn leader_worker_set(startup_policy: &str) -> Value {
    object("LeaderWorkerSet", "llm", json!({"spec": {"startupPolicy": startup_policy}}))
}

#[test]
fn a_job_set_starts_whole_only_if_gangs_are_derived() {
    let objects =
        [racks(&[3]), job_set_pods("w", 0, 2), job_set_pods("w", 1, 2), vec![job_set(&[("w", 2, 2)])]];
    Scenario::unchecked(Config::default(), objects.concat()).expect("w00=a0 w10=a2 w11=waits");
    deriving(&objects).expect("w00=waits").add(racks(&[4]).remove(3)).expect("w00=a0 w11=a3");
}

#[test]
fn a_gang_waits_for_its_workload_to_be_seen() {
    let mut cluster = deriving(&[racks(&[2]), job_set_pods("w", 0, 2)]);
    cluster
        .expect_message("w00", "its JobSet was not found")
        .add(job_set(&[("w", 1, 2)]))
        .expect("w00=a0 w01=a1");
}

#[test]
fn kueues_slices_of_a_job_set_are_its_jobs() {
    let pods = [job_set_pods("w", 0, 2), job_set_pods("w", 1, 2)].concat();
    let pods = pods.into_iter().map(|pod| pod.notes("kueue.x-k8s.io/podset-slice-required-topology=rack"));
    deriving(&[racks(&[3, 1, 2]), pods.collect(), vec![job_set(&[("w", 2, 2)])]])
        .expect("w00=c0 w01=c1 w10=a0 w11=a1");
}

/// Kubeflow Trainer's PodGroup counts the pods of all stages.
#[test]
fn the_stages_of_a_train_job_start_one_after_another_and_each_whole() {
    let mut set = job_set(&[("init", 1, 1), ("node", 1, 2)]);
    set["spec"]["replicatedJobs"][1]["dependsOn"] = json!([{"name": "init", "status": "Complete"}]);
    let group = object(
        "PodGroup",
        "g",
        json!({"apiVersion": "scheduling.x-k8s.io/v1alpha1", "spec": {"minMember": 3}}),
    );
    for label in ["scheduling.x-k8s.io/pod-group", "no-pod-group"] {
        let stage = |role, pods| {
            job_set_pods(role, 0, pods).into_iter().map(|pod| pod.label(label, "g")).collect::<Vec<_>>()
        };
        let mut cluster = deriving(&[racks(&[1]), stage("init", 1), vec![set.clone(), group.clone()]]);
        cluster.expect("init00=a0").edit("init00", |pod| pod.with("status.phase", "Succeeded"));
        cluster
            .stage(stage("node", 2))
            .wait(0)
            .expect("node00=waits")
            .add(racks(&[2]).remove(1))
            .expect("node00=a0 node01=a1");
    }
}

#[test]
fn a_gang_whose_jobs_can_never_complete_it_is_told_so() {
    let member = pod("init", "gpu=8").member("g", 3).of_job("init");
    Scenario::new([racks(&[3]), vec![job("init", json!({})), member]].concat())
        .expect_message("init", "can never be complete");
}

#[test]
fn each_group_of_a_leader_worker_set_is_a_gang() {
    let pods = vec![set_member(0, 0), set_member(1, 0), set_member(0, 1), set_member(1, 1)];
    deriving(&[racks(&[3]), pods, vec![leader_worker_set("LeaderCreated")]])
        .expect("llm00=a0 llm01=a1 llm10=waits llm11=waits");
}

#[test]
fn a_leader_that_starts_first_does_so_only_with_room_for_its_workers() {
    let mut cluster =
        deriving(&[racks(&[3]), vec![set_member(0, 0), set_member(1, 0), leader_worker_set("LeaderReady")]]);
    cluster
        .expect("llm00=a0 llm10=waits")
        .wait(400)
        .add(set_member(0, 1))
        .wait(900)
        .expect("llm00=a0 llm01=a1 llm10=waits");
}

#[test]
fn an_elastic_pytorch_job_needs_its_master_and_its_minimum() {
    let spec = json!({"pytorchReplicaSpecs": {"Master": {}, "Worker": {"replicas": 3}}, "elasticPolicy": {"minReplicas": 2}});
    let member = |role: &str, index: usize| {
        let labels =
            format!("training.kubeflow.org/replica-type={role} training.kubeflow.org/replica-index={index}");
        pod(&format!("{role}{index}"), "gpu=8").labels(&labels).controlled_by("PyTorchJob", "t")
    };
    let workers = (0..3).map(|index| member("worker", index)).collect();
    let mut cluster =
        deriving(&[racks(&[3]), workers, vec![object("PyTorchJob", "t", json!({"spec": spec}))]]);
    cluster
        .expect("worker0=waits")
        .add(member("master", 0).label("training.kubeflow.org/job-role", "master"));
    cluster.expect("master0=a0 worker0=a1 worker1=a2 worker2=waits").add(pod("p", "gpu=8").priority(10));
    cluster.expect("master0=a0 worker0=leaving worker1=a2");
}

#[test]
fn a_ray_cluster_needs_its_head_and_whole_replicas_of_each_group() {
    let groups = json!([{"groupName": "tpu", "replicas": 2, "minReplicas": 1, "numOfHosts": 2}]);
    let ray = object("RayCluster", "ray", json!({"spec": {"workerGroupSpecs": groups}}));
    let member =
        |name: &str, labels: &str| pod(name, "gpu=8").labels(labels).controlled_by("RayCluster", "ray");
    let worker = |name: &str| {
        member(
            name,
            &format!(
                "ray.io/node-type=worker ray.io/group=tpu ray.io/worker-group-replica-name={}",
                &name[..1]
            ),
        )
    };
    let head = member("head", "ray.io/node-type=head ray.io/group=headgroup");
    deriving(&[racks(&[4]), ["x0", "x1", "y0", "y1"].map(worker).into(), vec![head, ray]])
        .expect("head=a0 x0=a1 x1=a2 y0=waits y1=waits");
}

#[test]
fn a_job_is_a_gang_only_if_it_or_its_template_is_annotated() {
    let of = |on_job: &str, on_pods: &str| {
        let pods = ["j0", "j1"].map(|name| pod(name, "gpu=8").of_job("j").notes(on_pods));
        deriving(&[
            racks(&[1, 1]),
            vec![pod("x", "gpu=8").on("b0")],
            pods.into(),
            vec![job("j", json!({"parallelism": 2})).notes(on_job)],
        ])
    };
    of("", "").expect("j0=a0 j1=waits");
    for annotation in
        ["berth.dev/min-members=all", "kai.scheduler/batch-min-member=2", "berth.dev/required-topology=block"]
    {
        for (on_job, on_pods) in [(annotation, ""), ("", annotation)] {
            of(on_job, on_pods).expect("j0=waits j1=waits").delete("x").wait(30).expect("j0=a0 j1=b0");
        }
    }
}

#[test]
fn a_victim_is_priced_with_all_that_restarts_with_it() {
    let set =
        job_set_pods("w", 0, 2).into_iter().zip(["a0", "a1"]).map(|(pod, node)| pod.on(node).started(-9000));
    let others = vec![pod("solo", "gpu=8").on("a2").started(-12_000), pod("p", "gpu=8").priority(10)];
    Scenario::unchecked(Config::default(), [racks(&[3]), set.collect(), others].concat())
        .expect("solo=leaving w00=a0 w01=a1");
}

#[test]
fn an_eviction_that_fails_a_job_is_avoided_and_otherwise_told() {
    let with = |spec: Value, others: Vec<Value>| {
        let pods =
            vec![job("j", spec), pod("j0", "gpu=8").of_job("j").on("a0"), pod("p", "gpu=8").priority(10)];
        Scenario::new([racks(&[1 + others.len()]), others, pods].concat())
    };
    let older = || vec![pod("older", "gpu=8").on("a1").started(-9000)];
    let ignore = json!({"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]});
    with(json!({"backoffLimit": 0}), older()).expect("j0=a0 older=leaving");
    with(json!({"backoffLimit": 1}), older()).expect("j0=leaving");
    assert!(
        !with(json!({"backoffLimit": 0, "podFailurePolicy": ignore}), older())
            .expect("j0=leaving")
            .first_eviction()
            .contains("Job")
    );
    let cluster = with(json!({"backoffLimit": 0}), Vec::new());
    assert!(cluster.first_eviction().contains(
        "backoffLimit of Job default/j, which will fail; to prevent that, give the Job a podFailurePolicy"
    ));
}
