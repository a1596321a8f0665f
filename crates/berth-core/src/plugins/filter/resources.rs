//! Every request, GPUs and the pod's own slot included, must fit in what is free.

use super::{FilterResult, NodeView, Refusal};
use crate::model::Shape;

pub fn check(shape: &Shape, view: &NodeView) -> FilterResult {
    let (mut short, mut resolvable) = (0, true);
    for (position, (resource, request)) in shape.requests.iter().enumerate() {
        if request > view.free(resource) {
            short |= Refusal::request_bit(position);
            resolvable &= request <= view.node().allocatable.get(resource);
        }
    }
    Refusal::insufficient(short, resolvable).unless(short == 0)
}
