//! Every request, GPUs and the pod's own slot included, must fit in what is free.

use super::{Refusal, Site, Verdict};
use crate::model::Shape;

pub fn check(shape: &Shape, site: &Site) -> Verdict {
    let (mut short, mut curable) = (0, true);
    for (position, (resource, request)) in shape.requests.iter().enumerate() {
        if request > site.free(resource) {
            short |= Refusal::request_bit(position);
            curable &= request <= site.node().allocatable.get(resource);
        }
    }
    Refusal::insufficient(short, curable).unless(short == 0)
}
