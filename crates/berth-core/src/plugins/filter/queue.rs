//! A pod starts only in a queue that takes it, and within the limits of that queue and of those above it.

use super::{ClusterEvent, Filter, FilterResult, NodeView, Prepared, Refusal};
use crate::{
    model::Pod,
    policy::{Overrun, Rank},
    snapshot::{PodId, Snapshot},
};

/// The limits that have too little left for the pod, each with its refusal.
struct Limits(Vec<(Overrun, Refusal)>);

pub fn prepare<'a>(pod: &'a Pod, snapshot: &'a Snapshot) -> Prepared<'a> {
    if let Some(refusal) = &pod.shape.queue_refusal {
        return Err(Refusal::because(refusal.to_string(), ClusterEvent::empty()));
    }
    let refused = overruns(pod, snapshot).into_iter().map(|overrun| {
        let text = format!("node(s) were ruled out because {}", overrun.message(snapshot));
        (overrun, Refusal::because(text, ClusterEvent::ROOM).made_resolvable())
    });
    let limits = Limits(refused.collect());
    Ok((!limits.0.is_empty()).then(|| Box::new(limits) as _))
}

/// For a pod that has no node.
pub fn overruns(pod: &Pod, snapshot: &Snapshot) -> Vec<Overrun> {
    let is_limited = pod.shape.queue.is_some_and(|queue| snapshot.queues.tree.has_limits(queue));
    let Some(id) = is_limited.then(|| snapshot.pod_id(&pod.key)).flatten() else { return Vec::new() };
    Overrun::all(Rank::of(&pod.shape), &snapshot.usage(&[id]), snapshot)
}

impl Limits {
    fn on<'a>(&'a self, view: &'a NodeView) -> impl Iterator<Item = &'a (Overrun, Refusal)> {
        let model = view.snapshot.queues.tree.model_of(&view.node().labels);
        self.0.iter().filter(move |(overrun, _)| overrun.holds_on(model, view.snapshot))
    }
}

impl Filter for Limits {
    fn check(&self, view: &NodeView) -> FilterResult {
        let passed = self.on(view).find(|(overrun, _)| overrun.missing_without(view.gone, view.snapshot) > 0);
        passed.map_or(Ok(()), |(_, refusal)| Err(refusal.clone()))
    }

    /// Only the pods that are leaving. Which others may go is for the planner to say, since it has the policy.
    fn obstacles(&self, view: &NodeView) -> Vec<PodId> {
        let helps = |&id: &PodId| self.on(view).any(|(it, _)| it.freed_by(&[id], view.snapshot) > 0);
        view.snapshot.leaving().map(|(id, _)| id).filter(helps).collect()
    }
}
