//! Turns manifests into the objects that a cluster would hold: the API server's defaults are
//! filled in, and workloads become pods.

mod companions;
mod defaults;
mod label_keys;
mod priority;
mod workload;

use std::collections::HashSet;

use berth_kube::decode::RESOURCES;
use serde_json::Value;

pub use self::defaults::apply as apply_defaults;
use self::priority::Classes;
pub use self::workload::MAX_PODS;
pub(crate) use self::{companions::HASH, workload::is_workload};
use crate::manifest::{Input, Manifest};
use crate::raw;

/// The kinds that bear on scheduling though the engine does not follow them: name, API group, and
/// whether they have a namespace.
const INDIRECT_KINDS: [(&str, &str, bool); 5] = [
    ("ResourceClaimTemplate", "resource.k8s.io", true),
    ("PriorityClass", "scheduling.k8s.io", false),
    ("Deployment", "apps", true),
    ("DaemonSet", "apps", true),
    ("Job", "batch", true),
];

fn kinds() -> impl Iterator<Item = (&'static str, &'static str, bool)> {
    RESOURCES.iter().map(|kind| (kind.name, kind.group, kind.namespaced)).chain(INDIRECT_KINDS)
}

/// Returns the objects for a cluster to store. `validate` is asked about each of them, and once
/// about each workload's template; its message should start with the field at fault.
pub fn admit(input: Input, validate: impl Fn(&Value) -> Result<(), String>) -> Input {
    let Input { mut manifests, mut problems } = input;
    let mut keep = |manifest: &Manifest, verdict: Result<(), String>| {
        verdict.map_err(|message| problems.push(manifest.problem(message))).is_ok()
    };

    let mut seen = HashSet::new();
    let mut classes = Classes::default();
    manifests.retain(|manifest| is_relevant(&manifest.object));
    manifests.retain_mut(|manifest| {
        let object = &mut manifest.object;
        let verdict = identify(object, &mut seen).and_then(|()| classes.learn(object));
        keep(manifest, verdict)
    });
    manifests.retain(|manifest| raw::kind(&manifest.object) != "PriorityClass");

    let complete = |object: &mut Value| {
        if raw::kind(object) == "Pod" {
            classes.resolve(object)?;
        }
        defaults::apply(object);
        validate(object)
    };
    let (workloads, mut manifests): (Vec<_>, Vec<_>) =
        manifests.into_iter().partition(|manifest| workload::is_workload(&manifest.object));
    manifests.retain_mut(|manifest| {
        let verdict = complete(&mut manifest.object);
        keep(manifest, verdict)
    });

    let mut controllers = workload::Controllers::new(&manifests, &workloads);
    let mut made = Vec::new();
    for workload in &workloads {
        let objects = controllers.objects(&workload.object, &complete);
        let from_file = |object| Manifest { file: workload.file.clone(), object };
        keep(workload, objects.map(|objects| made.extend(objects.into_iter().map(from_file))));
    }
    manifests.append(&mut made);
    Input { manifests, problems }
}

/// Other projects reuse the names of kinds, `Job` above all.
pub(crate) fn is_relevant(object: &Value) -> bool {
    let group = raw::text(&object["apiVersion"]).split_once('/').map(|(group, _)| group);
    kinds().any(|known| known.0 == raw::kind(object) && group.is_none_or(|group| group == known.1))
}

pub(crate) fn set_namespace(object: &mut Value, default: &str) {
    if kinds().any(|(kind, _, namespaced)| kind == raw::kind(object) && !namespaced) {
        raw::unset(object, "metadata.namespace");
    } else {
        raw::set_default(object, "metadata.namespace", default);
    }
}

/// Gives the object a namespace, a name and a UID that no other has.
fn identify(object: &mut Value, seen: &mut HashSet<String>) -> Result<(), String> {
    set_namespace(object, "default");
    if let Some(prefix) = object["metadata"]["generateName"].as_str() {
        let name = format!("{prefix}{}", seen.len() / 2 + 1);
        raw::set_default(object, "metadata.name", name);
    }
    if raw::name(object).is_empty() {
        return Err("metadata.name: expected a name".into());
    }
    if !seen.insert(format!("name {} {}", raw::full_kind(object), raw::key(object))) {
        return Err("metadata.name: defined twice; the first is used".into());
    }
    defaults::uid(object);
    if !seen.insert(format!("uid {}", raw::uid(object))) {
        return Err("metadata.uid: another object has the same one".into());
    }
    Ok(())
}

/// A whole number that fits the API's `int32`, if the field is there.
fn integer(object: &Value, path: &str) -> Result<Option<i32>, String> {
    match path.split('.').fold(object, |value, field| &value[field]) {
        Value::Null => Ok(None),
        value => (value.as_i64().and_then(|number| number.try_into().ok()).map(Some))
            .ok_or_else(|| format!("{path}: expected a 32-bit whole number, found {value}")),
    }
}
