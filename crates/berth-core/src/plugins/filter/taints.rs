//! Every `NoSchedule` and `NoExecute` taint needs a toleration.

use super::{ClusterEvent, FilterResult, NodeView, Refusal};
use crate::model::Shape;

pub const TAINTED: Refusal = Refusal::unresolvable("node(s) had untolerated taint(s)", ClusterEvent::NODE);

pub fn check(shape: &Shape, view: &NodeView) -> FilterResult {
    TAINTED.unless(shape.tolerates_hard_taints(view.node()))
}
