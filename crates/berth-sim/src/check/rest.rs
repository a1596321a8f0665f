//! Whether a scheduler that has gone quiet was right to.

use serde_json::Value;

use super::Invariant::{NoLostWakeUp, UnsupportedWaits};
use super::{Verdict, World, devices, plan, unsupported};
use crate::raw;

impl World {
    /// Judges one of the scheduler's pods, once all events and outcomes have been delivered.
    pub fn check_wait(&self, pod: &Value, preemption: bool) -> Verdict {
        if !raw::is_pending(pod) || raw::is_gated(pod) || devices::has_claims(pod) {
            return Ok(());
        }
        if let Some(word) = unsupported::constraint(pod) {
            let message = raw::text(&raw::condition(pod, "PodScheduled")["message"]);
            if !message.to_lowercase().contains(word) {
                return UnsupportedWaits
                    .broken(pod, format!("is not told of its {word} constraint: {message:?}"));
            }
            return Ok(());
        }
        if let Some(node) = self.nodes.iter().find(|node| self.fits_without(pod, node, |_| false)) {
            return NoLostWakeUp.broken(pod, format!("waits, but fits on {}", raw::name(node)));
        }
        if let Some(name) = raw::nominated_node(pod) {
            // A nominee may wait for volumes to be detached.
            let mut detached = self.clone();
            detached.objects.retain(|object| raw::kind(object) != "VolumeAttachment");
            if !self.node(name).is_some_and(|node| detached.fits_without(pod, node, |p| self.is_leaving(p))) {
                return NoLostWakeUp.broken(pod, format!("keeps a nomination to {name} that cannot succeed"));
            }
            return Ok(());
        }
        match self.nodes.iter().find(|node| preemption && self.could_preempt(pod, node)) {
            Some(node) => {
                NoLostWakeUp.broken(pod, format!("waits, but could preempt on {}", raw::name(node)))
            }
            None => Ok(()),
        }
    }

    /// Only affinity makes a neighbour welcome, and one neighbour is enough to meet it.
    fn could_preempt(&self, pod: &Value, node: &Value) -> bool {
        let evictable = |other: &Value| raw::is_active(other) && plan::immunity(other, pod).is_none();
        let mut kept = self.residents(node).filter(|other| evictable(other)).map(raw::uid).chain([""]);
        kept.any(|kept| {
            let is_victim = |other: &Value| evictable(other) && raw::uid(other) != kept;
            self.fits_without(pod, node, is_victim)
                && self.fits_without(pod, node, |other| is_victim(other) || self.is_leaving(other))
        })
    }
}
