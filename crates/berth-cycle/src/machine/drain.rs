//! Empties the nodes of a wave: the cordon, then the evictions, then the volumes.

use std::time::Duration;

use jiff::Timestamp;

use super::{Failure, Machine, Turn};
use crate::{
    after,
    pool::{Node, Pod, PodRef, Pool},
    record::Stage,
    some_of,
    wave::Reason,
};

const EVICTION_INTERVAL: Duration = Duration::from_secs(2);
/// For a bind that was decided before its scheduler saw the cordon.
const SETTLE: Duration = Duration::from_secs(1);
/// How long a pod may outstay its grace period before a forced drain gives up on it.
const OVERSTAY: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq)]
pub struct Eviction {
    pub pod: PodRef,
    /// Delete it, past its budget. It still gets its grace period.
    pub forced: bool,
}

pub(super) struct Refusal {
    at: Timestamp,
    why: String,
}

impl Machine {
    /// `why` follows the pod's name in messages.
    pub fn eviction_refused(&mut self, pod: &PodRef, why: String, now: Timestamp) {
        self.refusals.insert(pod.uid.clone(), Refusal { at: now, why });
    }

    /// Returns a node that is ready for the provider.
    pub(super) fn drain(
        &mut self,
        pool: &Pool,
        now: Timestamp,
        turn: &mut Turn,
    ) -> Result<Option<String>, Failure> {
        let mut drained = None;
        for name in self.record.named(Stage::is_draining) {
            let Some(node) = pool.nodes.get(&name) else { continue };
            if self.must_put_back(node, pool, now) {
                self.record.set_stage(&name, Stage::Old);
                turn.waiting_for.push(format!("node {name} to be put back, since the cluster has changed"));
            } else if !node.cordoned {
                turn.waiting_for.push(format!("node {name} to drain"));
            } else if self.empty(node, now, turn)? {
                drained.get_or_insert(name);
            }
        }
        Ok(drained)
    }

    /// Since the wave was chosen, another node may have gone down or a pod may have arrived.
    fn must_put_back(&self, node: &Node, pool: &Pool, now: Timestamp) -> bool {
        let objects = |pod| !Reason::of(pod, &self.rules, self.record.started, now).is_empty();
        (node.is_usable() && self.usable(pool) < self.rules.fewest_usable(self.record.size))
            || node.pods.iter().any(objects)
    }

    /// True once nothing keeps the node.
    fn empty(&mut self, node: &Node, now: Timestamp, turn: &mut Turn) -> Result<bool, Failure> {
        let Some(member) = self.record.nodes.get_mut(&node.name) else { return Ok(false) };
        let is_detaching = matches!(member.stage, Stage::Detaching { .. });
        let since = member.stage.since().map_or(now, |since| *since);
        let is_overdue = now >= after(since, self.rules.drain_timeout);
        let gives_up = is_overdue && self.rules.force;
        // With no kubelet to report it, a pod never goes and a volume never detaches.
        let is_written_off = |leaves| {
            (!node.ready && now >= leaves) || ((gives_up || is_detaching) && now >= after(leaves, OVERSTAY))
        };
        // Evicted again, it would come back again.
        let has_come_back = |created| is_detaching || created > since;
        let is_awaited = |pod: &&Pod| {
            !pod.leaves.is_some_and(is_written_off) && !pod.immune_since.is_some_and(has_come_back)
        };
        let pods: Vec<_> = node.pods.iter().filter(is_awaited).collect();

        match (is_detaching, pods.is_empty()) {
            (false, false) => self.evict(&node.name, &pods, is_overdue, now, turn)?,
            (false, true) => member.stage = Stage::Detaching { since: now },
            (true, false) => member.stage = Stage::Draining { since: now, along: Vec::new() },
            (true, true) if node.volumes == 0 || !node.ready || gives_up => {
                if now >= after(since, SETTLE) {
                    return Ok(true);
                }
            }
            (true, true) if is_overdue => {
                return Err(Failure(format!(
                    "node {} still has volumes attached after --drain-timeout",
                    node.name
                )));
            }
            (true, true) => turn.waiting_for.push(format!("the volumes of node {} to detach", node.name)),
        }
        turn.waiting_for.push(format!("node {} to drain", node.name));
        Ok(false)
    }

    fn evict(
        &self,
        node: &str,
        pods: &[&Pod],
        is_overdue: bool,
        now: Timestamp,
        turn: &mut Turn,
    ) -> Result<(), Failure> {
        let forced = is_overdue && self.rules.force;
        let mut blockers = Vec::new();
        for pod in pods {
            let refusal = self.refusals.get(&pod.id.uid);
            if pod.leaves.is_some() {
                blockers.push(format!("pod {} is still terminating", pod.id));
                continue;
            }
            if let Some(Refusal { why, .. }) = refusal {
                blockers.push(format!("pod {} {why}", pod.id));
                turn.waiting_for.push(format!("pod {}, which {why}", pod.id));
            }
            if forced || refusal.is_none_or(|refusal| now >= after(refusal.at, EVICTION_INTERVAL)) {
                turn.evictions.push(Eviction { pod: pod.id.clone(), forced });
            }
        }
        if is_overdue && !forced && !blockers.is_empty() {
            return Err(Failure(format!(
                "node {node} was not drained within --drain-timeout: {}",
                some_of(blockers)
            )));
        }
        Ok(())
    }
}
