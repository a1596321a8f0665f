//! Storage objects, and a fake CSI provisioner.

use serde_json::{Value, json};

use super::{
    cluster::Cluster,
    objects::{Object, namespaced},
    wait::wait_for,
};

pub const DRIVER: &str = "disk.example.com";
pub const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";

/// A `WaitForFirstConsumer` class of [`DRIVER`].
pub fn storage_class(name: &str) -> Object {
    Object::new("storage.k8s.io/v1", "StorageClass", name)
        .with("provisioner", json!(DRIVER))
        .with("volumeBindingMode", json!("WaitForFirstConsumer"))
}

/// A `ReadWriteOnce` PersistentVolume that every node can reach.
pub fn volume(name: &str, class: &str, gibibytes: u32) -> Object {
    Object::new("v1", "PersistentVolume", name)
        .spec("storageClassName", json!(class))
        .spec("capacity", json!({"storage": format!("{gibibytes}Gi")}))
        .spec("accessModes", json!(["ReadWriteOnce"]))
        .spec("csi", json!({"driver": DRIVER, "volumeHandle": name}))
}

/// A `ReadWriteOnce` PersistentVolumeClaim.
pub fn claim(name: &str, class: &str, gibibytes: u32) -> Object {
    namespaced("v1", "PersistentVolumeClaim", name, claim_spec(class, gibibytes))
}

pub fn claim_spec(class: &str, gibibytes: u32) -> Value {
    let resources = json!({"requests": {"storage": format!("{gibibytes}Gi")}});
    json!({"storageClassName": class, "accessModes": ["ReadWriteOnce"], "resources": resources})
}

impl Object {
    /// Gives a pod one more volume, from this claim.
    pub fn mounts(self, claim: &str) -> Self {
        let volume = json!({"name": claim, "persistentVolumeClaim": {"claimName": claim}});
        let volumes: Vec<_> = self.items("/spec/volumes").cloned().chain([volume]).collect();
        self.spec("volumes", json!(volumes))
    }

    /// Lets only this node reach a volume.
    pub fn local_to(self, node: &str) -> Self {
        let host = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": [node]});
        self.spec("nodeAffinity", json!({"required": {"nodeSelectorTerms": [{"matchExpressions": [host]}]}}))
    }
}

impl Cluster {
    /// Waits until a scheduler asks for the claim to be provisioned, and returns for which node.
    #[track_caller]
    pub fn selected_node(&self, claim: &Object) -> String {
        wait_for(&format!("a node is selected for {}", claim.name()), || {
            self.api.get(&claim.path())["metadata"]["annotations"][SELECTED_NODE].as_str().map(str::to_owned)
        })
    }

    /// Creates the claim's volume on a node. The persistentvolume-binder does the rest.
    pub fn provision(&self, claim: &Object, node: &str) {
        let class = claim.text("/spec/storageClassName").unwrap();
        let owner = json!({"namespace": "default", "name": claim.name(), "uid": claim.uid()});
        self.create(
            volume(&format!("pvc-{}", claim.uid()), class, 100).local_to(node).spec("claimRef", owner),
        );
    }
}
