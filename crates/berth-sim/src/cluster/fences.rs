//! Fences as taints on raw nodes, and the referee's view of them: one is up before another scheduler's pod
//! is evicted.

use std::collections::{HashMap, HashSet};

use berth_core::model::FENCE_TAINT;
use berth_core::{Config, Outcome};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::check::Invariant::Fenced;
use crate::check::{Seat, Verdict, World};
use crate::raw;

/// After this many failed writes, evictions may go ahead with no fence.
const TRIES: usize = 3;

fn taint(instance: &str) -> Value {
    json!({"key": FENCE_TAINT, "value": instance, "effect": "NoSchedule"})
}

pub fn is_up(node: &Value, instance: &str) -> bool {
    raw::items(&node["spec"]["taints"]).contains(&taint(instance))
}

pub fn set(node: &mut Value, instance: &str, up: bool) {
    let mut taints = raw::items(&node["spec"]["taints"]).to_vec();
    taints.retain(|other| *other != taint(instance));
    taints.extend(up.then(|| taint(instance)));
    raw::set(node, "spec.taints", taints);
}

#[derive(Default)]
pub struct Fences {
    /// The nodes that are fenced, by the latest that the watch or a reply has said.
    up: HashSet<String>,
    failures: HashMap<String, usize>,
    /// By UID, when each pod was first nominated.
    nominated: HashMap<String, Timestamp>,
}

impl Fences {
    pub fn seen(&mut self, node: &str, up: bool) {
        _ = if up { self.up.insert(node.into()) } else { self.up.remove(node) };
    }

    pub fn answered(&mut self, node: &str, up: bool, outcome: &Outcome) {
        match outcome {
            Outcome::Done | Outcome::Gone => self.seen(node, up),
            _ => *self.failures.entry(node.into()).or_default() += 1,
        }
    }

    pub fn nominated(&mut self, uid: &str, now: Timestamp) {
        self.nominated.entry(uid.into()).or_insert(now);
    }

    pub fn check_evictions(
        &self,
        config: &Config,
        world: &World,
        (pod, node): Seat,
        victims: &[&Value],
    ) -> Verdict {
        let profile = |pod: &Value| config.profile(raw::text(&pod["spec"]["schedulerName"]));
        let Some(timeout) = profile(pod).and_then(|profile| profile.preemption.fence_timeout) else {
            return Ok(());
        };
        let outranks = |other: &Value| {
            profile(other).is_none()
                && raw::priority(other) > raw::priority(pod)
                && raw::condition(other, "PodScheduled")["reason"] == "Unschedulable"
        };
        let expired = |since: &Timestamp| world.now.duration_since(*since).unsigned_abs() >= timeout;
        let may_evict = self.up.contains(node)
            || self.failures.get(node).is_some_and(|failures| *failures >= TRIES)
            || self.nominated.get(raw::uid(pod)).is_some_and(expired)
            || world.pods.iter().any(outranks);
        let is_exposed = |victim: &Value| raw::node_name(victim) == Some(node) && profile(victim).is_none();
        match victims.iter().find(|victim| !may_evict && is_exposed(victim)) {
            Some(victim) => Fenced.broken(victim, format!("is evicted before {node} is fenced")),
            None => Ok(()),
        }
    }
}
