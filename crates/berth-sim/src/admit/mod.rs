//! Turns manifests into the objects that a cluster would hold: the API server's defaults are
//! filled in, and workloads become pods.
//!
//! PriorityClasses and RuntimeClasses are read first, since pods need them. The `operators` add their objects.
//! Then the `inventory` counts the workloads and the pods that they already have, and `workload` makes the pods that are missing.

mod companions;
mod defaults;
mod inventory;
mod label_keys;
mod operators;
mod priority;
mod runtime_class;
mod workload;

use std::collections::HashSet;

use berth_objects::{
    kinds,
    manifest::{Input, LIVE_ORIGIN, Manifest, Packed, Problem, Source, schema, schema::snapshot},
    raw,
};
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

pub(crate) use self::{
    companions::claim_from_template,
    operators::is_operated,
    workload::{is_workload, workload_id, workload_of},
};
pub use self::{defaults::apply as apply_defaults, workload::MAX_PODS};
use self::{inventory::Inventory, priority::Classes, runtime_class::RuntimeClasses};

pub struct Admitted {
    /// In the order in which a cluster must store them.
    pub objects: Vec<Packed>,
    /// The latest timestamp in the objects. The clock starts there, so that a dump's pods keep their ages.
    pub latest: Timestamp,
    pub problems: Vec<Problem>,
}

/// `validate` is called for each object, and once for each workload's template. Its message should
/// start with the field at fault.
///
/// Objects are unpacked one at a time, since a dump's would not fit in memory all at once.
pub fn admit(input: Input, validate: impl Fn(&Value) -> Result<(), String>) -> Admitted {
    let Input { manifests, problems, .. } = input;
    let mut admission = Admission { seen: HashSet::new(), latest: Timestamp::UNIX_EPOCH, problems };
    // A live cluster has all the pods that there are. Why a workload lacks others, only that cluster knows. The live objects
    // that come with a change have no header, and do make pods.
    let is_live = |it: &Manifest| &*it.source.file == LIVE_ORIGIN;
    let is_whole_cluster = manifests.iter().any(|it| is_live(it) && it.kind == snapshot::KIND);
    let is_new = |it: &Manifest| !(is_whole_cluster && is_live(it));
    let (class_manifests, mut rest): (Vec<_>, Vec<_>) =
        manifests.into_iter().partition(|it| matches!(it.kind.as_str(), "PriorityClass" | "RuntimeClass"));

    let (mut classes, mut runtime_classes) = (Classes::default(), RuntimeClasses::default());
    for manifest in class_manifests {
        if manifest.kind == "PriorityClass" {
            admission.pass(&manifest, |class| classes.learn(class));
        } else if let Some((class, _)) = admission.pass(&manifest, |_| Ok(())) {
            runtime_classes.learn(&class);
        }
    }
    // What the API server does to an object before it stores it.
    let complete = |object: &mut Value| {
        if raw::kind(object) == "Pod" {
            classes.resolve(object)?;
            runtime_classes.apply(object)?;
        }
        if raw::kind(object) == "PodGroup" && raw::group(object) == Some("scheduling.k8s.io") {
            classes.resolve(object)?;
        }
        defaults::apply(object);
        validate(object).map_err(|message| defaults::blame_original(object, &message).unwrap_or(message))
    };

    operators::expand(&mut rest, is_new, &complete, &mut admission.problems);
    let (workloads, mut rest): (Vec<_>, Vec<_>) =
        rest.into_iter().partition(|it| workload::is_workload(&it.kind));
    // These kinds come first, because storing one scans every pod that is stored already.
    rest.sort_by_key(|it| !matches!(it.kind.as_str(), "PodDisruptionBudget" | "ResourceClaimTemplate"));

    let mut inventory = Inventory::default();
    let mut admitted_workloads = Vec::new();
    for manifest in workloads {
        let Some((workload, packed)) = admission.pass(&manifest, |_| Ok(())) else { continue };
        inventory.count_workload(&workload, &packed);
        admitted_workloads.push((is_new(&manifest), manifest.source, packed));
    }
    let mut objects = Vec::new();
    for manifest in rest {
        let Some((object, packed)) = admission.pass(&manifest, complete) else { continue };
        inventory.count(&object);
        objects.push(packed);
    }
    let mut controllers = workload::Controllers::new(inventory);
    for (is_new, source, packed) in admitted_workloads {
        let workload = packed.unpack();
        let made = controllers.objects(&workload, is_new, &complete);
        objects.extend(admission.or_report(&source, &workload, made).into_iter().flatten());
    }
    Problem::sort(&mut admission.problems);
    Admitted { objects, latest: admission.latest, problems: admission.problems }
}

/// The admission steps that are common to all kinds.
struct Admission {
    /// Two entries for each object so far: its name and its UID.
    seen: HashSet<String>,
    latest: Timestamp,
    problems: Vec<Problem>,
}

impl Admission {
    /// Returns the object if it bears on scheduling, has a unique name and UID, and passes `check`.
    fn pass(
        &mut self,
        manifest: &Manifest,
        check: impl FnOnce(&mut Value) -> Result<(), String>,
    ) -> Option<(Value, Packed)> {
        let mut object = Some(manifest.object.unpack()).filter(schema::is_read)?;
        let result = identify(&mut object, &mut self.seen).and_then(|()| check(&mut object));
        self.or_report(&manifest.source, &object, result)?;
        self.latest = timestamps(&object).fold(self.latest, Timestamp::max);
        let packed = Packed::new(&object);
        Some((object, packed))
    }

    /// Turns an error into a problem.
    fn or_report<T>(&mut self, source: &Source, object: &Value, result: Result<T, String>) -> Option<T> {
        result.map_err(|message| self.problems.push(source.problem(object, message))).ok()
    }
}

/// When the object was created, was started, and had its deletion requested.
fn timestamps(object: &Value) -> impl Iterator<Item = Timestamp> {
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
