//! The disruption controller: keeps the status of each PodDisruptionBudget up to date.

use std::collections::{BTreeMap, HashMap};

use berth_objects::raw;
use serde_json::{Value, json};

use super::Store;
use crate::check::protection;

/// By namespace, then by name.
#[derive(Debug, Default)]
pub struct Budgets(HashMap<String, BTreeMap<String, Tally>>);

#[derive(Debug)]
struct Tally {
    budget: Value,
    active: i64,
    healthy: i64,
    /// The most pods that were ever active at once. It stands in for their controllers' scale,
    /// which an eviction does not lower.
    expected: i64,
}

impl Budgets {
    /// Fills in the budget's status, and follows it from now on.
    pub fn track(&mut self, budget: &mut Value, pods: impl Iterator<Item = Value>) {
        let expected = budget["status"]["expectedPods"].as_u64().and_then(|count| i32::try_from(count).ok());
        let expected = expected.unwrap_or(0).into();
        let mut tally = Tally { budget: budget.clone(), active: 0, healthy: 0, expected };
        pods.filter(|pod| raw::namespace(pod) == raw::namespace(budget)).for_each(|pod| tally.count(&pod, 1));
        tally.refresh();
        budget.clone_from(&tally.budget);
        self.0
            .entry(raw::namespace(budget).to_owned())
            .or_default()
            .insert(raw::name(budget).to_owned(), tally);
    }

    pub fn forget(&mut self, budget: &Value) {
        if let Some(tallies) = self.0.get_mut(raw::namespace(budget)) {
            tallies.remove(raw::name(budget));
        }
    }

    /// Returns the budgets whose status has changed.
    pub fn pod_changed(&mut self, old: Option<&Value>, new: Option<&Value>) -> Vec<Value> {
        let tallies = old.or(new).and_then(|pod| self.0.get_mut(raw::namespace(pod)));
        let update = |tally: &mut Tally| {
            let before = (tally.active, tally.healthy);
            old.into_iter().for_each(|pod| tally.count(pod, -1));
            new.into_iter().for_each(|pod| tally.count(pod, 1));
            (before != (tally.active, tally.healthy) && tally.refresh()).then(|| tally.budget.clone())
        };
        tallies.into_iter().flat_map(BTreeMap::values_mut).filter_map(update).collect()
    }
}

impl Tally {
    fn count(&mut self, pod: &Value, sign: i64) {
        if raw::is_active(pod) && protection::covers(&self.budget, pod) {
            self.active += sign;
            self.healthy += sign * i64::from(protection::upholds(&self.budget, pod));
        }
    }

    /// Returns whether the status changed.
    fn refresh(&mut self) -> bool {
        self.expected = self.expected.max(self.active);
        let pods = |field: &str| share(&self.budget["spec"][field], self.expected);
        let desired = pods("maxUnavailable").map(|most| (self.expected - most).max(0));
        let desired = desired.or_else(|| pods("minAvailable")).unwrap_or(0);
        let status = json!({
            "observedGeneration": self.budget["metadata"]["generation"].as_i64().unwrap_or(0),
            "disruptedPods": self.budget["status"]["disruptedPods"].as_object().cloned().unwrap_or_default(),
            "expectedPods": self.expected,
            "currentHealthy": self.healthy,
            "desiredHealthy": desired,
            "disruptionsAllowed": (self.healthy - desired).max(0),
        });
        let changed = self.budget["status"] != status;
        raw::set(&mut self.budget, "status", status);
        changed
    }
}

/// Why the Eviction API would refuse to evict a pod.
pub fn refusal(store: &Store, pod: &Value) -> Option<&'static str> {
    if !raw::is_active(pod) || pod["status"]["phase"] == "Pending" {
        return None;
    }
    let mut budgets = store.list("PodDisruptionBudget").filter(|budget| protection::covers(budget, pod));
    let budget = budgets.next()?;
    if budgets.next().is_some() {
        return Some("the pod has more than one PodDisruptionBudget");
    }
    let [healthy, desired, allowed] = ["currentHealthy", "desiredHealthy", "disruptionsAllowed"]
        .map(|field| budget["status"][field].as_i64().unwrap_or(0));
    let is_harmless = raw::condition(pod, "Ready")["status"] != "True"
        && (budget["spec"]["unhealthyPodEvictionPolicy"] == "AlwaysAllow"
            || (1..=healthy).contains(&desired));
    (allowed == 0 && !is_harmless).then_some("the eviction would violate the pod's disruption budget")
}

/// A number of pods, or a percentage of `total` rounded up.
pub fn share(amount: &Value, total: i64) -> Option<i64> {
    let Some(text) = amount.as_str() else {
        return i32::try_from(amount.as_u64()?).ok().map(i64::from);
    };
    let percent = text.strip_suffix('%')?.parse::<u8>().ok().filter(|percent| *percent <= 100)?;
    Some((i64::from(percent) * total + 99) / 100)
}
