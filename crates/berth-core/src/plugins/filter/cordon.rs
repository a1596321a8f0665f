//! A cordoned node takes only pods that tolerate the cordon.

use super::{ClusterEvent, FilterResult, NodeView, Refusal};
use crate::model::{Effect, Name, Shape, Taint};

pub const CORDONED: Refusal = Refusal::unresolvable("node(s) were unschedulable", ClusterEvent::NODE);

pub static CORDON: Taint = Taint {
    key: Name::new_static("node.kubernetes.io/unschedulable"),
    value: Name::new_static(""),
    effect: Effect::NoSchedule,
};

pub fn check(shape: &Shape, view: &NodeView) -> FilterResult {
    CORDONED.unless(!view.node().unschedulable || shape.tolerates(&CORDON))
}
