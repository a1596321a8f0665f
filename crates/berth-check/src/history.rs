//! The invariants that show only over time, in the successive versions of a pod.

use std::collections::HashMap;

use serde_json::Value;

use crate::{
    CheckResult,
    Invariant::{FairVictim, FixedPoint, NothingTwice},
    raw,
};

/// Holds the last version of each pod, by UID.
#[derive(Debug, Default)]
pub struct History {
    pods: HashMap<String, Value>,
    /// The lowest `maxGracePeriod` of any profile, in seconds.
    pub max_grace: Option<i64>,
}

impl History {
    /// Checks a version of a pod against the one before. Call it for each version, in order.
    pub fn observe(&mut self, pod: &Value) -> CheckResult {
        let Some(before) = self.pods.insert(raw::uid(pod).to_owned(), pod.clone()) else { return Ok(()) };
        if raw::node_name(&before).is_some_and(|node| raw::node_name(pod) != Some(node)) {
            return NothingTwice.broken(pod, "changed its node");
        }
        if raw::node_name(pod).is_some() && raw::condition(pod, "PodScheduled")["status"] == "False" {
            return NothingTwice.broken(pod, "is bound, and marked as not scheduled");
        }
        let preempted = raw::condition(pod, "DisruptionTarget")["status"] == "True";
        let grace = pod["spec"]["terminationGracePeriodSeconds"]
            .as_i64()
            .unwrap_or(30)
            .min(self.max_grace.unwrap_or(i64::MAX));
        match pod["metadata"]["deletionGracePeriodSeconds"].as_i64() {
            Some(given) if preempted && raw::is_active(&before) && given < grace => {
                FairVictim.broken(pod, format!("got {given}s of its grace period"))
            }
            _ => Ok(()),
        }
    }

    /// Checks a pod after further planning on a cluster that had come to rest.
    pub fn check_unchanged(&self, pod: &Value) -> CheckResult {
        let decided = |pod: &Value| {
            let owned = |node: Option<&str>| node.map(str::to_owned);
            (owned(raw::node_name(pod)), owned(raw::nominated_node(pod)), raw::is_active(pod))
        };
        match self.pods.get(raw::uid(pod)) {
            Some(before) if decided(before) != decided(pod) => {
                FixedPoint.broken(pod, "was bound, nominated or evicted though nothing had changed")
            }
            _ => Ok(()),
        }
    }
}
