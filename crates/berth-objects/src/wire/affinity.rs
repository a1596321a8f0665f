//! A pod's affinities and spread constraints.

use berth_core::model::{
    LabelSelector, Name, NodeSelector, NodeSelectorTerm, PodSelector, PodTerm, Relations, Requirement, Spread,
};
use serde::Deserialize;

use super::Meta;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Affinity {
    pub node_affinity: Terms<Option<NodeSelector>, NodeSelectorTerm>,
    pod_affinity: Terms<Vec<Term>, Term>,
    pod_anti_affinity: Terms<Vec<Term>, Term>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Terms<Required: Default, Preferred: Default> {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    pub required: Required,
    #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
    preferred: Vec<Weighted<Preferred>>,
}

impl<Required: Default, Preferred: Default + Clone> Terms<Required, Preferred> {
    pub fn preferred(&self) -> impl Iterator<Item = (i32, Preferred)> {
        self.preferred.iter().map(|weighted| (weighted.weight.clamp(0, 100), weighted.term.clone()))
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Weighted<T: Default> {
    weight: i32,
    #[serde(rename = "preference", alias = "podAffinityTerm")]
    term: T,
}

/// A PodAffinityTerm. `matchLabelKeys` is not read, because the API server has merged it into the selector.
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Term {
    label_selector: Option<LabelSelector>,
    namespaces: Vec<Name>,
    namespace_selector: Option<LabelSelector>,
    topology_key: Name,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SpreadConstraint {
    max_skew: i32,
    topology_key: Name,
    when_unsatisfiable: Name,
    label_selector: Option<LabelSelector>,
    match_label_keys: Vec<Name>,
    min_domains: Option<i32>,
    node_affinity_policy: Name,
    node_taints_policy: Name,
}

pub fn relations(affinity: &Affinity, spread: Vec<SpreadConstraint>, owner: &Meta) -> Relations {
    let resolve = |term: &Term| term.clone().resolve(&owner.namespace);
    let (pod_affinity, anti_affinity) = (&affinity.pod_affinity, &affinity.pod_anti_affinity);
    let preferred =
        pod_affinity.preferred().chain(anti_affinity.preferred().map(|(weight, term)| (-weight, term)));
    Relations {
        affinity: pod_affinity.required.iter().map(resolve).collect(),
        anti_affinity: anti_affinity.required.iter().map(resolve).collect(),
        preferred: preferred.map(|(weight, term)| (weight, term.resolve(&owner.namespace))).collect(),
        spread: spread.into_iter().map(|constraint| constraint.resolve(owner)).collect(),
    }
}

impl Term {
    fn resolve(self, own_namespace: &Name) -> PodTerm {
        let Self { label_selector: labels, namespaces, namespace_selector, topology_key } = self;
        let pods = match namespaces.is_empty() && namespace_selector.is_none() {
            true => PodSelector::within(own_namespace, labels),
            false => PodSelector { namespaces, namespace_selector, labels },
        };
        PodTerm { pods, topology_key }
    }
}

impl SpreadConstraint {
    fn resolve(mut self, owner: &Meta) -> Spread {
        // Before 1.34, the API server leaves merging `matchLabelKeys` to the scheduler. Merging twice is
        // harmless.
        if let Some(selector) = &mut self.label_selector {
            let own = |key: &Name| Some(Requirement::equals(key, owner.labels.get(key)?));
            selector.0.extend(self.match_label_keys.iter().filter_map(own));
        }
        Spread {
            term: PodTerm {
                pods: PodSelector::within(&owner.namespace, self.label_selector),
                topology_key: self.topology_key,
            },
            hard: self.when_unsatisfiable != "ScheduleAnyway",
            max_skew: self.max_skew,
            min_domains: self.min_domains.unwrap_or(1),
            honor_node_affinity: self.node_affinity_policy != "Ignore",
            honor_taints: self.node_taints_policy == "Honor",
        }
    }
}
