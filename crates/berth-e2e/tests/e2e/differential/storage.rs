//! Random storage objects, and pods' volumes that use them.

use serde_json::Value;

use super::{dice::Dice, nodes::*};
use crate::harness::*;

const STORAGE: &str = "storage.k8s.io/v1";
const CLAIMS: u32 = 12;
const HELD_CLAIMS: u32 = 4;
const FREE_VOLUMES: u32 = 5;
const CLASSES: &[&str] = &["local", "local", "disk", "disk", "zonal", "metered", "metered", "eager"];
const METERED_DRIVER: &str = "metered.example.com";
const VOLUME_LABELS: &Vocabulary = &[("speed", &["fast", "slow"])];
const ZONE_LABELS: &Vocabulary = &[
    (ZONE, &["east", "west", "east__north"]),
    ("failure-domain.beta.kubernetes.io/zone", &["east", "west__north"]),
];

pub fn random_storage(dice: &Dice, nodes: &[&str]) -> Vec<Object> {
    let topology = json!([{"matchLabelExpressions": [{"key": ZONE, "values": [dice.pick(ZONES)]}]}]);
    let mut objects = vec![
        storage_class("disk"),
        storage_class("local").with("provisioner", json!("kubernetes.io/no-provisioner")),
        storage_class("zonal").with("allowedTopologies", topology),
        storage_class("metered").with("provisioner", json!(METERED_DRIVER)),
        storage_class("eager").with("volumeBindingMode", json!("Immediate")),
        Object::new(STORAGE, "CSIDriver", METERED_DRIVER).spec("storageCapacity", json!(dice.chance(85))),
    ];
    objects.extend(dice.several(0..=3, |n| capacity(dice, n)));
    objects.extend(dice.some(75, nodes).into_iter().map(|name| csi_node(dice, name)));
    objects.extend(dice.several(0..=4, |n| random_attachment(dice, n)));
    objects.extend((0..FREE_VOLUMES).map(|n| free_volume(dice, n)));
    objects.extend((0..CLAIMS).flat_map(|n| claim_and_volume(dice, n)));
    objects.extend((0..HELD_CLAIMS).flat_map(|n| bound_claim(&format!("held{n}"))));
    objects
}

fn namespace_of_claim(n: u32) -> &'static str {
    if n < CLAIMS - 2 { "default" } else { "shop" }
}

pub fn pod_volumes(dice: &Dice, pod: &Object) -> Vec<Value> {
    let own: Vec<_> =
        (0..CLAIMS).filter(|&n| pod["metadata"]["namespace"] == namespace_of_claim(n)).collect();
    let mut volumes = dice.several(1..=2, |n| {
        let (disk, read_only) = (dice.pick(&["one", "one", "two"]), dice.chance(40));
        let monitors = [dice.pick(&["10.2.0.1:6789", "10.2.0.2:6789"]), "10.2.0.3:6789"];
        let iqn = format!("iqn.2001-04.com.example:{disk}");
        let (source, fields) = match dice.roll(1..=24) {
            1 | 2 => ("gcePersistentDisk", json!({"pdName": disk, "readOnly": read_only})),
            3 | 4 => ("awsElasticBlockStore", json!({"volumeID": disk, "readOnly": read_only})),
            5 | 6 => {
                ("iscsi", json!({"targetPortal": "10.2.0.1", "iqn": iqn, "lun": 0, "readOnly": read_only}))
            }
            7 | 8 => {
                let monitors = &monitors[..dice.pick(&[1, 2])];
                ("rbd", json!({"monitors": monitors, "image": disk, "readOnly": read_only}))
            }
            9 => ("csi", json!({"driver": DRIVER})),
            10 | 11 => ("ephemeral", json!({"volumeClaimTemplate": {"spec": claim_spec("disk", 1)}})),
            12 => ("persistentVolumeClaim", json!({"claimName": format!("c{}", dice.roll(0..=CLAIMS))})),
            _ => ("persistentVolumeClaim", json!({"claimName": format!("c{}", dice.pick(&own))})),
        };
        json!({"name": format!("v{n}"), source: fields})
    });
    // kube-scheduler would look for two volumes for a claim that is named twice.
    let claim = "persistentVolumeClaim";
    volumes.dedup_by(|one, other| one[claim].is_object() && one[claim] == other[claim]);
    volumes
}

/// What the ephemeral volume controller creates for a pod, but some claims are missing or not the pod's.
pub fn ephemeral_claims(dice: &Dice, pod: &Object) -> Vec<Object> {
    let owner =
        json!({"apiVersion": "v1", "kind": "Pod", "name": pod.name(), "uid": pod.uid(), "controller": true});
    // A pod never gets a node with a claim that is not its own.
    let owned_percent = if pod.node_name().is_some() { 100 } else { 80 };
    let volumes = pod.items("/spec/volumes").filter(|volume| !volume["ephemeral"].is_null());
    let claim = |volume: &Value| {
        random_claim(dice, &format!("{}-{}", pod.name(), volume["name"].as_str().unwrap()))
            .within(pod.text("/metadata/namespace").unwrap())
            .meta("ownerReferences", dice.maybe(owned_percent, [&owner]))
    };
    dice.some(80, volumes).into_iter().map(claim).collect()
}

fn random_claim(dice: &Dice, name: &str) -> Object {
    let modes = ["ReadWriteOnce", "ReadWriteOnce", "ReadWriteOnce", "ReadWriteMany", "ReadWriteOncePod"];
    claim(name, dice.pick(CLASSES), dice.roll(1..=6))
        .spec("accessModes", json!([dice.pick(&modes)]))
        .spec("volumeMode", dice.maybe(8, "Block"))
        .spec("selector", dice.maybe(15, label_selector(dice, VOLUME_LABELS)))
}

/// Never with `matchFields`, which berth honours on a volume and kube-scheduler ignores.
fn random_volume(dice: &Dice, name: &str) -> Object {
    let driver = dice.pick(&[DRIVER, DRIVER, METERED_DRIVER]);
    volume(name, dice.pick(&["local", "local", "local", "disk", "metered"]), dice.roll(2..=9))
        .spec("csi", json!({"driver": driver, "volumeHandle": if dice.chance(10) { "shared" } else { name }}))
        .spec("nodeAffinity", dice.maybe(45, json!({"required": node_selector(dice, 0)})))
}

fn claim_and_volume(dice: &Dice, n: u32) -> Vec<Object> {
    let claim = random_claim(dice, &format!("c{n}")).within(namespace_of_claim(n));
    let volume = random_volume(dice, &format!("of-c{n}"))
        .meta("labels", dice.map(15, ZONE_LABELS))
        .spec("claimRef", json!({"namespace": namespace_of_claim(n), "name": claim.name()}));
    let named = claim.clone().spec("volumeName", json!(volume.name()));
    let bound = named.clone().meta("annotations", json!({"pv.kubernetes.io/bind-completed": "yes"}));
    match dice.roll(1..=50) {
        1 => vec![bound],
        2 => vec![bound.with("status", json!({"phase": "Lost"}))],
        3 => vec![named, volume],
        4..=7 => vec![claim, without_attach_limit(volume)],
        8..=10 => vec![claim.meta("annotations", json!({SELECTED_NODE: dice.pick(NODES)}))],
        11 => vec![claim.meta("annotations", json!({"volume.beta.kubernetes.io/storage-class": "zonal"}))],
        12 => vec![claim.spec("storageClassName", dice.maybe(50, "unknown"))],
        13..=30 => vec![claim],
        _ => vec![bound, volume],
    }
}

/// berth counts a volume that a claim is about to be bound to against its driver's limit, and kube-scheduler does not.
fn without_attach_limit(volume: Object) -> Object {
    let handle = volume["spec"]["csi"]["volumeHandle"].clone();
    volume.spec("csi", json!({"driver": "unlimited.example.com", "volumeHandle": handle}))
}

fn free_volume(dice: &Dice, n: u32) -> Object {
    let modes = if dice.chance(50) { &["ReadWriteOnce", "ReadWriteMany"][..] } else { &["ReadWriteOnce"] };
    without_attach_limit(random_volume(dice, &format!("free-{n}")))
        .meta("labels", dice.map(70, VOLUME_LABELS))
        .spec("accessModes", json!(modes))
        .spec("volumeMode", dice.maybe(10, "Block"))
        .with("status", dice.maybe(90, json!({"phase": "Available"})))
}

fn capacity(dice: &Dice, n: u32) -> Object {
    let size = |percent| dice.maybe(percent, format!("{}Gi", dice.roll(1..=8)));
    Object::new(STORAGE, "CSIStorageCapacity", &format!("capacity-{n}"))
        .within("default")
        .with("storageClassName", json!(dice.pick(&["metered", "metered", "metered", "disk"])))
        .with("nodeTopology", dice.maybe(90, label_selector(dice, NODE_LABELS)))
        .with("capacity", size(90))
        .with("maximumVolumeSize", size(30))
}

fn csi_node(dice: &Dice, name: &str) -> Object {
    let driver = |driver| json!({"name": driver, "nodeID": name, "allocatable": dice.maybe(80, json!({"count": dice.roll(0..=3)}))});
    let drivers: Vec<_> = dice.some(80, [DRIVER, METERED_DRIVER]).into_iter().map(driver).collect();
    Object::new(STORAGE, "CSINode", name).spec("drivers", json!(drivers))
}

/// Never of a volume that a probe wants, which kube-scheduler would count twice.
fn random_attachment(dice: &Dice, n: u32) -> Object {
    let (driver, node) = (dice.pick(&[DRIVER, DRIVER, METERED_DRIVER]), dice.pick(NODES));
    let volume = format!("of-held{}", dice.roll(0..=HELD_CLAIMS));
    attachment(&format!("attachment-{n}"), &volume, node).spec("attacher", json!(driver))
}

/// The first residents use the volumes that attachments name.
pub fn with_held_claim(resident: Object, n: u32) -> Object {
    if n < HELD_CLAIMS { resident.mounts(&format!("held{n}")) } else { resident }
}

pub fn attachment(name: &str, volume: &str, node: &str) -> Object {
    let spec = json!({"attacher": DRIVER, "nodeName": node, "source": {"persistentVolumeName": volume}});
    Object::new(STORAGE, "VolumeAttachment", name).with("spec", spec)
}

/// A claim, and its volume `of-NAME`.
pub fn bound_claim(name: &str) -> [Object; 2] {
    let volume = volume(&format!("of-{name}"), "disk", 1)
        .spec("csi", json!({"driver": DRIVER, "volumeHandle": name}))
        .spec("claimRef", json!({"namespace": "default", "name": name}));
    let claim = claim(name, "disk", 1)
        .spec("volumeName", json!(volume.name()))
        .meta("annotations", json!({"pv.kubernetes.io/bind-completed": "yes"}));
    [claim, volume]
}
