//! Required affinity: the node's domains must contain a pod that matches all of the terms.
//! Ports `interpodaffinity/filtering.go`.

use std::cell::OnceCell;

use super::{Cause, ClusterEvent, Filter, FilterResult, Finding, NodeView, Prepared, Refusal};
use crate::{
    model::{Pod, PodTerm},
    policy::Rank,
    snapshot::{ByDomain, NodeId, PodId, Query, Snapshot},
};

// A departure can help too, by making the pod the first of its group.
const UNMATCHED: Refusal = Refusal::unresolvable(
    "node(s) didn't match pod affinity rules",
    ClusterEvent::ARRIVAL.union(ClusterEvent::DEPARTURE).union(ClusterEvent::TOPOLOGY),
);

struct Affinity<'a> {
    terms: &'a [PodTerm],
    /// The pods that match all of the terms.
    partners: Query,
    /// For each term, the partners in each domain.
    counts: Vec<ByDomain>,
    /// The sum of all those counts.
    total: i64,
    /// Whether the pod matches its own terms, and so passes while no partner runs anywhere.
    may_be_first: bool,
    /// The nodes of partners that are nominated. The group has to start beside them, or their victims
    /// would have left for nothing.
    nominees: Vec<NodeId>,
    /// The terminating partners in the pod's own gang. They always count as gone, since one that is stuck on a dead
    /// node would tie the gang's next start to that node's domain.
    former_members: Vec<PodId>,
    /// The partners that are leaving, listed when the planner first asks.
    leaving: OnceCell<Vec<PodId>>,
}

pub fn prepare<'a>(pod: &'a Pod, snapshot: &'a Snapshot) -> Prepared<'a> {
    let terms = &pod.relations.affinity;
    if terms.is_empty() {
        return Ok(None);
    }
    let partners =
        Query { selectors: terms.iter().map(|term| term.pods.clone()).collect(), terminating_too: true };
    let counts: Vec<_> =
        terms.iter().map(|term| ByDomain::counting(snapshot, &term.topology_key, &partners)).collect();
    let total = counts.iter().map(ByDomain::total).sum();
    let nominees = (Rank::of(&pod.shape).nominees(snapshot))
        .filter(|(other, node)| {
            partners.selects(other, snapshot) && counts.iter().any(|counts| counts.domain_of(*node).is_some())
        })
        .map(|(_, node)| node)
        .collect();
    let (may_be_first, leaving) = (partners.selects(pod, snapshot), OnceCell::new());
    let terminating = pod.gang_key().into_iter().flat_map(|gang| snapshot.terminating_members(&gang));
    let former_members =
        terminating.filter(|&id| partners.selects(&snapshot.pod(id).pod, snapshot)).collect();
    Ok(Some(Box::new(Affinity {
        terms,
        partners,
        counts,
        total,
        may_be_first,
        nominees,
        former_members,
        leaving,
    })))
}

impl Affinity<'_> {
    /// The node of each partner that counts as gone. A pod that has to wait for others cannot count on a
    /// partner that is leaving.
    fn partners_gone(&self, view: &NodeView) -> Vec<NodeId> {
        let snapshot = view.snapshot;
        if view.gone.is_empty() {
            return self.former_members.iter().filter_map(|&id| snapshot.pod(id).place.node()).collect();
        }
        let is_leaving = |id: &PodId| snapshot.pod(*id).leaves_by().is_some();
        let list_leaving = || snapshot.residents_matching(&self.partners).filter(is_leaving).collect();
        let others = self.leaving.get_or_init(list_leaving).iter().filter(|id| !view.gone.contains(id));
        let others = others.filter_map(|&id| snapshot.pod(id).place.node());
        view.gone_where(|pod| self.partners.selects(pod, snapshot)).chain(others).collect()
    }
}

impl Filter for Affinity<'_> {
    // A nominee may never arrive, so it is nobody's partner.
    fn check(&self, view: &NodeView) -> FilterResult {
        let gone = self.partners_gone(view);
        let (mut beside_partners, mut total) = (true, self.total);
        for counts in &self.counts {
            let here = counts.at(view.state.id).ok_or(UNMATCHED)?;
            beside_partners &=
                here > gone.iter().filter(|&&node| counts.same_domain(node, view.state.id)).count() as i64;
            total -= gone.iter().filter(|&&node| counts.domain_of(node).is_some()).count() as i64;
        }
        let has_nominee =
            |counts: &ByDomain| self.nominees.iter().any(|&node| counts.same_domain(node, view.state.id));
        let beside_nominees = self.nominees.is_empty() || self.counts.iter().all(has_nominee);
        UNMATCHED.unless(beside_partners || (self.may_be_first && total == 0 && beside_nominees))
    }

    fn findings(&self, view: &NodeView) -> Vec<Finding> {
        let unmet =
            self.terms.iter().zip(&self.counts).filter(|(_, counts)| counts.at(view.state.id) < Some(1));
        unmet.map(|(term, _)| Finding::in_domain(Cause::PodAffinity(term.into()), view, term)).collect()
    }
}
