//! What a shadow reports.

use std::time::Duration;

use crate::{
    Time,
    model::{Footprint, Name, Pod},
    protocol::PodRef,
    snapshot::Snapshot,
};

#[derive(Clone, Debug, PartialEq)]
pub enum Finding {
    /// berth has found a node for a pod, with no help from the real scheduler's evictions.
    WouldBind { pod: PodRef, node: Name },
    /// berth has found no node, and the reason differs from the last that was reported.
    WouldWait { pod: PodRef, why: Name },
    /// Reported only for a pod's first plan. Later ones would build on the real scheduler's evictions.
    WouldPreempt { pod: PodRef, node: Name, victims: Vec<Loss> },
    /// The real scheduler has chosen a victim, which berth may have chosen too.
    Preempted { victim: Loss, agreed: bool },
    /// The real scheduler has bound a pod.
    Bound {
        pod: PodRef,
        node: Name,
        /// The first node that berth found for it, before the real scheduler made any room there.
        berth_node: Option<Name>,
        berth_victims: Vec<Loss>,
        /// The lower-priority pods that were preempted on its node while it waited.
        real_victims: Vec<Loss>,
    },
}

/// A victim, and the work that goes with it: its footprint, for as long as it has run.
#[derive(Clone, Debug, PartialEq)]
pub struct Loss {
    pub pod: PodRef,
    pub node: Name,
    pub footprint: Footprint,
    pub unsaved: Duration,
}

impl Loss {
    pub(super) fn of(pod: &Pod, node: Name, snapshot: &Snapshot, now: Time) -> Self {
        Self { pod: pod.into(), node, footprint: snapshot.footprint(pod), unsaved: pod.unsaved_time(now) }
    }
}
