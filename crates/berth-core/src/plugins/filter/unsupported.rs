//! Refuses a pod with a field that berth cannot read or honour, and a node with a pod whose requests are unknown.

use super::{ClusterEvent, LocalFilter, Prepared, Refusal};
use crate::{model::Pod, snapshot::Snapshot};

const UNKNOWN_ROOM: Refusal =
    Refusal::unresolvable("node(s) had a pod that berth could not read", ClusterEvent::ROOM);

pub fn prepare<'a>(pod: &'a Pod, _: &'a Snapshot) -> Prepared<'a> {
    let text = match (&pod.shape.unreadable, &pod.shape.unsupported) {
        (Some(error), _) => format!("berth could not read this pod: {error}"),
        (None, Some(unsupported)) => unsupported.message(""),
        (None, None) => return Ok(None),
    };
    Err(Refusal::because(text, ClusterEvent::empty()))
}

pub const FILTER: LocalFilter = LocalFilter::new(|_, view| UNKNOWN_ROOM.unless(view.state.unreadable == 0));
