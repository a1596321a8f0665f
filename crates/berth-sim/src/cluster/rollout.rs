//! A Deployment's change of template. It stalls, as a real one does, if the new pods find no room.

use std::collections::VecDeque;

use berth_objects::raw;
use serde_json::Value;

use super::Cluster;

pub const NEW_TEMPLATE: &str = "its template changed";

pub struct Rollout {
    /// The keys of the pods to delete, first to go first, and of those that are terminating.
    old: VecDeque<String>,
    leaving: Vec<String>,
    /// The new pods that are still to be made, the keys of those without a node, and how many have one.
    unmade: VecDeque<Value>,
    starting: Vec<String>,
    started: usize,
    /// How many pods there may be at once, old and new. `None` for the `Recreate` strategy.
    most: Option<usize>,
    /// An old pod that runs may go only while more than this many run.
    least_available: usize,
}

impl Rollout {
    pub fn new(deployment: &Value, old: Vec<String>, new: Vec<Value>) -> Self {
        let (strategy, replicas) = (&deployment["spec"]["strategy"], new.len());
        let limits = &strategy["rollingUpdate"];
        let surge = hundredths(&limits["maxSurge"], replicas).div_ceil(100);
        let unavailable = hundredths(&limits["maxUnavailable"], replicas) / 100;
        // With both at zero no pod could ever be replaced, so Kubernetes lets one go.
        let unavailable = if surge == 0 { unavailable.max(1) } else { unavailable };
        let is_rolling = strategy["type"] != "Recreate";
        Self {
            old: old.into(),
            leaving: Vec::new(),
            unmade: new.into(),
            starting: Vec::new(),
            started: 0,
            most: is_rolling.then_some(replicas.saturating_add(surge)),
            least_available: if is_rolling { replicas.saturating_sub(unavailable) } else { 0 },
        }
    }

    /// Counts the new pods that have started, then deletes and makes as many as the limits allow.
    fn advance(&mut self, cluster: &mut Cluster) {
        let is_waiting =
            |cluster: &Cluster, key: &str| cluster.pod(key).is_some_and(|pod| raw::is_pending(&pod));
        self.started += self.starting.extract_if(.., |key| !is_waiting(cluster, key)).count();
        while let Some(key) = self.old.front().cloned()
            && (self.old.len() + self.started > self.least_available || is_waiting(cluster, &key))
        {
            cluster.retire(&key, NEW_TEMPLATE);
            self.leaving.extend(self.old.pop_front().filter(|_| self.most.is_none()));
        }
        self.leaving.retain(|key| cluster.pod(key).is_some());
        while self.leaving.is_empty()
            && self.most.is_none_or(|most| self.old.len() + self.starting.len() + self.started < most)
            && let Some(pod) = self.unmade.pop_front()
        {
            self.starting.push(cluster.create(pod, None));
        }
    }

    /// Counts an old pod that is gone for another reason. This rollout makes its replacement.
    pub fn forget(&mut self, key: &str) -> bool {
        self.old.iter().position(|old| old == key).and_then(|index| self.old.remove(index)).is_some()
    }
}

/// A limit in hundredths of a pod, for the caller to round. Unlike a budget's, it may be above 100%.
fn hundredths(limit: &Value, replicas: usize) -> usize {
    let amount = match limit {
        Value::Null => Some((25, replicas)),
        Value::String(text) => {
            text.strip_suffix('%').and_then(|percent| Some((percent.parse().ok()?, replicas)))
        }
        number => number.as_u64().and_then(|pods| Some((100, pods.try_into().ok()?))),
    };
    amount.map_or(0, |(percent, pods): (usize, usize)| percent.saturating_mul(pods))
}

impl Cluster {
    /// Returns whether any pod was made or deleted.
    pub(super) fn advance_rollouts(&mut self) -> bool {
        let (mut rollouts, logged) = (std::mem::take(&mut self.controllers.rollouts), self.log.len());
        rollouts.iter_mut().for_each(|rollout| rollout.advance(self));
        rollouts.retain(|rollout| !rollout.old.is_empty() || !rollout.unmade.is_empty());
        self.controllers.rollouts = rollouts;
        self.log.len() > logged
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// The most pods, and the fewest that run, while ten replicas are rolled.
    fn bounds(limits: Value) -> (Option<usize>, usize) {
        let deployment = json!({"spec": {"strategy": {"rollingUpdate": limits}}});
        let rollout = Rollout::new(&deployment, Vec::new(), vec![Value::Null; 10]);
        (rollout.most, rollout.least_available)
    }

    #[test]
    fn the_surge_rounds_up_and_the_unavailable_down() {
        assert_eq!(bounds(Value::Null), (Some(13), 8));
        assert_eq!(bounds(json!({"maxSurge": 2, "maxUnavailable": 3})), (Some(12), 7));
        assert_eq!(bounds(json!({"maxSurge": 0, "maxUnavailable": "5%"})), (Some(10), 9));
    }

    #[test]
    fn a_surge_may_be_above_a_hundred_percent() {
        assert_eq!(bounds(json!({"maxSurge": "200%", "maxUnavailable": 0})), (Some(30), 10));
    }
}
