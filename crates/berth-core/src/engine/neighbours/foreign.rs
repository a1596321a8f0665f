//! The pending pods of other schedulers, and which of them want the same room as berth's.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use rustc_hash::FxHashMap;

use crate::{
    Time,
    model::{Pod, Resources, Shape},
    plugins::filter::{self, NodeView, PreparedFilters},
    policy::Rank,
    snapshot::{Place, PodId},
};

/// How long another scheduler may take over a pod that has room, unless it is working through others. It is
/// kube-scheduler's longest back-off, and the default timeout of an admission webhook.
const LONGEST_SILENCE: Duration = Duration::from_secs(10);
/// The limit on that wait, however many other pods are answered meanwhile.
pub const LONGEST_WAIT: Duration = Duration::from_secs(60);
/// A longer gap between calls of `await_answer` starts the wait afresh.
const LONGEST_BREAK: Duration = Duration::from_secs(1);
/// How many pods one query puts through every filter. Any others are taken to fit if their shape does.
const MAX_FULL_CHECKS: usize = 32;

#[derive(Default)]
pub struct ForeignPods {
    pods: FxHashMap<PodId, ForeignPod>,
    by_shape: FxHashMap<Arc<Shape>, BTreeSet<PodId>>,
    /// When a pod that berth was waiting on was last bound or refused.
    last_answer: Time,
}

struct ForeignPod {
    shape: Arc<Shape>,
    arrived: Time,
    /// When its scheduler last changed its status.
    answered: Option<Time>,
    attention: Attention,
}

/// What berth knows of whether a pod's scheduler acts when the pod has room.
#[derive(Clone, Copy, PartialEq)]
enum Attention {
    /// Nothing has shown that the scheduler does not act.
    Presumed,
    /// The pod had room all through this time, and was neither bound nor refused.
    Awaited { since: Time, until: Time },
    /// The pod had room for so long that its scheduler must be absent, or know of an obstacle.
    Lacking,
}

impl ForeignPods {
    pub fn is_empty(&self) -> bool {
        self.pods.is_empty()
    }

    pub fn insert(&mut self, id: PodId, pod: &Pod, now: Time) {
        self.by_shape.entry(pod.shape.clone()).or_default().insert(id);
        let (shape, attention) = (pod.shape.clone(), Attention::Presumed);
        self.pods.insert(id, ForeignPod { shape, arrived: now, answered: None, attention });
    }

    pub fn remove(&mut self, id: PodId, now: Time) {
        self.answered(id, now);
        let Some(ForeignPod { shape, .. }) = self.pods.remove(&id) else { return };
        if self.by_shape.get_mut(&shape).is_some_and(|pods| pods.remove(&id) && pods.is_empty()) {
            self.by_shape.remove(&shape);
        }
    }

    /// The pod's scheduler has given it a new condition or nomination.
    pub fn answered(&mut self, id: PodId, now: Time) {
        let Some(pod) = self.pods.get_mut(&id) else { return };
        pod.answered = Some(now);
        if let Attention::Awaited { .. } = std::mem::replace(&mut pod.attention, Attention::Presumed) {
            self.last_answer = now;
        }
    }

    /// Times the silence of the pod's scheduler. Call it repeatedly while the pod has room that berth wants.
    pub fn await_answer(&mut self, id: PodId, now: Time) {
        let Some(pod) = self.pods.get_mut(&id) else { return };
        let since = match pod.attention {
            Attention::Lacking => return,
            Attention::Awaited { since, until } if now <= until + LONGEST_BREAK => since,
            Attention::Awaited { .. } | Attention::Presumed => now,
        };
        let deadline = (since.max(self.last_answer) + LONGEST_SILENCE).min(since + LONGEST_WAIT);
        pod.attention =
            if now >= deadline { Attention::Lacking } else { Attention::Awaited { since, until: now } };
    }

    /// Whether the pod has left room unused for so long that berth no longer waits for it.
    pub fn is_unattended(&self, id: PodId) -> bool {
        self.pods.get(&id).is_some_and(|pod| pod.attention == Attention::Lacking)
    }

    /// Whether the pod's scheduler may have chosen a node without seeing a fence that went up at `raised`, and
    /// that every scheduler had seen at `known`.
    pub fn may_predate(&self, id: PodId, raised: Time, known: Time) -> bool {
        self.pods
            .get(&id)
            .is_some_and(|pod| pod.arrived < known && pod.answered.is_none_or(|time| time <= raised))
    }

    /// The pods that fit a node.
    pub fn fitting(&self, view: &NodeView) -> Vec<PodId> {
        let shapes = self.by_shape.iter().filter(|(shape, _)| filter::check_local(shape, view).is_ok());
        let candidates = shapes.flat_map(|(_, pods)| pods).copied().enumerate();
        let fitting = candidates.filter(|&(index, id)| index >= MAX_FULL_CHECKS || fits(id, view));
        fitting.map(|(_, id)| id).collect()
    }

    /// The pods that fit a node as their schedulers see it (`theirs`), if they would not all fit beside berth's
    /// pods (`ours`). Otherwise the room is not contested, and there are none.
    pub fn contenders(&self, theirs: &NodeView, ours: &NodeView) -> Vec<PodId> {
        let fitting = self.fitting(theirs);
        let pod = |&id: &PodId| &theirs.snapshot.pod(id).pod;
        let mut wanted = Resources::default();
        for id in &fitting {
            wanted.add(&pod(id).shape.requests, 1);
        }
        let is_short = |(resource, amount)| ours.free(resource) < theirs.free(resource).min(amount);
        // Two schedulers could pick the same device, however many are free.
        let has_devices = |pod: &Pod| !pod.device_claims.is_empty();
        let mut our_pods = theirs.gone().map(|state| &state.pod).chain(ours.nominees());
        let is_contested = wanted.iter().any(is_short)
            || fitting.iter().take(MAX_FULL_CHECKS).any(|&id| !fits(id, ours))
            || (fitting.iter().map(pod).any(has_devices) && our_pods.any(has_devices));
        if is_contested { fitting } else { Vec::new() }
    }

    /// Whether any pod that outranks `ours` has found no node, and could preempt on this one.
    pub fn outranks(&self, ours: &Pod, view: &NodeView) -> bool {
        self.by_shape.iter().filter(|(shape, _)| Rank::of_priority(shape.priority).outranks(ours)).any(
            |(shape, pods)| {
                let could_go = |id: &&PodId| {
                    let state = view.snapshot.pod(**id);
                    state.leaves_by().is_some()
                        || (Rank::of_priority(shape.priority).outranks(&state.pod) && !shape.never_preempts)
                };
                let gone: Vec<_> = view.state.residents.iter().filter(could_go).copied().collect();
                let mut waiting = pods
                    .iter()
                    .take(MAX_FULL_CHECKS)
                    .filter(|&&id| view.snapshot.pod(id).pod.is_unschedulable());
                waiting.any(|&id| fits(id, &view.without(&gone)))
            },
        )
    }

    /// The pending pods of DaemonSets that are meant for a node.
    pub fn daemons_for<'a>(&'a self, view: &NodeView<'a>) -> impl Iterator<Item = PodId> {
        let (snapshot, node) = (view.snapshot, view.node());
        let pinned = self.by_shape.iter().filter(move |(shape, _)| shape.is_pinned() && shape.selects(node));
        pinned.flat_map(|(_, pods)| pods).copied().filter(move |&id| snapshot.pod(id).pod.is_daemon())
    }
}

/// The pods that are assumed on a node, which other schedulers cannot see yet.
pub fn assumed_on(view: &NodeView) -> Vec<PodId> {
    let is_assumed = |&id: &PodId| matches!(view.snapshot.pod(id).place, Place::Assumed(_));
    view.state.residents.iter().copied().filter(is_assumed).collect()
}

/// Whether another scheduler's pod passes every filter on a node.
pub fn fits(id: PodId, view: &NodeView) -> bool {
    let mut pod = view.snapshot.pod(id).pod.clone();
    // The filters that span nodes choose the nominees to count by the pod's rank, and not the view's.
    let shape = Arc::make_mut(&mut pod.shape);
    (shape.priority, shape.queue) = (view.rank.priority, view.rank.queue);
    match PreparedFilters::without_queues(&pod, view.snapshot) {
        Ok(filters) => filters.check(view).is_ok(),
        // Its own scheduler may well support what berth does not.
        Err(_) => pod.shape.unsupported.is_some() && filter::check_local(&pod.shape, view).is_ok(),
    }
}
