//! The pool as a cycle sees it, and the marks that a cycle puts on its nodes.

use std::{collections::BTreeMap, fmt, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{after, objects};

/// The annotation on an old node that names the record of its cycle.
pub(crate) const OWNER: &str = "berth.dev/cycle";
/// The annotation that tells a cycle's cordon from somebody else's.
const OUR_CORDON: &str = "berth.dev/cordoned";
/// Steers pods away from old nodes. Cluster Autoscaler leaves this prefix out of the nodes that it plans.
const TAINT: &str = "status-taint.cluster-autoscaler.kubernetes.io/berth-cycle";
/// How long GKE Autopilot protects an extended-duration pod.
const EXTENDED_DURATION: Duration = Duration::from_secs(7 * 24 * 3600);

#[derive(Clone, Debug, Default)]
pub struct Pool {
    pub nodes: BTreeMap<String, Node>,
    /// The size that the provider aims for, if it reports one.
    pub provider_size: Option<usize>,
}

#[derive(Clone, Debug, Default)]
pub struct Node {
    pub name: String,
    pub uid: String,
    /// A value that changes whenever the node restarts.
    pub boot: String,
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
        Self { nodes, provider_size: None }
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

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PodRef {
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

impl fmt::Display for PodRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// A pod that a drain evicts.
#[derive(Clone, Debug, Default)]
pub struct Pod {
    pub id: PodRef,
    /// When its grace period ends, once it is terminating.
    pub deletion_time: Option<Timestamp>,
    pub has_empty_dir: bool,
    pub is_unmanaged: bool,
    /// The pod is annotated not to be disrupted before this time.
    pub protected_until: Option<Timestamp>,
    /// The pod's creation time, if it tolerates a cordon and so may have been bound after the drain began.
    pub tolerates_cordon_since: Option<Timestamp>,
}

impl Pod {
    /// Returns `None` for a pod that a drain leaves in place: a finished, mirror or DaemonSet pod.
    pub fn evictable(pod: &objects::Pod) -> Option<Self> {
        let metadata = &pod.metadata;
        let controller = metadata.owner_references.iter().find(|owner| owner.controller == Some(true));
        let is_daemon = controller.is_some_and(|owner| owner.kind.as_deref() == Some("DaemonSet"));
        if pod.is_finished() || is_daemon || pod.annotation("kubernetes.io/config.mirror").is_some() {
            return None;
        }
        let [namespace, name, uid] = [&metadata.namespace, &metadata.name, &metadata.uid].map(String::clone);
        Some(Self {
            id: PodRef { namespace, name, uid },
            deletion_time: metadata.deletion_timestamp,
            has_empty_dir: pod.spec.volumes.iter().any(|volume| volume.empty_dir.is_some()),
            is_unmanaged: controller.is_none(),
            protected_until: protected_until(pod),
            tolerates_cordon_since: if tolerates_cordon(pod) { metadata.creation_timestamp } else { None },
        })
    }

    pub(crate) fn from_json(pod: &Value) -> Option<Self> {
        Self::evictable(&objects::Pod::deserialize(pod).ok()?)
    }
}

fn tolerates_cordon(pod: &objects::Pod) -> bool {
    pod.spec.tolerations.iter().any(|toleration| {
        matches!(toleration.key.as_str(), "" | "node.kubernetes.io/unschedulable")
            && matches!(toleration.effect.as_str(), "" | "NoSchedule")
    })
}

fn protected_until(pod: &objects::Pod) -> Option<Timestamp> {
    let started = pod.status.start_time.or(pod.metadata.creation_timestamp);
    let karpenter = ["karpenter.sh/do-not-disrupt", "karpenter.sh/do-not-evict"].map(|key| {
        match pod.annotation(key)? {
            "true" => Some(Duration::MAX),
            span => humantime::parse_duration(span).ok(),
        }
    });
    let extended = pod.annotation("cluster-autoscaler.kubernetes.io/safe-to-evict") == Some("false");
    let span = karpenter.into_iter().flatten().chain(extended.then_some(EXTENDED_DURATION)).max()?;
    Some(after(started?, span))
}
