//! Whether a scheduler that has gone quiet was right to.

use serde_json::Value;

use crate::{
    CheckResult,
    Invariant::{NoLostWakeUp, UnsupportedWaits, UsefulReservation, WholeGang},
    World, allowance, devices, node_rules, protection, raw, requests, reserved_node, unsupported,
};

impl World {
    /// Judges one of the scheduler's pods, once all events and outcomes have been delivered.
    pub fn check_wait(&self, pod: &Value, may_preempt: bool) -> CheckResult {
        if !raw::is_pending(pod) || raw::is_gated(pod) || devices::has_claims(pod) {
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
        if self.missing(pod) > 1 {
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
        let is_provided_for =
            self.missing(pod) == 1 && self.members(pod).any(|it| raw::nominated_node(it).is_some());
        let should_preempt = may_preempt && !is_provided_for;
        match self.nodes().find(|node| should_preempt && self.could_preempt(pod, node)) {
            Some(node) => {
                NoLostWakeUp.broken(pod, format!("waits, but could preempt on {}", raw::name(node)))
            }
            None => Ok(()),
        }
    }

    /// The pod could run on the node that it holds, once all but the pods that never end have gone.
    fn check_reservation(&self, pod: &Value) -> CheckResult {
        let Some(node) = reserved_node(pod).and_then(|name| self.node(name)) else { return Ok(()) };
        let lasts = |other: &&Value| raw::is_mirror(other) || raw::is_daemon(other);
        let lasting: Vec<_> = self.residents(node).filter(lasts).collect();
        let obstacle = node_rules::obstacle(pod, node)
            .or_else(|| requests::shortage(pod, node, &lasting))
            .or_else(|| allowance::obstacle(pod, node, &lasting))
            .or_else(|| (!self.is_in_pool(node)).then(|| "that is outside the pool".into()))
            .or_else(|| (raw::priority(pod) < self.policy.fillers_below).then(|| "is a filler".into()));
        obstacle.map_or(Ok(()), |obstacle| {
            UsefulReservation.broken(pod, format!("holds {}, but {obstacle}", raw::name(node)))
        })
    }

    /// For a gang that lacks several members. Whether it fits is judged only where the order of seating
    /// cannot matter: for members that are alike, and that care for nothing but their own node.
    fn check_gang_wait(&self, pod: &Value) -> CheckResult {
        let missing = self.missing(pod);
        let is_ours = |other: &&Value| other["spec"]["schedulerName"] == pod["spec"]["schedulerName"];
        let waiting: Vec<_> = self
            .members(pod)
            .filter(is_ours)
            .filter(|it| raw::is_pending(it) && !raw::is_gated(it))
            .collect();
        let claiming = waiting.iter().filter_map(|it| raw::nominated_node(it).or(reserved_node(it))).count();
        if (1..missing).contains(&claiming) {
            return WholeGang.broken(pod, format!("is in a gang that claims room for only {claiming}"));
        }
        let is_plain = ["affinity", "topologySpreadConstraints", "volumes"]
            .iter()
            .all(|field| pod["spec"][field].is_null());
        let is_alike =
            |other: &&Value| other["spec"] == pod["spec"] && raw::labels(other) == raw::labels(pod);
        if waiting.len() < missing || !is_plain || !waiting.iter().all(is_alike) {
            return Ok(());
        }
        let mut world = self.clone();
        world.pods.retain(|other| !waiting.contains(&other.as_ref()));
        for member in &waiting[..missing] {
            let room = self.nodes().find(|node| world.fits_without(member, node, |_| false));
            let Some(node) = room else { return Ok(()) };
            world.assume(member, raw::name(node));
        }
        NoLostWakeUp.broken(pod, "waits, but its gang fits")
    }

    /// Only affinity makes a neighbour welcome, and one neighbour is enough to meet it.
    fn could_preempt(&self, pod: &Value, node: &Value) -> bool {
        let is_budgeted =
            |other: &Value| self.all("PodDisruptionBudget").any(|it| protection::covers(it, other));
        // Gangs and strict budgets are left to the comparison with brute force.
        let evictable = |other: &Value| {
            raw::is_active(other)
                && self.immunity(other, pod).is_none()
                && self.minimum(other) == Some(1)
                && !(self.policy.strict_budgets && is_budgeted(other))
        };
        let evictable: Vec<_> = self.residents(node).filter(|other| evictable(other)).map(raw::uid).collect();
        let wanted = evictable.iter().copied().filter(|_| !pod["spec"]["affinity"]["podAffinity"].is_null());
        // Each try keeps one of them, and the last, with a UID that no pod has, keeps none.
        !evictable.is_empty()
            && wanted.chain([""]).any(|kept| {
                let is_victim =
                    |other: &Value| evictable.contains(&raw::uid(other)) && raw::uid(other) != kept;
                self.fits_without(pod, node, is_victim)
                    && self.fits_after(pod, node, |other| is_victim(other.pod) || self.is_leaving(other.pod))
            })
    }
}
