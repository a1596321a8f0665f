//! A fence is a taint that keeps other schedulers off a node while their pods leave it for one of ours.
//! They cannot see our nominations, so the victims' replacements would take the room, and be evicted again
//! for ever.
//!
//! Whether a node should be fenced is worked out afresh each time, and compared with what it is. So a
//! start lifts every fence of its own that no nomination needs.

use super::{Engine, InFlight, Note, Outcome, Timer, Write};
use crate::{
    Time,
    filter::{self, Site},
    model::{FENCE_TAINT, Name, Node, Pod},
    snapshot::{NodeId, NodeState, PodId},
    time::backoff,
};

/// After this many failures, evictions go ahead without the fence.
const TRIES: u32 = 3;

#[derive(Default)]
pub(super) struct Fence {
    wanted: bool,
    /// By the latest that the watch or a reply has said.
    up: bool,
    in_flight: bool,
    failures: u32,
    retry: Time,
}

impl Engine {
    /// Lifts every fence, for a stop. The engine must not be stepped afterwards.
    pub fn lift_fences(&mut self) {
        let raised = self.fences.iter().filter(|(_, fence)| fence.up || fence.in_flight);
        for node in raised.map(|(&node, _)| node).collect::<Vec<_>>() {
            self.write_fence(node, false);
        }
    }

    pub fn fenced_nodes(&self) -> usize {
        self.fences.values().filter(|fence| fence.up).count()
    }

    /// Takes our own fence out of a node's taints, since it is not meant for our pods. True if it was there.
    pub(super) fn remove_own_fence(&self, node: &mut Node) -> bool {
        let (before, instance) = (node.taints.len(), self.config.instance());
        node.taints.retain(|taint| taint.key != FENCE_TAINT || taint.value != instance);
        node.taints.len() < before
    }

    pub(super) fn fence_seen(&mut self, node: NodeId, up: bool, now: Time) {
        if up || self.fences.contains_key(&node) {
            let was_up = std::mem::replace(&mut self.fences.entry(node).or_default().up, up);
            if up && !was_up {
                // If the reply was lost, this is the only word that evictions may begin.
                self.wake_nominees(node);
            }
            self.fence_may_change(node, now);
        }
    }

    pub(super) fn fence_may_change(&mut self, node: NodeId, now: Time) {
        if self.fences.contains_key(&node) {
            self.set_timer(Timer::Fence(node), now);
        }
    }

    /// Keeps track of the other schedulers' pods that have found no node.
    pub(super) fn foreign_pod_seen(&mut self, id: PodId, now: Time) {
        if !self.snapshot.pod(id).pod.is_unschedulable() {
            self.foreign_waiting.remove(&id);
        } else if self.foreign_waiting.insert(id) {
            let fenced: Vec<_> = self.fences.keys().copied().collect();
            fenced.into_iter().for_each(|node| self.fence_may_change(node, now));
        }
    }

    /// Whether evictions on the node have to wait for its fence to go up.
    pub(super) fn awaits_fence(&self, node: NodeId) -> bool {
        self.fences
            .get(&node)
            .is_some_and(|fence| fence.wanted && (!fence.up || fence.in_flight) && fence.failures < TRIES)
    }

    /// Takes the next step towards the fence being as it should be.
    pub(super) fn review_fence(&mut self, node: NodeId, now: Time) {
        let (awaited, until) = (self.awaits_fence(node), self.fence_until(node).filter(|&until| until > now));
        let fence = self.fences.entry(node).or_default();
        fence.wanted = until.is_some();
        let (is_right, in_flight, retry) = (fence.wanted == fence.up, fence.in_flight, fence.retry);
        match until {
            _ if in_flight => {}
            Some(until) if is_right => self.set_timer(Timer::Fence(node), until),
            None if is_right => _ = self.fences.remove(&node),
            _ if retry > now => self.set_timer(Timer::Fence(node), retry),
            _ => self.write_fence(node, until.is_some()),
        }
        if awaited && !self.awaits_fence(node) {
            self.wake_nominees(node);
        }
    }

    fn write_fence(&mut self, node: NodeId, up: bool) {
        let Some(name) = self.snapshot.existing_node(node).map(|state| state.node.name.clone()) else {
            self.fences.remove(&node);
            return;
        };
        self.fences.entry(node).or_default().in_flight = true;
        self.send(
            Write::Fence { node: name.clone(), instance: self.config.instance(), up },
            InFlight::Fence(name, up),
        );
    }

    pub(super) fn fence_ended(&mut self, name: &Name, up: bool, outcome: Outcome, now: Time) {
        let Some(node) = self.snapshot.node_named(name).map(|state| state.id) else { return };
        let fence = self.fences.entry(node).or_default();
        fence.in_flight = false;
        let error = match outcome {
            Outcome::Done | Outcome::Gone => None,
            Outcome::Conflict => Some("the node kept changing".to_owned()),
            Outcome::Refused(error) | Outcome::Throttled(error) | Outcome::Unknown(error) => Some(error),
        };
        if error.is_some() {
            fence.failures = fence.failures.saturating_add(1);
            fence.retry = now + backoff(fence.failures);
        } else {
            (fence.up, fence.failures) = (up, 0);
        }
        self.notes.push_back(Note::Fenced { node: name.clone(), up, error });
        self.fence_may_change(node, now);
        self.wake_nominees(node);
    }

    /// Until when any pod of ours wants the node fenced.
    fn fence_until(&self, node: NodeId) -> Option<Time> {
        let state = self.snapshot.existing_node(node)?;
        let is_up = self.fences.get(&node).is_some_and(|fence| fence.up || fence.in_flight);
        let wants = |&id: &PodId| {
            let (nominated, pod) = (self.pending.get(&id)?.nominated?, &self.snapshot.pod(id).pod);
            let timeout = self.config.profile(&pod.shape.scheduler_name)?.preemption.fence_timeout?;
            let displaces_foreign = state.residents.iter().map(|&id| self.snapshot.pod(id)).any(|other| {
                other.leaves_by().is_some()
                    && other.pod.priority() < pod.priority()
                    && self.config.is_foreign(&other.pod)
            });
            ((is_up || displaces_foreign) && !self.is_outranked(pod, state)).then_some(nominated + timeout)
        };
        state.nominees.iter().chain(&state.residents).filter_map(wants).max()
    }

    /// Whether another scheduler's pod of higher priority has found no node, and could use this one.
    fn is_outranked(&self, pod: &Pod, state: &NodeState) -> bool {
        let waiting = self.foreign_waiting.iter().map(|&id| &self.snapshot.pod(id).pod);
        waiting.filter(|other| other.priority() > pod.priority()).any(|other| {
            let emptied = Site::new(&self.snapshot, state, other.priority()).without(&state.residents);
            filter::check_local(&other.shape, &emptied).is_ok()
        })
    }
}
