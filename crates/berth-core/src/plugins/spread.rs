//! Counts for a topology spread constraint, shared by the filter and the score as in `podtopologyspread/common.go`.

use crate::{
    model::{Pod, Spread},
    snapshot::{ByDomain, NodeId, PodId, Query, Snapshot},
};

pub struct SpreadCounts<'a> {
    pub constraint: &'a Spread,
    pub counts: ByDomain,

    query: Option<Query>,
    pod: &'a Pod,
    snapshot: &'a Snapshot,
    /// A node is counted only if it has the topology key of each of these.
    keys: Vec<ByDomain>,
}

impl<'a> SpreadCounts<'a> {
    pub fn new(constraint: &'a Spread, together: &[&Spread], pod: &'a Pod, snapshot: &'a Snapshot) -> Self {
        Self::around(None, constraint, together, pod, snapshot)
    }

    /// If `nodes` are given, only the counts of their domains are right.
    pub fn around(
        nodes: Option<&[NodeId]>,
        constraint: &'a Spread,
        together: &[&Spread],
        pod: &'a Pod,
        snapshot: &'a Snapshot,
    ) -> Self {
        let domains = |spread: &Spread| ByDomain::new(snapshot, &spread.term.topology_key);
        let mut keys: Vec<_> = together.iter().map(|spread| domains(spread)).collect();
        keys.retain(|key| key.node_count() < snapshot.node_ids().len());
        let this = Self {
            constraint,
            counts: domains(constraint),
            query: query_of(constraint),
            pod,
            snapshot,
            keys,
        };
        let Some(query) = &this.query else { return this };
        let (shape, mut counts) = (&pod.shape, domains(constraint));
        let counts_all = this.keys.is_empty()
            && !constraint.honor_taints
            && shape.node_selector.is_empty()
            && shape.required_node_affinity.is_none();
        let nodes = nodes.filter(|_| counts.domain_count() == counts.node_count());
        let add = |(node, count)| {
            if counts_all || this.takes_part(node) {
                counts.add(node, count)
            }
        };
        snapshot.with_counts(query, |by_node| match nodes.filter(|nodes| nodes.len() < by_node.len()) {
            Some(nodes) => nodes.iter().map(|&node| (node, by_node.get(node))).for_each(add),
            None => by_node.iter().for_each(add),
        });
        Self { counts, ..this }
    }

    /// Whether a node's domain and its pods are counted.
    pub fn takes_part(&self, id: NodeId) -> bool {
        let (shape, node) = (&self.pod.shape, || &self.snapshot.node(id).node);
        self.counts.domain_of(id).is_some()
            && self.keys.iter().all(|key| key.domain_of(id).is_some())
            && (!self.constraint.honor_node_affinity || shape.selects(node()))
            && (!self.constraint.honor_taints || shape.tolerates_hard_taints(node()))
    }

    /// The pods that are counted.
    pub fn residents(&self) -> Vec<PodId> {
        let selected = self.query.iter().flat_map(|query| self.snapshot.residents_matching(query));
        selected
            .filter(|&id| self.snapshot.pod(id).place.node().is_some_and(|node| self.takes_part(node)))
            .collect()
    }

    pub fn selects(&self, other: &Pod) -> bool {
        self.query.as_ref().is_some_and(|query| query.selects(other, self.snapshot))
    }
}

/// `None` for an empty selector, under which upstream counts no pod.
pub fn query_of(Spread { term, .. }: &Spread) -> Option<Query> {
    let is_empty = term.pods.labels.as_ref().is_none_or(|labels| labels.0.is_empty());
    (!is_empty).then(|| Query { selectors: vec![term.pods.clone()], terminating_too: false })
}
