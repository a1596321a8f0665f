//! A cordoned node takes only pods that tolerate the cordon.
//! Upstream: `pkg/scheduler/framework/plugins/nodeunschedulable`.

use super::{Cause, ClusterEvent, FilterResult, Finding, LocalFilter, NodeView, Refusal};
use crate::model::{Effect, Name, Shape, Taint};

const CORDONED: Refusal = Refusal::unresolvable("node(s) were unschedulable", ClusterEvent::NODE);

pub static CORDON: Taint = Taint {
    key: Name::new_static("node.kubernetes.io/unschedulable"),
    value: Name::new_static(""),
    effect: Effect::NoSchedule,
};

pub const FILTER: LocalFilter =
    LocalFilter { findings: |_, _| vec![Finding::of(Cause::Cordoned)], ..LocalFilter::new(check) };

fn check(shape: &Shape, view: &NodeView) -> FilterResult {
    CORDONED.unless(!view.node().unschedulable || shape.tolerates(&CORDON))
}
