//! Changes to a pod or its cluster, which a dry run applies to the snapshot.

use std::{collections::BTreeMap, sync::Arc};

use serde::Serialize;

use super::Term;
use crate::{
    model::{
        Amount, CPU, FENCE_TAINT, HOSTNAME, Key, MEMORY, MinMembers, Name, Node, Pod, Requirement, Shape,
        Taint, Toleration,
    },
    snapshot::{Place, PodId, Snapshot, Transaction},
};

/// A change to a pod is made to all the waiting members of its gang. `RelaxSpread` makes the constraint
/// `ScheduleAnyway`. `AddNodes` copies a node's labels, permanent taints, allocatable and DaemonSet pods.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "kind", rename_all = "camelCase")]
pub enum Remedy {
    LowerRequest { resource: Name, from: Amount, to: Amount },
    Tolerate(Taint),
    DropNodeSelector(Requirement),
    DropNodeAffinity(Requirement),
    DropHostPort { port: i32, protocol: Name },
    DropPodAffinity(Term),
    DropPodAntiAffinity(Term),
    RelaxSpread(Term),
    RaisePriority { to: i32 },
    AllowPreemption,
    LowerGangMinimum { to: usize },
    Uncordon { node: Name },
    AddNodes { like: Name, count: usize },
}

/// Whether a taint reports a node's current state. A pod should not tolerate it, and a new node lacks it.
pub fn is_transient(taint_key: &str) -> bool {
    let prefixes =
        ["node.kubernetes.io/", "ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted", FENCE_TAINT];
    prefixes.iter().any(|prefix| taint_key.starts_with(prefix))
}

/// Dropping the transaction undoes the changes.
pub fn apply(remedies: &[Remedy], members: impl Iterator<Item = PodId>, snapshot: &mut Transaction) {
    for id in members {
        let mut pod = snapshot.pod(id).pod.clone();
        for remedy in remedies {
            remedy.change_pod(&mut pod);
        }
        snapshot.update_pod(id, pod);
    }
    for remedy in remedies {
        match remedy {
            Remedy::Uncordon { node } => uncordon(node, snapshot),
            Remedy::AddNodes { like, count } => (1..=*count).for_each(|nth| add_node(like, nth, snapshot)),
            _ => {}
        }
    }
}

fn uncordon(name: &Name, snapshot: &mut Snapshot) {
    let Some(state) = snapshot.node_named(name) else { return };
    let mut node = Node { unschedulable: false, ..state.node.clone() };
    node.taints.retain(|taint| taint.key != "node.kubernetes.io/unschedulable");
    snapshot.set_node(node);
}

fn add_node(like: &Name, nth: usize, snapshot: &mut Snapshot) {
    // No real node has a space in its name.
    let name = Name::from(format!("new node {nth}"));
    let (Some(model), None) = (snapshot.node_named(like), snapshot.node_named(&name)) else { return };
    let mut labels: BTreeMap<_, _> = model.node.labels.iter().cloned().collect();
    labels.insert(HOSTNAME.into(), name.clone());
    let mut node = Node {
        name: name.clone(),
        labels: labels.into(),
        unschedulable: false,
        images: Vec::new(),
        ..model.node.clone()
    };
    node.taints.retain(|taint| !is_transient(&taint.key));
    let residents = model.residents.iter().map(|&id| &snapshot.pod(id).pod);
    let daemons: Vec<_> =
        residents.filter(|pod| pod.is_daemon() && pod.deletion.is_none()).cloned().collect();

    let (node, _) = snapshot.set_node(node);
    for daemon in daemons {
        let key = Key::new(daemon.key.namespace.clone(), format!("{} on {name}", daemon.key.name));
        let id = snapshot.add_pod(Pod { key, node_name: Some(name.clone()), gang: None, ..daemon });
        snapshot.set_place(id, Place::Bound(node));
    }
}

impl Remedy {
    fn change_pod(&self, pod: &mut Pod) {
        let (shape, relations) = (Arc::make_mut(&mut pod.shape), Arc::make_mut(&mut pod.relations));
        match self {
            Self::LowerRequest { resource, to, .. } => lower(shape, resource, *to),
            Self::Tolerate(taint) => {
                let Taint { key, value, effect } = taint.clone();
                shape.tolerations.push(Toleration { key, operator: "Equal".into(), value, effect });
            }
            Self::DropNodeSelector(wanted) => {
                let kept = shape.node_selector.iter().filter(|(key, _)| *key != wanted.key);
                shape.node_selector = kept.cloned().collect::<BTreeMap<_, _>>().into();
            }
            Self::DropNodeAffinity(wanted) => drop_from_affinity(shape, wanted),
            Self::DropHostPort { port, protocol } => {
                shape.host_ports.retain(|own| own.port != *port || own.protocol != *protocol);
            }
            Self::DropPodAffinity(term) => relations.affinity.retain(|own| Term::from(own) != *term),
            Self::DropPodAntiAffinity(term) => relations.anti_affinity.retain(|own| Term::from(own) != *term),
            Self::RelaxSpread(term) => {
                relations.spread.iter_mut().for_each(|own| own.hard &= Term::from(&own.term) != *term);
            }
            Self::RaisePriority { to } => shape.priority = shape.priority.max(*to),
            Self::AllowPreemption => shape.never_preempts = false,
            Self::LowerGangMinimum { to } => {
                if let Some(gang) = &mut pod.gang {
                    gang.min = MinMembers::Stated(*to);
                }
            }
            Self::Uncordon { .. } | Self::AddNodes { .. } => {}
        }
    }
}

fn lower(shape: &mut Shape, resource: &str, to: Amount) {
    let excess = (shape.requests.get(resource) - to).max(0);
    shape.requests.add_one(resource, -excess);
    if let Some(index) = [CPU, MEMORY].iter().position(|&scored| scored == resource) {
        shape.scoring_requests[index] = (shape.scoring_requests[index] - excess).max(0);
    }
}

/// An empty term would match no node, so a term that loses its last requirement removes the whole affinity.
fn drop_from_affinity(shape: &mut Shape, wanted: &Requirement) {
    let mut suits_all = false;
    for term in shape.required_node_affinity.iter_mut().flat_map(|affinity| &mut affinity.terms).flatten() {
        let asked = *term != Default::default();
        term.match_expressions.retain(|own| own != wanted);
        term.match_fields.retain(|own| own != wanted);
        suits_all |= asked && *term == Default::default();
    }
    if suits_all {
        shape.required_node_affinity = None;
    }
}
