//! The invariant checker: judges a scheduler's decisions from raw objects, slowly and plainly.
//!
//! It uses nothing from `berth-core`, not even quantities, so that one mistake cannot hide in both.
//! Build a [`World`] from any source, a real API server included, and ask it about a decision.
//! To teach it a constraint, add a file, list it in `World::obstacle`, and take the field out of
//! `unsupported.rs`.

mod bind;
pub mod devices;
mod history;
pub mod node_rules;
mod plan;
pub mod quantity;
pub mod requests;
mod rest;
pub mod selector;
mod unsupported;

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

pub use self::history::History;
use crate::raw;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Invariant {
    /// No bind overcommits a node or breaks a hard constraint.
    BindFits,
    /// A constraint that berth does not understand keeps the pod pending, and is named.
    UnsupportedWaits,
    /// A victim has a lower priority than its preemptor, and gets its whole grace period.
    FairVictim,
    /// Nobody is evicted unless the plan lets the preemptor run, and no victim could be spared.
    NeededVictim,
    /// Nominated room goes to no pod of lower or equal priority.
    NominationHolds,
    /// A pod that fits, or could by preempting, does not wait for a further event.
    NoLostWakeUp,
    /// Planning again on an unchanged cluster does nothing.
    FixedPoint,
    /// Nothing is bound or evicted twice, even across a restart.
    NothingTwice,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{invariant:?}: {pod} {detail}")]
pub struct Violation {
    pub invariant: Invariant,
    pub pod: String,
    pub detail: String,
}

impl Invariant {
    pub fn broken(self, pod: &Value, detail: impl Into<String>) -> Verdict {
        Err(self.violation(pod, detail))
    }

    fn violation(self, pod: &Value, detail: impl Into<String>) -> Violation {
        Violation { invariant: self, pod: raw::key(pod), detail: detail.into() }
    }
}

pub type Verdict = Result<(), Violation>;

/// The cluster at one moment. Writes in flight belong in it as if they had been applied.
#[derive(Clone, Debug)]
pub struct World {
    pub nodes: Vec<Value>,
    pub pods: Vec<Value>,
    pub claims: Vec<Value>,
    pub slices: Vec<Value>,
    pub now: Timestamp,
    /// How long past its grace period a terminating pod is still expected to go.
    pub stuck_after: SignedDuration,
}

impl World {
    fn node(&self, name: &str) -> Option<&Value> {
        self.nodes.iter().find(|node| raw::name(node) == name)
    }

    /// The pods that take up room on the node, terminating ones included.
    fn residents<'a>(&'a self, node: &'a Value) -> impl Iterator<Item = &'a Value> {
        self.pods.iter().filter(|pod| raw::node_name(pod) == Some(raw::name(node)) && !raw::is_finished(pod))
    }

    /// The nominees whose room on the node `pod` may not take.
    fn nominees<'a>(&'a self, pod: &'a Value, node: &'a Value) -> impl Iterator<Item = &'a Value> {
        self.pods.iter().filter(|other| {
            raw::nominated_node(other) == Some(raw::name(node))
                && raw::uid(other) != raw::uid(pod)
                && raw::priority(other) >= raw::priority(pod)
        })
    }

    /// What keeps the pod off the node, were these its neighbours.
    fn obstacle(&self, pod: &Value, node: &Value, neighbours: &[&Value]) -> Option<String> {
        node_rules::obstacle(pod, node).or_else(|| requests::shortage(pod, node, neighbours))
    }

    /// Whether the pod fits beside the nominees, once the residents that `gone` picks have left.
    fn fits_without(&self, pod: &Value, node: &Value, gone: impl Fn(&Value) -> bool) -> bool {
        let staying = self.residents(node).filter(|resident| !gone(resident));
        let neighbours: Vec<_> = staying.chain(self.nominees(pod, node)).collect();
        self.obstacle(pod, node, &neighbours).is_none()
    }

    /// Terminating, and not so overdue that it has to be given up on. A mirror pod only comes back.
    fn is_leaving(&self, pod: &Value) -> bool {
        !raw::is_mirror(pod)
            && raw::deletion_time(pod).is_some_and(|due| self.now.duration_since(due) < self.stuck_after)
    }

    fn is_leaving_soon(&self, pod: &Value) -> bool {
        let soon = |due: Timestamp| due.duration_since(self.now) <= SignedDuration::from_mins(1);
        self.is_leaving(pod) && raw::deletion_time(pod).is_some_and(soon)
    }
}
