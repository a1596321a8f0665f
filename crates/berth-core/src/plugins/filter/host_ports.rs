//! No two pods on a node may listen on the same host port.
//! Upstream: `pkg/scheduler/framework/plugins/nodeports`.

use super::{
    Cause, ClusterEvent, FilterResult, Finding, LocalFilter, NodeView, Refusal, finding::occupants_where,
};
use crate::model::{HostPort, Pod, Shape};

const TAKEN: Refusal =
    Refusal::resolvable("node(s) didn't have free ports for the requested pod ports", ClusterEvent::ROOM);

pub const FILTER: LocalFilter = LocalFilter {
    check,
    findings: |shape, view| shape.host_ports.iter().filter_map(|port| listeners(port, view)).collect(),
    reads_pods: |shape, _| !shape.host_ports.is_empty(),
};

fn check(shape: &Shape, view: &NodeView) -> FilterResult {
    let wanted = |taken: &HostPort| shape.host_ports.iter().any(|port| conflict(port, taken));
    TAKEN.unless(
        shape.host_ports.is_empty() || !view.occupants().flat_map(|pod| &pod.shape.host_ports).any(wanted),
    )
}

fn conflict(a: &HostPort, b: &HostPort) -> bool {
    a.port == b.port
        && a.protocol == b.protocol
        && (a.address.is_none() || b.address.is_none() || a.address == b.address)
}

fn listeners(port: &HostPort, view: &NodeView) -> Option<Finding> {
    let listens = |pod: &Pod| pod.shape.host_ports.iter().any(|taken| conflict(port, taken));
    let pods = occupants_where(view, listens);
    let cause = Cause::HostPort { port: port.port, protocol: port.protocol.clone() };
    (!pods.is_empty()).then(|| Finding { pods, ..Finding::of(cause).resolvable() })
}
