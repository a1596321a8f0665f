//! An explanation, as data. This is also the form of `berth explain -o json`.

use serde::Serialize;

use super::{Cause, Remedy};
use crate::{
    model::{Amount, Name},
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
    /// All the rest then tells what happens once its scheduling gates are removed.
    pub gated: bool,
    #[serde(flatten)]
    pub verdict: Verdict,
    pub gang: Option<Gang>,
    /// In the cluster.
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
    Bound {
        node: Name,
        terminating: bool,
    },
    /// It would be bound at once.
    Fits(Landing),
    /// It would be bound once its victims have gone.
    Preempts(Landing),
    /// It needs no victim beyond the pods that are leaving already.
    Waits(Landing),
    /// Its gang cannot be tried yet.
    GangIncomplete {
        reason: String,
    },
    /// No node could do, because of the pod itself or of something that it names.
    Refused {
        reason: String,
    },
    #[default]
    Unschedulable,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Landing {
    pub node: Name,
    /// For its whole gang, if it has one.
    pub victims: Vec<OtherPod>,
    /// The terminating pods whose room it, or its gang, counts on.
    pub waits_for: Vec<OtherPod>,
}

#[derive(Clone, Debug, Serialize)]
pub struct OtherPod {
    pub pod: String,
    pub priority: i32,
    pub node: Name,
    pub nominated: bool,
    pub terminating: bool,
    /// How much it holds of a resource that is short.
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
    /// Running or succeeded.
    pub started: usize,
    pub waiting: usize,
    /// How many of those waiting fit in the room that is free. `None` if they are not decided together.
    pub fitting: Option<usize>,
    /// The member whose obstacles are shown, if this one has room and that one has not.
    pub stuck_member: Option<String>,
    /// Why no node could do for that member, if so.
    pub stuck_member_refused: Option<String>,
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
    /// One node each.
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
    /// The least and the most: of what is free, of what the nodes have, of rivals, or of skew.
    pub range: Option<[Amount; 2]>,
    /// The values that the nodes have for the label or taint.
    pub found: Sample<Name>,
    /// Whether some of the nodes lack the label that the pod selects by.
    pub absent: bool,
    /// Those in the way: of the nearest node first, and then the largest.
    pub pods: Sample<OtherPod>,
}

/// Why evictions would not help.
#[derive(Debug, Serialize)]
pub struct NoPreemption {
    pub barred: Option<Bar>,
    pub nodes: Relief,
    /// In the engine's words.
    pub message: Option<String>,
}

/// Why the pod evicts nobody, whatever the nodes are like.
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
    /// They have an obstacle that is not a pod.
    pub incurable: Sample<Name>,
    /// No pod in the way has a lower priority.
    pub no_victims: Sample<Name>,
    /// Not even without all the pods of lower priority.
    pub not_enough: Sample<Name>,
    /// It would fit without the pods of lower priority.
    pub enough: Sample<Name>,
}

/// Changes that the engine has been run on, of which none could be left out.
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
    /// The first is the one that it gets.
    pub best: Vec<Ranked>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Ranked {
    pub node: Name,
    pub total: i64,
    /// GPU packing has ruled it out, whatever its total.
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
