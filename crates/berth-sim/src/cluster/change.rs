//! What `kubectl apply` makes of manifests, given the objects that a cluster already has.

use std::collections::{HashMap, HashSet};

use berth_core::model::Name;
use berth_objects::{
    manifest::{Input, LIVE_ORIGIN, Packed, schema},
    raw,
};
use serde_json::{Value, json};

use crate::{admit, typed};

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
    /// `namespace` is the default for manifests that have none.
    pub fn new(files: Input, namespace: &str, live: &Input) -> Self {
        let mut change = Self { input: files, given: HashSet::new(), updates: HashMap::new() };
        change.keep_relevant(namespace);
        let kinds: HashSet<_> = change.input.manifests.iter().map(|manifest| manifest.kind.clone()).collect();
        change.merge_with_live(&kinds, live);
        change.add_context(&kinds, live);
        change
    }

    /// Drops the manifests that do not bear on scheduling, and gives the rest a namespace.
    fn keep_relevant(&mut self, namespace: &str) {
        self.input.manifests.retain_mut(|manifest| {
            let mut object = manifest.object.unpack();
            admit::set_namespace(&mut object, namespace);
            manifest.object = Packed::new(&object);
            let is_relevant = schema::is_read(&object);
            self.given.extend(is_relevant.then(|| id(&object)));
            is_relevant
        });
    }

    /// Merges each manifest into the live object of its name, and notes the workloads that this updates.
    fn merge_with_live(&mut self, kinds: &HashSet<Name>, live: &Input) {
        let Self { input: Input { manifests, problems, .. }, given, updates } = self;
        let candidates = kinds.iter().flat_map(|kind| live.of_kind(kind));
        let existing: HashMap<_, _> =
            candidates.map(|it| (id(&it), it)).filter(|(id, _)| given.contains(id)).collect();
        manifests.retain_mut(|manifest| {
            let object = manifest.object.unpack();
            let Some(old) = existing.get(&id(&object)) else { return true };
            let workload = merged(old, &object);
            manifest.object = Packed::new(&workload);
            let is_workload = admit::is_workload(raw::kind(old));
            let new_template = is_workload && !has_same_template(old, &workload);
            if new_template && raw::kind(old) == "Job" {
                let message = "spec.template: a Job's cannot change; give the new Job another name";
                problems.push(manifest.source.problem(&object, message));
                return false;
            }
            updates.extend(is_workload.then(|| (id(old), Update { workload, new_template })));
            // A pod's spec is almost wholly immutable, so its manifest is dropped.
            raw::kind(old) != "Pod"
        });
    }

    /// Adds the live objects that admission needs in order to make the manifests' pods.
    fn add_context(&mut self, kinds: &HashSet<Name>, live: &Input) {
        let Self { input, given, updates } = self;
        let others = |kind| live.of_kind(kind).filter(|object| !given.contains(&id(object)));
        let mut add = |object| input.add_object(LIVE_ORIGIN, object);
        others("PriorityClass").for_each(&mut add);
        // A Deployment whose template stays the same scales the ReplicaSet that it has.
        let is_kept = |replica_set: &Value| {
            raw::controller(replica_set).is_some_and(|owner| {
                let id = format!("Deployment {}/{}", raw::namespace(replica_set), raw::text(&owner["name"]));
                updates.get(&id).is_some_and(|update| !update.new_template)
            })
        };
        others("ReplicaSet").filter(is_kept).for_each(&mut add);
        // A new node gets a pod of every DaemonSet, and a new DaemonSet a pod on every node.
        if kinds.contains("Node") {
            for daemon_set in others("DaemonSet") {
                updates.insert(id(&daemon_set), Update { workload: daemon_set.clone(), new_template: false });
                add(daemon_set);
            }
        }
        if kinds.contains("Node") || kinds.contains("DaemonSet") {
            others("Node").for_each(&mut add);
        }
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
            for (field, value) in top {
                overlay(base.entry(field).or_insert(Value::Null), value);
            }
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
        Some((typed::pod(&pod)?, raw::text(&pod["spec"]["priorityClassName"]).to_owned()))
    };
    decoded(old).zip(decoded(new)).is_some_and(|((old, old_class), (new, new_class))| {
        old.schedules_like(&new)
            && (old.gang, old.grace_period, old_class) == (new.gang, new.grace_period, new_class)
    })
}
