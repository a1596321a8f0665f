//! Builders for volumes, claims and classes.

use serde_json::{Value, json};

use crate::{build::*, relations::Relate};

const DRIVER: &str = "disk.example.com";

/// `local` has no provisioner, `zonal` provisions in zone y, and only `immediate` waits for no pod.
pub fn classes() -> [Value; 4] {
    let class = |name, provisioner, mode| {
        object("StorageClass", name, json!({"provisioner": provisioner, "volumeBindingMode": mode}))
    };
    let zone_y = json!([{"matchLabelExpressions": [{"key": "zone", "values": ["y"]}]}]);
    [
        class("local", "kubernetes.io/no-provisioner", "WaitForFirstConsumer"),
        class("late", DRIVER, "WaitForFirstConsumer"),
        class("zonal", DRIVER, "WaitForFirstConsumer").with("allowedTopologies", zone_y),
        class("immediate", DRIVER, "Immediate"),
    ]
}

pub fn claim(name: &str, class: &str, size: &str) -> Value {
    let spec = json!({"storageClassName": class, "accessModes": ["ReadWriteOnce"]});
    object("PersistentVolumeClaim", name, json!({"spec": spec.with("resources.requests.storage", size)}))
}

pub fn volume(name: &str, class: &str, size: &str) -> Value {
    let spec = json!({
        "storageClassName": class,
        "accessModes": ["ReadWriteOnce", "ReadWriteOncePod"],
        "capacity": {"storage": size},
        "csi": {"driver": DRIVER, "volumeHandle": name},
    });
    object("PersistentVolume", name, json!({"spec": spec}))
}

pub fn attach_limit(node: &str, count: usize) -> Value {
    let driver = json!({"name": DRIVER, "topologyKeys": ["zone"], "allocatable": {"count": count}});
    object("CSINode", node, json!({"spec": {"drivers": [driver]}}))
}

pub fn attachment(volume: &str, node: &str) -> Value {
    let spec = json!({"attacher": DRIVER, "nodeName": node, "source": {"persistentVolumeName": volume}});
    object("VolumeAttachment", volume, json!({"spec": spec}))
}

/// Makes the provisioner's capacities count.
pub fn metered_driver() -> Value {
    object("CSIDriver", DRIVER, json!({"spec": {"storageCapacity": true}}))
}

pub fn capacity(class: &str, zone: &str, size: &str) -> Value {
    let body =
        json!({"storageClassName": class, "capacity": size, "nodeTopology": {"matchLabels": {"zone": zone}}});
    object("CSIStorageCapacity", &format!("{class}-{zone}"), body)
}

pub trait Mount: Relate + Build {
    fn mounts(self, claim: &str) -> Value {
        self.push("spec.volumes", json!({"name": claim, "persistentVolumeClaim": {"claimName": claim}}))
    }

    /// A generic ephemeral volume named `scratch`.
    fn scratch(self, class: &str) -> Value {
        let template = json!({"spec": claim("", class, "1Gi")["spec"]});
        self.push("spec.volumes", json!({"name": "scratch", "ephemeral": {"volumeClaimTemplate": template}}))
    }

    fn disk(self, read_only: bool) -> Value {
        self.push("spec.volumes", json!({"name": "disk", "iscsi": {"iqn": "shared", "readOnly": read_only}}))
    }

    /// For a claim.
    fn single_pod(self) -> Value {
        self.with("spec.accessModes", json!(["ReadWriteOncePod"]))
    }

    /// For a volume.
    fn in_zone(self, zone: &str) -> Value {
        let term = json!({"matchExpressions": [{"key": "zone", "operator": "In", "values": [zone]}]});
        self.push("spec.nodeAffinity.required.nodeSelectorTerms", term)
    }

    fn reserved_for(self, claim: &str) -> Value {
        self.with("spec.claimRef", json!({"namespace": "default", "name": claim}))
    }
}

impl Mount for Value {}
