//! Empties the nodes of a wave: the cordon, then the evictions, then the volumes.

use std::time::Duration;

use jiff::Timestamp;

use super::{Actions, Failure, StateMachine};
use crate::{
    after,
    pod::{Pod, PodRef},
    pool::{Node, Pool},
    record::Stage,
    some_of,
    wait::{Refusal, Wait},
    wave::Reason,
};

const EVICTION_INTERVAL: Duration = Duration::from_secs(2);
/// How long an empty node is watched, in case a scheduler binds a pod before it has seen the cordon.
const LATE_BIND_WINDOW: Duration = Duration::from_secs(1);
/// How long a pod may outstay its grace period before a forced drain gives up on it.
const STUCK_POD_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq)]
pub struct Eviction {
    pub pod: PodRef,
    /// Delete the pod, whatever its disruption budget says. It still gets its grace period.
    pub forced: bool,
}

impl StateMachine {
    pub fn eviction_refused(&mut self, pod: &PodRef, refusal: Refusal, now: Timestamp) {
        self.refusals.insert(pod.uid.clone(), (now, refusal));
    }

    /// Returns a node that is ready for the provider.
    pub(super) fn drain(
        &mut self,
        pool: &Pool,
        now: Timestamp,
        actions: &mut Actions,
    ) -> Result<Option<String>, Failure> {
        let mut drained = None;
        for name in self.record.named(Stage::is_draining) {
            let Some(node) = pool.nodes.get(&name) else { continue };
            if self.must_leave_wave(node, pool, now) {
                self.record.set_stage(&name, Stage::Old);
                actions.waiting_for.push(Wait::Uncordon(name));
            } else if !node.cordoned {
                actions.waiting_for.push(Wait::Drain(name));
            } else if self.empty(node, pool, now, actions)? {
                drained.get_or_insert(name);
            }
        }
        Ok(drained)
    }

    /// Since the wave was chosen, another node may have gone down, or a pod or an annotation may have arrived.
    fn must_leave_wave(&self, node: &Node, pool: &Pool, now: Timestamp) -> bool {
        let has_obstacle = |pod| !Reason::of(pod, &self.rules, self.record.started, now).is_empty();
        (node.is_usable() && self.usable(pool) < self.rules.fewest_usable(self.record.size))
            || node.pods.iter().any(has_obstacle)
            || Reason::of_node(node, &self.rules, self.record.started, now).is_some()
    }

    /// Takes the next step in draining a node. Returns true once it has no pods or volumes to wait for.
    fn empty(
        &mut self,
        node: &Node,
        pool: &Pool,
        now: Timestamp,
        actions: &mut Actions,
    ) -> Result<bool, Failure> {
        let name = &node.name;
        let Some(member) = self.record.nodes.get_mut(name) else { return Ok(false) };
        let is_detaching = matches!(member.stage, Stage::Detaching { .. });
        let since = member.stage.since().map_or(now, |since| *since);
        let is_overdue = now >= after(since, self.rules.drain_timeout);
        let gives_up = is_overdue && self.rules.force;
        // With no kubelet to report it, a pod never terminates and a volume never detaches.
        let is_abandoned = |deletion_time| {
            (!node.ready && now >= deletion_time)
                || ((gives_up || is_detaching) && now >= after(deletion_time, STUCK_POD_TIMEOUT))
        };
        // A pod that was bound in spite of the cordon is not evicted, or its replacements would come back for ever.
        let has_come_back = |created| is_detaching || created > since;
        let is_awaited = |pod: &&Pod| {
            !pod.deletion_time.is_some_and(is_abandoned)
                && !pod.tolerates_cordon_since.is_some_and(has_come_back)
        };
        let pods: Vec<_> = node.pods.iter().filter(is_awaited).collect();

        match (is_detaching, pods.is_empty()) {
            (false, false) => {
                for pod in pods.iter().filter(|pod| pod.deletion_time.is_none()) {
                    self.note_disturbance(pod, pool);
                }
                self.evict(name, &pods, is_overdue, now, actions)?;
            }
            (false, true) => member.stage = Stage::Detaching { since: now },
            (true, false) => member.stage = Stage::Draining { since: now, remote_pods: Vec::new() },
            (true, true) if node.volumes == 0 || !node.ready || gives_up => {
                if now >= after(since, LATE_BIND_WINDOW) {
                    return Ok(true);
                }
            }
            (true, true) if is_overdue => {
                return Err(Failure(format!("node {name} still has volumes attached after --drain-timeout")));
            }
            (true, true) => actions.waiting_for.push(Wait::Detach(name.clone())),
        }
        actions.waiting_for.push(Wait::Drain(name.clone()));
        Ok(false)
    }

    fn evict(
        &self,
        node: &str,
        pods: &[&Pod],
        is_overdue: bool,
        now: Timestamp,
        actions: &mut Actions,
    ) -> Result<(), Failure> {
        let forced = is_overdue && self.rules.force;
        let mut blockers = Vec::new();
        let first = pods.iter().map(|pod| pod.drain_order()).min();
        for pod in pods.iter().filter(|pod| Some(pod.drain_order()) == first) {
            let refusal = self.refusals.get(&pod.id.uid);
            if pod.deletion_time.is_some() {
                blockers.push(format!("pod {} is still terminating", pod.id));
                continue;
            }
            if let Some((_, why)) = refusal {
                blockers.push(format!("pod {} {why}", pod.id));
                actions.waiting_for.push(Wait::Eviction(pod.id.clone(), why.clone()));
            }
            if forced || refusal.is_none_or(|&(at, _)| now >= after(at, EVICTION_INTERVAL)) {
                actions.evictions.push(Eviction { pod: pod.id.clone(), forced });
            }
        }
        if is_overdue && !forced && !blockers.is_empty() {
            let blockers = some_of(blockers);
            return Err(Failure(format!("node {node} was not drained within --drain-timeout: {blockers}")));
        }
        Ok(())
    }
}
