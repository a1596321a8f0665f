//! What `kubectl apply` makes of manifests, given the objects that a cluster already has.

use std::collections::{HashMap, HashSet};

use berth_core::model::Name;
use berth_objects::{
    manifest::{Input, LIVE_ORIGIN, Packed, Problem, schema},
    raw,
};
use serde_json::Value;

use super::template;
use crate::admit;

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
    /// The kinds of which both the manifests and the live objects must be whole, since any field can start a rollout.
    pub const WHOLE_KINDS: [&str; 3] = ["DaemonSet", "Deployment", "StatefulSet"];

    /// `namespace` is the default for manifests that have none.
    pub fn new(files: Input, namespace: &str, live: &Input) -> Self {
        let mut change = Self { input: files, given: HashSet::new(), updates: HashMap::new() };
        change.keep_relevant(namespace);
        let kinds: HashSet<_> = change.input.manifests.iter().map(|manifest| manifest.kind.clone()).collect();
        change.merge_with_live(&kinds, live);
        change.add_context(&kinds, live);
        change
    }

    /// The objects whose pods it will lack.
    pub fn unexpanded(&self) -> &[Problem] {
        &self.input.unexpanded
    }

    /// Whether a manifest is that of a pod, or of its workload.
    pub fn has_manifest_of(&self, pod: &Value) -> bool {
        self.given.contains(&id(pod))
            || admit::workload_of(pod).is_some_and(|workload| self.given.contains(&workload))
    }

    /// Drops the manifests that do not bear on scheduling, and gives the rest a namespace.
    fn keep_relevant(&mut self, namespace: &str) {
        self.input.manifests.retain_mut(|manifest| {
            let mut object = manifest.object.unpack();
            admit::set_namespace(&mut object, namespace);
            if !Self::WHOLE_KINDS.contains(&raw::kind(&object)) {
                schema::slim(&mut object);
            }
            manifest.object = Packed::new(&object);
            let is_relevant = schema::is_read(&object);
            self.given.extend(is_relevant.then(|| id(&object)));
            is_relevant
        });
    }

    /// Merges each manifest into the live object of its name, and notes the workloads that this updates.
    fn merge_with_live(&mut self, kinds: &HashSet<Name>, live: &Input) {
        let Self { input: Input { manifests, problems, unexpanded, .. }, given, updates } = self;
        let candidates = kinds.iter().flat_map(|kind| live.of_kind(kind));
        let existing: HashMap<_, _> =
            candidates.map(|it| (id(&it), it)).filter(|(id, _)| given.contains(id)).collect();
        manifests.retain_mut(|manifest| {
            let object = manifest.object.unpack();
            let Some(old) = existing.get(&id(&object)) else { return true };
            let workload = merged(old, &object);
            manifest.object = Packed::new(&workload);
            if admit::is_operated(raw::kind(old)) {
                let message = "it exists, and what its operator would make of a change is not simulated";
                unexpanded.extend(
                    (!is_within(&object["spec"], &old["spec"]))
                        .then(|| manifest.source.problem(&object, message)),
                );
                return false;
            }
            let is_workload = admit::is_workload(raw::kind(old));
            let new_template =
                Self::WHOLE_KINDS.contains(&raw::kind(old)) && template::rolls_out(old, &workload);
            if raw::kind(old) == "Job" && !template::schedules_alike(old, &workload) {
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
        let named_by_manifests =
            ["PriorityClass", "RuntimeClass", "TrainingRuntime", "ClusterTrainingRuntime"];
        named_by_manifests.into_iter().flat_map(others).for_each(&mut add);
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
    raw::overlay(&mut object, manifest);
    raw::set(&mut object, "metadata.uid", raw::uid(live));
    if let Some(status) = live.get("status") {
        raw::set(&mut object, "status", status.clone());
    }
    object
}

/// Whether `live` has every field that is `written`. It may have defaults beside them.
fn is_within(written: &Value, live: &Value) -> bool {
    match (written, live) {
        (Value::Object(fields), _) => fields.iter().all(|(name, value)| is_within(value, &live[name])),
        (Value::Array(items), _) => {
            items.len() == raw::items(live).len()
                && items.iter().zip(raw::items(live)).all(|(a, b)| is_within(a, b))
        }
        _ => written == live,
    }
}
