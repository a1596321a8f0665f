//! An instance with a node selector uses no other nodes, whatever a pod tolerates.

use super::{Cause, ClusterEvent, FilterResult, Finding, LocalFilter, NodeView, Refusal};
use crate::model::Shape;

pub const OUTSIDE: Refusal =
    Refusal::unresolvable("node(s) didn't match the scheduler's node selector", ClusterEvent::NODE);

pub const FILTER: LocalFilter =
    LocalFilter { findings: |_, _| vec![Finding::of(Cause::OutsidePool)], ..LocalFilter::new(check) };

fn check(_: &Shape, view: &NodeView) -> FilterResult {
    OUTSIDE.unless(!view.node().outside_pool)
}
