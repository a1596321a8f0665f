//! A pod, with the part that it shares with its replicas set apart as its shape.

use std::{sync::Arc, time::Duration};

use super::{
    Amount, Effect, FENCE_TAINT, Gang, HOSTNAME, INDEX_LABELS, Key, Labels, Name, Node, NodeSelector,
    NodeSelectorTerm, QueueId, Relations, Resources, Taint, Toleration, Unsupported, Volume,
    devices::{ExtendedClaim, ExtendedResources},
};
use crate::{Time, model::devices::PodClaim};

pub const CHECKPOINTED_AT: &str = "berth.dev/checkpointed-at";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pod {
    pub key: Key,
    pub uid: Name,
    pub resource_version: Name,
    pub generation: i64,
    pub labels: Labels,
    pub controller: Option<Owner>,
    /// The API server's copy of a static pod. Deleting it frees nothing.
    pub mirror: bool,
    pub gang: Option<Box<Gang>>,
    /// Set if its PodGroup or its workload has changed its gang or its priority.
    pub as_written: Option<Box<AsWritten>>,
    /// The queue that it names in another scheduler's spelling.
    pub other_queue: Option<Name>,
    /// It has another scheduler's mark against preemption.
    pub do_not_preempt: bool,
    /// Kueue manages it.
    pub from_kueue: bool,
    /// For this long after its start, it is the last choice of victim within its priority.
    pub extended_duration: Option<Duration>,
    /// For this long after its start it is not moved, because of its annotations or its `emptyDir` data.
    pub unmovable_for: Duration,
    /// `activeDeadlineSeconds`
    pub active_deadline: Option<Duration>,
    /// The UIDs of the pods whose reserved room it uses as a guest, in order.
    pub hosts: Vec<Name>,
    pub created: Time,
    /// `deletionTimestamp`: when the grace period of a terminating pod ends.
    pub deletion: Option<Time>,

    pub shape: Arc<Shape>,
    pub relations: Arc<Relations>,
    pub volumes: Vec<Volume>,
    pub node_name: Option<Name>,
    pub device_claims: Vec<PodClaim>,
    pub extended_resources: Option<Box<ExtendedResources>>,
    /// It has scheduling gates.
    pub gated: bool,
    pub grace_period: Duration,

    pub phase: Phase,
    /// A scheduler has marked it as a victim.
    pub preempted: bool,
    /// It has the condition `DisruptionTarget`, for any reason.
    pub disrupted: bool,
    /// Why its kubelet did not admit it.
    pub rejection: Option<Name>,
    pub ready: bool,
    pub started: Option<Time>,
    /// When it succeeded or failed, if its status tells.
    pub ended: Option<Time>,
    /// The annotation [`CHECKPOINTED_AT`].
    pub checkpoint: Checkpoint,
    /// When `PodScheduled` turned false.
    pub unscheduled_since: Option<Time>,
    pub status: Status,
}

impl Pod {
    pub fn priority(&self) -> i32 {
        self.shape.priority
    }

    pub fn device_claim_keys(&self) -> impl Iterator<Item = Key> {
        let names = self.device_claims.iter().filter_map(PodClaim::claim_name);
        names.map(|name| Key::new(self.key.namespace.clone(), name.clone()))
    }

    /// The claims of its spec. That for its extended resources is left out, since those count as its requests.
    pub fn written_claim_keys(&self) -> impl Iterator<Item = Key> {
        let written = self.device_claims.iter().filter(|it| !matches!(it, PodClaim::Extended(_)));
        written
            .filter_map(PodClaim::claim_name)
            .map(|name| Key::new(self.key.namespace.clone(), name.clone()))
    }

    pub fn extended_claim(&self) -> Option<&ExtendedClaim> {
        if let PodClaim::Extended(extended) = self.device_claims.last()? { Some(extended) } else { None }
    }

    pub fn is_daemon(&self) -> bool {
        self.is_controlled_by("DaemonSet")
    }

    pub fn daemon_set(&self) -> Option<Key> {
        let owner = self.controller.as_ref().filter(|owner| owner.kind == "DaemonSet")?;
        Some(Key::new(self.key.namespace.clone(), owner.name.clone()))
    }

    /// Whether it stays for as long as its node does, so that waiting never frees its room.
    pub fn belongs_to_its_node(&self) -> bool {
        self.mirror || self.is_daemon()
    }

    /// Whether it is meant to run for ever.
    pub fn is_service(&self) -> bool {
        ["ReplicaSet", "StatefulSet", "ReplicationController"].iter().any(|kind| self.is_controlled_by(kind))
    }

    pub fn gang_key(&self) -> Option<Key> {
        self.gang.as_ref().map(|gang| Key::new(self.key.namespace.clone(), gang.name.clone()))
    }

    /// The same for all pods that are scheduled as one job: its gang's key, or else its own.
    pub fn job_key(&self) -> Key {
        self.gang_key().unwrap_or_else(|| self.key.clone())
    }

    /// Whether its scheduler has tried, and found no node.
    pub fn is_unschedulable(&self) -> bool {
        let reason = self.status.condition.as_ref().map(|condition| condition.reason.as_str());
        self.node_name.is_none() && reason == Some(Condition::UNSCHEDULABLE)
    }

    /// How long it has run, which is zero if it has not started.
    pub fn run_time(&self, now: Time) -> Duration {
        self.started.map_or(Duration::ZERO, |started| now.since(started))
    }

    /// When it started, or last saved its work since.
    pub fn unsaved_since(&self) -> Option<Time> {
        match self.checkpoint {
            Checkpoint::At(saved) => self.started.map(|started| started.max(saved)),
            Checkpoint::None | Checkpoint::Unreadable => self.started,
        }
    }

    pub fn unsaved_time(&self, now: Time) -> Duration {
        self.unsaved_since().map_or(Duration::ZERO, |since| now.since(since))
    }

    /// Its PersistentVolumeClaims, each with whether it is that of an ephemeral volume.
    pub fn claims(&self) -> impl Iterator<Item = (Key, bool)> {
        self.volumes.iter().filter_map(|volume| match volume {
            Volume::Claim { name, ephemeral } => {
                Some((Key::new(self.key.namespace.clone(), name.clone()), *ephemeral))
            }
            _ => None,
        })
    }

    pub fn claim_keys(&self) -> impl Iterator<Item = Key> {
        self.claims().map(|(key, _)| key)
    }

    /// Whether the two versions of a pod look the same to every filter.
    pub fn schedules_like(&self, other: &Pod) -> bool {
        // Every field is named, so that a new one does not compile until it is compared here or passed over.
        #[rustfmt::skip]
        let Pod {
            shape, relations, volumes, labels, gated, device_claims,
            key: _, uid: _, resource_version: _, generation: _, controller: _, mirror: _, gang: _, do_not_preempt: _,
            from_kueue: _, extended_duration: _, created: _, deletion: _, node_name: _, grace_period: _, phase: _,
            preempted: _, disrupted: _, rejection: _, ready: _, started: _, ended: _, checkpoint: _,
            unscheduled_since: _, status: _, as_written: _, other_queue: _, extended_resources: _,
            unmovable_for: _, active_deadline: _, hosts: _,
        } = self;
        (shape, relations, volumes, labels, gated, device_claims)
            == (
                &other.shape,
                &other.relations,
                &other.volumes,
                &other.labels,
                &other.gated,
                &other.device_claims,
            )
            && self.is_daemon() == other.is_daemon()
    }

    /// Whether two members of a gang differ in nothing but their names and indexes.
    pub fn is_replica_of(&self, other: &Pod) -> bool {
        let is_shared = |(key, _): &&(Name, Name)| !INDEX_LABELS.contains(&key.as_str());
        (&self.shape, &self.relations, &self.volumes, &self.device_claims)
            == (&other.shape, &other.relations, &other.volumes, &other.device_claims)
            && self.labels.iter().filter(is_shared).eq(other.labels.iter().filter(is_shared))
    }

    pub fn is_controlled_by(&self, kind: &str) -> bool {
        self.controller.as_ref().is_some_and(|owner| owner.kind == kind)
    }

    /// Whether two versions that schedule alike are also as well protected, and lose as much work.
    pub fn is_evicted_like(&self, other: &Pod) -> bool {
        self.created == other.created
            && self.started == other.started
            && self.checkpoint == other.checkpoint
            && self.grace_period == other.grace_period
            && self.extended_duration == other.extended_duration
            && self.do_not_preempt == other.do_not_preempt
            && self.mirror == other.mirror
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct AsWritten {
    pub gang: Option<Box<Gang>>,
    pub shape: Arc<Shape>,
}

/// What a pod asks of a node, whatever runs on other nodes. Pods of one shape share what the
/// engine has learnt about it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Shape {
    pub scheduler_name: Name,
    pub priority: i32,
    /// The queue that it counts in, as the snapshot resolves it.
    pub queue: Option<QueueId>,
    /// Why no queue takes it, though it names one or its namespace has one.
    pub queue_refusal: Option<Name>,
    /// `preemptionPolicy: Never`
    pub never_preempts: bool,
    pub requests: Resources,
    /// The CPU and memory that scoring charges, with defaults for containers that request none.
    pub scoring_requests: [Amount; 2],
    pub tolerations: Vec<Toleration>,
    pub node_selector: Labels,
    pub required_node_affinity: Option<NodeSelector>,
    /// Each term with its weight.
    pub preferred_node_affinity: Vec<(i32, NodeSelectorTerm)>,
    pub host_ports: Vec<HostPort>,
    /// `spec.os.name`
    pub os: Option<Name>,
    /// The features that its node must declare.
    pub required_features: Vec<&'static str>,
    /// The [`image_id`](super::image_id) of each container.
    pub images: Vec<u64>,
    /// The room that it must leave to DaemonSet pods.
    pub daemon_set_allowances: Vec<DaemonSetAllowance>,
    /// Why its profile's request rules refuse it. Never set on a bound pod.
    pub refused: Option<Name>,
    /// A field that berth cannot honour.
    pub unsupported: Option<Unsupported>,
    /// Why the pod could not be decoded. What it needs is then unknown.
    pub unreadable: Option<Name>,
}

impl Shape {
    /// Its queue, unless that refuses it.
    pub fn admitted_to(&self) -> Option<QueueId> {
        self.queue.filter(|_| self.queue_refusal.is_none())
    }

    pub fn tolerates(&self, taint: &Taint) -> bool {
        self.tolerations.iter().any(|toleration| toleration.tolerates(taint))
    }

    pub fn tolerates_hard_taints(&self, node: &Node) -> bool {
        node.taints.iter().all(|taint| !taint.is_hard() || self.tolerates(taint))
    }

    /// A toleration that names a value is taken to miss, since each instance's fence has its own.
    pub fn tolerates_fences(&self) -> bool {
        self.tolerates(&Taint {
            key: Name::new_static(FENCE_TAINT),
            value: Name::default(),
            effect: Effect::NoSchedule,
        })
    }

    /// Whether it asks for one node by name.
    pub fn is_pinned(&self) -> bool {
        self.node_selector.get(HOSTNAME).is_some()
            || self.required_node_affinity.as_ref().is_some_and(NodeSelector::names_one_node)
    }

    /// Whether a DaemonSet with this template is meant to have a pod on the node. Its controller adds
    /// tolerations for the taints that stand for node conditions.
    pub fn is_daemon_for(&self, node: &Node) -> bool {
        let is_harmless = |taint: &Taint| {
            !taint.is_hard() || taint.key.starts_with("node.kubernetes.io/") || self.tolerates(taint)
        };
        self.selects(node) && node.taints.iter().all(is_harmless)
    }

    /// Both the node selector and the required node affinity.
    pub fn selects(&self, node: &Node) -> bool {
        self.node_selector.is_subset_of(&node.labels)
            && self.required_node_affinity.as_ref().is_none_or(|affinity| affinity.matches(node))
    }
}

/// Where a pod or a job stands against others. Only the policy compares ranks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rank {
    pub priority: i32,
    pub queue: Option<QueueId>,
}

/// What is set aside for the DaemonSet pods of each node with one type of GPU.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct DaemonSetAllowance {
    /// The node's `cloud.google.com/gke-accelerator`.
    pub accelerator: Name,
    pub cpu: Amount,
    pub memory: Amount,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HostPort {
    pub port: i32,
    pub protocol: Name,
    /// `None` for every address.
    pub address: Option<Name>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Owner {
    pub kind: Name,
    pub name: Name,
    pub uid: Name,
}

/// When a pod says that it last saved its work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Checkpoint {
    #[default]
    None,
    At(Time),
    Unreadable,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    #[default]
    Pending,
    Running,
    Succeeded,
    Failed,
}

impl Phase {
    pub fn is_terminal(self) -> bool {
        matches!(self, Phase::Succeeded | Phase::Failed)
    }
}

/// The part of a pending pod's status that its scheduler writes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Status {
    /// `PodScheduled`, when it is false.
    pub condition: Option<Condition>,
    pub nominated_node_name: Option<Name>,
    /// Where room is reserved for it, so that the next leader keeps that.
    pub reserved_node_name: Option<Name>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Condition {
    pub reason: Name,
    pub message: Name,
}

impl Condition {
    /// The reason for which node autoscalers add a node.
    pub const UNSCHEDULABLE: &str = "Unschedulable";
    pub const SCHEDULER_ERROR: &str = "SchedulerError";
    /// For a [filler](crate::Profile::fillers_below), which no node should be bought for.
    pub const WAITING_FOR_ROOM: &str = "WaitingForRoom";
    /// For a pod that its profile's request rules refuse, which no node would help.
    pub const REQUESTS_REFUSED: &str = "RequestsRefused";
    /// For a pod that its queue refuses or has no room for within a limit, which no node would help either.
    pub const WAITING_FOR_QUEUE: &str = "WaitingForQueue";

    pub fn new(reason: &str, message: &str) -> Self {
        Self { reason: reason.into(), message: super::escape_controls(message).into() }
    }
}
