//! The node selector and required node affinity, which is also how a pod asks for a GPU type.

use super::{ClusterEvent, FilterResult, NodeView, Refusal};
use crate::model::Shape;

pub const MISMATCH: Refusal =
    Refusal::unresolvable("node(s) didn't match Pod's node affinity/selector", ClusterEvent::NODE);

pub fn check(shape: &Shape, view: &NodeView) -> FilterResult {
    MISMATCH.unless(shape.selects(view.node()))
}
