//! The pool as a cycle sees it, read from raw objects.

use std::{collections::BTreeMap, fmt, time::Duration};

use berth_objects::raw;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::after;

/// Names the record of the cycle that has claimed an old node.
const CLAIM: &str = "berth.dev/cycle";
/// Tells our cordon from somebody else's.
const OUR_CORDON: &str = "berth.dev/cordoned";
/// Steers pods away from old nodes. Cluster Autoscaler leaves this prefix out of the nodes that it plans.
const TAINT: &str = "status-taint.cluster-autoscaler.kubernetes.io/berth-cycle";
const EXTENDED_DURATION: Duration = Duration::from_secs(7 * 24 * 3600);

#[derive(Clone, Debug, Default)]
pub struct Pool {
    pub nodes: BTreeMap<String, Node>,
    /// The size that the provider aims for, if it tells.
    pub provider_size: Option<usize>,
}

#[derive(Clone, Debug, Default)]
pub struct Node {
    pub name: String,
    pub uid: String,
    pub provider_id: String,
    /// Changes with every restart.
    pub boot: String,
    pub ready: bool,
    pub cordoned: bool,
    pub marks: Marks,
    /// The record of the cycle that its marks belong to.
    pub claimed_by: Option<String>,
    /// The pods that a drain has yet to see off, those that go along included. Read only during one.
    pub pods: Vec<Pod>,
    /// How many volumes are attached for no pod that stays. Read only during a drain.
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

impl Node {
    pub fn read(node: &Value) -> Self {
        let (annotations, ready) = (&node["metadata"]["annotations"], raw::condition(node, "Ready"));
        let boot =
            raw::text_or(&node["status"]["nodeInfo"]["bootID"], raw::text(&ready["lastTransitionTime"]));
        let claimed_by = annotations[CLAIM].as_str().map(str::to_owned);
        Self {
            name: raw::name(node).into(),
            uid: raw::uid(node).into(),
            provider_id: raw::text(&node["spec"]["providerID"]).into(),
            boot: format!("{}/{boot}", raw::uid(node)),
            ready: ready["status"] == "True",
            cordoned: node["spec"]["unschedulable"] == true,
            marks: match claimed_by {
                None => Marks::None,
                Some(_) if annotations[OUR_CORDON].is_null() => Marks::Tainted,
                Some(_) => Marks::Cordoned,
            },
            claimed_by,
            ..Self::default()
        }
    }

    /// Somebody else's cordon stays theirs.
    pub fn mark(&mut self, marks: Marks) {
        let is_anothers = self.cordoned && self.marks != Marks::Cordoned;
        self.cordoned = is_anothers || marks == Marks::Cordoned;
        self.marks = if is_anothers && marks == Marks::Cordoned { Marks::Tainted } else { marks };
    }

    pub fn is_usable(&self) -> bool {
        self.ready && !self.cordoned
    }
}

impl Marks {
    /// Edits a raw node to have these marks of the cycle `claim`, and keeps everybody else's.
    pub fn put_on(self, node: &mut Value, claim: &str) {
        let mut marked = Node::read(node);
        marked.mark(self);
        raw::set(node, "spec.unschedulable", marked.cordoned);
        raw::set_entry(
            node,
            "metadata.annotations",
            OUR_CORDON,
            (marked.marks == Self::Cordoned).then_some("true"),
        );
        raw::set_entry(node, "metadata.annotations", CLAIM, (self != Self::None).then_some(claim));
        let others =
            raw::items(&node["spec"]["taints"]).iter().filter(|taint| taint["key"] != TAINT).cloned();
        let ours = (self != Self::None).then(|| json!({"key": TAINT, "effect": "PreferNoSchedule"}));
        let taints: Vec<_> = others.chain(ours).collect();
        raw::set(node, "spec.taints", taints);
        if let Some(Value::Object(annotations)) = node.pointer_mut("/metadata/annotations") {
            annotations.retain(|_, value| !value.is_null());
        }
    }

    /// The same as a merge patch, which applies only to this version of the node.
    pub fn patch(self, node: &Value, claim: &str) -> Value {
        let mut marked = node.clone();
        self.put_on(&mut marked, claim);
        let (annotations, spec) = (&marked["metadata"]["annotations"], &marked["spec"]);
        json!({
            "metadata": {
                "resourceVersion": node["metadata"]["resourceVersion"],
                "annotations": {CLAIM: annotations[CLAIM], OUR_CORDON: annotations[OUR_CORDON]},
            },
            "spec": {"unschedulable": spec["unschedulable"], "taints": spec["taints"]},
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
    pub leaves: Option<Timestamp>,
    pub has_empty_dir: bool,
    pub is_unmanaged: bool,
    /// It has asked not to be disrupted before this.
    pub protected_until: Option<Timestamp>,
    /// When it was created, if it tolerates a cordon and so may have come to the node in spite of one.
    pub immune_since: Option<Timestamp>,
}

impl Pod {
    /// `None` for a pod that a drain leaves where it is.
    pub fn read(pod: &Value) -> Option<Self> {
        let controller = raw::controller(pod).map(raw::kind);
        if raw::is_finished(pod) || raw::is_mirror(pod) || controller == Some("DaemonSet") {
            return None;
        }
        let [namespace, name, uid] = [raw::namespace(pod), raw::name(pod), raw::uid(pod)].map(str::to_owned);
        Some(Self {
            id: PodRef { namespace, name, uid },
            leaves: raw::deletion_time(pod),
            has_empty_dir: raw::items(&pod["spec"]["volumes"]).iter().any(|it| !it["emptyDir"].is_null()),
            is_unmanaged: controller.is_none(),
            protected_until: protected_until(pod),
            immune_since: raw::time(&pod["metadata"]["creationTimestamp"]).filter(|_| tolerates_cordon(pod)),
        })
    }
}

fn tolerates_cordon(pod: &Value) -> bool {
    raw::items(&pod["spec"]["tolerations"]).iter().any(|toleration| {
        ["", "node.kubernetes.io/unschedulable"].contains(&raw::text(&toleration["key"]))
            && ["", "NoSchedule"].contains(&raw::text(&toleration["effect"]))
    })
}

fn protected_until(pod: &Value) -> Option<Timestamp> {
    let annotation = |key| pod["metadata"]["annotations"][key].as_str();
    let started = raw::time(&pod["status"]["startTime"]).or(raw::time(&pod["metadata"]["creationTimestamp"]));
    let karpenter =
        ["karpenter.sh/do-not-disrupt", "karpenter.sh/do-not-evict"].map(|key| match annotation(key)? {
            "true" => Some(Duration::MAX),
            span => humantime::parse_duration(span).ok(),
        });
    let extended = annotation("cluster-autoscaler.kubernetes.io/safe-to-evict") == Some("false");
    let span = karpenter.into_iter().flatten().chain(extended.then_some(EXTENDED_DURATION)).max()?;
    Some(after(started?, span))
}
