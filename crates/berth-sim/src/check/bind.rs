//! Whether a bind is right.

use serde_json::Value;

use super::Invariant::{BindFits, NominationHolds, NothingTwice, UnsupportedWaits};
use super::{Verdict, World, devices, unsupported};
use crate::raw;

impl World {
    /// Judges a bind against the world just before it.
    pub fn check_bind(&self, pod: &Value, node_name: &str) -> Verdict {
        let node = self.check_candidate(pod, node_name)?;
        if self.awaits_volume(pod) {
            return BindFits.broken(pod, "is bound before its volumes are");
        }
        let residents = self.others(pod, raw::node_name);
        let [claims, slices] = ["ResourceClaim", "ResourceSlice"].map(|kind| Vec::from_iter(self.all(kind)));
        let fault = || devices::fault(pod, node, &claims, &slices);
        if let Some(obstacle) = self.obstacle(pod, node, &residents).or_else(fault) {
            return BindFits.broken(pod, format!("is bound to {node_name}, but {obstacle}"));
        }
        if !self.fits_without(pod, node, |_| false) {
            return NominationHolds.broken(pod, format!("takes nominated room on {node_name}"));
        }
        Ok(())
    }

    /// What binding and preempting both require: a pod that may be scheduled, and a node that exists.
    pub(super) fn check_candidate(&self, pod: &Value, node: &str) -> Result<&Value, super::Violation> {
        if let Some(bound) = raw::node_name(pod) {
            NothingTwice.broken(pod, format!("is already on {bound}"))?;
        }
        if !raw::is_active(pod) || raw::is_gated(pod) {
            BindFits.broken(pod, "is gated, terminating or finished")?;
        }
        if let Some(word) = unsupported::constraint(pod) {
            UnsupportedWaits.broken(pod, format!("is scheduled in spite of its {word} constraint"))?;
        }
        self.node(node).ok_or_else(|| BindFits.violation(pod, format!("goes to the unknown node {node}")))
    }
}
