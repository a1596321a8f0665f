//! A kubelet does not admit a pod that is meant for another operating system, or that needs a feature which the
//! node does not declare. Upstream: `pkg/scheduler/framework/plugins/nodedeclaredfeatures` (KEP-5328).

use super::{ClusterEvent, FilterResult, LocalFilter, NodeView, Refusal};
use crate::model::Shape;

const OTHER_OS: Refusal = Refusal::unresolvable("node(s) didn't match Pod's spec.os", ClusterEvent::NODE);
const UNDECLARED: Refusal =
    Refusal::unresolvable("node(s) didn't match Pod's required features", ClusterEvent::NODE);

pub const FILTER: LocalFilter = LocalFilter::new(check);

fn check(shape: &Shape, view: &NodeView) -> FilterResult {
    let node = view.node();
    if let Some(wanted) = &shape.os {
        OTHER_OS.unless(node.labels.get("kubernetes.io/os").is_none_or(|os| os == wanted))?;
    }
    let is_declared = |feature: &&str| node.declared_features.iter().any(|declared| declared == feature);
    UNDECLARED.unless(shape.required_features.iter().all(is_declared))
}
