//! Every `NoSchedule` and `NoExecute` taint needs a toleration.
//! Upstream: `pkg/scheduler/framework/plugins/tainttoleration`.

use super::{Cause, ClusterEvent, FilterResult, Finding, LocalFilter, NodeView, Refusal};
use crate::model::{Shape, Taint, Toleration};

const TAINTED: Refusal = Refusal::unresolvable("node(s) had untolerated taint(s)", ClusterEvent::NODE);

pub const FILTER: LocalFilter = LocalFilter { findings, ..LocalFilter::new(check) };

fn check(shape: &Shape, view: &NodeView) -> FilterResult {
    if shape.tolerates_hard_taints(view.node()) {
        return Ok(());
    }
    let Some(Toleration { operator, .. }) = unsupported_toleration(shape, view) else { return Err(TAINTED) };
    let text = format!(
        "node(s) had a taint whose toleration uses the operator {operator}, which berth does not support"
    );
    Err(Refusal::because(text, ClusterEvent::NODE))
}

fn untolerated<'a>(shape: &'a Shape, view: &NodeView<'a>) -> impl Iterator<Item = &'a Taint> {
    view.node().taints.iter().filter(|taint| taint.is_hard() && !shape.tolerates(taint))
}

fn unsupported_toleration<'a>(shape: &'a Shape, view: &NodeView) -> Option<&'a Toleration> {
    let mut unsupported = shape.tolerations.iter().filter(|toleration| !toleration.is_supported());
    unsupported.find(|toleration| untolerated(shape, view).any(|taint| toleration.is_about(taint)))
}

fn findings(shape: &Shape, view: &NodeView) -> Vec<Finding> {
    if unsupported_toleration(shape, view).is_some() {
        return Vec::new();
    }
    untolerated(shape, view)
        .map(|taint| {
            let cause = Cause::Taint { key: taint.key.clone(), effect: taint.effect };
            Finding::of(cause).with_value(Some(&taint.value))
        })
        .collect()
}
