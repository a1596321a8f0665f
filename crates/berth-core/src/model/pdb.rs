//! A PodDisruptionBudget.

use super::{LabelSelector, Name, Pod};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pdb {
    /// Absent selects no pod; empty selects the whole namespace.
    pub selector: Option<LabelSelector>,
    /// `unhealthyPodEvictionPolicy: AlwaysAllow`
    pub always_allow_unhealthy: bool,
    /// Zero while the status is older than the spec.
    pub disruptions_allowed: i64,
    pub current_healthy: i64,
    pub desired_healthy: i64,
    /// Pods whose eviction the status has already counted.
    pub disrupted_pods: Vec<Name>,
}

impl Pdb {
    /// The caller checks that the pod is in the budget's namespace.
    pub fn selects(&self, pod: &Pod) -> bool {
        self.selector.as_ref().is_some_and(|selector| selector.matches(&pod.labels))
    }
}
