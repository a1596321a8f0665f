//! What the workload controllers need to know of the other objects, which are too many to hold whole.

use std::collections::{HashMap, HashSet};

use berth_core::model::Name;
use berth_objects::{manifest::Packed, raw};
use serde_json::Value;

/// Namespace, kind and name.
pub type Id = (Name, Name, Name);

pub fn id(object: &Value) -> Id {
    (raw::namespace(object).into(), raw::kind(object).into(), raw::name(object).into())
}

fn owner(object: &Value) -> Option<Id> {
    let owner = raw::controller(object)?;
    Some((raw::namespace(object).into(), raw::kind(owner).into(), raw::text(&owner["name"]).into()))
}

/// The active pods of one workload.
#[derive(Default)]
pub struct Present {
    pub count: usize,
    /// The template hash of the first of them that has one.
    pub hash: Option<String>,
    /// For a DaemonSet, the nodes that they are on or are meant for.
    pub nodes: HashSet<String>,
}

#[derive(Default)]
pub struct Census {
    /// Each workload, and its owner.
    workloads: HashMap<Id, Option<Id>>,
    /// Each Deployment's largest ReplicaSet, and its size.
    pub replica_sets: HashMap<Id, (Option<i64>, Packed)>,
    pub present: HashMap<Id, Present>,
    pub nodes: Vec<(String, Packed)>,
    /// The keys that are in use.
    pub pods: HashSet<String>,
    pub claims: HashSet<String>,
}

impl Census {
    /// Every workload must be counted before any pod.
    pub fn count_workload(&mut self, workload: &Value, packed: &Packed) {
        self.workloads.insert(id(workload), owner(workload));
        let size = workload["spec"]["replicas"].as_i64();
        if let Some(owner) = owner(workload)
            && self.replica_sets.get(&owner).is_none_or(|(largest, _)| size >= *largest)
        {
            self.replica_sets.insert(owner, (size, packed.clone()));
        }
    }

    pub fn count(&mut self, object: &Value, packed: &Packed) {
        match raw::kind(object) {
            "Node" => self.nodes.push((raw::name(object).to_owned(), packed.clone())),
            "Pod" => self.count_pod(object),
            crate::storage::CLAIM => _ = self.claims.insert(raw::key(object)),
            _ => {}
        }
    }

    /// The workload in the input that speaks for this one, as a Deployment does for its ReplicaSets.
    pub fn manager(&self, workload: &Id) -> Option<&Id> {
        self.workloads.get(workload)?.as_ref().filter(|owner| self.workloads.contains_key(*owner))
    }

    fn count_pod(&mut self, pod: &Value) {
        self.pods.insert(raw::key(pod));
        let Some(owner) = owner(pod).filter(|_| raw::is_active(pod)) else { return };
        let hash = raw::labels(pod)[raw::TEMPLATE_HASH].as_str();
        let deployment = || deployment_of(&owner, hash).filter(|id| self.workloads.contains_key(id));
        let workload = self.manager(&owner).cloned().or_else(deployment).unwrap_or(owner);
        let node = raw::home(pod).filter(|_| workload.1 == "DaemonSet");
        let present = self.present.entry(workload).or_default();
        present.count += 1;
        present.hash = present.hash.take().or_else(|| hash.map(str::to_owned));
        present.nodes.extend(node.map(str::to_owned));
    }
}

fn deployment_of((namespace, kind, name): &Id, hash: Option<&str>) -> Option<Id> {
    Some((namespace.clone(), "Deployment".into(), raw::deployment_name(kind, name, hash)?.into()))
}
