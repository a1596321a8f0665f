//! What the operators of GPU workloads make of their objects: other workloads, and pods with the labels that show gangs.
//!
//! Everything is made at once, also what an operator makes only when other pods are ready.

mod job_set;
mod leader_worker_set;
mod py_torch;
mod ray;
mod train_job;

use std::collections::{HashSet, VecDeque};

use berth_objects::{
    manifest::{Manifest, Packed, Problem, schema},
    raw,
};
use serde_json::{Value, json};

use super::{
    MAX_PODS, defaults,
    inventory::{self, Id},
    set_namespace,
    workload::Complete,
};

type Expand = for<'a> fn(&'a Value, &[Value]) -> Result<Vec<Children<'a>>, String>;

/// Each takes the object, and the runtimes that a TrainJob may name.
const OPERATORS: [(&str, Expand); 6] = [
    ("JobSet", job_set::jobs),
    ("LeaderWorkerSet", leader_worker_set::pods),
    ("PyTorchJob", py_torch::pods),
    ("RayCluster", ray::pods),
    ("RayJob", ray::cluster_and_submitter),
    ("TrainJob", train_job::job_set),
];

/// Objects from one template.
struct Children<'a> {
    /// The template's path, for messages.
    field: String,
    count: usize,
    make: Box<dyn Fn(usize) -> Value + 'a>,
}

impl<'a> Children<'a> {
    fn new(field: impl Into<String>, count: usize, make: impl Fn(usize) -> Value + 'a) -> Self {
        Self { field: field.into(), count, make: Box::new(make) }
    }
}

pub fn is_operated(kind: &str) -> bool {
    OPERATORS.iter().any(|(known, _)| *known == kind)
}

/// Adds the children of each operator's object that `is_new`, has none yet, and has not ended.
pub fn expand(
    manifests: &mut Vec<Manifest>,
    is_new: impl Fn(&Manifest) -> bool,
    complete: Complete,
    problems: &mut Vec<Problem>,
) {
    let mut parents: VecDeque<_> = (0..manifests.len())
        .filter(|&it| is_operated(&manifests[it].kind) && is_new(&manifests[it]))
        .collect();
    if parents.is_empty() {
        return;
    }
    let mut owners: HashSet<Id> =
        manifests.iter().filter_map(|it| inventory::owner(&it.object.unpack())).collect();
    let runtimes = manifests.iter().filter(|it| it.kind.ends_with("TrainingRuntime"));
    let (runtimes, mut left) = (Vec::from_iter(runtimes.map(|it| it.object.unpack())), MAX_PODS);
    while let Some(index) = parents.pop_front() {
        let Some(parent) = named(&mut manifests[index], index) else { continue };
        // Admission reports what is wrong with the parent itself.
        if !owners.insert(inventory::id(&parent))
            || is_idle(&parent)
            || complete(&mut parent.clone()).is_err()
        {
            continue;
        }
        let source = manifests[index].source.clone();
        match children_of(&parent, &runtimes, &mut left, complete) {
            Err(message) => problems.push(source.problem(&parent, message)),
            Ok(children) => {
                for child in children.iter().flat_map(|it| (0..it.count).map(&it.make)) {
                    parents.extend(is_operated(raw::kind(&child)).then_some(manifests.len()));
                    manifests.push(Manifest::new(source.clone(), &child));
                }
            }
        }
    }
}

/// Settles what its children refer to it by. `None` for another project's kind, and for an object without a name.
fn named(manifest: &mut Manifest, number: usize) -> Option<Value> {
    let mut object = Some(manifest.object.unpack()).filter(schema::is_read)?;
    set_namespace(&mut object, "default");
    if let Some(name) = object["metadata"]["generateName"].as_str().map(|prefix| format!("{prefix}{number}"))
    {
        raw::set_default(&mut object, "metadata.name", name);
    }
    defaults::uid(&mut object);
    manifest.object = Packed::new(&object);
    Some(object).filter(|object| !raw::name(object).is_empty())
}

fn is_idle(object: &Value) -> bool {
    let is_end = |condition: &&Value| {
        matches!(raw::text(&condition["type"]), "Complete" | "Completed" | "Succeeded" | "Failed")
    };
    raw::is_suspended(object)
        || raw::deletion_time(object).is_some()
        || raw::items(&object["status"]["conditions"])
            .iter()
            .filter(is_end)
            .any(|end| end["status"] == "True")
        || matches!(raw::text(&object["status"]["jobDeploymentStatus"]), "Complete" | "Failed")
}

/// Tries one pod of each template, so that a fault is reported once, and with the parent's field.
fn children_of<'a>(
    parent: &'a Value,
    runtimes: &[Value],
    left: &mut usize,
    complete: Complete,
) -> Result<Vec<Children<'a>>, String> {
    let Some((_, expand)) = OPERATORS.iter().find(|(kind, _)| *kind == raw::kind(parent)) else {
        return Ok(Vec::new());
    };
    let children = expand(parent, runtimes)?;
    for Children { field, count, make } in children.iter().filter(|it| it.count > 0) {
        *left = left
            .checked_sub(*count)
            .ok_or_else(|| format!("{field}: operators may add at most {MAX_PODS} objects in all"))?;
        let mut first = make(0);
        if raw::kind(&first) == "Pod" {
            complete(&mut first).map_err(|message| format!("{field}.{message}"))?;
        }
    }
    Ok(children)
}

/// An object of the parent's namespace that it controls, with the labels, the annotations and the spec of a template.
fn child(parent: &Value, [api_version, kind]: [&str; 2], name: &str, template: &Value) -> Value {
    let owner = json!({
        "apiVersion": parent["apiVersion"], "kind": parent["kind"], "name": raw::name(parent), "uid": raw::uid(parent),
        "controller": true,
    });
    let metadata = json!({"namespace": raw::namespace(parent), "name": name, "ownerReferences": [owner]});
    let mut child = json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": {}});
    for field in ["metadata.labels", "metadata.annotations", "spec"] {
        let value = raw::get(template, field);
        if !value.is_null() {
            raw::set(&mut child, field, value.clone());
        }
    }
    child
}

fn pod(parent: &Value, name: &str, template: &Value) -> Value {
    child(parent, ["v1", "Pod"], name, template)
}

/// Labels a pod or a template, with keys under one prefix.
fn label(pod: &mut Value, prefix: &str, labels: &[(&str, &dyn ToString)]) {
    for (key, value) in labels {
        raw::set_entry(pod, "metadata.labels", &format!("{prefix}/{key}"), value.to_string());
    }
}

/// Gives the pods that have this one's value of the label `key` a domain of their own, if the parent has the `annotation`.
fn keep_exclusive(pod: &mut Value, key: &str, parent: &Value, annotation: &str) {
    let Some(level) = parent["metadata"]["annotations"].get(annotation) else { return };
    let own = |operator| json!({"key": key, "operator": operator, "values": [raw::labels(pod)[key]]});
    let others = json!([{"key": key, "operator": "Exists"}, own("NotIn")]);
    for (kind, expressions) in [("podAffinity", json!([own("In")])), ("podAntiAffinity", others)] {
        let term = json!({"labelSelector": {"matchExpressions": expressions}, "topologyKey": level});
        push(pod, &format!("spec.affinity.{kind}.requiredDuringSchedulingIgnoredDuringExecution"), [term]);
    }
}

/// Adds to the list at a dotted path.
fn push(object: &mut Value, path: &str, more: impl IntoIterator<Item = Value>) {
    let all = Value::from_iter(raw::items(raw::get(object, path)).iter().cloned().chain(more));
    raw::set(object, path, all);
}

/// A number of replicas at a dotted path within `object`, which is at the path `within` of its parent.
fn count(object: &Value, within: &str, path: &str) -> Result<Option<usize>, String> {
    defaults::count(object, path).map_err(|message| format!("{within}.{message}"))
}
