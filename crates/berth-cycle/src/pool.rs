//! The pool as a cycle sees it, and the marks that a cycle puts on its nodes.

use std::collections::BTreeMap;

use berth_core::model::ZONE;
use berth_objects::disruption::DO_NOT_DISRUPT;
use serde_json::{Value, json};

use crate::{
    objects,
    offer::Offer,
    pod::Pod,
    workload::{Health, Workload},
};

/// The annotation on an old node that names the record of its cycle.
pub(crate) const OWNER: &str = "berth.dev/cycle";
/// The annotation that tells a cycle's cordon from somebody else's.
const OUR_CORDON: &str = "berth.dev/cordoned";
/// Steers pods away from old nodes. Cluster Autoscaler leaves this prefix out of the nodes that it plans.
const TAINT: &str = "status-taint.cluster-autoscaler.kubernetes.io/berth-cycle";

#[derive(Clone, Debug, Default)]
pub struct Pool {
    pub nodes: BTreeMap<String, Node>,
    /// The size that the provider aims for, if it reports one.
    pub provider_size: Option<usize>,
    /// The workloads that a drain is about to disturb, or has disturbed.
    pub workloads: BTreeMap<Workload, Health>,
}

#[derive(Clone, Debug, Default)]
pub struct Node {
    pub name: String,
    pub uid: String,
    /// A value that changes whenever the node restarts.
    pub boot: String,
    /// Empty if the node has no zone.
    pub zone: String,
    pub offer: Offer,
    /// It is annotated not to be disrupted.
    pub is_protected: bool,
    pub ready: bool,
    pub cordoned: bool,
    pub marks: Marks,
    /// The pods that a drain has yet to remove, including remote gang members. Empty outside a drain.
    pub pods: Vec<Pod>,
    /// How many volumes have yet to detach. Zero outside a drain.
    pub volumes: usize,
}

/// What a cycle has put on a node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Marks {
    #[default]
    None,
    Tainted,
    Cordoned,
}

impl Pool {
    pub fn of(nodes: &[objects::Node]) -> Self {
        let nodes = nodes.iter().map(|node| (node.name().into(), Node::of(node))).collect();
        Self { nodes, ..Self::default() }
    }
}

impl Node {
    fn of(node: &objects::Node) -> Self {
        let ready = node.status.conditions.iter().find(|condition| condition.r#type == "Ready");
        let boot = match node.status.node_info.boot_id.as_str() {
            "" => ready.and_then(|ready| ready.last_transition_time.as_deref()).unwrap_or_default(),
            boot_id => boot_id,
        };
        Self {
            name: node.name().into(),
            uid: node.metadata.uid.clone(),
            boot: format!("{}/{boot}", node.metadata.uid),
            zone: node.label(ZONE).unwrap_or_default().into(),
            offer: Offer::of(&(&node.status.allocatable).into()),
            is_protected: node.annotation(DO_NOT_DISRUPT) == Some("true"),
            ready: ready.is_some_and(|ready| ready.status == "True"),
            cordoned: node.spec.unschedulable,
            marks: match (node.annotation(OWNER), node.annotation(OUR_CORDON)) {
                (None, _) => Marks::None,
                (Some(_), None) => Marks::Tainted,
                (Some(_), Some(_)) => Marks::Cordoned,
            },
            ..Self::default()
        }
    }

    /// Sets the marks. A cordon that somebody else has set is neither removed nor taken over.
    pub fn mark(&mut self, marks: Marks) {
        let has_foreign_cordon = self.cordoned && self.marks != Marks::Cordoned;
        self.cordoned = has_foreign_cordon || marks == Marks::Cordoned;
        self.marks = if has_foreign_cordon && marks == Marks::Cordoned { Marks::Tainted } else { marks };
    }

    pub fn is_usable(&self) -> bool {
        self.ready && !self.cordoned
    }
}

impl Marks {
    /// A merge patch that gives this version of the node these marks, and keeps its other taints.
    pub fn patch(self, node: &objects::Node, owner: &str) -> Value {
        let (mut marked, is_marked) = (Node::of(node), self != Self::None);
        marked.mark(self);
        let others = node.spec.taints.iter().filter(|taint| taint["key"] != TAINT).cloned();
        let ours = is_marked.then(|| json!({"key": TAINT, "effect": "PreferNoSchedule"}));
        let our_cordon = (marked.marks == Self::Cordoned).then_some("true");
        json!({
            "metadata": {
                "resourceVersion": node.metadata.resource_version,
                "annotations": {OWNER: is_marked.then_some(owner), OUR_CORDON: our_cordon},
            },
            "spec": {"unschedulable": marked.cordoned, "taints": others.chain(ours).collect::<Value>()},
        })
    }
}
