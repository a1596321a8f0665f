//! What berth does not understand, it does not guess at.

use super::{ClusterEvent, FilterResult, NodeView, Prepared, Refusal};
use crate::{
    model::{Pod, Shape},
    snapshot::Snapshot,
};

const UNKNOWN_ROOM: Refusal =
    Refusal::unresolvable("node(s) had a pod that berth could not read", ClusterEvent::ROOM);

pub fn prepare<'a>(pod: &'a Pod, _: &'a Snapshot) -> Prepared<'a> {
    let text = match (&pod.shape.unreadable, &pod.shape.unsupported) {
        (Some(error), _) => format!("berth could not read this pod: {error}"),
        (None, Some(field)) => format!("berth does not support {field}"),
        (None, None) => return Ok(None),
    };
    Err(Refusal::because(text, ClusterEvent::empty()))
}

pub fn check_residents(_: &Shape, view: &NodeView) -> FilterResult {
    UNKNOWN_ROOM.unless(view.state.unreadable == 0)
}
