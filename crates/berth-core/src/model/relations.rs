//! What a pod asks about other pods: affinity, anti-affinity and topology spread.

use super::{LabelSelector, Labels, Name, Pod};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Relations {
    pub affinity: Vec<PodTerm>,
    pub anti_affinity: Vec<PodTerm>,
    /// With their weights, which are negative for anti-affinity.
    pub preferred: Vec<(i32, PodTerm)>,
    pub spread: Vec<Spread>,
}

impl Relations {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// A pod selector and a topology key. The nodes that have the same value for the key form a domain.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PodTerm {
    pub pods: PodSelector,
    pub topology_key: Name,
}

/// Pods by namespace and labels. The owner's own namespace is already filled in where it is implied.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PodSelector {
    pub namespaces: Vec<Name>,
    pub namespace_selector: Option<LabelSelector>,
    /// Absent selects no pod.
    pub labels: Option<LabelSelector>,
}

impl PodSelector {
    pub fn within(namespace: &Name, labels: Option<LabelSelector>) -> Self {
        Self { namespaces: vec![namespace.clone()], namespace_selector: None, labels }
    }

    pub fn matches(&self, pod: &Pod, namespace_labels: impl FnOnce() -> Labels) -> bool {
        let selects_namespace = |selector: &LabelSelector| selector.matches(&namespace_labels());
        self.labels.as_ref().is_some_and(|selector| selector.matches(&pod.labels))
            && (self.namespaces.contains(&pod.key.namespace)
                || self.namespace_selector.as_ref().is_some_and(selects_namespace))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Spread {
    pub term: PodTerm,
    /// `whenUnsatisfiable: DoNotSchedule`
    pub hard: bool,
    pub max_skew: i32,
    pub min_domains: i32,
    pub honor_node_affinity: bool,
    pub honor_taints: bool,
}
