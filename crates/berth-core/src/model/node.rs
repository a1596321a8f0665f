//! A node. Its conditions are left out: they act through taints, and heartbeats then change nothing.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use super::{Labels, Name, Resources, Taint};

/// Cluster Autoscaler leaves taints with this prefix out of the nodes that it plans.
pub const FENCE_TAINT: &str = "status-taint.cluster-autoscaler.kubernetes.io/berth-fence";
pub const HOSTNAME: &str = "kubernetes.io/hostname";
pub const ZONE: &str = "topology.kubernetes.io/zone";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub name: Name,
    pub labels: Labels,
    /// Cordoned.
    pub unschedulable: bool,
    /// Not selected by the instance's node selector. Its pods count for affinity and spread, but berth never uses it.
    pub outside_pool: bool,
    pub taints: Vec<Taint>,
    pub allocatable: Resources,
    pub declared_features: Vec<Name>,
    /// Each [`image_id`] with its size in bytes, sorted.
    pub images: Vec<(u64, i64)>,
}

impl Node {
    pub fn image_size(&self, image: u64) -> Option<i64> {
        Some(self.images[self.images.binary_search_by_key(&image, |(id, _)| *id).ok()?].1)
    }
}

/// Where no label names the model, the machine type is the next best thing.
const MODEL_LABELS: [&str; 6] = [
    "cloud.google.com/gke-accelerator",
    "nvidia.com/gpu.product",
    "karpenter.k8s.aws/instance-gpu-name",
    "eks.amazonaws.com/instance-gpu-name",
    "kubernetes.azure.com/sku-gpu-name",
    "node.kubernetes.io/instance-type",
];

/// The model of the GPUs of a node with these labels.
pub fn gpu_model(labels: &Labels) -> Option<&Name> {
    MODEL_LABELS.iter().find_map(|key| labels.get(key).filter(|model| !model.is_empty()))
}

/// Image names would be most of a node's memory. They only affect a score, so a hash is enough.
pub fn image_id(name: &str) -> u64 {
    let tagged = name.rfind(':') > name.rfind('/');
    if tagged { FxBuildHasher.hash_one(name) } else { image_id(&format!("{name}:latest")) }
}
