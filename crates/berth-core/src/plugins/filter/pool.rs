//! An instance with a node selector uses no other nodes, whatever a pod tolerates.

use super::{ClusterEvent, FilterResult, NodeView, Refusal};
use crate::model::Shape;

pub const OUTSIDE: Refusal =
    Refusal::unresolvable("node(s) didn't match the scheduler's node selector", ClusterEvent::NODE);

pub fn check(_: &Shape, view: &NodeView) -> FilterResult {
    OUTSIDE.unless(!view.node().outside_pool)
}
