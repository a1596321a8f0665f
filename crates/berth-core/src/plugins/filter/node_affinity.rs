//! The node selector and required node affinity, which is also how a pod asks for a GPU type.
//! Upstream: `pkg/scheduler/framework/plugins/nodeaffinity`.

use super::{Cause, ClusterEvent, FilterResult, Finding, LocalFilter, NodeView, Refusal};
use crate::model::{NodeSelectorTerm, Requirement, Shape};

const MISMATCH: Refusal =
    Refusal::unresolvable("node(s) didn't match Pod's node affinity/selector", ClusterEvent::NODE);

pub const FILTER: LocalFilter = LocalFilter { findings, ..LocalFilter::new(check) };

fn check(shape: &Shape, view: &NodeView) -> FilterResult {
    MISMATCH.unless(shape.selects(view.node()))
}

/// Any one term of the affinity would do, so the one that comes closest is shown.
fn findings(shape: &Shape, view: &NodeView) -> Vec<Finding> {
    let node = view.node();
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
