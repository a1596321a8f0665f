//! The nodes that are drained together, and what can keep a node out of a wave.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use berth_objects::disruption::DO_NOT_DISRUPT;
use jiff::Timestamp;
use serde::Serialize;

use crate::{
    Rules, after,
    pod::{Pod, PodRef},
    pool::Node,
};

/// The nodes that the next wave is chosen from, and how many it may have.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Limits {
    /// The old nodes, each with whether it is usable.
    pub candidates: BTreeMap<String, bool>,
    /// The candidates whose successors are Ready already.
    pub superseded: BTreeSet<String>,
    /// The candidates that are themselves marked not to be disrupted.
    pub protected: BTreeMap<String, Reason>,
    pub max_nodes: usize,
    /// How many of the wave's nodes may be usable ones.
    pub max_usable: usize,
    /// The pool's nodes that are not usable, old or new.
    pub down: Vec<String>,
    /// `--force` is set and `--drain-timeout` has passed, so budgets and a lack of room do not count.
    pub forced: bool,
    /// When the cycle started.
    pub started: Timestamp,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Wave {
    /// The nodes, each with the members of its gangs that run on other nodes.
    pub nodes: BTreeMap<String, Vec<PodRef>>,
    /// Why other nodes were passed over.
    pub obstacles: Vec<Obstacle>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Obstacle {
    pub node: String,
    /// Empty if the reason lies in the node itself.
    pub pod: String,
    #[serde(flatten)]
    pub reason: Reason,
}

impl Obstacle {
    /// Whether it says no more than one that was reported for an earlier wave.
    pub fn repeats(&self, earlier: &Self) -> bool {
        match (&self.reason, &earlier.reason) {
            (Reason::GangEvictedAgain { gang, .. }, Reason::GangEvictedAgain { gang: other, .. }) => {
                gang == other
            }
            _ if self.pod.is_empty() => self == earlier,
            (Reason::NowhereToGo { .. }, Reason::NowhereToGo { .. }) => self.pod == earlier.pod,
            (reason, other) => self.pod == earlier.pod && reason == other,
        }
    }
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.pod.as_str() {
            "" => {
                write!(f, "{}: the node has the annotation {DO_NOT_DISRUPT}, and {}", self.node, self.reason)
            }
            pod => write!(f, "{}: pod {pod} {}", self.node, self.reason),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, thiserror::Error)]
#[serde(tag = "reason", rename_all = "camelCase")]
pub enum Reason {
    #[error("would lose its emptyDir data (allow it with --delete-emptydir-data)")]
    EmptyDir,
    #[error("has no controller to replace it (allow it with --delete-unmanaged)")]
    Unmanaged,
    #[error("is not to be disrupted until {until:.0}")]
    DoNotDisrupt { until: Timestamp },
    #[error("is kept by disruption budget {}", budgets.join(" and "))]
    Budget { budgets: Vec<String> },
    #[error("has nowhere to go: {message}")]
    NowhereToGo { message: String },
    #[error(
        "is in gang {gang}, which would be evicted more than once (its {nodes} old nodes go in one wave with {flag} {nodes})"
    )]
    GangEvictedAgain { gang: String, nodes: usize, flag: &'static str },
}

impl Reason {
    /// The reasons in the pod itself not to evict it, in a cycle that began at `started`.
    pub fn of(pod: &Pod, rules: &Rules, started: Timestamp, now: Timestamp) -> Vec<Self> {
        if pod.deletion_time.is_some() {
            return Vec::new();
        }
        let until = pod.protected_until.map(|until| until.min(after(started, rules.do_not_disrupt_timeout)));
        let reasons = [
            (pod.has_local_data && !rules.delete_emptydir_data).then_some(Self::EmptyDir),
            (pod.workload.is_none() && !rules.delete_unmanaged).then_some(Self::Unmanaged),
            until.filter(|&until| now < until).map(|until| Self::DoNotDisrupt { until }),
        ];
        reasons.into_iter().flatten().collect()
    }

    /// The reason in the node itself not to drain it.
    pub fn of_node(node: &Node, rules: &Rules, started: Timestamp, now: Timestamp) -> Option<Self> {
        let until = after(started, rules.do_not_disrupt_timeout);
        (node.is_protected && now < until).then_some(Self::DoNotDisrupt { until })
    }

    /// Whether only a trial drain shows this reason.
    pub fn needs_trial(&self) -> bool {
        matches!(self, Self::NowhereToGo { .. } | Self::GangEvictedAgain { .. })
    }

    /// Whether only a flag of its own overrides this reason. `--force` does not.
    pub fn needs_flag(&self) -> bool {
        matches!(self, Self::EmptyDir | Self::Unmanaged)
    }

    /// Whether this reason ends by itself at a known time.
    pub fn expires(&self) -> bool {
        matches!(self, Self::DoNotDisrupt { .. })
    }
}
