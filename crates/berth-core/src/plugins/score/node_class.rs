//! Equivalence classes of nodes under the relative scores, so that only the best node of each class needs
//! scoring. The minimum and maximum that normalise a score still occur among those nodes, so no score changes.

use super::{first_available, node_affinity, storage_capacity, taints, topology_spread};
use crate::{
    model::{HOSTNAME, Name, Shape},
    plugins::{filter::PreparedFilters, spread},
    snapshot::{ByDomain, NodeId, NodeState, Query, Snapshot, TermEffect},
};

/// Once pods of one kind are on more nodes than this, those nodes are put in classes too.
const MAX_SINGLED_OUT: usize = 64;

#[derive(PartialEq, Eq, Hash)]
pub struct NodeClass {
    has_gpus: bool,
    discouraging_taints: i64,
    preferred_weight: i64,
    image_sizes: Vec<Option<i64>>,
    domains: Vec<Option<Name>>,
    crowd: i32,
}

/// What sets classes apart for one pod, beside its shape.
#[derive(Clone, Default, PartialEq)]
pub struct Criteria {
    /// The topology keys of its scores, other than the host name.
    keys: Vec<Name>,
    /// Pods that a score counts by host, and that are on many nodes.
    crowd: Option<Query>,
}

#[derive(Default)]
pub struct Distinction {
    pub criteria: Criteria,
    /// The nodes that are in no class, since they have other pods that a score counts by host.
    pub singled_out: Vec<NodeId>,
}

impl NodeClass {
    pub fn of(shape: &Shape, state: &NodeState, criteria: &Criteria, snapshot: &Snapshot) -> Self {
        let node = &state.node;
        Self {
            has_gpus: state.has_gpus(),
            discouraging_taints: taints::untolerated(shape, node),
            preferred_weight: node_affinity::matching_weight(shape, node),
            image_sizes: shape.images.iter().map(|&image| node.image_size(image)).collect(),
            domains: criteria.keys.iter().map(|key| node.labels.get(key).cloned()).collect(),
            crowd: criteria
                .crowd
                .as_ref()
                .map_or(0, |query| snapshot.with_counts(query, |it| it.get(state.id))),
        }
    }
}

impl Distinction {
    /// `None` if any node may score differently from every other.
    pub fn of(filters: &PreparedFilters) -> Option<Self> {
        let (pod, snapshot, mut this) = (filters.pod, filters.snapshot, Self::default());
        let beyond_the_node = [first_available::PLUGIN, storage_capacity::PLUGIN];
        if filters.domain.is_some() || beyond_the_node.iter().any(|plugin| (plugin.applies)(pod, snapshot)) {
            return None;
        }
        let (constraints, are_stated) = topology_spread::constraints(pod, snapshot);
        let on_all_nodes = |key| ByDomain::new(snapshot, key).node_count() == snapshot.node_ids().len();
        // The weight of a peer depends on how many hosts are feasible, which only a row knows without a scan.
        if constraints.iter().any(|it| it.term.topology_key == HOSTNAME)
            && (!filters.is_local()
                || (are_stated && !constraints.iter().all(|it| on_all_nodes(&it.term.topology_key))))
        {
            return None;
        }
        for constraint in &constraints {
            this.add(&constraint.term.topology_key, spread::query_of(constraint), snapshot)?;
        }
        for (_, term) in &pod.relations.preferred {
            this.add(&term.topology_key, Some(Query::any_matching(&term.pods)), snapshot)?;
        }
        for ((_, term), carriers) in
            snapshot.terms_about(pod).filter(|((effect, _), _)| *effect != TermEffect::Forbids)
        {
            this.add(&term.topology_key, None, snapshot)?;
            if term.topology_key == HOSTNAME {
                this.singled_out.extend(carriers.iter().map(|(node, _)| node));
            }
        }
        this.criteria.keys.sort_unstable();
        this.criteria.keys.dedup();
        Some(this)
    }

    /// Takes in a score that counts the pods of a `query` by a topology key.
    fn add(&mut self, key: &Name, query: Option<Query>, snapshot: &Snapshot) -> Option<()> {
        if key != HOSTNAME {
            self.criteria.keys.push(key.clone());
            return Some(());
        }
        let hosts_are_nodes = ByDomain::new(snapshot, key).domain_count() == snapshot.node_ids().len();
        let Some(query) = query else { return hosts_are_nodes.then_some(()) };
        // The log of changed nodes does not show a change to a namespace's labels.
        let is_logged = query.selectors.iter().all(|it| it.namespace_selector.is_none());
        if is_logged
            && self.criteria.crowd.is_none()
            && snapshot.with_counts(&query, |it| it.len()) > MAX_SINGLED_OUT
        {
            self.criteria.crowd = Some(query);
        } else {
            snapshot.count_by_node(&query, |node, _| self.singled_out.push(node));
        }
        hosts_are_nodes.then_some(())
    }
}
