//! The disruption controller: keeps the status of each PodDisruptionBudget up to date.
//! Upstream: `pkg/controller/disruption/disruption.go`.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use berth_core::model::{Key, LabelSelector, Labels, SelectorIndex};
use berth_objects::raw;
use serde::Deserialize;
use serde_json::{Value, json};

use super::wire::key;
use crate::admit::workload_of;

#[derive(Default)]
pub struct Budgets {
    budgets: BTreeMap<Key, Budget>,
    index: SelectorIndex,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    selector: Option<LabelSelector>,
    min_available: Value,
    max_unavailable: Value,
    unhealthy_pod_eviction_policy: Option<String>,
}

#[derive(Default)]
struct Budget {
    object: Value,
    spec: Spec,
    healthy: i64,
    desired_healthy: i64,
    /// The workloads of the selected pods. Pods with no controller are under the empty ID.
    workloads: HashMap<String, Workload>,
    /// Stands in for the scale of the workloads whose `replicas` are unknown: the most pods that they have had
    /// at once. Like a real scale, an eviction does not lower it.
    peak: i64,
}

#[derive(Default)]
struct Workload {
    active: i64,
    /// Known once a change has been applied to the workload.
    replicas: Option<i64>,
}

impl Budgets {
    /// Fills in the budget's status, and follows it from now on.
    pub fn track(&mut self, object: &mut Value, pods: impl Iterator<Item = Value>) {
        let expected = object["status"]["expectedPods"].as_u64().and_then(|count| i32::try_from(count).ok());
        let mut budget = Budget {
            object: object.clone(),
            spec: Spec::deserialize(&object["spec"]).unwrap_or_default(),
            peak: expected.unwrap_or(0).into(),
            ..Budget::default()
        };
        for pod in pods.filter(|pod| raw::namespace(pod) == raw::namespace(object)) {
            budget.count(&pod, &labels(&pod), 1);
        }
        budget.refresh();
        object.clone_from(&budget.object);
        self.index.set(&key(object), budget.spec.selector.as_ref());
        self.budgets.insert(key(object), budget);
    }

    pub fn forget(&mut self, object: &Value) {
        self.index.set(&key(object), None);
        self.budgets.remove(&key(object));
    }

    /// Returns the budgets whose status has changed.
    pub fn pod_changed(&mut self, old: Option<&Value>, new: Option<&Value>) -> Vec<Value> {
        if self.budgets.is_empty() {
            return Vec::new();
        }
        let versions = [(old, -1), (new, 1)].map(|(pod, change)| pod.map(|pod| (pod, labels(pod), change)));
        let update = |budget: &mut Budget| {
            let mut is_affected = false;
            for (pod, labels, change) in versions.iter().flatten() {
                is_affected |= budget.count(pod, labels, *change);
            }
            if is_affected { budget.refresh() } else { None }
        };
        let concerned = versions
            .iter()
            .flatten()
            .flat_map(|(pod, labels, _)| self.index.candidates(&raw::namespace(pod).into(), labels));
        concerned
            .collect::<BTreeSet<_>>()
            .iter()
            .filter_map(|key| update(self.budgets.get_mut(key)?))
            .collect()
    }

    /// Notes how many pods a workload wants. Returns the budgets whose status has changed.
    pub fn scaled(&mut self, namespace: &str, workload: &str, replicas: i64) -> Vec<Value> {
        let update = |budget: &mut Budget| {
            let workload = budget.workloads.get_mut(workload)?;
            if workload.replicas.replace(replicas).is_none() {
                budget.peak -= workload.active;
            }
            budget.refresh()
        };
        self.budgets
            .iter_mut()
            .filter(|(key, _)| key.namespace == namespace)
            .map(|(_, budget)| budget)
            .filter_map(update)
            .collect()
    }

    /// Why the Eviction API would refuse to evict a pod. Upstream: `pkg/registry/core/pod/storage/eviction.go`.
    pub fn refusal(&self, pod: &Value) -> Option<&'static str> {
        if !raw::is_active(pod) || pod["status"]["phase"] == "Pending" {
            return None;
        }
        let labels = labels(pod);
        let candidates = self.index.candidates(&raw::namespace(pod).into(), &labels);
        let mut budgets = candidates
            .iter()
            .filter_map(|key| self.budgets.get(key))
            .filter(|budget| budget.selects(&labels));
        let Budget { spec, healthy, desired_healthy, .. } = budgets.next()?;
        if budgets.next().is_some() {
            return Some("the pod has more than one PodDisruptionBudget");
        }
        let is_harmless = !is_ready(pod)
            && (spec.unhealthy_pod_eviction_policy.as_deref() == Some("AlwaysAllow")
                || (1..=*healthy).contains(desired_healthy));
        (healthy <= desired_healthy && !is_harmless)
            .then_some("the eviction would violate the pod's disruption budget")
    }
}

impl Budget {
    fn selects(&self, labels: &Labels) -> bool {
        self.spec.selector.as_ref().is_some_and(|selector| selector.matches(labels))
    }

    /// Adds `change` to the counts that the pod is in. Returns false if it is in none.
    fn count(&mut self, pod: &Value, labels: &Labels, change: i64) -> bool {
        if !raw::is_active(pod) || !self.selects(labels) {
            return false;
        }
        self.workloads.entry(workload_of(pod).unwrap_or_default()).or_default().active += change;
        if is_ready(pod) && self.object["status"]["disruptedPods"].get(raw::name(pod)).is_none() {
            self.healthy += change;
        }
        true
    }

    /// Recomputes the status. Returns the object if that has changed it.
    fn refresh(&mut self) -> Option<Value> {
        // As upstream, a workload counts only while the budget selects one of its pods.
        self.workloads.retain(|_, workload| workload.active > 0 || workload.replicas.is_some());
        let present = || self.workloads.values().filter(|workload| workload.active > 0);
        let unscaled = present().filter(|workload| workload.replicas.is_none());
        self.peak = self.peak.max(unscaled.map(|workload| workload.active).sum());
        let expected = self.peak + present().filter_map(|workload| workload.replicas).sum::<i64>();
        let desired = pod_count(&self.spec.max_unavailable, expected).map(|most| (expected - most).max(0));
        self.desired_healthy = desired.or_else(|| pod_count(&self.spec.min_available, expected)).unwrap_or(0);
        let status = json!({
            "observedGeneration": self.object["metadata"]["generation"].as_i64().unwrap_or(0),
            "disruptedPods": self.object["status"]["disruptedPods"].as_object().cloned().unwrap_or_default(),
            "expectedPods": expected,
            "currentHealthy": self.healthy,
            "desiredHealthy": self.desired_healthy,
            "disruptionsAllowed": (self.healthy - self.desired_healthy).max(0),
        });
        let changed = self.object["status"] != status;
        raw::set(&mut self.object, "status", status);
        changed.then(|| self.object.clone())
    }
}

fn labels(pod: &Value) -> Labels {
    Labels::deserialize(raw::labels(pod)).unwrap_or_default()
}

fn is_ready(pod: &Value) -> bool {
    raw::condition(pod, "Ready")["status"] == "True"
}

/// Reads a number of pods, or a percentage of `total`, which is rounded up.
pub fn pod_count(amount: &Value, total: i64) -> Option<i64> {
    let Some(text) = amount.as_str() else {
        return i32::try_from(amount.as_u64()?).ok().map(i64::from);
    };
    let percent = text.strip_suffix('%')?.parse::<u8>().ok().filter(|percent| *percent <= 100)?;
    Some((i64::from(percent) * total + 99) / 100)
}
