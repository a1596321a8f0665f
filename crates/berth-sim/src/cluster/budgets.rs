//! The disruption controller: keeps the status of each PodDisruptionBudget up to date.
//! Upstream: `pkg/controller/disruption/disruption.go`.

use std::collections::{BTreeMap, HashMap};

use berth_core::model::{LabelSelector, Labels};
use berth_objects::raw;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::admit::workload_of;

/// Indexed by namespace, then by name.
#[derive(Default)]
pub struct Budgets(HashMap<String, BTreeMap<String, Budget>>);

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
        let in_namespace = self.0.entry(raw::namespace(object).to_owned()).or_default();
        in_namespace.insert(raw::name(object).to_owned(), budget);
    }

    pub fn forget(&mut self, object: &Value) {
        if let Some(budgets) = self.0.get_mut(raw::namespace(object)) {
            budgets.remove(raw::name(object));
        }
    }

    /// Returns the budgets whose status has changed.
    pub fn pod_changed(&mut self, old: Option<&Value>, new: Option<&Value>) -> Vec<Value> {
        let Some(budgets) = old.or(new).and_then(|pod| self.0.get_mut(raw::namespace(pod))) else {
            return Vec::new();
        };
        let versions = [(old, -1), (new, 1)].map(|(pod, change)| pod.map(|pod| (pod, labels(pod), change)));
        let update = |budget: &mut Budget| {
            let mut is_affected = false;
            for (pod, labels, change) in versions.iter().flatten() {
                is_affected |= budget.count(pod, labels, *change);
            }
            if is_affected { budget.refresh() } else { None }
        };
        budgets.values_mut().filter_map(update).collect()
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
        self.0.get_mut(namespace).into_iter().flat_map(BTreeMap::values_mut).filter_map(update).collect()
    }

    /// Why the Eviction API would refuse to evict a pod. Upstream: `pkg/registry/core/pod/storage/eviction.go`.
    pub fn refusal(&self, pod: &Value) -> Option<&'static str> {
        if !raw::is_active(pod) || pod["status"]["phase"] == "Pending" {
            return None;
        }
        let labels = labels(pod);
        let mut budgets = self.0.get(raw::namespace(pod))?.values().filter(|budget| budget.selects(&labels));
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
