//! Every `NoSchedule` and `NoExecute` taint needs a toleration.
//! Upstream: `pkg/scheduler/framework/plugins/tainttoleration`.

use super::{Cause, ClusterEvent, FilterResult, Finding, LocalFilter, NodeView, Refusal};
use crate::model::Shape;

const TAINTED: Refusal = Refusal::unresolvable("node(s) had untolerated taint(s)", ClusterEvent::NODE);

pub const FILTER: LocalFilter = LocalFilter { findings, ..LocalFilter::new(check) };

fn check(shape: &Shape, view: &NodeView) -> FilterResult {
    TAINTED.unless(shape.tolerates_hard_taints(view.node()))
}

fn findings(shape: &Shape, view: &NodeView) -> Vec<Finding> {
    let untolerated = view.node().taints.iter().filter(|taint| taint.is_hard() && !shape.tolerates(taint));
    untolerated
        .map(|taint| {
            let cause = Cause::Taint { key: taint.key.clone(), effect: taint.effect };
            Finding::of(cause).with_value(Some(&taint.value))
        })
        .collect()
}
