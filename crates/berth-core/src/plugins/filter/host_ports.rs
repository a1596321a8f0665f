//! No two pods on a node may listen on the same host port.

use super::{ClusterEvent, FilterResult, NodeView, Refusal};
use crate::model::{HostPort, Shape};

pub const TAKEN: Refusal =
    Refusal::resolvable("node(s) didn't have free ports for the requested pod ports", ClusterEvent::ROOM);

pub fn check(shape: &Shape, view: &NodeView) -> FilterResult {
    let wanted = |taken: &HostPort| shape.host_ports.iter().any(|port| conflict(port, taken));
    TAKEN.unless(
        shape.host_ports.is_empty() || !view.occupants().flat_map(|pod| &pod.shape.host_ports).any(wanted),
    )
}

pub fn conflict(a: &HostPort, b: &HostPort) -> bool {
    a.port == b.port
        && a.protocol == b.protocol
        && (a.address.is_none() || b.address.is_none() || a.address == b.address)
}
