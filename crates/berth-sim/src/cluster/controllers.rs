//! The workload controllers after their first pass: they replace the pods that they lose.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use berth_objects::raw;
use serde_json::{Value, json};

use super::{Cluster, Entry, rollout::Rollout};

/// Evictions go down in priority, so they end. Gangs that are disbanded need not, hence this limit.
const MAX_RETURNS: u32 = 10;

#[derive(Default)]
pub struct Controllers {
    pub(super) replace_victims: bool,
    /// Evicted, and replaced once the engine has heard so.
    pub(super) victims: Vec<Arc<Value>>,
    /// Pods that cannot be made until another has gone, by the UID of that one.
    heirs: HashMap<String, Value>,
    /// By the UID of a replacement: the name of the first pod of its line, and how many have followed.
    lines: HashMap<String, (String, u32)>,
    pub(super) rollouts: Vec<Rollout>,
}

impl Cluster {
    /// From now on, victims that have controllers come back and look for room.
    pub fn replace_victims(&mut self) {
        self.controllers.replace_victims = true;
    }

    /// Takes these nodes away at once, with all that runs on them.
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
        names.iter().for_each(|name| self.store.remove("Node", name));
        for key in keys {
            let Some(pod) = self.pod(&key) else { continue };
            if !raw::home(&pod).is_some_and(|node| lost.contains(node)) {
                continue;
            }
            self.store.remove("Pod", &key);
            if raw::is_active(&pod) && !raw::is_mirror(&pod) && !raw::is_daemon(&pod) {
                self.record(Entry::Lost(pod.clone()));
                self.replace(&pod);
            }
        }
    }

    /// Whether the Eviction API would turn this pod's eviction down.
    pub fn refuses_eviction(&self, key: &str) -> bool {
        self.store.get("Pod", key).is_some_and(|pod| super::budgets::refusal(&self.store, pod).is_some())
    }

    /// Removes a pod, whatever its budget and grace period, and has its controller make another.
    pub fn evict_at_once(&mut self, key: &str) {
        if let Some(pod) = self.pod(key) {
            self.store.remove("Pod", key);
            self.replace(&pod);
        }
    }

    /// Has the controller of a pod that has just been deleted make another, if it has one.
    pub(super) fn replace(&mut self, pod: &Value) {
        let is_rolled = self.controllers.rollouts.iter_mut().any(|rollout| rollout.forget(&raw::key(pod)));
        if is_rolled || raw::controller(pod).is_none() || raw::is_mirror(pod) {
            return;
        }
        let line = self.controllers.lines.remove(raw::uid(pod));
        let (first, returns) = line.unwrap_or_else(|| (raw::name(pod).to_owned(), 0));
        if returns == MAX_RETURNS {
            return;
        }
        let mut heir = blank_copy(pod);
        raw::set(&mut heir, "metadata.uid", format!("{}~", raw::uid(pod)));
        // Operators, like StatefulSets, mostly give their pods fixed names.
        let gets_new_name =
            matches!(raw::controller_kind(pod), "ReplicaSet" | "ReplicationController" | "Job");
        if gets_new_name {
            raw::set(&mut heir, "metadata.name", format!("{first}~{}", returns + 1));
        }
        self.controllers.lines.insert(raw::uid(&heir).to_owned(), (first, returns + 1));
        if gets_new_name {
            self.create(heir, Some(pod));
        } else {
            self.create_after(heir, pod);
        }
    }

    /// Makes a pod as soon as the one that it succeeds has gone.
    pub(super) fn create_after(&mut self, heir: Value, old: &Value) {
        if self.pod(&raw::key(old)).is_some() {
            self.controllers.heirs.insert(raw::uid(old).to_owned(), heir);
        } else {
            self.create(heir, Some(old));
        }
    }

    /// Makes the pod that was waiting for this one to go, unless it is a daemon whose node has gone too.
    pub(super) fn pod_gone(&mut self, pod: &Value) {
        let heir = self.controllers.heirs.remove(raw::uid(pod));
        let has_home =
            |heir: &Value| raw::home(heir).is_none_or(|node| self.store.get("Node", node).is_some());
        if let Some(heir) = heir.filter(|heir| !raw::is_daemon(heir) || has_home(heir)) {
            self.create(heir, Some(pod));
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

    /// Deletes a pod that its controller no longer wants.
    pub(super) fn retire(&mut self, key: &str, why: &'static str) {
        if let Some(pod) = self.pod(key).filter(|pod| raw::is_active(pod)) {
            self.record(Entry::Retired { pod, why });
            self.store.terminate(key);
        }
    }
}

/// The pod as its controller first made it. Its labels, and so its gang, stay.
fn blank_copy(pod: &Value) -> Value {
    let mut copy = pod.clone();
    for field in ["creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds"] {
        raw::unset(&mut copy, &format!("metadata.{field}"));
    }
    raw::unset(&mut copy, "spec.nodeName");
    raw::set(&mut copy, "status", json!({"phase": "Pending"}));
    if let Some(node) = raw::node_name(pod).filter(|_| raw::is_daemon(pod)) {
        raw::pin(&mut copy, node);
    }
    copy
}
