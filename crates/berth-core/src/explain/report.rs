//! An explanation, as data. This is also the form of `berth explain -o json`.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::{Cause, Remedy};
use crate::{
    model::{Amount, Name, QueueReport},
    snapshot::{Place, PodId, Snapshot},
};

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    pub priority: i32,
    pub scheduler_name: Name,
    /// The profile whose settings were used.
    pub profile: Name,
    pub nominated_node: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reservation: Option<Reserved>,
    /// If true, the other fields tell what happens once the pod's scheduling gates are removed.
    pub gated: bool,
    #[serde(flatten)]
    pub verdict: Verdict,
    /// What the scheduler writes in the `PodScheduled` condition of a pod that gets no node.
    pub message: Option<Name>,
    pub gang: Option<Gang>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue: Option<InQueue>,
    /// How many nodes the cluster has.
    pub nodes: usize,
    #[serde(flatten)]
    pub survey: Survey,
    pub preemption: Option<NoPreemption>,
    pub suggestions: Vec<Suggestion>,
    pub ranking: Option<Ranking>,
}

#[derive(Debug, Default, Serialize)]
#[serde(tag = "verdict", rename_all = "camelCase")]
pub enum Verdict {
    /// The pod has a node already.
    Bound { node: Name, terminating: bool },
    /// It would be bound at once.
    Fits(Landing),
    /// It would be bound once its victims have gone.
    Preempts(Landing),
    /// It needs no victim beyond the pods that are leaving already.
    Waits(Landing),
    /// Its gang cannot be tried yet.
    GangIncomplete { reason: String },
    /// No node can fit, because of the pod's own spec, an object that it refers to, or a limit of its queue.
    Refused { reason: String },
    /// It fits no node, and preemption does not help.
    #[default]
    Unschedulable,
}

/// The room that is reserved for a job that waits.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Reserved {
    pub nodes: Sample<Name>,
    /// When deadlines free it at the latest, in RFC 3339.
    pub starts_by: Option<String>,
}

/// Where a pod would run, and which pods must leave first.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Landing {
    pub node: Name,
    /// The victims of the pod, or of its whole gang.
    pub victims: Vec<OtherPod>,
    /// The terminating pods whose room it, or its gang, counts on.
    pub waits_for: Vec<OtherPod>,
    /// For each Job that the evictions would fail, a sentence with the remedy.
    pub job_failures: BTreeSet<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct OtherPod {
    pub pod: String,
    pub priority: i32,
    pub node: Name,
    pub nominated: bool,
    /// It waits, and has reserved room on the node.
    pub reserved: bool,
    pub terminating: bool,
    /// Its request for the resource that the node is short of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub holds: Option<Amount>,
}

impl OtherPod {
    pub(super) fn new(id: PodId, snapshot: &Snapshot) -> Self {
        let state = snapshot.pod(id);
        Self {
            pod: state.pod.key.to_string(),
            priority: state.pod.priority(),
            node: state.place.node().map(|node| snapshot.node(node).node.name.clone()).unwrap_or_default(),
            nominated: matches!(state.place, Place::Nominated(_)),
            reserved: matches!(state.place, Place::Reserved(_)),
            terminating: state.pod.deletion.is_some(),
            holds: None,
        }
    }
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Gang {
    pub name: String,
    pub min_members: Option<usize>,
    /// Members that are running or have succeeded.
    pub started: usize,
    pub waiting: usize,
    /// How many waiting members fit without preemption. `None` if they are not decided together.
    pub fitting: Option<usize>,
    /// The member whose obstacles are shown, if the explained pod fits and that member does not.
    pub stuck_member: Option<String>,
    /// The reason, if `stuck_member` is refused before any node is looked at.
    pub stuck_member_refused: Option<String>,
    /// For a gang that fits no domain of its required level.
    pub nearest_domain: Option<NearestDomain>,
}

#[derive(Debug, Serialize)]
pub struct InQueue {
    #[serde(flatten)]
    pub report: QueueReport,
    /// How the job stands against the quota or the limit, if it has no room.
    pub message: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct NearestDomain {
    /// Like `rack=r1`. It is only the label if no node that is open to the gang has that.
    pub name: String,
    pub nodes: usize,
    /// The requests of the members that have no room there.
    pub missing: BTreeMap<String, Amount>,
}

/// The first few of a list that may be long.
#[derive(Debug, Default, Serialize)]
pub struct Sample<T> {
    pub count: usize,
    pub first: Vec<T>,
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Survey {
    /// The nearest to fitting come first.
    pub groups: Vec<Group>,
    /// The nodes that are in none of those groups, with their commonest obstacles.
    pub other_nodes: Option<Group>,
    /// The nodes that are nearest to fitting, each as a group of one.
    pub nearest: Vec<Group>,
}

/// Nodes that have the same obstacles.
#[derive(Debug, Serialize)]
pub struct Group {
    pub nodes: Sample<Name>,
    pub obstacles: Vec<Obstacle>,
}

#[derive(Debug, Serialize)]
pub struct Obstacle {
    #[serde(flatten)]
    pub cause: Cause,
    /// How many nodes of the group have it.
    pub nodes: usize,
    /// The minimum and maximum over the nodes: of free or allocatable amounts, conflicting pods, or skew.
    pub range: Option<[Amount; 2]>,
    /// The values that the nodes have for the label or taint.
    pub found: Sample<Name>,
    /// Whether some of the nodes lack the label that the pod selects by.
    pub absent: bool,
    /// The pods in the way, ordered by node (nearest to fitting first), then by request (largest first).
    pub pods: Sample<OtherPod>,
}

/// Why evictions would not help.
#[derive(Debug, Serialize)]
pub struct NoPreemption {
    pub barred: Option<Bar>,
    pub nodes: Relief,
    /// The preemption part of the pod's `PodScheduled` message.
    pub message: Option<String>,
}

/// Why the pod evicts nobody, on any node.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Bar {
    Disabled,
    /// `preemptionPolicy: Never`
    Policy,
    Filler,
}

/// The nodes, by what evictions would do for them.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Relief {
    /// An obstacle remains whatever is evicted.
    pub incurable: Sample<Name>,
    /// No pod in the way has a lower priority.
    pub no_victims: Sample<Name>,
    /// The pod would not fit even without all the pods of lower priority.
    pub not_enough: Sample<Name>,
    /// The pod would fit without the pods of lower priority.
    pub enough: Sample<Name>,
}

/// A minimal set of changes with which a dry run placed the pod.
#[derive(Debug, Serialize)]
pub struct Suggestion {
    pub changes: Vec<Remedy>,
    #[serde(flatten)]
    pub landing: Landing,
}

#[derive(Debug, Serialize)]
pub struct Ranking {
    /// How many nodes the pod fits.
    pub feasible: usize,
    /// The first is the node that the engine picks.
    pub best: Vec<Ranked>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Ranked {
    pub node: Name,
    pub total: i64,
    /// GPU packing has ruled the node out, whatever its total.
    pub passed_over: bool,
    pub scores: Vec<Score>,
}

#[derive(Debug, Serialize)]
pub struct Score {
    pub plugin: &'static str,
    pub weight: i64,
    /// From 0 to 100.
    pub value: i64,
}
