//! A chosen victim, with the reason that its owner is told.

use super::candidate::{Candidate, Role};
use crate::{model::Name, snapshot::PodId};

/// Pods that are evicted together or not at all.
#[derive(Clone, Debug)]
pub struct Victim {
    pub pods: Vec<PodId>,
    pub why: Name,
    /// How many of the evictions no disruption budget allows.
    pub violations: usize,
    /// Part of a gang whose other members have gone, so it can no longer be spared.
    pub committed: bool,
}

impl Victim {
    pub(super) fn new(candidate: Candidate, violations: usize, nodes: usize) -> Self {
        let part = match &candidate.role {
            Role::WholeGang(gang) => {
                format!("its gang {gang} would have fallen below its minimum, so all of it goes; ")
            }
            Role::Surplus(gang, _) => format!("its gang {gang} keeps its minimum; "),
            Role::Alone | Role::Leaving => String::new(),
        };
        let remote = if candidate.remote { "it blocked that pod from another node; " } else { "" };
        let budget = if violations > 0 { "no plan kept within every disruption budget; " } else { "" };
        let why = format!(
            "{remote}{part}{budget}at priority {}, it is in the plan that evicts the lowest priorities \
             and loses the least work on {nodes} node(s)",
            candidate.priority
        );
        Self { pods: candidate.pods, why: why.into(), violations, committed: false }
    }
}
