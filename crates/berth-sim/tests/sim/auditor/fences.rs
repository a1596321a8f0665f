//! Checks that a node is fenced before another scheduler's pod is evicted from it, and no longer than needed.

use std::collections::{HashMap, HashSet};

use berth_check::{Assignment, CheckResult, Invariant::Fenced, World};
use berth_core::{Config, Outcome, model::FENCE_TAINT};
use berth_objects::raw;
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

/// After this many failed writes, evictions may go ahead with no fence.
const TRIES: usize = 3;
/// How long other schedulers may take to see a fence.
const WATCH_DELAY: SignedDuration = SignedDuration::from_secs(1);
/// How long a fence may stay up after it is last needed.
const LINGER: SignedDuration = SignedDuration::from_secs(2);

pub fn is_up(node: &Value, instance: &str) -> bool {
    let is_fence = |taint: &Value| taint["key"] == FENCE_TAINT && taint["value"] == instance;
    raw::items(&node["spec"]["taints"]).iter().any(is_fence)
}

#[derive(Default)]
pub struct Fences {
    /// When each fence went up, according to the latest watch event or reply.
    up: HashMap<String, Timestamp>,
    /// The nodes that a pod is assumed on, is nominated to or has reserved.
    claimed: HashSet<String>,
    /// When each node was last among `claimed`.
    released: HashMap<String, Timestamp>,
    failures: HashMap<String, usize>,
    /// By UID, when each pod was first nominated.
    nominated: HashMap<String, Timestamp>,
}

impl Fences {
    pub fn seen(&mut self, node: &str, up: bool, now: Timestamp) {
        if !up {
            self.up.remove(node);
        } else if !self.up.contains_key(node) {
            self.up.insert(node.into(), now);
            self.released.insert(node.into(), now);
        }
    }

    pub fn restart(&mut self, now: Timestamp) {
        self.released.extend(self.up.keys().map(|node| (node.clone(), now)));
    }

    pub fn claimed(&mut self, nodes: HashSet<String>, now: Timestamp) {
        let before = std::mem::replace(&mut self.claimed, nodes);
        self.released.extend(before.into_iter().map(|node| (node, now)));
    }

    pub fn is_needless(&self, node: &str, now: Timestamp) -> bool {
        self.up.contains_key(node)
            && !self.claimed.contains(node)
            && self.released.get(node).is_none_or(|&time| now.duration_since(time) >= LINGER)
    }

    /// Whether the node has been fenced for long enough for every scheduler to know.
    pub fn is_known(&self, node: &str, now: Timestamp) -> bool {
        self.up.get(node).is_some_and(|&since| now.duration_since(since) >= WATCH_DELAY)
    }

    pub fn answered(&mut self, node: &str, up: bool, outcome: &Outcome, now: Timestamp) {
        match outcome {
            Outcome::Done | Outcome::Gone => self.seen(node, up, now),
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
        (pod, node): Assignment,
        victims: &[&Value],
    ) -> CheckResult {
        let profile = |pod: &Value| config.profile(raw::text(&pod["spec"]["schedulerName"]));
        let Some(timeout) = profile(pod).and_then(|profile| profile.preemption.fence_timeout) else {
            return Ok(());
        };
        let outranks = |other: &Value| {
            profile(other).is_none() && raw::priority(other) > raw::priority(pod) && raw::is_pending(other)
        };
        let kueue_would_fail = |other: &Value| {
            raw::is_pending(other)
                && other["metadata"]["annotations"]["kueue.x-k8s.io/workload"].is_string()
                && other["spec"]["nodeSelector"]["kubernetes.io/hostname"] == node
        };
        let expired = |since: &Timestamp| world.now.duration_since(*since).unsigned_abs() >= timeout;
        let may_evict = self.up.contains_key(node)
            || self.failures.get(node).is_some_and(|failures| *failures >= TRIES)
            || self.nominated.get(raw::uid(pod)).is_some_and(expired)
            || world.pods().any(|other| outranks(other) || kueue_would_fail(other));
        let is_exposed = |victim: &Value| raw::node_name(victim) == Some(node) && profile(victim).is_none();
        match victims.iter().find(|victim| !may_evict && is_exposed(victim)) {
            Some(victim) => Fenced.broken(victim, format!("is evicted before {node} is fenced")),
            None => Ok(()),
        }
    }
}
