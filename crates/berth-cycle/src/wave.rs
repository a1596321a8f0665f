//! The nodes that are drained together, and what can stand in a node's way.

use std::{collections::BTreeMap, fmt};

use jiff::Timestamp;
use serde::Serialize;

use crate::{
    Rules, after,
    pool::{Pod, PodRef},
};

/// What the next wave may hold.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Room {
    /// The old nodes, each with whether it is usable.
    pub candidates: BTreeMap<String, bool>,
    pub nodes: usize,
    /// How many of them may be usable.
    pub usable: usize,
    /// The pool's nodes that are not usable, old or new.
    pub down: Vec<String>,
    /// The cycle is forced, and has waited long enough.
    pub insists: bool,
    pub started: Timestamp,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Wave {
    /// Each with the members of its gangs that run on other nodes.
    pub nodes: BTreeMap<String, Vec<PodRef>>,
    /// Why other nodes were passed over.
    pub obstacles: Vec<Obstacle>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Obstacle {
    pub node: String,
    pub pod: String,
    #[serde(flatten)]
    pub reason: Reason,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "reason", rename_all = "camelCase")]
pub enum Reason {
    EmptyDir,
    Unmanaged,
    DoNotDisrupt { until: Timestamp },
    Budget { budgets: Vec<String> },
    NowhereToGo { message: String },
}

impl Reason {
    /// What a pod itself has against its eviction, in a cycle that began at `started`.
    pub fn of(pod: &Pod, rules: &Rules, started: Timestamp, now: Timestamp) -> Vec<Self> {
        let until = pod.protected_until.map(|until| until.min(after(started, rules.do_not_disrupt_timeout)));
        let reasons = [
            (pod.has_empty_dir && !rules.delete_emptydir_data).then_some(Self::EmptyDir),
            (pod.is_unmanaged && !rules.delete_unmanaged).then_some(Self::Unmanaged),
            until.filter(|&until| now < until).map(|until| Self::DoNotDisrupt { until }),
        ];
        reasons.into_iter().flatten().filter(|_| pod.leaves.is_none()).collect()
    }

    /// Only a flag of its own gets past it.
    pub fn needs_consent(&self) -> bool {
        matches!(self, Self::EmptyDir | Self::Unmanaged)
    }

    /// Waiting is sure to get past it.
    pub fn passes(&self) -> bool {
        matches!(self, Self::DoNotDisrupt { .. })
    }
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: pod {} ", self.node, self.pod)?;
        match &self.reason {
            Reason::EmptyDir => {
                write!(f, "would lose its emptyDir data (allow it with --delete-emptydir-data)")
            }
            Reason::Unmanaged => {
                write!(f, "has no controller to replace it (allow it with --delete-unmanaged)")
            }
            Reason::DoNotDisrupt { until } => write!(f, "is not to be disrupted until {until:.0}"),
            Reason::Budget { budgets } => write!(f, "is kept by disruption budget {}", budgets.join(" and ")),
            Reason::NowhereToGo { message } => write!(f, "has nowhere to go: {message}"),
        }
    }
}
