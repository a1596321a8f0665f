//! No two pods on a node may listen on the same host port.

use super::{Refusal, Site, Verdict, Wake};
use crate::model::{HostPort, Shape};

pub const TAKEN: Refusal =
    Refusal::curable("node(s) didn't have free ports for the requested pod ports", Wake::ROOM);

pub fn check(shape: &Shape, site: &Site) -> Verdict {
    let wanted = |taken: &HostPort| shape.host_ports.iter().any(|port| conflict(port, taken));
    TAKEN.unless(
        shape.host_ports.is_empty() || !site.occupants().flat_map(|pod| &pod.shape.host_ports).any(wanted),
    )
}

pub fn conflict(a: &HostPort, b: &HostPort) -> bool {
    a.port == b.port
        && a.protocol == b.protocol
        && (a.address.is_none() || b.address.is_none() || a.address == b.address)
}
