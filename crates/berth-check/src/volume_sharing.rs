//! What other pods' volumes rule out: disks with one writer, claims for one pod, and attach limits.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::{Placed, World, raw, storage};

/// A CSI driver and a volume handle.
type Handle<'a> = (&'a str, String);

pub(crate) fn obstacle(world: &World, pod: &Value, node: &Value, others: &[Placed]) -> Option<String> {
    let neighbours = || others.iter().filter(|other| other.is_on(node)).map(|other| other.pod);
    if neighbours().flat_map(sources).any(|theirs| sources(pod).iter().any(|ours| clash(ours, theirs))) {
        return Some("needs a disk that is in use".into());
    }
    let is_exclusive = |claim: &&Value| {
        raw::items(&claim["spec"]["accessModes"]).iter().any(|mode| mode == "ReadWriteOncePod")
    };
    let is_used = |claim: &&Value| others.iter().any(|it| world.volume_claims(it.pod).any(|it| it == *claim));
    if let Some(claim) = world.volume_claims(pod).filter(is_exclusive).find(is_used) {
        return Some(format!("needs {}, which another pod holds", raw::name(claim)));
    }

    let drivers = raw::items(&world.find("CSINode", "", raw::name(node))?["spec"]["drivers"]);
    let mut attached: BTreeSet<_> = neighbours().flat_map(|other| handles(world, other)).collect();
    attached.extend(lingering(world, node));
    let needed: BTreeSet<_> = attached.iter().cloned().chain(handles(world, pod)).collect();
    let full = drivers.iter().find(|driver| {
        let [before, after] =
            [&attached, &needed].map(|all| all.iter().filter(|it| driver["name"] == it.0).count());
        after > before && driver["allocatable"]["count"].as_u64().is_some_and(|limit| after as u64 > limit)
    })?;
    Some(format!("exceeds the attach limit of {}", full["name"]))
}

fn sources(pod: &Value) -> &[Value] {
    raw::items(&pod["spec"]["volumes"])
}

fn clash(ours: &Value, theirs: &Value) -> bool {
    let same = |kind: &str, field: &str| !ours[kind].is_null() && ours[kind][field] == theirs[kind][field];
    let is_written = |kind: &str| ours[kind]["readOnly"] != true || theirs[kind]["readOnly"] != true;
    let [pool, their_pool] = [ours, theirs].map(|source| raw::text_or(&source["rbd"]["pool"], "rbd"));
    let [monitors, their_monitors] = [ours, theirs].map(|source| raw::items(&source["rbd"]["monitors"]));
    let same_ceph = pool == their_pool && monitors.iter().any(|monitor| their_monitors.contains(monitor));
    same("awsElasticBlockStore", "volumeID")
        || (same("gcePersistentDisk", "pdName") && is_written("gcePersistentDisk"))
        || (same("iscsi", "iqn") && is_written("iscsi"))
        || (same("rbd", "image") && same_ceph && is_written("rbd"))
}

fn handles<'a>(world: &'a World, pod: &'a Value) -> impl Iterator<Item = Handle<'a>> {
    let claimed = world.volume_claims(pod).filter_map(|claim| match world.volume_of(claim) {
        Some(volume) => handle(volume),
        None => Some((storage::driver(world.class_of(claim)?), raw::key(claim))),
    });
    claimed.chain(sources(pod).iter().filter_map(in_tree_handle))
}

/// The attached volumes that none of the node's pods uses, which no eviction would detach.
fn lingering<'a>(world: &'a World, node: &'a Value) -> impl Iterator<Item = Handle<'a>> {
    (world.all("VolumeAttachment").map(|attachment| &attachment["spec"]))
        .filter(|spec| spec["nodeName"] == raw::name(node))
        .filter_map(|spec| {
            handle(world.find(storage::VOLUME, "", spec["source"]["persistentVolumeName"].as_str()?)?)
        })
        .filter(|handle| !world.residents(node).any(|pod| handles(world, pod).any(|used| used == *handle)))
}

fn handle(volume: &Value) -> Option<Handle<'_>> {
    let csi = &volume["spec"]["csi"];
    let handle = csi["driver"].as_str().map(|driver| (driver, raw::text(&csi["volumeHandle"]).to_owned()));
    handle.or_else(|| in_tree_handle(&volume["spec"]))
}

fn in_tree_handle(source: &Value) -> Option<Handle<'_>> {
    (storage::IN_TREE.iter())
        .find_map(|&[_, driver, kind, id]| Some((driver, source[kind][id].as_str()?.to_owned())))
}
