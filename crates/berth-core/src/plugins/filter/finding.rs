//! The particulars behind refusals: which taint, how much is free, who is in the way.
//!
//! Only `explain` asks, so none of this is on the path of a decision. A finding is made only for a
//! refusal that a filter has given, and every refusal gives at least one.

use serde::Serialize;

use super::{LOCAL, NodeView, PREPARED, PreparedFilters, Refusal, cordon, node_names};
use crate::{
    model::{Amount, Effect, Name, Pod, PodTerm, Requirement, Shape},
    snapshot::{PodId, Snapshot},
};

/// What is wrong with a node, without the details in which alike nodes differ.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(tag = "kind", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Cause {
    Cordoned,
    OutsidePool,
    Taint {
        key: Name,
        effect: Effect,
    },
    NodeSelector(Requirement),
    NodeAffinity(Requirement),
    HostPort {
        port: i32,
        protocol: Name,
    },
    /// More than is free.
    Insufficient {
        resource: Name,
        needs: Amount,
    },
    /// More than the node has at all.
    TooSmall {
        resource: Name,
        needs: Amount,
    },
    PodAffinity(Term),
    PodAntiAffinity(Term),
    /// Other pods' anti-affinity to this one.
    OthersAntiAffinity(Term),
    TopologySpread {
        #[serde(flatten)]
        term: Term,
        max_skew: i32,
    },
    /// The node lacks the key of a spread constraint.
    NoTopologyKey(Term),
    /// In kube-scheduler's words.
    Other {
        reason: String,
    },
}

/// A term of affinity or spread, as it is shown.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Term {
    /// `None` selects no pod.
    pub selector: Option<Vec<Requirement>>,
    pub topology_key: Name,
}

impl From<&PodTerm> for Term {
    fn from(term: &PodTerm) -> Self {
        let selector = term.pods.labels.as_ref().map(|labels| labels.0.clone());
        Self { selector, topology_key: term.topology_key.clone() }
    }
}

/// One obstacle on one node.
pub struct Finding {
    pub cause: Cause,
    /// Whether evictions could remove it.
    pub resolvable: bool,
    /// What is free, what the node has, the number of conflicting pods, or the skew.
    pub amount: Option<Amount>,
    /// The value of the node's label or taint.
    pub value: Option<Name>,
    /// The pods that are in the way.
    pub pods: Vec<PodId>,
}

impl Finding {
    pub(super) fn of(cause: Cause) -> Self {
        Self { cause, resolvable: false, amount: None, value: None, pods: Vec::new() }
    }

    pub(super) fn in_domain(cause: Cause, view: &NodeView, term: &PodTerm) -> Self {
        Self::of(cause).with_value(view.node().labels.get(&term.topology_key))
    }

    pub(super) fn resolvable(self) -> Self {
        Self { resolvable: true, ..self }
    }

    pub(super) fn with_value(self, value: Option<&Name>) -> Self {
        Self { value: value.cloned(), ..self }
    }
}

impl<'a> PreparedFilters<'a> {
    /// Leaves out the filters that refuse the pod outright, to show what else is in its way.
    pub fn lenient(pod: &'a Pod, snapshot: &'a Snapshot) -> Self {
        let prepared = PREPARED.iter().filter_map(|prepare| prepare(pod, snapshot).ok().flatten());
        Self { pod, snapshot, domain: None, prepared: prepared.collect() }
    }

    /// Empty exactly if the pod fits the node.
    pub fn findings(&self, view: &NodeView) -> Vec<Finding> {
        let shape = &self.pod.shape;
        let mut findings = Vec::new();
        for filter in LOCAL {
            // Node affinity also refuses a node that the pod does not name, and says more.
            if let Err(refusal) = (filter.check)(shape, view)
                && refusal != node_names::NOT_NAMED
            {
                findings.extend(or_text((filter.findings)(shape, view), &refusal, shape));
            }
        }
        for filter in &self.prepared {
            if let Err(refusal) = filter.check(view) {
                findings.extend(or_text(filter.findings(view), &refusal, shape));
            }
        }
        // The taint that marks a cordon is no second obstacle.
        if findings.iter().any(|finding| finding.cause == Cause::Cordoned) {
            findings.retain(
                |finding| !matches!(&finding.cause, Cause::Taint { key, .. } if *key == cordon::CORDON.key),
            );
        }
        findings
    }
}

/// The findings, or the refusal's own text if there are none.
fn or_text(findings: Vec<Finding>, refusal: &Refusal, shape: &Shape) -> Vec<Finding> {
    if !findings.is_empty() {
        return findings;
    }
    let finding = |reason| Finding { resolvable: refusal.resolvable, ..Finding::of(Cause::Other { reason }) };
    refusal.reasons(shape).into_iter().map(finding).collect()
}

pub(super) fn occupants_where(view: &NodeView, selects: impl Fn(&Pod) -> bool) -> Vec<PodId> {
    view.occupants().filter(|pod| selects(pod)).filter_map(|pod| view.snapshot.pod_id(&pod.key)).collect()
}
