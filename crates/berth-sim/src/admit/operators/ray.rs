//! A RayCluster's pods, and a RayJob's cluster and submitter.

use berth_objects::raw;
use serde_json::{Value, json};

use super::{Children, child, count, label, pod, push};

const PREFIX: &str = "ray.io";

pub(super) fn pods<'a>(cluster: &'a Value, _: &[Value]) -> Result<Vec<Children<'a>>, String> {
    let mut all = vec![Children::new("spec.headGroupSpec.template", 1, |_| head(cluster))];
    for (position, group) in raw::items(&cluster["spec"]["workerGroupSpecs"]).iter().enumerate() {
        let field = format!("spec.workerGroupSpecs[{position}]");
        let number = |path, default| Ok::<_, String>(count(group, &field, path)?.unwrap_or(default));
        let replicas =
            number("replicas", 0)?.max(number("minReplicas", 0)?).min(number("maxReplicas", usize::MAX)?);
        let hosts = number("numOfHosts", 1)?.max(1);
        let pods = if group["suspend"] == true { 0 } else { replicas.saturating_mul(hosts) };
        all.push(Children::new(format!("{field}.template"), pods, move |index| {
            worker(cluster, group, hosts, index)
        }));
    }
    Ok(all)
}

fn head(cluster: &Value) -> Value {
    let (name, spec) = (raw::name(cluster), &cluster["spec"]);
    let mut pod = pod(cluster, &format!("{name}-head"), &spec["headGroupSpec"]["template"]);
    label(&mut pod, PREFIX, &[("cluster", &name), ("node-type", &"head"), ("group", &"headgroup")]);
    if spec["enableInTreeAutoscaling"] == true {
        let default = json!({"requests": {"cpu": "500m", "memory": "512Mi"}});
        let resources = spec["autoscalerOptions"].get("resources").unwrap_or(&default);
        push(&mut pod, "spec.containers", [json!({"name": "autoscaler", "resources": resources})]);
    }
    pod
}

fn worker(cluster: &Value, group: &Value, hosts: usize, index: usize) -> Value {
    let (name, group_name, replica) = (raw::name(cluster), raw::text(&group["groupName"]), index / hosts);
    let mut pod = pod(cluster, &format!("{name}-{group_name}-worker-{index}"), &group["template"]);
    label(
        &mut pod,
        PREFIX,
        &[
            ("cluster", &name),
            ("node-type", &"worker"),
            ("group", &group_name),
            ("worker-group-replica-index", &replica),
        ],
    );
    if hosts > 1 {
        let replica_name = format!("{group_name}-{replica}");
        label(
            &mut pod,
            PREFIX,
            &[("worker-group-replica-name", &replica_name), ("replica-host-index", &(index % hosts))],
        );
    }
    pod
}

pub(super) fn cluster_and_submitter<'a>(job: &'a Value, _: &[Value]) -> Result<Vec<Children<'a>>, String> {
    let (name, spec) = (raw::name(job), &job["spec"]);
    let has_own_cluster = raw::entries(&spec["clusterSelector"]).next().is_none();
    if has_own_cluster && spec["rayClusterSpec"].is_null() {
        return Err("spec.rayClusterSpec: expected a cluster, or a clusterSelector".into());
    }
    let cluster = move |_| {
        let template = json!({"metadata": job["metadata"], "spec": spec["rayClusterSpec"]});
        child(job, ["ray.io/v1", "RayCluster"], &format!("{name}-raycluster"), &template)
    };
    let submitter = move |_| {
        let container = json!({"name": "ray-job-submitter", "resources": {"requests": {"cpu": "500m", "memory": "200Mi"}}});
        let default = json!({"spec": {"containers": [container]}});
        let template = spec.get("submitterPodTemplate").unwrap_or(&default);
        child(job, ["batch/v1", "Job"], name, &json!({"spec": {"template": template}}))
    };
    let has_submitter = raw::text_or(&spec["submissionMode"], "K8sJobMode") == "K8sJobMode";
    Ok(vec![
        Children::new("spec.rayClusterSpec", has_own_cluster.into(), cluster),
        Children::new("spec.submitterPodTemplate", has_submitter.into(), submitter),
    ])
}
