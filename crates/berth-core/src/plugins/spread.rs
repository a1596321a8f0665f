//! Counts for a topology spread constraint, shared by the filter and the score as in `podtopologyspread/common.go`.

use crate::{
    model::{Pod, Spread},
    snapshot::{ByDomain, NodeId, PodId, Query, Snapshot},
};

pub struct SpreadCounts<'a> {
    pub constraint: &'a Spread,
    pub counts: ByDomain,
    /// `None` for an empty selector, under which upstream counts no pod.
    query: Option<Query>,
    pod: &'a Pod,
    snapshot: &'a Snapshot,
    /// A node is counted only if it has the topology key of each of these.
    keys: Vec<ByDomain>,
}

impl<'a> SpreadCounts<'a> {
    pub fn new(constraint: &'a Spread, together: &[&Spread], pod: &'a Pod, snapshot: &'a Snapshot) -> Self {
        let domains = |spread: &Spread| ByDomain::new(snapshot, &spread.term.topology_key);
        let selector = &constraint.term.pods;
        let query = (selector.labels.as_ref().filter(|labels| !labels.0.is_empty()))
            .map(|_| Query { selectors: vec![selector.clone()], terminating_too: false });
        let keys = together.iter().map(|spread| domains(spread)).collect();
        let mut this = Self { constraint, counts: domains(constraint), query: None, pod, snapshot, keys };
        if let Some(query) = &query {
            snapshot.count_by_node(query, |node, count| {
                if this.takes_part(node) {
                    this.counts.add(node, count);
                }
            });
        }
        Self { query, ..this }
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
