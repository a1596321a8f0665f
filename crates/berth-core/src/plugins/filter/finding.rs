//! The particulars behind refusals: which taint, how much is free, who is in the way.
//!
//! Only `explain` asks, so none of this is on the path of a decision. A finding is made only for a
//! refusal that a filter has given, and every refusal gives at least one.

use serde::Serialize;

use super::{
    LOCAL, NodeView, PREPARED, PreparedFilters, Refusal, cordon, host_ports, node_affinity, node_names, pool,
    taints,
};
use crate::{
    model::{Amount, Effect, HostPort, Name, Node, NodeSelectorTerm, Pod, PodTerm, Requirement, Shape},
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
    /// What is free, what the node has, the number of rivals, or the skew.
    pub amount: Option<Amount>,
    /// Of the node's label or taint.
    pub value: Option<Name>,
    /// Those in the way.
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

    fn with_value(self, value: Option<&Name>) -> Self {
        Self { value: value.cloned(), ..self }
    }
}

impl<'a> PreparedFilters<'a> {
    /// Leaves out the filters that refuse the pod outright, to show what else is in its way.
    pub fn lenient(pod: &'a Pod, snapshot: &'a Snapshot) -> Self {
        let prepared = PREPARED.iter().filter_map(|prepare| prepare(pod, snapshot).ok().flatten());
        Self { pod, snapshot, domain: None, prepared: prepared.collect() }
    }

    /// Empty exactly if the pod fits the site.
    pub fn findings(&self, view: &NodeView) -> Vec<Finding> {
        let shape = &self.pod.shape;
        let mut findings = Vec::new();
        for refusal in LOCAL.iter().filter_map(|check| check(shape, view).err()) {
            // Node affinity refuses these nodes too, and says more.
            if refusal != node_names::NOT_NAMED {
                findings.extend(or_text(local_findings(&refusal, shape, view), &refusal, shape));
            }
        }
        for filter in &self.prepared {
            if let Err(refusal) = filter.check(view) {
                findings.extend(or_text(filter.findings(view), &refusal, shape));
            }
        }
        // The taint that marks a cordon is no second obstacle.
        let is_mark = |cause: &Cause| matches!(cause, Cause::Taint { key, .. } if *key == cordon::CORDON.key);
        if findings.iter().any(|finding| finding.cause == Cause::Cordoned) {
            findings.retain(|finding| !is_mark(&finding.cause));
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

fn local_findings(refusal: &Refusal, shape: &Shape, view: &NodeView) -> Vec<Finding> {
    match refusal {
        _ if refusal.is_insufficient() => shortages(shape, view),
        _ if *refusal == cordon::CORDONED => vec![Finding::of(Cause::Cordoned)],
        _ if *refusal == pool::OUTSIDE => vec![Finding::of(Cause::OutsidePool)],
        _ if *refusal == taints::TAINTED => untolerated(shape, view.node()),
        _ if *refusal == node_affinity::MISMATCH => mismatches(shape, view.node()),
        _ if *refusal == host_ports::TAKEN => {
            shape.host_ports.iter().filter_map(|port| listeners(port, view)).collect()
        }
        _ => Vec::new(),
    }
}

fn shortages(shape: &Shape, view: &NodeView) -> Vec<Finding> {
    let shortage = |(name, needs): (&str, Amount)| {
        let (resource, has) = (name.into(), view.node().allocatable.get(name));
        if needs > has {
            return Finding { amount: Some(has), ..Finding::of(Cause::TooSmall { resource, needs }) };
        }
        Finding {
            amount: Some(view.free(name).max(0)),
            pods: occupants_where(view, |pod| pod.shape.requests.get(name) > 0),
            ..Finding::of(Cause::Insufficient { resource, needs }).resolvable()
        }
    };
    shape.requests.iter().filter(|&(name, needs)| needs > view.free(name)).map(shortage).collect()
}

fn untolerated(shape: &Shape, node: &Node) -> Vec<Finding> {
    (node.taints.iter().filter(|taint| taint.is_hard() && !shape.tolerates(taint)))
        .map(|taint| {
            let cause = Cause::Taint { key: taint.key.clone(), effect: taint.effect };
            Finding::of(cause).with_value(Some(&taint.value))
        })
        .collect()
}

/// Any one term of the affinity would do, so the one that comes closest is shown.
fn mismatches(shape: &Shape, node: &Node) -> Vec<Finding> {
    let unmet = |cause: fn(Requirement) -> Cause, wanted: &Requirement, value| {
        (!wanted.accepts(value)).then(|| Finding::of(cause(wanted.clone())).with_value(value))
    };
    let of_term = |term: &NodeSelectorTerm| -> Vec<Finding> {
        let labels = term.match_expressions.iter().map(|wanted| (wanted, node.labels.get(&wanted.key)));
        let fields = term.match_fields.iter().map(|wanted| (wanted, Some(&node.name)));
        labels.chain(fields).filter_map(|(wanted, value)| unmet(Cause::NodeAffinity, wanted, value)).collect()
    };
    let affinity = shape.required_node_affinity.iter().filter(|affinity| !affinity.matches(node));
    let terms = affinity.flat_map(|affinity| affinity.terms()).map(of_term);
    let closest = terms.filter(|unmet| !unmet.is_empty()).min_by_key(Vec::len).unwrap_or_default();
    (shape.node_selector.iter())
        .filter_map(|(key, value)| {
            unmet(Cause::NodeSelector, &Requirement::equals(key, value), node.labels.get(key))
        })
        .chain(closest)
        .collect()
}

fn listeners(port: &HostPort, view: &NodeView) -> Option<Finding> {
    let listens = |pod: &Pod| pod.shape.host_ports.iter().any(|taken| host_ports::conflict(port, taken));
    let pods = occupants_where(view, listens);
    let cause = Cause::HostPort { port: port.port, protocol: port.protocol.clone() };
    (!pods.is_empty()).then(|| Finding { pods, ..Finding::of(cause).resolvable() })
}

fn occupants_where(view: &NodeView, selects: impl Fn(&Pod) -> bool) -> Vec<PodId> {
    view.occupants().filter(|pod| selects(pod)).filter_map(|pod| view.snapshot.pod_id(&pod.key)).collect()
}
