//! On some GPU nodes, a pod leaves free what DaemonSet pods have not used of their allowance.
//!
//! A DaemonSet pod's arrival or growth never makes room, so it needs no cluster event of its own.

use super::{ClusterEvent, FilterResult, LocalFilter, NodeView, Refusal};
use crate::model::{Amount, CPU, DaemonSetAllowance, MEMORY, Node, Shape};

const ACCELERATOR: &str = "cloud.google.com/gke-accelerator";

const TEXT: &str = "node(s) had too little room beside their DaemonSet allowance";
pub const TOO_SMALL: Refusal = Refusal::unresolvable(TEXT, ClusterEvent::NODE);
pub const TOO_FULL: Refusal = Refusal::resolvable(TEXT, ClusterEvent::ROOM.union(ClusterEvent::NODE));

pub const FILTER: LocalFilter =
    LocalFilter { reads_pods: |shape, node| allowance(shape, node).is_some(), ..LocalFilter::new(check) };

fn check(shape: &Shape, view: &NodeView) -> FilterResult {
    let Some(allowance) = allowance(shape, view.node()) else { return Ok(()) };
    let mut verdict = Ok(());
    for (resource, allowed) in [(CPU, allowance.cpu), (MEMORY, allowance.memory)] {
        let request = shape.requests.get(resource);
        if request > 0 {
            TOO_SMALL.unless(request + allowed <= view.node().allocatable.get(resource))?;
            let daemons = view.occupants().filter(|pod| pod.is_daemon());
            let used: Amount = daemons.map(|pod| pod.shape.requests.get(resource)).sum();
            verdict = verdict.and(TOO_FULL.unless(request + (allowed - used).max(0) <= view.free(resource)));
        }
    }
    verdict
}

fn allowance<'a>(shape: &'a Shape, node: &Node) -> Option<&'a DaemonSetAllowance> {
    let mut allowances = shape.daemon_set_allowances.iter();
    allowances.find(|allowance| node.labels.get(ACCELERATOR) == Some(&allowance.accelerator))
}
