//! The rollout of a Deployment's new template. Like a real one, it stalls if the new pods find no room.
//! Upstream: `pkg/controller/deployment/rolling.go` and `recreate.go`.

use std::collections::VecDeque;

use berth_objects::raw;
use serde_json::Value;

use super::objects::Objects;

pub enum Step {
    Delete(String),
    Create(Value),
}

pub struct Rollout {
    /// The keys of the old pods, in the order in which they are deleted.
    old: VecDeque<String>,
    /// With `Recreate`, the keys of the deleted pods that are still terminating.
    leaving: Vec<String>,
    /// The new pods that are yet to be created.
    unmade: VecDeque<Value>,
    /// The keys of the new pods that were pending at the last look.
    pub starting: Vec<String>,
    started: usize,
    /// How many pods there may be at once, old and new. `None` for the `Recreate` strategy.
    most: Option<usize>,
    /// A running old pod may be deleted only while more than this many pods run.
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

    /// Counts the new pods that have started, and forgets the old pods that have gone.
    pub fn observe(&mut self, objects: &Objects) {
        let has_started = |key: &mut String| !objects.get("Pod", key).is_some_and(raw::is_pending);
        self.started += self.starting.extract_if(.., has_started).count();
        self.leaving.retain(|key| objects.get("Pod", key).is_some());
    }

    /// The next deletion or creation that the limits allow.
    pub fn next_step(&mut self, objects: &Objects) -> Option<Step> {
        let has_spare = self.old.len() + self.started > self.least_available;
        let may_go = |key: &mut String| has_spare || objects.get("Pod", key).is_some_and(raw::is_pending);
        if let Some(key) = self.old.pop_front_if(may_go) {
            self.leaving.extend(self.most.is_none().then(|| key.clone()));
            return Some(Step::Delete(key));
        }
        let pods = self.old.len() + self.starting.len() + self.started;
        let may_create = self.leaving.is_empty() && self.most.is_none_or(|most| pods < most);
        if may_create { self.unmade.pop_front().map(Step::Create) } else { None }
    }

    pub fn is_finished(&self) -> bool {
        self.old.is_empty() && self.unmade.is_empty()
    }

    /// Drops an old pod that has gone for another reason. Returns true if it was this rollout's to replace.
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
