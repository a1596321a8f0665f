//! Whether a preemption is right.

use serde_json::Value;

use super::Invariant::{FairVictim, NeededVictim, NothingTwice};
use super::{Verdict, World, devices};
use crate::raw;

impl World {
    /// Judges a plan against the world just before it. With no victims it is a bare nomination.
    pub fn check_plan(&self, pod: &Value, node_name: &str, victims: &[&Value]) -> Verdict {
        self.check_victims(pod, node_name, victims)?;
        if victims.is_empty() || devices::has_claims(pod) { Ok(()) } else { self.check_no_free_room(pod) }
    }

    /// Judges the victims alone, taking the choice of node as given.
    pub fn check_victims(&self, pod: &Value, node_name: &str, victims: &[&Value]) -> Verdict {
        let node = self.check_candidate(pod, node_name)?;
        for victim in victims {
            if let Some(reason) = immunity(victim, pod) {
                return FairVictim.broken(victim, format!("is evicted for {}, but {reason}", raw::key(pod)));
            }
            if !raw::is_active(victim) {
                return NothingTwice.broken(victim, "is evicted, but is already leaving");
            }
        }

        if devices::has_claims(pod) {
            return Ok(());
        }
        let is_victim = |other: &Value| victims.iter().any(|victim| raw::uid(victim) == raw::uid(other));
        if !self.fits_without(pod, node, |other| is_victim(other) || self.is_leaving(other)) {
            return NeededVictim.broken(pod, format!("would not fit on {node_name} even after its plan"));
        }
        for spared in victims {
            let goes = |other: &Value| is_victim(other) && raw::uid(other) != raw::uid(spared);
            if self.fits_without(pod, node, |other| goes(other) || self.is_leaving_soon(other)) {
                return NeededVictim.broken(spared, format!("could be spared by {}", raw::key(pod)));
            }
        }
        Ok(())
    }

    fn check_no_free_room(&self, pod: &Value) -> Verdict {
        // Volumes that look free may be promised to pods that are waiting for them.
        if self.awaits_volume(pod)
            && self.others(pod, raw::node_name).iter().any(|it| self.awaits_volume(it.pod))
        {
            return Ok(());
        }
        for node in &self.nodes {
            let name = raw::name(node);
            if self.fits_without(pod, node, |other| self.is_leaving_soon(other)) {
                return NeededVictim.broken(pod, format!("evicts, but {name} has room within a minute"));
            }
            if raw::nominated_node(pod) == Some(name) && self.fits_without(pod, node, |p| self.is_leaving(p))
            {
                return NothingTwice.broken(pod, format!("evicts again while room is being made on {name}"));
            }
        }
        Ok(())
    }
}

/// Why `preemptor` may not evict this pod.
pub(super) fn immunity(victim: &Value, preemptor: &Value) -> Option<&'static str> {
    if preemptor["spec"]["preemptionPolicy"] == "Never" {
        Some("that pod may not preempt")
    } else if raw::priority(victim) >= raw::priority(preemptor) {
        Some("its priority is no lower")
    } else if raw::is_mirror(victim) {
        Some("it is a mirror pod")
    } else {
        None
    }
}
