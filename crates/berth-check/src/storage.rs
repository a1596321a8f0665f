//! Reading PersistentVolumes, their claims and their classes.

use serde_json::Value;

use crate::{
    quantity,
    raw::{items, name, text},
};

pub const CLAIM: &str = "PersistentVolumeClaim";
pub const VOLUME: &str = "PersistentVolume";

pub const BIND_COMPLETED: &str = "pv.kubernetes.io/bind-completed";
pub const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";

/// The in-tree plugins that CSI drivers have replaced: provisioner, driver, source, and its identity.
pub const IN_TREE: [[&str; 4]; 6] = [
    ["kubernetes.io/aws-ebs", "ebs.csi.aws.com", "awsElasticBlockStore", "volumeID"],
    ["kubernetes.io/gce-pd", "pd.csi.storage.gke.io", "gcePersistentDisk", "pdName"],
    ["kubernetes.io/azure-disk", "disk.csi.azure.com", "azureDisk", "diskURI"],
    ["kubernetes.io/cinder", "cinder.csi.openstack.org", "cinder", "volumeID"],
    ["kubernetes.io/portworx-volume", "pxd.portworx.com", "portworxVolume", "volumeID"],
    ["kubernetes.io/vsphere-volume", "csi.vsphere.vmware.com", "vsphereVolume", "volumePath"],
];

/// Each claim that the pod uses, with its entry in `spec.volumes`.
pub fn claim_names(pod: &Value) -> impl Iterator<Item = (String, &Value)> {
    items(&pod["spec"]["volumes"]).iter().filter_map(|source| match source.get("ephemeral") {
        Some(_) => Some((format!("{}-{}", name(pod), text(&source["name"])), source)),
        None => Some((source["persistentVolumeClaim"]["claimName"].as_str()?.to_owned(), source)),
    })
}

pub fn volume_name(claim: &Value) -> Option<&str> {
    claim["spec"]["volumeName"].as_str().filter(|name| !name.is_empty())
}

pub fn is_bound(claim: &Value) -> bool {
    volume_name(claim).is_some() && claim["metadata"]["annotations"].get(BIND_COMPLETED).is_some()
}

pub fn selected_node(claim: &Value) -> Option<&str> {
    claim["metadata"]["annotations"][SELECTED_NODE].as_str()
}

/// The StorageClass of a claim or a volume.
pub fn class_name(object: &Value) -> &str {
    let annotated = object["metadata"]["annotations"].get("volume.beta.kubernetes.io/storage-class");
    text(annotated.unwrap_or(&object["spec"]["storageClassName"]))
}

/// What a volume holds or a claim requests, in billionths of a byte.
pub fn size(object: &Value) -> i128 {
    let amounts = object["spec"].get("capacity").unwrap_or(&object["spec"]["resources"]["requests"]);
    quantity::nanos(&amounts["storage"]).unwrap_or(0)
}

pub fn waits_for_pod(class: &Value) -> bool {
    class["volumeBindingMode"] == "WaitForFirstConsumer"
}

/// `None` for a class whose volumes are created by an administrator.
pub fn provisioner(class: &Value) -> Option<&str> {
    class["provisioner"].as_str().filter(|name| !["", "kubernetes.io/no-provisioner"].contains(name))
}

/// The CSI driver that serves the class.
pub fn driver(class: &Value) -> &str {
    let provisioner = text(&class["provisioner"]);
    IN_TREE.iter().find(|plugin| plugin[0] == provisioner).map_or(provisioner, |plugin| plugin[1])
}
