//! A pod whose every affinity term names nodes, as a DaemonSet's pods do. Node affinity would give the
//! same verdicts; kube-scheduler's messages for this case differ.

use super::{ClusterEvent, FilterResult, LocalFilter, NodeView, Prepared, Refusal};
use crate::{
    model::{Name, NodeSelectorTerm, Operator, Pod, Requirement, Shape},
    snapshot::Snapshot,
};

pub const NOT_NAMED: Refusal =
    Refusal::unresolvable("node(s) didn't satisfy plugin(s) [NodeAffinity]", ClusterEvent::NODE);
const CONFLICT: Refusal = Refusal::unresolvable("pod affinity terms conflict", ClusterEvent::empty());

pub const FILTER: LocalFilter = LocalFilter::new(check);

fn check(shape: &Shape, view: &NodeView) -> FilterResult {
    NOT_NAMED.unless(
        naming_terms(shape).is_none_or(|terms| terms.iter().any(|term| allows(term, &view.node().name))),
    )
}

pub fn prepare<'a>(pod: &'a Pod, _: &'a Snapshot) -> Prepared<'a> {
    let allows_some = |term| namings(term).flat_map(|field| &field.values).any(|name| allows(term, name));
    CONFLICT.unless(naming_terms(&pod.shape).is_none_or(|terms| terms.iter().any(allows_some)))?;
    Ok(None)
}

fn naming_terms(shape: &Shape) -> Option<&[NodeSelectorTerm]> {
    let terms = shape.required_node_affinity.as_ref()?.terms();
    (!terms.is_empty() && terms.iter().all(|term| namings(term).next().is_some())).then_some(terms)
}

fn namings(term: &NodeSelectorTerm) -> impl Iterator<Item = &Requirement> {
    term.match_fields.iter().filter(|field| field.key == "metadata.name" && field.operator == Operator::In)
}

fn allows(term: &NodeSelectorTerm, name: &Name) -> bool {
    namings(term).all(|field| field.values.contains(name))
}
