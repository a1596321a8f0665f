//! The nodes that are drained together, and what can keep a node out of a wave.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;

use crate::{
    Rules, after,
    pool::{Pod, PodRef},
};

/// The nodes that the next wave is chosen from, and how many it may have.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Limits {
    /// The old nodes, each with whether it is usable.
    pub candidates: BTreeMap<String, bool>,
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

#[derive(Clone, Debug, PartialEq, Serialize, thiserror::Error)]
#[error("{node}: pod {pod} {reason}")]
pub struct Obstacle {
    pub node: String,
    pub pod: String,
    #[serde(flatten)]
    pub reason: Reason,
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
}

impl Reason {
    /// The reasons in the pod itself not to evict it, in a cycle that began at `started`.
    pub fn of(pod: &Pod, rules: &Rules, started: Timestamp, now: Timestamp) -> Vec<Self> {
        if pod.deletion_time.is_some() {
            return Vec::new();
        }
        let until = pod.protected_until.map(|until| until.min(after(started, rules.do_not_disrupt_timeout)));
        let reasons = [
            (pod.has_empty_dir && !rules.delete_emptydir_data).then_some(Self::EmptyDir),
            (pod.is_unmanaged && !rules.delete_unmanaged).then_some(Self::Unmanaged),
            until.filter(|&until| now < until).map(|until| Self::DoNotDisrupt { until }),
        ];
        reasons.into_iter().flatten().collect()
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
