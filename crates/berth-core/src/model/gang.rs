//! What a pod says about its gang.

use super::{Name, TopologyConstraint};

/// Pods of one namespace that start together or not at all.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Gang {
    pub name: Name,
    pub min: MinMembers,
    /// The workload that made the pod, if berth reads its kind.
    pub workload: Option<WorkloadRef>,
    /// The gang was derived while `deriveGangs` is off. Its pods start and are evicted one by one, and it only
    /// tells what restarts with a victim, and who shares a topology domain.
    pub is_advisory: bool,
    /// The pod's role, such as `worker`. Volcano calls it a task, KAI a sub-group and Kueue a pod set.
    pub role: Option<Name>,
    /// The pod is a head, a master or a leader, without which the others do no work.
    pub is_leader: bool,
    /// The pod's rank in the job: that of its Job or role, and then its own index there.
    pub index: Option<(usize, usize)>,
    /// The topology constraints in its annotations.
    pub topology: Vec<(Scope, TopologyConstraint)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MinMembers {
    Stated(usize),
    Invalid(Name),
    /// The minimum is in a PodGroup of the gang's name, and of this API group.
    InPodGroup(&'static str),
    InWorkload,
}

impl Default for MinMembers {
    fn default() -> Self {
        Self::Stated(1)
    }
}

/// A workload in the pod's namespace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WorkloadRef {
    pub kind: &'static str,
    pub name: Name,
}

impl WorkloadRef {
    pub const JOB: &str = "Job";
    pub const COMPOSITE: &str = "CompositePodGroup";

    /// The name of the gang that the workload's pods form. No declared gang has a slash in its name.
    pub fn gang_name(&self) -> Name {
        format!("{}/{}", self.kind, self.name).into()
    }
}

/// The members that one of a pod's topology constraints keeps together.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scope {
    Gang,
    /// The members that name the same pod set.
    PodSet(Name),
    /// The members of a pod set whose indexes, divided by `size`, are equal. In a JobSet, indexes run on from
    /// one `job` to the next, and a slice with no size is one Job.
    Slice {
        pod_set: Name,
        job: usize,
        index: usize,
        size: Option<usize>,
    },
}

impl Gang {
    pub fn new(name: impl Into<Name>, min: MinMembers) -> Self {
        Self { name: name.into(), min, ..Self::default() }
    }
}

/// The labels in which controllers give each pod its index or its name.
pub const INDEX_LABELS: [&str; 6] = [
    "leaderworkerset.sigs.k8s.io/worker-index",
    "training.kubeflow.org/replica-index",
    "batch.kubernetes.io/job-completion-index",
    "apps.kubernetes.io/pod-index",
    "volcano.sh/task-index",
    "statefulset.kubernetes.io/pod-name",
];
