//! The workload controllers after their first pass: they replace the pods that they lose.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use berth_objects::raw;
use serde_json::{Value, json};

use super::{
    Cluster,
    observer::Entry,
    rollout::{Rollout, Step},
};

/// Evictions can go on for ever, as when a gang is evicted each time that it half starts. After this many
/// evictions of one pod and its replacements, the next ends in [`Entry::EvictionLoop`].
const MAX_EVICTIONS: u32 = 10;

pub const NEW_TEMPLATE: &str = "its template changed";

#[derive(Default)]
pub struct Controllers {
    pub(super) replace_victims: bool,
    /// Evicted pods. They are replaced once the engine has the eviction's outcome.
    pub(super) victims: Vec<Arc<Value>>,
    /// Replacements that cannot be created until their predecessors have gone, by the predecessor's UID.
    successors: HashMap<String, Value>,
    /// By the UID of a replacement.
    lineages: HashMap<String, Lineage>,
    pub(super) rollouts: Vec<Rollout>,
}

/// The history of a pod and its replacements.
struct Lineage {
    first_name: String,
    replacements: u32,
    evictions: u32,
}

impl Cluster {
    /// From now on, controllers replace their evicted pods.
    pub fn replace_victims(&mut self) {
        self.controllers.replace_victims = true;
    }

    /// Removes these nodes at once, with their pods.
    pub fn lose_nodes(&mut self, names: &[String]) {
        self.deliver_all();
        let snapshot = self.engine.snapshot();
        let lost: HashSet<_> = names.iter().map(String::as_str).collect();
        let may_be_there = snapshot.pods().map(|(_, state)| &state.pod).filter(|pod| match &pod.node_name {
            Some(node) => lost.contains(node.as_str()),
            None => pod.is_daemon(),
        });
        let mut keys: Vec<_> = may_be_there.map(|pod| pod.key.to_string()).collect();
        keys.sort();
        for name in names {
            self.store.remove("Node", name);
        }
        for key in keys {
            let Some(pod) = self.pod(&key) else { continue };
            if !raw::bound_or_pinned_node(&pod).is_some_and(|node| lost.contains(node)) {
                continue;
            }
            self.store.remove("Pod", &key);
            if raw::is_active(&pod) && !raw::is_mirror(&pod) && !raw::is_daemon(&pod) {
                self.record(Entry::Lost(pod.clone()));
                self.replace(&pod);
            }
        }
    }

    /// Whether the Eviction API would refuse to evict this pod.
    pub fn refuses_eviction(&self, key: &str) -> bool {
        self.store.get("Pod", key).is_some_and(|pod| self.store.budgets.refusal(pod).is_some())
    }

    /// Removes a pod, whatever its budget and grace period, and has its controller make another.
    pub fn evict_at_once(&mut self, key: &str) {
        if let Some(pod) = self.pod(key) {
            self.store.remove("Pod", key);
            self.replace(&pod);
        }
    }

    pub(super) fn replace_victim(&mut self, pod: Arc<Value>) {
        let lineage = self.controllers.lineages.get(raw::uid(&pod));
        let evictions = lineage.map_or(0, |lineage| lineage.evictions) + 1;
        if evictions > MAX_EVICTIONS {
            self.record(Entry::EvictionLoop { pod, evictions });
        } else if let Some(lineage) = self.replace(&pod) {
            lineage.evictions = evictions;
        }
    }

    /// Replaces a pod that has just been deleted, if it has a controller.
    fn replace(&mut self, pod: &Value) -> Option<&mut Lineage> {
        let is_rolled = self.controllers.rollouts.iter_mut().any(|rollout| rollout.forget(&raw::key(pod)));
        if is_rolled || raw::controller(pod).is_none() || raw::is_mirror(pod) {
            return None;
        }
        let first = || Lineage { first_name: raw::name(pod).to_owned(), replacements: 0, evictions: 0 };
        let mut lineage = self.controllers.lineages.remove(raw::uid(pod)).unwrap_or_else(first);
        lineage.replacements += 1;
        let (mut successor, uid) = (blank_copy(pod), format!("{}~", raw::uid(pod)));
        raw::set(&mut successor, "metadata.uid", uid.as_str());
        // Other controllers, such as StatefulSets and most operators, give their pods fixed names.
        if matches!(raw::controller_kind(pod), "ReplicaSet" | "ReplicationController" | "Job") {
            let name = format!("{}~{}", lineage.first_name, lineage.replacements);
            raw::set(&mut successor, "metadata.name", name);
            self.create(successor, Some(pod));
        } else {
            self.create_after(successor, pod);
        }
        Some(self.controllers.lineages.entry(uid).or_insert(lineage))
    }

    /// Creates a pod as soon as its predecessor has gone.
    pub(super) fn create_after(&mut self, successor: Value, old: &Value) {
        if self.pod(&raw::key(old)).is_some() {
            self.controllers.successors.insert(raw::uid(old).to_owned(), successor);
        } else {
            self.create(successor, Some(old));
        }
    }

    /// Creates the pod's successor, if one is waiting, unless it is a DaemonSet pod whose node has gone too.
    pub(super) fn pod_gone(&mut self, pod: &Value) {
        let Some(successor) = self.controllers.successors.remove(raw::uid(pod)) else { return };
        let node = raw::bound_or_pinned_node(&successor);
        if !raw::is_daemon(&successor) || node.is_none_or(|node| self.store.get("Node", node).is_some()) {
            self.create(successor, Some(pod));
        }
    }

    /// Adds a pod, under another name if its own is taken. Returns its key.
    pub(super) fn create(&mut self, mut pod: Value, replaces: Option<&Value>) -> String {
        while self.pod(&raw::key(&pod)).is_some() {
            let name = format!("{}~", raw::name(&pod));
            raw::set(&mut pod, "metadata.name", name);
        }
        let key = raw::key(&pod);
        self.record(Entry::Created { pod: Arc::new(pod.clone()), replaces: replaces.map(raw::key) });
        self.store.apply(pod);
        key
    }

    /// Takes each rollout as far as it can go. Returns whether any pod was created or deleted.
    pub(super) fn advance_rollouts(&mut self) -> bool {
        let (mut rollouts, mut advanced) = (std::mem::take(&mut self.controllers.rollouts), false);
        for rollout in &mut rollouts {
            rollout.observe(&self.store);
            while let Some(step) = rollout.next_step(&self.store) {
                advanced = true;
                match step {
                    Step::Delete(key) => self.retire(&key, NEW_TEMPLATE),
                    Step::Create(pod) => rollout.starting.push(self.create(pod, None)),
                }
            }
        }
        rollouts.retain(|rollout| !rollout.is_finished());
        self.controllers.rollouts = rollouts;
        advanced
    }

    /// Deletes a pod that its controller no longer wants.
    pub(super) fn retire(&mut self, key: &str, why: &'static str) {
        if let Some(pod) = self.pod(key).filter(|pod| raw::is_active(pod)) {
            self.record(Entry::Retired { pod, why });
            self.store.terminate(key);
        }
    }
}

/// The pod as its controller first created it. It keeps its labels, and so its gang.
fn blank_copy(pod: &Value) -> Value {
    let mut copy = pod.clone();
    for field in ["creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds"] {
        raw::unset(&mut copy, &format!("metadata.{field}"));
    }
    raw::unset(&mut copy, "spec.nodeName");
    raw::set(&mut copy, "status", json!({"phase": "Pending"}));
    if raw::is_daemon(pod)
        && let Some(node) = raw::node_name(pod)
    {
        raw::pin(&mut copy, node);
    }
    copy
}
