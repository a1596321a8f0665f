//! Turns manifests into the objects that a cluster would hold: the API server's defaults are
//! filled in, and workloads become pods.
//!
//! PriorityClasses are read first, since pods need them. Then the `census` counts the workloads and the pods
//! that they already have, and `workload` makes the pods that are missing.

mod census;
mod companions;
mod defaults;
mod label_keys;
mod priority;
mod workload;

use std::collections::HashSet;

use berth_objects::{
    kinds,
    manifest::{Input, Manifest, Packed, Problem, Source, schema},
    raw,
};
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

pub(crate) use self::workload::is_workload;
use self::{census::Census, priority::Classes};
pub use self::{defaults::apply as apply_defaults, workload::MAX_PODS};

pub struct Admitted {
    /// For a cluster to store, in this order.
    pub objects: Vec<Packed>,
    /// The last moment that they show, so that the pods of a dump can keep their ages.
    pub latest: Timestamp,
    pub problems: Vec<Problem>,
}

/// `validate` is asked about each object, and once about each workload's template. Its message should
/// start with the field at fault.
///
/// Objects are unpacked one at a time, since a dump's would not fit in memory all at once.
pub fn admit(input: Input, validate: impl Fn(&Value) -> Result<(), String>) -> Admitted {
    let Input { manifests, problems, .. } = input;
    let mut gate = Gate { seen: HashSet::new(), latest: Timestamp::UNIX_EPOCH, problems };
    let (class_manifests, rest): (Vec<_>, Vec<_>) =
        manifests.into_iter().partition(|it| it.kind == "PriorityClass");
    let (workloads, mut rest): (Vec<_>, Vec<_>) =
        rest.into_iter().partition(|it| workload::is_workload(&it.kind));
    // Either of these kinds would have the store go through all the pods that came before it.
    rest.sort_by_key(|it| !matches!(it.kind.as_str(), "PodDisruptionBudget" | "ResourceClaimTemplate"));

    let mut classes = Classes::default();
    for manifest in class_manifests {
        gate.pass(&manifest, |class| classes.learn(class));
    }
    // What the API server does to an object before it stores it.
    let complete = |object: &mut Value| {
        if raw::kind(object) == "Pod" {
            classes.resolve(object)?;
        }
        defaults::apply(object);
        validate(object).map_err(|message| defaults::blame_original(object, &message).unwrap_or(message))
    };

    let mut census = Census::default();
    let mut admitted_workloads = Vec::new();
    for manifest in workloads {
        let Some((workload, packed)) = gate.pass(&manifest, |_| Ok(())) else { continue };
        census.count_workload(&workload, &packed);
        admitted_workloads.push((manifest.source, packed));
    }
    let mut objects = Vec::new();
    for manifest in rest {
        let Some((object, packed)) = gate.pass(&manifest, complete) else { continue };
        census.count(&object, &packed);
        objects.push(packed);
    }
    let mut controllers = workload::Controllers::new(census);
    for (source, packed) in admitted_workloads {
        let workload = packed.unpack();
        let made = controllers.objects(&workload, &complete);
        objects.extend(gate.judge(&source, &workload, made).into_iter().flatten());
    }
    Problem::sort(&mut gate.problems);
    Admitted { objects, latest: gate.latest, problems: gate.problems }
}

/// What every object goes through, whatever its kind.
struct Gate {
    /// Two entries for each object so far: its name and its UID.
    seen: HashSet<String>,
    latest: Timestamp,
    problems: Vec<Problem>,
}

impl Gate {
    /// The object, if it bears on scheduling, has an identity of its own and passes `check`.
    fn pass(
        &mut self,
        manifest: &Manifest,
        check: impl FnOnce(&mut Value) -> Result<(), String>,
    ) -> Option<(Value, Packed)> {
        let mut object = Some(manifest.object.unpack()).filter(schema::is_read)?;
        let verdict = identify(&mut object, &mut self.seen).and_then(|()| check(&mut object));
        self.judge(&manifest.source, &object, verdict)?;
        self.latest = moments(&object).fold(self.latest, Timestamp::max);
        let packed = Packed::new(&object);
        Some((object, packed))
    }

    fn judge<T>(&mut self, source: &Source, object: &Value, verdict: Result<T, String>) -> Option<T> {
        verdict.map_err(|message| self.problems.push(source.problem(object, message))).ok()
    }
}

/// When the object was created, was started, and was asked to go.
fn moments(object: &Value) -> impl Iterator<Item = Timestamp> {
    let grace = object["metadata"]["deletionGracePeriodSeconds"].as_i64();
    let grace = SignedDuration::from_secs(grace.unwrap_or_else(|| raw::grace_seconds(object)).max(0));
    let deleted = raw::deletion_time(object).and_then(|due| due.checked_sub(grace).ok());
    let [created, started] = [&object["metadata"]["creationTimestamp"], &object["status"]["startTime"]];
    [raw::time(created), raw::time(started), deleted].into_iter().flatten()
}

pub(crate) fn set_namespace(object: &mut Value, default: &str) {
    if kinds::collections().any(|it| it.kind == raw::kind(object) && !it.namespaced) {
        raw::unset(object, "metadata.namespace");
    } else {
        raw::set_default(object, "metadata.namespace", default);
    }
}

/// Gives the object a namespace, a name and a UID that no other has.
fn identify(object: &mut Value, seen: &mut HashSet<String>) -> Result<(), String> {
    set_namespace(object, "default");
    if let Some(prefix) = object["metadata"]["generateName"].as_str() {
        // The object's number in the input stands in for the random suffix.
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
