//! Checks of a bind.

use serde_json::Value;

use crate::{
    CheckResult,
    Invariant::{
        BindFits, NoRace, NominationHolds, NothingTwice, QuotaHolds, UnsupportedWaits, WithinDomain,
    },
    Outlook, World, allocation, devices, levels, raw, unsupported,
};

impl World {
    /// Checks a bind against the world just before it.
    pub fn check_bind(&self, pod: &Value, node_name: &str) -> CheckResult {
        let node = self.check_candidate(pod, node_name)?;
        if self.awaits_volume(pod) {
            return BindFits.broken(pod, "is bound before its volumes are");
        }
        let residents = self.others(pod, raw::node_name);
        if let Some(obstacle) = levels::obstacle(self, pod, node, &residents) {
            return WithinDomain.broken(pod, format!("is bound to {node_name}, but {obstacle}"));
        }
        if let Some(obstacle) = self.limit_obstacle(pod, &residents) {
            return QuotaHolds.broken(pod, format!("is bound, but {obstacle}"));
        }
        let [claims, slices] = ["ResourceClaim", "ResourceSlice"].map(|kind| Vec::from_iter(self.all(kind)));
        let fault = || devices::fault(pod, node, &claims, &slices).or_else(|| self.extended_fault(pod, node));
        if let Some(obstacle) = self.obstacle(pod, node, &residents).or_else(fault) {
            return BindFits.broken(pod, format!("is bound to {node_name}, but {obstacle}"));
        }
        if !self.open_to(pod).fits_after(pod, node, Outlook::Best, |_| false) {
            return NominationHolds.broken(pod, format!("takes nominated room on {node_name}"));
        }
        Ok(())
    }

    /// Checks a bind that was sent as soon as it was decided, to a node with no fence.
    pub fn check_uncontested(
        &self,
        pod: &Value,
        node_name: &str,
        is_foreign: impl Fn(&Value) -> bool,
    ) -> CheckResult {
        let node = self.check_candidate(pod, node_name)?;
        let mut after = self.clone();
        after.assume(pod, node_name);
        let fits = |world: &World, other: &Value| {
            world.obstacle(other, node, &world.others(other, raw::node_name)).is_none()
        };
        let has_devices = |other: &&Value| {
            let residents = self.others(other, raw::node_name);
            allocation::is_possible(self, (other, node), &residents, &[], Outlook::Worst) == Some(true)
        };
        let waiting =
            self.pods().filter(|other| raw::is_pending(other) && !raw::is_gated(other) && is_foreign(other));
        // Volumes that look free may be promised to pods that are waiting for them.
        match waiting
            .filter(has_devices)
            .find(|other| !self.awaits_volume(other) && fits(self, other) && !fits(&after, other))
        {
            Some(other) => NoRace.broken(pod, format!("races {} for {node_name}", raw::key(other))),
            None => Ok(()),
        }
    }

    /// What binding and preempting both require: a pod that may be scheduled, and a node in the pool.
    pub(crate) fn check_candidate(&self, pod: &Value, node: &str) -> Result<&Value, crate::Violation> {
        if let Some(bound) = raw::node_name(pod) {
            NothingTwice.broken(pod, format!("is already on {bound}"))?;
        }
        if !raw::is_active(pod) || raw::is_gated(pod) {
            BindFits.broken(pod, "is gated, terminating or finished")?;
        }
        if let Some(word) = unsupported::constraint(pod) {
            UnsupportedWaits.broken(pod, format!("is scheduled in spite of its {word} constraint"))?;
        }
        let found = self.node(node).filter(|node| self.is_in_pool(node));
        found.ok_or_else(|| BindFits.violation(pod, format!("goes to {node}, which is no node of the pool")))
    }
}
