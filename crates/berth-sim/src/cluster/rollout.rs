//! A Deployment's change of template. It stalls, as a real one does, if the new pods find no room.

use std::collections::VecDeque;

use serde_json::Value;

use super::{Cluster, budgets};
use crate::raw;

pub const NEW_TEMPLATE: &str = "its template changed";

pub struct Rollout {
    /// The keys of the pods to delete, first to go first, and of those that are terminating.
    old: VecDeque<String>,
    leaving: Vec<String>,
    /// The new pods that are still to be made, the keys of those without a node, and how many have one.
    unmade: VecDeque<Value>,
    starting: Vec<String>,
    started: usize,
    /// `None` for the `Recreate` strategy.
    most: Option<usize>,
    least_available: usize,
}

impl Rollout {
    pub fn new(deployment: &Value, old: Vec<String>, new: Vec<Value>) -> Self {
        let (strategy, replicas) = (&deployment["spec"]["strategy"], new.len());
        let quarter = Value::from("25%");
        let limit = |field| strategy["rollingUpdate"].get(field).unwrap_or(&quarter);
        let share = |amount| budgets::share(amount, replicas as i64).unwrap_or(0) as usize;
        let surge = share(limit("maxSurge"));
        // Unlike the surge, this rounds down.
        let percent =
            limit("maxUnavailable").as_str().and_then(|text| text.strip_suffix('%')?.parse::<u8>().ok());
        let unavailable =
            percent.map_or(share(limit("maxUnavailable")), |it| replicas * usize::from(it) / 100);
        let most = (strategy["type"] != "Recreate").then_some(replicas + surge);
        Self {
            old: old.into(),
            leaving: Vec::new(),
            unmade: new.into(),
            starting: Vec::new(),
            started: 0,
            most,
            least_available: most
                .map_or(0, |_| replicas.saturating_sub(unavailable.max((surge == 0).into()))),
        }
    }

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
