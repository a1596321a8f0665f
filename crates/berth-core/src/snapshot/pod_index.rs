//! How many pods that match a query are on each node, kept up to date as pods come and go.
//!
//! The counts are by node and not by domain, so a node's labels can change without touching them.

use std::cell::RefCell;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    Delta, NodeId, PodId, Snapshot,
    counters::{Counters, Indexed, PerNode},
};
use crate::model::{Label, Pod, PodSelector, PodTerm};

/// Past this many queries all are forgotten, and those still in use are counted again.
const MAX_QUERIES: usize = 4096;

/// The residents that match every one of the selectors.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Query {
    pub selectors: Vec<PodSelector>,
    pub terminating_too: bool,
}

impl Query {
    pub fn any_matching(selector: &PodSelector) -> Self {
        Self { selectors: vec![selector.clone()], terminating_too: true }
    }

    pub fn selects(&self, pod: &Pod, snapshot: &Snapshot) -> bool {
        (self.terminating_too || pod.deletion.is_none())
            && self.selectors.iter().all(|selector| snapshot.selects(selector, pod))
    }
}

impl Indexed for Query {
    fn index_labels(&self) -> Option<Vec<Label>> {
        self.selectors.iter().find_map(|selector| selector.labels.as_ref()?.index_labels())
    }
}

/// What a resident's term does to the pods that it matches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TermEffect {
    Forbids,
    Weighs(i32),
}

impl Indexed for (TermEffect, PodTerm) {
    fn index_labels(&self) -> Option<Vec<Label>> {
        self.1.pods.labels.as_ref().map_or(Some(Vec::new()), |labels| labels.index_labels())
    }
}

#[derive(Default)]
pub struct PodIndex {
    /// The residents that have each label.
    by_label: FxHashMap<Label, FxHashSet<PodId>>,
    /// Each is counted when first asked, which happens while the snapshot is only being read. From then on
    /// it follows every resident that comes or goes.
    queries: RefCell<Counters<Query>>,
    /// The residents that carry each term.
    carriers: Counters<(TermEffect, PodTerm)>,
}

impl Snapshot {
    /// Calls `visit` with each node that has such residents, and how many.
    pub(crate) fn count_by_node(&self, query: &Query, mut visit: impl FnMut(NodeId, i32)) {
        self.with_counts(query, |counts| counts.iter().for_each(|(node, count)| visit(node, count)));
    }

    /// `read` must ask no further query.
    pub(crate) fn with_counts<T>(&self, query: &Query, read: impl FnOnce(&PerNode) -> T) -> T {
        let mut queries = self.pod_index.queries.borrow_mut();
        if queries.len() > MAX_QUERIES {
            *queries = Counters::default();
        }
        let counts = queries.get_or_insert_with(query, || {
            let mut counts = PerNode::default();
            let nodes = self.residents_matching(query).filter_map(|id| self.pod(id).place.resident_on());
            nodes.for_each(|node| counts.add(node, 1));
            counts
        });
        read(counts)
    }

    /// In no particular order. Only the pods that have the rarest index labels are looked at.
    pub(crate) fn residents_matching(&self, query: &Query) -> impl Iterator<Item = PodId> {
        let labelled = |label: &Label| self.pod_index.by_label.get(label);
        let choices =
            query.selectors.iter().flat_map(|selector| &selector.labels).flat_map(|labels| &labels.0);
        let narrowest = (choices.filter_map(|requirement| requirement.index_labels()))
            .min_by_key(|labels| labels.iter().filter_map(labelled).map(FxHashSet::len).sum::<usize>());
        let candidates: Vec<PodId> = match narrowest {
            Some(labels) => labels.iter().filter_map(labelled).flatten().copied().collect(),
            None => self.nodes.iter().flat_map(|(_, state)| &state.residents).copied().collect(),
        };
        candidates.into_iter().filter(|&id| query.selects(&self.pod(id).pod, self))
    }

    /// The residents' terms that match a pod, each with where its carriers are.
    pub(crate) fn terms_about<'a>(
        &'a self,
        pod: &'a Pod,
    ) -> impl Iterator<Item = &'a ((TermEffect, PodTerm), PerNode)> {
        self.pod_index.carriers.candidates(&pod.labels).filter(|((_, term), _)| self.selects(&term.pods, pod))
    }

    /// Drops the counts, because a change to a namespace's labels can alter any of them.
    pub(super) fn forget_queries(&mut self) {
        self.pod_index.queries.take();
    }

    pub(super) fn count_in_pod_index(&mut self, id: PodId, node: NodeId, delta: Delta) {
        let pod = &self.pods[id].pod;
        let selects = |query: &Query| query.selects(pod, self);
        self.pod_index.queries.borrow_mut().add_where(&pod.labels, selects, node, delta as i32);
        for label in pod.labels.iter() {
            super::list(&mut self.pod_index.by_label, label, id, delta);
        }
        let relations = &pod.relations;
        let forbidding = relations.anti_affinity.iter().map(|term| (TermEffect::Forbids, term));
        // Required affinity is not symmetric: it only draws matching pods, with a weight of one.
        let drawing = relations.affinity.iter().map(|term| (TermEffect::Weighs(1), term));
        let preferred = relations.preferred.iter().map(|(weight, term)| (TermEffect::Weighs(*weight), term));
        for (effect, term) in forbidding.chain(drawing).chain(preferred) {
            self.pod_index.carriers.add(&(effect, term.clone()), node, delta as i32);
        }
    }
}
