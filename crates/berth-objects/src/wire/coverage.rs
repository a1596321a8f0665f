//! Tests that every field of the kinds that state requirements is read, or is listed in `ignored.txt`.
//!
//! A field that berth refuses is read too. So a new version of `k8s-openapi` fails here until somebody has decided
//! about each of its new fields.

use std::collections::BTreeSet;

use k8s_openapi::{
    Resource,
    api::{
        core::v1 as core, resource::v1 as resource, scheduling::v1beta1::PodGroup, storage::v1 as storage,
    },
};
use serde::de::DeserializeOwned;

use super::probe::{Found, probe};
use crate::kinds;

type Probe = fn(&[&str]) -> Found;

/// The `spec` of the other schedulers' PodGroups, which have no types in `k8s-openapi`.
const DIALECTS: [(&str, &str); 3] = [
    ("SchedulerPluginsPodGroup", "minMember minResources scheduleTimeoutSeconds"),
    (
        "VolcanoPodGroup",
        "minMember minTaskMember minResources queue priorityClassName networkTopology subGroupPolicy",
    ),
    (
        "KaiPodGroup",
        "minMember minSubGroup subGroups topologyConstraint queue priorityClassName preemptibility markUnschedulable \
         schedulingBackoff parallelism completions backoffLimit",
    ),
];

fn decoder_of(kind: &str) -> Probe {
    kinds::watched().find(|(_, it)| it.kind == kind).unwrap().1.watched.unwrap().probe
}

/// Collects each field at or below `path`, as `Type.field`, that `upstream` has and `ours` does not read.
fn find_unread(upstream: Probe, ours: Probe, path: &[&str], unread: &mut BTreeSet<String>) {
    match (upstream(path), ours(path)) {
        (Found::Struct(name, fields), Found::Struct(_, read)) => {
            for field in
                fields.iter().filter(|field| !path.is_empty() || !["apiVersion", "kind"].contains(field))
            {
                let path = [path, &[field]].concat();
                // `Parts` takes in the status of a kind that has no use for it, and skips all of it.
                let is_skipped = path == ["status"] && matches!(ours(&path), Found::Leaf);
                if read.contains(field) && !is_skipped {
                    find_unread(upstream, ours, &path, unread);
                } else {
                    unread.insert(format!("{name}.{field}"));
                }
            }
        }
        (Found::Map, Found::Map) => find_unread(upstream, ours, &[path, &["key"]].concat(), unread),
        _ => {}
    }
}

fn unread_of<T: Resource + DeserializeOwned>() -> BTreeSet<String> {
    let mut unread = BTreeSet::new();
    find_unread(probe::<T>, decoder_of(T::KIND), &[], &mut unread);
    unread
}

fn ignored() -> BTreeSet<String> {
    let entries =
        include_str!("ignored.txt").lines().filter_map(|line| line.strip_prefix("  ")?.split_once(": "));
    entries.flat_map(|(of, fields)| fields.split(' ').map(move |field| format!("{of}.{field}"))).collect()
}

#[test]
fn every_field_is_read_or_ignored_on_purpose() {
    let kinds = [
        unread_of::<core::Pod>(),
        unread_of::<core::Node>(),
        unread_of::<core::PersistentVolume>(),
        unread_of::<core::PersistentVolumeClaim>(),
        unread_of::<PodGroup>(),
        unread_of::<resource::DeviceClass>(),
        unread_of::<resource::DeviceTaintRule>(),
        unread_of::<resource::ResourceClaim>(),
        unread_of::<resource::ResourceSlice>(),
        unread_of::<storage::CSIDriver>(),
        unread_of::<storage::CSINode>(),
        unread_of::<storage::CSIStorageCapacity>(),
        unread_of::<storage::StorageClass>(),
        unread_of::<storage::VolumeAttachment>(),
    ];
    let mut unread: BTreeSet<_> = kinds.into_iter().flatten().collect();
    let Found::Struct(_, read) = decoder_of("PodGroup")(&["spec"]) else { panic!("a spec is a struct") };
    for (dialect, fields) in DIALECTS {
        let fields = fields.split(' ').filter(|field| !read.contains(field));
        unread.extend(fields.map(|field| format!("{dialect}.{field}")));
    }
    let ignored = ignored();
    assert_eq!(
        Vec::from_iter(unread.difference(&ignored)),
        [""; 0],
        "read these, or list them in ignored.txt"
    );
    assert_eq!(Vec::from_iter(ignored.difference(&unread)), [""; 0], "take these out of ignored.txt");
}
