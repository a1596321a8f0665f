//! Every request, GPUs and the pod's own slot included, must fit in what is free.
//! Upstream: `pkg/scheduler/framework/plugins/noderesources/fit.go`.

use super::{Cause, FilterResult, Finding, LocalFilter, NodeView, Refusal, finding::occupants_where};
use crate::model::{Amount, Shape};

pub const FILTER: LocalFilter = LocalFilter { findings, ..LocalFilter::new(check) };

fn check(shape: &Shape, view: &NodeView) -> FilterResult {
    let (state, mut short, mut resolvable) = (view.state, 0, true);
    // Most checks are of a node as it is, and need no look-up by name.
    if view.gone.is_empty()
        && !state.has_room_set_aside()
        && shape.requests.fit_beside(&state.requested, &state.allocatable)
    {
        return Ok(());
    }
    for (position, (resource, request)) in shape.requests.iter().enumerate() {
        if request > view.free(resource) {
            short |= Refusal::request_bit(position);
            resolvable &= request <= view.state.allocatable.get(resource);
        }
    }
    Refusal::insufficient(short, resolvable).unless(short == 0)
}

fn findings(shape: &Shape, view: &NodeView) -> Vec<Finding> {
    let shortage = |(name, needs): (&str, Amount)| {
        let (resource, has) = (name.into(), view.state.allocatable.get(name));
        if needs > has {
            return Finding { amount: Some(has), ..Finding::of(Cause::TooSmall { resource, needs }) };
        }
        Finding {
            amount: Some(view.free(name).max(0)),
            pods: occupants_where(view, |pod| pod.shape.requests.get(name) > 0),
            ..Finding::of(Cause::Insufficient { resource, needs }).resolvable()
        }
    };
    shape.requests.iter().filter(|&(name, needs)| needs > view.free(name)).map(shortage).collect()
}
