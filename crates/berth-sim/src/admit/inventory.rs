//! A summary of the input for the workload controllers. The objects themselves are too large to keep unpacked.

use std::collections::{HashMap, HashSet};

use berth_core::model::{Name, Node};
use berth_objects::{manifest::Packed, raw};
use serde_json::Value;

use crate::typed;

/// Namespace, kind and name.
pub type Id = (Name, Name, Name);

pub fn id(object: &Value) -> Id {
    (raw::namespace(object).into(), raw::kind(object).into(), raw::name(object).into())
}

pub fn owner(object: &Value) -> Option<Id> {
    let owner = raw::controller(object)?;
    Some((raw::namespace(object).into(), raw::kind(owner).into(), raw::text(&owner["name"]).into()))
}

/// The active pods of one workload.
#[derive(Default)]
pub struct ActivePods {
    pub count: usize,
    /// The first `pod-template-hash` among the pods.
    pub hash: Option<String>,
    /// For a DaemonSet, the nodes that the pods are bound or pinned to.
    pub nodes: HashSet<String>,
}

#[derive(Default)]
pub struct Inventory {
    /// Each workload, and its owner.
    workloads: HashMap<Id, Option<Id>>,
    /// Each Deployment's largest ReplicaSet, and its size.
    pub replica_sets: HashMap<Id, (Option<i64>, Packed)>,
    pub present: HashMap<Id, ActivePods>,
    pub nodes: Vec<Node>,
    /// The keys of the pods and of the PersistentVolumeClaims that exist.
    pub pods: HashSet<String>,
    pub claims: HashSet<String>,
}

impl Inventory {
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

    pub fn count(&mut self, object: &Value) {
        match raw::kind(object) {
            "Node" => self.nodes.extend(typed::node(object)),
            "Pod" => self.count_pod(object),
            "PersistentVolumeClaim" => _ = self.claims.insert(raw::key(object)),
            _ => {}
        }
    }

    /// The workload's owner, if that is in the input too, as a ReplicaSet's Deployment may be.
    pub fn manager(&self, workload: &Id) -> Option<&Id> {
        self.workloads.get(workload)?.as_ref().filter(|owner| self.workloads.contains_key(*owner))
    }

    fn count_pod(&mut self, pod: &Value) {
        self.pods.insert(raw::key(pod));
        // A StatefulSet makes a pod again only once it has gone.
        if !raw::is_active(pod) && raw::controller_kind(pod) != "StatefulSet" {
            return;
        }
        let Some(owner) = owner(pod) else { return };
        let hash = raw::labels(pod)[raw::TEMPLATE_HASH].as_str();
        let deployment = || deployment_of(&owner, hash).filter(|id| self.workloads.contains_key(id));
        let workload = self.manager(&owner).cloned().or_else(deployment).unwrap_or(owner);
        let node = if workload.1 == "DaemonSet" { raw::bound_or_pinned_node(pod) } else { None };
        let present = self.present.entry(workload).or_default();
        present.count += 1;
        present.hash = present.hash.take().or_else(|| hash.map(str::to_owned));
        present.nodes.extend(node.map(str::to_owned));
    }
}

fn deployment_of((namespace, kind, name): &Id, hash: Option<&str>) -> Option<Id> {
    Some((namespace.clone(), "Deployment".into(), raw::deployment_name(kind, name, hash)?.into()))
}
