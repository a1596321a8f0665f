//! What `kubectl apply` makes of manifests, given the objects that a cluster already has.

use std::collections::{HashMap, HashSet};

use berth_core::model::{Kind, Object};
use berth_kube::decode;
use serde_json::{Value, json};

use crate::manifest::{Input, Manifest};
use crate::{admit, raw};

const ORIGIN: &str = "the cluster";

/// Manifests that are ready for [`Cluster::apply`](super::Cluster::apply).
pub struct Change {
    /// The manifests, each merged with its live object, and the live objects that admission needs.
    pub(super) input: Input,
    /// The [`id`] of each manifest.
    pub(super) given: HashSet<String>,
    /// The workloads that already exist, by [`id`].
    pub(super) updates: HashMap<String, Update>,
}

pub(super) struct Update {
    pub workload: Value,
    pub new_template: bool,
}

pub(super) fn id(object: &Value) -> String {
    format!("{} {}", raw::full_kind(object), raw::key(object))
}

impl Change {
    /// `namespace` is for the manifests that name none.
    pub fn new(mut files: Input, namespace: &str, live: &Input) -> Self {
        files.manifests.retain(|manifest| admit::is_relevant(&manifest.object));
        for Manifest { object, .. } in &mut files.manifests {
            admit::set_namespace(object, namespace);
        }
        let given: HashSet<_> = files.manifests.iter().map(|manifest| id(&manifest.object)).collect();
        let has_nodes = given.iter().any(|id| id.starts_with("Node "));
        let live = || live.manifests.iter().map(|manifest| &manifest.object);
        let existing: HashMap<_, _> =
            live().map(|it| (id(it), it)).filter(|(id, _)| given.contains(id)).collect();

        let (mut updates, mut problems) = (HashMap::new(), Vec::new());
        files.manifests.retain_mut(|manifest| {
            let Some(&old) = existing.get(&id(&manifest.object)) else { return true };
            let workload = merged(old, &manifest.object);
            manifest.object.clone_from(&workload);
            let new_template = admit::is_workload(old) && !has_same_template(old, &workload);
            if new_template && raw::kind(old) == "Job" {
                problems.push(
                    manifest.problem("spec.template: a Job's cannot change; give the new Job another name"),
                );
                return false;
            }
            updates.extend(admit::is_workload(old).then(|| (id(old), Update { workload, new_template })));
            // Next to nothing of a pod can change.
            raw::kind(old) != "Pod"
        });
        files.problems.append(&mut problems);

        for object in live().filter(|object| !given.contains(&id(object))) {
            let is_needed = match raw::kind(object) {
                "PriorityClass" => true,
                "ReplicaSet" => raw::controller(object).is_some_and(|owner| {
                    let id = format!("Deployment {}/{}", raw::namespace(object), raw::text(&owner["name"]));
                    updates.get(&id).is_some_and(|update| !update.new_template)
                }),
                "DaemonSet" if has_nodes => {
                    updates.insert(id(object), Update { workload: object.clone(), new_template: false });
                    true
                }
                _ => false,
            };
            if is_needed {
                files.add_object(ORIGIN, object.clone());
            }
        }
        if has_nodes || given.iter().any(|id| id.starts_with("DaemonSet ")) {
            let nodes = live().filter(|object| raw::kind(object) == "Node" && !given.contains(&id(object)));
            nodes.for_each(|node| files.add_object(ORIGIN, node.clone()));
        }
        Self { input: files, given, updates }
    }
}

/// Fields that the manifest leaves out keep their live values, except in a template.
fn merged(live: &Value, manifest: &Value) -> Value {
    let mut object = live.clone();
    // The API server adds labels to a Job's template.
    let is_job = raw::kind(live) == "Job";
    if !manifest["spec"]["template"].is_null() {
        raw::unset(&mut object, if is_job { "spec.template.spec" } else { "spec.template" });
    }
    overlay(&mut object, manifest);
    raw::set(&mut object, "metadata.uid", raw::uid(live));
    if let Some(status) = live.get("status") {
        raw::set(&mut object, "status", status.clone());
    }
    object
}

fn overlay(base: &mut Value, top: &Value) {
    match (base, top) {
        (Value::Object(base), Value::Object(top)) => {
            top.iter().for_each(|(field, value)| overlay(base.entry(field).or_insert(Value::Null), value));
        }
        (base, _) => base.clone_from(top),
    }
}

/// Compares decoded pods, so that the API server's defaults and spellings make no difference.
fn has_same_template(old: &Value, new: &Value) -> bool {
    let decoded = |workload: &Value| {
        let mut pod = json!({"kind": "Pod", "metadata": {"namespace": "any", "name": "any"}});
        overlay(&mut pod, &workload["spec"]["template"]);
        admit::apply_defaults(&mut pod);
        let Ok(Object::Pod(model)) = decode::object(Kind::Pod, &pod.to_string()) else { return None };
        Some((model, raw::text(&pod["spec"]["priorityClassName"]).to_owned()))
    };
    decoded(old).zip(decoded(new)).is_some_and(|((old, old_class), (new, new_class))| {
        old.schedules_like(&new)
            && (old.gang, old.grace_period, old_class) == (new.gang, new.grace_period, new_class)
    })
}
