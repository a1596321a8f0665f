//! The table of the kinds that berth reads. Watches, permission checks, snapshots and the simulator all go by it.
//!
//! A new kind is one row. Tests then fail until `manifest/schema/fields.txt` keeps every field that its decoder
//! reads, and until the ClusterRoles of the chart, the shadow and the cycle allow it (`tests/rbac.rs`).

use berth_core::model::{Kind, LabelSelector, Labels};

use crate::wire::{
    Decode, Parts, StandIn, Wire, budget, decode, device_claims, devices, node, pod, pod_group, queue,
    selector, storage, volume, workload,
};

/// All the objects of one kind, and where the API serves them.
#[derive(Clone, Copy, Debug)]
pub struct Collection {
    /// What an object has in its `kind` field.
    pub kind: &'static str,
    pub group: &'static str,
    pub version: &'static str,
    pub plural: &'static str,
    pub namespaced: bool,
    /// Whether the scheduler runs without permission to read this kind, as if the server did not serve it.
    pub optional: bool,
    /// Whether a simulation reads it only to make the pods of a manifest.
    pub only_makes_pods: bool,
    /// `None` for a kind that the scheduler does not watch.
    pub(crate) watched: Option<Watched>,
}

/// How the objects of a watched kind reach the engine.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Watched {
    pub kind: Kind,
    pub decode: Decode,
    /// Without a stand-in, an object that cannot be decoded counts as absent.
    pub stand_in: Option<StandIn>,
    #[cfg(test)]
    pub probe: fn(&[&str]) -> crate::wire::probe::Found,
}

const STORAGE: &str = "storage.k8s.io";
const DRA: &str = "resource.k8s.io";

static TABLE: &[Collection] = &[
    v1("Node", "", "nodes").cluster_scoped().watch::<node::Node>(Kind::Node),
    v1("Pod", "", "pods").watch::<pod::Pod>(Kind::Pod),
    v1("PodDisruptionBudget", "policy", "poddisruptionbudgets")
        .watch::<budget::Pdb>(Kind::PodDisruptionBudget),
    v1("Namespace", "", "namespaces").cluster_scoped().watch::<selector::Namespace>(Kind::Namespace),
    v1("Service", "", "services").watch_selector::<selector::WithSelector<Labels>>(),
    v1("ReplicationController", "", "replicationcontrollers")
        .watch_selector::<selector::WithSelector<Labels>>(),
    v1("ReplicaSet", "apps", "replicasets").watch_selector::<selector::WithSelector<LabelSelector>>(),
    v1("StatefulSet", "apps", "statefulsets").watch_selector::<selector::WithSelector<LabelSelector>>(),
    v1("DaemonSet", "apps", "daemonsets").optional().watch::<Parts<pod::DaemonSet>>(Kind::DaemonSet),
    v1("PersistentVolumeClaim", "", "persistentvolumeclaims")
        .watch::<volume::Pvc>(Kind::PersistentVolumeClaim),
    v1("PersistentVolume", "", "persistentvolumes")
        .cluster_scoped()
        .watch::<volume::PersistentVolume>(Kind::PersistentVolume),
    v1("StorageClass", STORAGE, "storageclasses")
        .cluster_scoped()
        .watch::<storage::StorageClass>(Kind::StorageClass),
    v1("CSINode", STORAGE, "csinodes").cluster_scoped().watch::<Parts<storage::CsiNode>>(Kind::CsiNode),
    v1("CSIDriver", STORAGE, "csidrivers")
        .cluster_scoped()
        .watch::<Parts<storage::CsiDriver>>(Kind::CsiDriver),
    v1("CSIStorageCapacity", STORAGE, "csistoragecapacities")
        .watch::<storage::Capacity>(Kind::CsiStorageCapacity),
    v1("VolumeAttachment", STORAGE, "volumeattachments")
        .cluster_scoped()
        .watch::<Parts<storage::Attachment>>(Kind::VolumeAttachment),
    pod_groups("scheduling.x-k8s.io", "v1alpha1"),
    pod_groups("scheduling.volcano.sh", "v1beta1"),
    pod_groups("scheduling.run.ai", "v2alpha2"),
    pod_groups("scheduling.k8s.io", "v1beta1"),
    pod_groups("scheduling.k8s.io", "v1alpha3"),
    pod_groups("scheduling.k8s.io", "v1alpha2"),
    v1("CompositePodGroup", "scheduling.k8s.io", "compositepodgroups")
        .version("v1alpha3")
        .watch_workload::<pod_group::PodGroup>(),
    v1("Job", "batch", "jobs").watch_workload::<Parts<workload::Job, workload::JobStatus>>(),
    v1("JobSet", "jobset.x-k8s.io", "jobsets")
        .version("v1alpha2")
        .watch_workload::<Parts<workload::JobSet>>(),
    v1("LeaderWorkerSet", "leaderworkerset.x-k8s.io", "leaderworkersets")
        .watch_workload::<Parts<workload::LeaderWorkerSet>>(),
    v1("PyTorchJob", "kubeflow.org", "pytorchjobs").watch_workload::<Parts<workload::PyTorchJob>>(),
    v1("RayCluster", "ray.io", "rayclusters").watch_workload::<Parts<workload::RayCluster>>(),
    v1("DeviceClass", DRA, "deviceclasses").cluster_scoped().watch::<devices::Class>(Kind::DeviceClass),
    taint_rules("v1"),
    taint_rules("v1beta2"),
    taint_rules("v1alpha3"),
    v1("ResourceSlice", DRA, "resourceslices").cluster_scoped().watch::<devices::Slice>(Kind::ResourceSlice),
    v1("ResourceClaim", DRA, "resourceclaims").watch::<device_claims::ResourceClaim>(Kind::ResourceClaim),
    v1("Queue", "berth.dev", "queues").cluster_scoped().optional().watch::<queue::Queue>(Kind::Queue),
    // Only a simulation reads these, to do the work of admission and of the controllers.
    v1("ResourceClaimTemplate", DRA, "resourceclaimtemplates"),
    v1("PriorityClass", "scheduling.k8s.io", "priorityclasses").cluster_scoped(),
    v1("RuntimeClass", "node.k8s.io", "runtimeclasses").cluster_scoped().optional(),
    v1("Deployment", "apps", "deployments"),
    v1("RayJob", "ray.io", "rayjobs").for_its_pods(),
    trainer("TrainJob", "trainjobs"),
    trainer("TrainingRuntime", "trainingruntimes"),
    trainer("ClusterTrainingRuntime", "clustertrainingruntimes").cluster_scoped(),
];

/// Every kind that a simulation reads and a snapshot holds.
pub fn collections() -> impl Iterator<Item = Collection> {
    TABLE.iter().copied()
}

/// The kinds that the scheduler watches, each with the engine's name for it.
pub fn watched() -> impl Iterator<Item = (Kind, Collection)> {
    collections().filter_map(|collection| Some((collection.watched?.kind, collection)))
}

/// A namespaced collection in version `v1` of its group.
pub const fn v1(kind: &'static str, group: &'static str, plural: &'static str) -> Collection {
    Collection {
        kind,
        group,
        version: "v1",
        plural,
        namespaced: true,
        optional: false,
        only_makes_pods: false,
        watched: None,
    }
}

const fn pod_groups(group: &'static str, version: &'static str) -> Collection {
    v1("PodGroup", group, "podgroups")
        .version(version)
        .optional()
        .watch::<pod_group::PodGroup>(Kind::PodGroup(group, version))
}

const fn trainer(kind: &'static str, plural: &'static str) -> Collection {
    v1(kind, "trainer.kubeflow.org", plural).version("v1alpha1").for_its_pods()
}

const fn taint_rules(version: &'static str) -> Collection {
    let collection =
        v1("DeviceTaintRule", DRA, "devicetaintrules").version(version).cluster_scoped().optional();
    collection.watch::<devices::TaintRule>(Kind::DeviceTaintRule(version))
}

impl Collection {
    pub const fn cluster_scoped(self) -> Self {
        Self { namespaced: false, ..self }
    }

    pub const fn version(self, version: &'static str) -> Self {
        Self { version, ..self }
    }

    const fn optional(self) -> Self {
        Self { optional: true, ..self }
    }

    const fn for_its_pods(self) -> Self {
        Self { only_makes_pods: true, ..self }
    }

    const fn watch<W: Wire>(self, kind: Kind) -> Self {
        let watched = Watched {
            kind,
            decode: decode::<W>,
            stand_in: W::STAND_IN,
            #[cfg(test)]
            probe: crate::wire::probe::probe::<W>,
        };
        Self { watched: Some(watched), ..self }
    }

    /// Watches a kind of which the engine needs only the pod selector.
    const fn watch_selector<W: Wire>(self) -> Self {
        self.watch::<W>(Kind::Selector(self.kind))
    }

    /// Watches a kind whose pods may form a gang.
    const fn watch_workload<W: Wire>(self) -> Self {
        self.optional().watch::<W>(Kind::Workload(self.kind))
    }

    pub fn api_version(&self) -> String {
        if self.group.is_empty() { self.version.into() } else { format!("{}/{}", self.group, self.version) }
    }

    pub fn path(&self) -> String {
        let root = if self.group.is_empty() { "api" } else { "apis" };
        format!("/{root}/{}/{}", self.api_version(), self.plural)
    }

    /// The name that RBAC errors and kubectl use, such as `jobs.batch`.
    pub fn resource(&self) -> String {
        format!("{}.{}", self.plural, self.group).trim_end_matches('.').to_owned()
    }
}
