//! Checks of the pods that are still pending when the scheduler has nothing left to do.

use serde_json::Value;

use crate::{
    CheckResult,
    Invariant::{NoLostWakeUp, QuotaHolds, UnsupportedWaits, UsefulReservation, WholeGang},
    Outlook, World, allowance, node_rules, raw, requests, reserved_node, unsupported,
};

impl World {
    /// Checks one of the scheduler's pods, once all events and outcomes have been delivered.
    pub fn check_wait(&self, pod: &Value, may_preempt: bool) -> CheckResult {
        if !raw::is_pending(pod) || raw::is_gated(pod) {
            return Ok(());
        }
        if let Some(word) = unsupported::constraint(pod) {
            let message = raw::text(&raw::condition(pod, "PodScheduled")["message"]);
            if !message.to_lowercase().contains(&word.to_lowercase()) {
                return UnsupportedWaits
                    .broken(pod, format!("is not told of its {word} constraint: {message:?}"));
            }
            return Ok(());
        }
        self.check_reservation(pod)?;
        let missing = self.missing(pod, Outlook::Worst);
        if missing > 1 {
            return self.check_gang_wait(pod);
        }
        if let Some(node) = self.nodes().find(|node| self.fits_without(pod, node, |_| false)) {
            return NoLostWakeUp.broken(pod, format!("waits, but fits on {}", raw::name(node)));
        }
        if let Some(name) = raw::nominated_node(pod) {
            // A nominee may wait for volumes to be detached.
            let mut detached = self.clone();
            detached.objects.retain(|object| object["kind"] != "VolumeAttachment");
            if !self.node(name).is_some_and(|node| detached.will_fit(pod, node, &[])) {
                return NoLostWakeUp.broken(pod, format!("keeps a nomination to {name} that cannot succeed"));
            }
            return Ok(());
        }
        // One member's nomination is enough for a gang that lacks only one.
        let is_covered = missing == 1 && self.members(pod).any(|it| raw::nominated_node(it).is_some());
        let should_preempt = may_preempt && !is_covered;
        if let Some(node) = self.nodes().find(|node| should_preempt && self.could_reclaim(pod, node)) {
            return QuotaHolds
                .broken(pod, format!("waits within its quota, but could reclaim on {}", raw::name(node)));
        }
        match self.nodes().find(|node| should_preempt && self.could_preempt(pod, node)) {
            Some(node) => {
                NoLostWakeUp.broken(pod, format!("waits, but could preempt on {}", raw::name(node)))
            }
            None => Ok(()),
        }
    }

    /// Checks that the pod could run on its reserved node once only mirror and DaemonSet pods are left there.
    fn check_reservation(&self, pod: &Value) -> CheckResult {
        let Some(node) = reserved_node(pod).and_then(|name| self.node(name)) else { return Ok(()) };
        let lasts = |other: &&Value| raw::is_mirror(other) || raw::is_daemon(other);
        let lasting: Vec<_> = self.residents(node).filter(lasts).collect();
        let obstacle = node_rules::obstacle(pod, node)
            .or_else(|| requests::shortage(pod, node, &lasting, |resource| self.is_served(resource)))
            .or_else(|| allowance::obstacle(pod, node, &lasting))
            .or_else(|| (!self.is_in_pool(node)).then(|| "that is outside the pool".into()))
            .or_else(|| (raw::priority(pod) < self.policy.fillers_below).then(|| "is a filler".into()));
        obstacle.map_or(Ok(()), |obstacle| {
            UsefulReservation.broken(pod, format!("has reserved {}, but {obstacle}", raw::name(node)))
        })
    }

    /// Checks a member of a gang that lacks several members.
    fn check_gang_wait(&self, pod: &Value) -> CheckResult {
        let (missing, waiting) = (self.missing(pod, Outlook::Worst), self.waiting_members(pod));
        let claiming = waiting.iter().filter_map(|it| raw::nominated_node(it).or(reserved_node(it))).count();
        if (1..self.missing(pod, Outlook::Best)).contains(&claiming) {
            return WholeGang.broken(pod, format!("is in a gang that claims room for only {claiming}"));
        }
        self.domain_with_room(pod, missing, |_| false).map_or(Ok(()), |domain| {
            NoLostWakeUp.broken(pod, format!("waits, but its gang fits in {domain}"))
        })
    }

    /// Tries evicting every possible victim on the node, and all but one, since pod affinity may need one to stay.
    fn could_preempt(&self, pod: &Value, node: &Value) -> bool {
        // Victims in gangs or under strict budgets are left to the tests that compare plans with brute force.
        let evictable = |other: &Value| {
            self.is_evictable_alone(other, pod) && !(self.policy.strict_budgets && self.has_budget(other))
        };
        let evictable: Vec<_> = self.residents(node).filter(|other| evictable(other)).map(raw::uid).collect();
        let wanted = if pod["spec"]["affinity"]["podAffinity"].is_null() { &[][..] } else { &evictable };
        // No pod has the empty UID, so the last try keeps none.
        !evictable.is_empty()
            && wanted.iter().copied().chain([""]).any(|kept| {
                let is_victim =
                    |other: &Value| evictable.contains(&raw::uid(other)) && raw::uid(other) != kept;
                self.fits_without(pod, node, is_victim)
                    && self.fits_after(pod, node, Outlook::Worst, |other| {
                        is_victim(other.pod) || self.is_leaving(other.pod)
                    })
            })
    }
}
