//! Routes between the parts of the engine that deal with other schedulers.

use std::collections::BTreeSet;

use super::{Engine, fence_policy::Facts, fences::FenceState, foreign::goes_first};
use crate::{
    Time,
    model::{FENCE_TAINT, Name, Node, Pod},
    plugins::{
        filter,
        filter::{ClusterEvent, NodeView},
    },
    protocol::{EngineEvent, Outcome},
    snapshot::{NodeId, Place, PodId},
};

impl Engine {
    /// Takes in a pod that is new (no `before`), has changed, or is about to be removed (`is_gone`).
    pub(super) fn track_neighbours(&mut self, id: PodId, before: Option<&Pod>, is_gone: bool, now: Time) {
        let pod = &self.snapshot.pod(id).pod;
        let (before, after) = if is_gone { (Some(pod), None) } else { (before, Some(pod)) };
        let mut concerns_fences = self.fence_policy.pod_seen(before, after);
        let competes = |pod: &&Pod| pod.node_name.is_none() && !pod.gated && self.config.is_foreign(pod);
        let mut bound_to = None;
        match (before.filter(competes), after.filter(competes)) {
            (None, None) => {}
            (Some(before), Some(after)) if before.shape == after.shape => {
                if before.status != after.status {
                    self.foreign.answered(id, now);
                }
                concerns_fences |= before.is_unschedulable() != after.is_unschedulable();
            }
            (_, waiting) => {
                if self.foreign.remove(id, now) && !is_gone {
                    bound_to = self.snapshot.pod(id).place.resident_on();
                }
                waiting.inspect(|pod| self.foreign.insert(id, pod, now));
                concerns_fences = true;
            }
        }
        self.all_fences_due |= concerns_fences;
        if let Some(node) = bound_to {
            self.find_overtaken(id, node, now);
        }
    }

    /// Another scheduler has bound a pod. It takes freed room before a fence could go up, so a pod of berth's
    /// that should have come first would wait for ever.
    fn find_overtaken(&mut self, bound: PodId, node: NodeId, now: Time) {
        let Some(state) = self.snapshot.existing_node(node) else { return };
        let waiting = self.queue.waiting_for(ClusterEvent::ROOM).filter_map(|group| group.pods().next());
        let could_have_run = |&id: &PodId| {
            let (shape, gone) = (&self.snapshot.pod(id).pod.shape, [bound]);
            let view = NodeView::new(&self.snapshot, state, shape.priority);
            self.snapshot.pod(id).place == Place::Nowhere
                && !goes_first(bound, id, false, &self.snapshot)
                && filter::check_local(shape, &view).is_err()
                && filter::check_local(shape, &view.without(&gone)).is_ok()
        };
        let first = waiting.filter(could_have_run).min_by_key(|&id| {
            let pod = &self.snapshot.pod(id).pod;
            (std::cmp::Reverse(pod.priority()), pod.created, &pod.key)
        });
        if let Some(id) = first {
            self.mark_overtaken(id, node, now);
        }
    }

    /// Lets a pod reserve a node without waiting for `reserveAfter`, starting with the one that it has lost.
    pub(super) fn mark_overtaken(&mut self, id: PodId, node: NodeId, now: Time) {
        self.pending.update(id, |pending| pending.overtaken = true);
        if self.snapshot.pod(id).place == Place::Nowhere && self.snapshot.existing_node(node).is_some() {
            self.move_pod(id, Place::Reserved(node), now);
            self.queue.activate(id);
        }
    }

    /// Takes our own fence out of a node's taints, since it is not meant for our pods. True if it was there.
    pub(super) fn remove_own_fence(&self, node: &mut Node) -> bool {
        let (before, instance) = (node.taints.len(), self.config.instance());
        node.taints.retain(|taint| taint.key != FENCE_TAINT || taint.value != instance);
        node.taints.len() < before
    }

    pub(super) fn fence_seen(&mut self, node: NodeId, up: bool, now: Time) {
        let before = self.fences.state(node, now);
        self.fences.seen(node, up, now);
        // If the reply was lost, this is the only word that evictions may begin.
        self.wake_if_fence_settled(node, before, now);
    }

    pub(super) fn fence_ended(&mut self, name: &Name, up: bool, outcome: Outcome, now: Time) {
        let Some(node) = self.snapshot.node_named(name).map(|state| state.id) else { return };
        let error = match outcome {
            Outcome::Done | Outcome::Gone => None,
            Outcome::Conflict => Some("the node kept changing".to_owned()),
            Outcome::Refused(error) | Outcome::Throttled(error) | Outcome::Unknown(error) => Some(error),
        };
        let before = self.fences.state(node, now);
        self.fences.write_ended(node, up, error.is_none(), now);
        self.out.events.push_back(EngineEvent::Fenced { node: name.clone(), up, error });
        self.wake_if_fence_settled(node, before, now);
    }

    /// Reviews the fence of every node that a change or the time may concern.
    pub(super) fn review_fences(&mut self, in_sync: bool, now: Time) {
        let Self { snapshot, fences, fence_policy, .. } = self;
        let mut nodes: BTreeSet<_> = std::iter::from_fn(|| fences.pop_timer(now)).collect();
        match self.fence_cursor.read(snapshot).filter(|_| !std::mem::take(&mut self.all_fences_due)) {
            Some(changed) => nodes.extend(changed.filter(|&node| {
                fences.contains(node)
                    || fence_policy.knows(node)
                    || snapshot.existing_node(node).is_some_and(|state| !state.nominees.is_empty())
            })),
            None => {
                let claimed = snapshot.nominees().filter_map(|id| snapshot.pod(id).place.node());
                nodes.extend(claimed.chain(fences.nodes()).chain(fence_policy.nodes()));
            }
        }
        nodes.into_iter().for_each(|node| self.review_fence(node, in_sync, now));
    }

    /// Unless the watches are `in_sync`, a fence can only come down sooner.
    pub(super) fn review_fence(&mut self, node: NodeId, in_sync: bool, now: Time) {
        let (config, snapshot, pending) = (&self.config, &self.snapshot, &self.pending);
        let facts =
            Facts { config, snapshot, pending, foreign: &self.foreign, contests: &self.contests, now };
        let before = self.fences.state(node, now);
        let need = self.fence_policy.review(node, before, facts);
        let until = if in_sync { need.until } else { need.until.min(self.fences.needed_until(node)) };
        self.fences.set_need(node, until, now);
        let retry = (until != need.until).then(|| now + crate::time::backoff(1));
        if let Some(time) = need.review_at.into_iter().chain(retry).min() {
            self.fences.review_by(node, time);
        }
        self.wake_if_fence_settled(node, before, now);
    }

    fn wake_if_fence_settled(&mut self, node: NodeId, before: FenceState, now: Time) {
        if before != self.fences.state(node, now) && self.fences.state(node, now) != FenceState::Rising {
            self.wake_nominees(node);
        }
    }
}
