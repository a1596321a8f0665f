//! What berth does not understand, it does not guess at.

use super::{Prepared, Refusal, Site, Verdict, Wake};
use crate::{
    model::{Pod, Shape},
    snapshot::Snapshot,
};

const UNKNOWN_ROOM: Refusal = Refusal::incurable("node(s) had a pod that berth could not read", Wake::ROOM);

pub fn prepare<'a>(pod: &'a Pod, _: &'a Snapshot) -> Prepared<'a> {
    let text = match (&pod.shape.unreadable, &pod.shape.unsupported) {
        (Some(error), _) => format!("berth could not read this pod: {error}"),
        (None, Some(field)) => format!("berth does not support {field}"),
        (None, None) => return Ok(None),
    };
    Err(Refusal::because(text, Wake::empty()))
}

pub fn check_residents(_: &Shape, site: &Site) -> Verdict {
    UNKNOWN_ROOM.unless(site.state.unreadable == 0)
}
