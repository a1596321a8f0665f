//! What goes into the engine, and what comes out.

use std::{collections::HashSet, time::Duration};

use crate::{
    Time,
    model::{
        Condition, Footprint, GroupPhase, Key, Kind, Name, Object, Pod, QueueReport, Status,
        devices::{ClaimWrite, DeviceId, ExtendedClaim},
    },
};

/// Something that a watch has shown.
#[derive(Clone, Debug)]
pub enum Change {
    /// An object was created, changed or listed.
    Applied(Object),
    /// An object is gone for good. A pod that only terminates is `Applied`.
    Deleted { kind: Kind, key: Key },
    /// The API server has no such kind. A later list undoes this.
    Unserved(Kind),
    /// A list has ended, and its objects have been applied. Any other object of the kind is gone.
    Listed { kind: Kind, keys: HashSet<Key> },
}

/// A pod as writes and events name it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodRef {
    pub key: Key,
    /// A precondition of every write, since names recur.
    pub uid: Name,
    pub generation: i64,
    pub scheduler_name: Name,
    pub priority: i32,
}

impl From<&Pod> for PodRef {
    fn from(pod: &Pod) -> Self {
        Self {
            key: pod.key.clone(),
            uid: pod.uid.clone(),
            generation: pod.generation,
            scheduler_name: pod.shape.scheduler_name.clone(),
            priority: pod.priority(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WriteId(pub(crate) u64);

/// Something to do to the cluster.
#[derive(Clone, Debug, PartialEq)]
pub enum Write {
    /// Create the pod's `binding`.
    Bind { pod: PodRef, node: Name },
    /// Set `PodScheduled=False` and the nomination.
    Status {
        pod: PodRef,
        /// A precondition, so that a late write can never undo a bind.
        resource_version: Name,
        status: Status,
        /// Whether the condition turns false with this write.
        transition: bool,
        /// Whether the pod shows a reservation before this write.
        was_reserved: bool,
    },
    /// Mark a pod as the guest of the pods with these UIDs, or of none.
    Guest { pod: PodRef, resource_version: Name, hosts: Vec<Name> },
    /// Set a PersistentVolume's `claimRef`, after which the volume controller binds the two.
    BindVolume {
        volume: Name,
        resource_version: Name,
        claim: Key,
        claim_uid: Name,
        /// Whether a user had reserved the volume for the claim.
        prebound: bool,
    },
    /// Ask a claim's provisioner for a volume that this node can reach.
    SelectNode { claim: Key, resource_version: Name, node: Name },
    /// Give the victim `DisruptionTarget`, and delete it gracefully.
    Evict(Box<Eviction>),
    /// Put the fence taint with this value on a node, or take it off, and leave its other taints alone.
    Fence { node: Name, instance: Name, up: bool },
    /// Allocate, reserve or deallocate a ResourceClaim.
    DeviceClaim(ClaimWrite),
    /// Create the ResourceClaim for a pod's extended resources.
    CreateClaim { pod: PodRef, extended: Box<ExtendedClaim> },
    /// Name that claim in the pod's `status.extendedResourceClaimStatus`.
    ClaimStatus { pod: PodRef, extended: Box<ExtendedClaim> },
    /// Have a PodGroup's status show this phase, in the words of its API.
    GroupStatus { kind: Kind, group: Key, uid: Name, phase: GroupPhase },
    /// Replace a Queue's status.
    QueueStatus(Box<QueueReport>),
}

impl Write {
    /// The namespace of the pod that the write is for. Empty for a fence or a Queue.
    pub fn namespace(&self) -> Name {
        match self {
            Write::Bind { pod, .. }
            | Write::Status { pod, .. }
            | Write::Guest { pod, .. }
            | Write::CreateClaim { pod, .. }
            | Write::ClaimStatus { pod, .. } => pod.key.namespace.clone(),
            Write::BindVolume { claim, .. } | Write::SelectNode { claim, .. } => claim.namespace.clone(),
            Write::Evict(eviction) => eviction.victim.key.namespace.clone(),
            Write::DeviceClaim(write) => write.claim.namespace.clone(),
            Write::GroupStatus { group, .. } => group.namespace.clone(),
            Write::Fence { .. } | Write::QueueStatus(_) => Name::default(),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Eviction {
    pub victim: PodRef,
    pub preemptor: PodRef,
    /// The victim's node.
    pub node: Name,
    /// The victim's queue.
    pub queue: Option<Name>,
    /// Why this victim was chosen.
    pub why: Name,
    /// Go through the Eviction API, which enforces disruption budgets.
    pub within_budget: bool,
    pub breaks_budget: bool,
    pub reason: EvictionReason,
    /// The victim's own grace period, unless the profile has capped it.
    pub grace_period: Duration,
    pub is_grace_capped: bool,
    /// The work that is lost: the victim's footprint, for the time since it started or saved its work.
    pub footprint: Footprint,
    pub unsaved: Duration,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub enum EvictionReason {
    /// The preemptor outranks the victim, and needs its room.
    #[default]
    Preemption,
    /// The preemptor's queue takes back what the victim's queue has borrowed.
    Reclaim,
    /// The victim is a guest on room that is reserved for the preemptor, which can now start.
    Backfill,
    /// The victim moves to a place that is held for its replacement.
    Consolidation,
    /// The victim's gang has stayed below its minimum for too long. The "preemptor" is one of its members.
    PartialGang,
}

impl EvictionReason {
    pub const ALL: [Self; 5] =
        [Self::Preemption, Self::Reclaim, Self::Backfill, Self::Consolidation, Self::PartialGang];

    /// As metrics and JSON spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Preemption => "preemption",
            Self::Reclaim => "reclaim",
            Self::Backfill => "backfill",
            Self::Consolidation => "consolidation",
            Self::PartialGang => "partialGang",
        }
    }
}

/// How a write ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Done,
    /// The object no longer exists.
    Gone,
    /// The object is not as the write expected. The watch will show how it is.
    Conflict,
    /// Certainly not applied.
    Refused(String),
    /// Not applied, only because the API server is overloaded or out of reach.
    Throttled(String),
    /// It may have been applied, or may be yet.
    Unknown(String),
}

impl Outcome {
    /// The message of a write that has failed, or may have. `None` if the watch will show what came of it.
    pub fn into_error(self) -> Option<String> {
        match self {
            Outcome::Done | Outcome::Gone | Outcome::Conflict => None,
            Outcome::Refused(error) | Outcome::Throttled(error) | Outcome::Unknown(error) => Some(error),
        }
    }
}

/// Something that has happened, for events, metrics, logs and reports.
#[derive(Clone, Debug, PartialEq)]
pub enum EngineEvent {
    /// A pod has entered the queue.
    Queued { gated: bool },
    /// An attempt has ended without a node.
    Unschedulable { pod: PodRef, preemption_tried: bool },
    /// The decision about this pod's job has used up its budget of work.
    OverBudget { pod: PodRef },
    /// A new reason for waiting has been written to the pod.
    Reported { pod: PodRef, condition: Condition },
    /// A plan has been chosen. Its evictions follow once the nominations are written.
    Preempting { nominees: Vec<(PodRef, Name)>, victims: Vec<PodRef> },
    /// The reply or the watch has confirmed an eviction.
    Evicted(Box<Eviction>),
    /// A preemptor has lost its nomination after victims were evicted for it.
    RoomLost { pod: PodRef, times: u32 },
    /// The write that puts a fence up or takes it down has ended.
    Fenced { node: Name, up: bool, error: Option<String> },
    /// The reply or the watch has confirmed a bind.
    Bound {
        pod: PodRef,
        node: Name,
        devices: Vec<DeviceId>,
        attempts: u32,
        queued: Time,
        decided: Time,
        nominated: Option<Time>,
    },
    /// A kubelet has refused to run a pod, most often because two schedulers filled the same room.
    Rejected { pod: PodRef, node: Name, why: Name, ours: bool },
    /// A pod names a queue in another scheduler's spelling that does not exist. It is in the queue `used`, if any.
    QueueNotFound { pod: PodRef, named: Name, used: Option<Name> },
    /// The write of a PodGroup's or a Queue's status has failed, and will be tried again.
    StatusFailed { kind: &'static str, key: Key, error: String },
    /// A write for this pod has failed, and will be tried again.
    Failed { pod: PodRef, write: &'static str, error: String },
}
