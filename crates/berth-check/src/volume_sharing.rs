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

    let csi_node = world.find("CSINode", "", raw::name(node));
    let drivers = csi_node.map_or(&[][..], |it| raw::items(&it["spec"]["drivers"]));
    let is_lacking = |driver: &str| {
        world
            .find("CSIDriver", "", driver)
            .is_some_and(|it| it["spec"]["preventPodSchedulingIfMissing"] == true)
            && drivers.iter().all(|installed| installed["name"] != driver)
    };
    if let Some((driver, _)) = handles(world, pod).find(|(driver, _)| is_lacking(driver)) {
        return Some(format!("needs the driver {driver}"));
    }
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

/// Whether the pod's volumes could be short on the node because of choices that the objects do not show: the volumes
/// that unbound claims will get, and the attachments that nominees wait to lose.
pub(crate) fn is_in_doubt(
    world: &World,
    pod: &Value,
    node: &Value,
    others: &[Placed],
    nominees: &[Placed],
) -> bool {
    let has_limit = world.find("CSINode", "", raw::name(node)).is_some() && !sources(pod).is_empty();
    let is_unbound = |it: &Placed| world.awaits_volume(it.pod);
    let is_static = |claim| world.class_of(claim).is_some_and(|class| storage::provisioner(class).is_none());
    let has_choice = world.volume_claims(pod).any(|claim| !storage::is_bound(claim) && is_static(claim));
    (world.awaits_volume(pod) && others.iter().chain(nominees).any(is_unbound))
        || (has_limit && (has_choice || others.iter().any(|it| it.is_on(node) && is_unbound(it))))
        || (has_limit && nominees.iter().any(|it| it.is_on(node) && !sources(it.pod).is_empty()))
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
