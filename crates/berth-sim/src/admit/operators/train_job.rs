//! A TrainJob's JobSet: that of its runtime, with the job's own size and overrides.

use berth_objects::raw;
use serde_json::Value;

use super::{Children, child, count, push};

/// The name of the replicated job that trains, and of its container.
const NODE: &str = "node";

pub(super) fn job_set<'a>(job: &'a Value, runtimes: &[Value]) -> Result<Vec<Children<'a>>, String> {
    let spec = &job["spec"];
    if let Some(field) =
        ["podSpecOverrides", "runtimePatches"].into_iter().find(|field| !raw::items(&spec[field]).is_empty())
    {
        return Err(format!(
            "spec.{field}: not simulated; write it into the runtime, or as podTemplateOverrides"
        ));
    }
    let runtime = &runtime_of(job, runtimes)?["spec"];
    let mut set = child(job, ["jobset.x-k8s.io/v1alpha2", "JobSet"], raw::name(job), &runtime["template"]);
    for field in ["labels", "annotations"] {
        raw::entries(&spec[field]).for_each(|(key, value)| {
            raw::set_entry(&mut set, &format!("metadata.{field}"), key, value.clone())
        });
    }
    // The operator would make a PodGroup for all the pods.
    if raw::entries(&runtime["podGroupPolicy"]).next().is_some() {
        raw::set_entry(&mut set, "metadata.annotations", "berth.dev/min-members", "all");
    }
    let nodes = count(spec, "spec", "trainer.numNodes")?
        .or(count(runtime, "its runtime's spec", "mlPolicy.numNodes")?)
        .unwrap_or(1);
    let is_launcher_a_node = runtime["mlPolicy"]["mpi"]["runLauncherAsNode"] == true;
    for replicated in set.get_mut("spec").into_iter().flat_map(|spec| raw::items_mut(spec, "replicatedJobs"))
    {
        let role = raw::text(&replicated["name"]).to_owned();
        if role == NODE {
            for field in ["parallelism", "completions"] {
                raw::set(
                    replicated,
                    &format!("template.spec.{field}"),
                    nodes.saturating_sub(is_launcher_a_node.into()),
                );
            }
        }
        let Some(template) = replicated.pointer_mut("/template/spec/template") else { continue };
        if role == NODE || (role == "launcher" && is_launcher_a_node) {
            set_resources(template, &spec["trainer"]["resourcesPerNode"]);
        }
        let is_for_role =
            |it: &&Value| raw::items(&it["targetJobs"]).iter().any(|target| target["name"] == role);
        raw::items(&spec["podTemplateOverrides"])
            .iter()
            .filter(is_for_role)
            .for_each(|it| apply_override(template, it));
    }
    Ok(vec![Children::new("spec.runtimeRef", 1, move |_| set.clone())])
}

fn runtime_of<'a>(job: &Value, runtimes: &'a [Value]) -> Result<&'a Value, String> {
    let reference = &job["spec"]["runtimeRef"];
    let (kind, name) =
        (raw::text_or(&reference["kind"], "ClusterTrainingRuntime"), raw::text(&reference["name"]));
    let is_in_reach = |runtime: &Value| {
        kind != "TrainingRuntime"
            || raw::text_or(&runtime["metadata"]["namespace"], "default") == raw::namespace(job)
    };
    let found = runtimes.iter().find(|it| raw::kind(it) == kind && raw::name(it) == name && is_in_reach(it));
    found.ok_or_else(|| format!("spec.runtimeRef: not simulated, since there is no {kind} {name:?}; add it to the files, or use --cluster"))
}

fn set_resources(template: &mut Value, resources: &Value) {
    let containers = template.get_mut("spec").into_iter().flat_map(|spec| raw::items_mut(spec, "containers"));
    for container in containers.filter(|container| container["name"] == NODE && resources.is_object()) {
        raw::set(container, "resources", resources.clone());
    }
}

/// An override can change no container's resources.
fn apply_override(template: &mut Value, changes: &Value) {
    let mut changes = changes.clone();
    push(template, "spec.volumes", raw::items(&changes["spec"]["volumes"]).to_vec());
    for field in ["targetJobs", "spec.containers", "spec.initContainers", "spec.volumes"] {
        raw::unset(&mut changes, field);
    }
    raw::overlay(template, &changes);
}
