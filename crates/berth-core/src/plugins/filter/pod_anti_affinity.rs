//! Required anti-affinity, both ways: the pod's terms about others, and their terms about it.
//! Ports `interpodaffinity/filtering.go`.
//!
//! A nominee counts across its whole domain. Otherwise the pods that it displaces could return to
//! another node of the domain, and be evicted again.

use super::{
    Cause, ClusterEvent, Filter, FilterResult, Finding, NodeView, Prepared, Refusal, obstacles::Obstacles,
};
use crate::{
    model::{Pod, PodTerm},
    policy::Rank,
    snapshot::{ByDomain, PodId, Query, Snapshot, TermEffect},
};

const REQUEUE_ON: ClusterEvent = ClusterEvent::DEPARTURE.union(ClusterEvent::TOPOLOGY);
const AVOIDS: Refusal = Refusal::resolvable("node(s) didn't match pod anti-affinity rules", REQUEUE_ON);
const IS_AVOIDED: Refusal =
    Refusal::resolvable("node(s) didn't satisfy existing pods anti-affinity rules", REQUEUE_ON);

struct AntiAffinity<'a>(Vec<Rule<'a>>);

struct Rule<'a> {
    term: &'a PodTerm,
    /// Whether the term is the pod's own, or is carried by others.
    own: bool,
    /// The pods that the term selects if it is the pod's own, and otherwise those that carry it.
    conflicts: ByDomain,
    obstacles: Obstacles,
}

pub fn prepare<'a>(pod: &'a Pod, snapshot: &'a Snapshot) -> Prepared<'a> {
    let nominees = || Rank::of(&pod.shape).nominees(snapshot);
    let mut rules = Vec::new();
    for term in &pod.relations.anti_affinity {
        let mut conflicts =
            ByDomain::counting(snapshot, &term.topology_key, &Query::any_matching(&term.pods));
        for (_, node) in nominees().filter(|(other, _)| snapshot.selects(&term.pods, other)) {
            conflicts.add(node, 1);
        }
        rules.push(Rule { term, own: true, conflicts, obstacles: Obstacles::default() });
    }
    for ((_, term), carriers) in
        snapshot.terms_about(pod).filter(|((effect, _), _)| *effect == TermEffect::Forbids)
    {
        let conflicts = conflicts_under(&mut rules, term, snapshot);
        for (node, count) in carriers.iter() {
            conflicts.add(node, count);
        }
    }
    for (other, node) in nominees() {
        for term in other.relations.anti_affinity.iter().filter(|term| snapshot.selects(&term.pods, pod)) {
            conflicts_under(&mut rules, term, snapshot).add(node, 1);
        }
    }
    rules.retain(|rule| rule.conflicts.total() > 0);
    Ok((!rules.is_empty()).then(|| Box::new(AntiAffinity(rules)) as _))
}

/// The counts of the rule for another pod's term, which is added if it is new.
fn conflicts_under<'r, 'a>(
    rules: &'r mut Vec<Rule<'a>>,
    term: &'a PodTerm,
    snapshot: &Snapshot,
) -> &'r mut ByDomain {
    let index = rules.iter().position(|rule| !rule.own && rule.term == term).unwrap_or_else(|| {
        let conflicts = ByDomain::new(snapshot, &term.topology_key);
        rules.push(Rule { term, own: false, conflicts, obstacles: Obstacles::default() });
        rules.len() - 1
    });
    &mut rules[index].conflicts
}

impl Rule<'_> {
    /// How many times a pod is counted in `conflicts`.
    fn weight(&self, other: &Pod, snapshot: &Snapshot) -> i64 {
        match self.own {
            true => snapshot.selects(&self.term.pods, other).into(),
            false => other.relations.anti_affinity.iter().filter(|term| *term == self.term).count() as i64,
        }
    }

    /// The conflicting residents in the node's domain.
    fn residents(&self, view: &NodeView) -> &[PodId] {
        let snapshot = view.snapshot;
        self.obstacles.near(view, &self.conflicts, || {
            let crowded = snapshot.nodes().filter(|state| self.conflicts.at(state.id) > Some(0));
            let residents = crowded.flat_map(|state| &state.residents).copied();
            residents.filter(|&id| self.weight(&snapshot.pod(id).pod, snapshot) > 0).collect()
        })
    }

    /// How many pods conflict in the node's domain, apart from those in `view.gone`.
    fn conflicts_left(&self, view: &NodeView) -> i64 {
        let near = |node| self.conflicts.same_domain(node, view.state.id);
        let gone = view.gone().filter(|gone| gone.place.node().is_some_and(near));
        self.conflicts.at(view.state.id).unwrap_or(0)
            - gone.map(|gone| self.weight(&gone.pod, view.snapshot)).sum::<i64>()
    }
}

impl Filter for AntiAffinity<'_> {
    fn check(&self, view: &NodeView) -> FilterResult {
        match self.0.iter().find(|rule| rule.conflicts_left(view) > 0) {
            None => Ok(()),
            Some(Rule { own: true, .. }) => Err(AVOIDS),
            Some(Rule { own: false, .. }) => Err(IS_AVOIDED),
        }
    }

    fn obstacles(&self, view: &NodeView) -> Vec<PodId> {
        let broken = self.0.iter().filter(|rule| rule.conflicts_left(view) > 0);
        broken.flat_map(|rule| rule.residents(view)).copied().collect()
    }

    fn findings(&self, view: &NodeView) -> Vec<Finding> {
        let snapshot = view.snapshot;
        let finding = |rule: &Rule| {
            let cause = if rule.own { Cause::PodAntiAffinity } else { Cause::OthersAntiAffinity };
            let nominees = view.rank.nominees(snapshot).filter(|&(other, node)| {
                rule.conflicts.same_domain(node, view.state.id) && rule.weight(other, snapshot) > 0
            });
            let nominees = nominees.filter_map(|(other, _)| snapshot.pod_id(&other.key));
            Finding {
                amount: Some(rule.conflicts_left(view).into()),
                pods: rule.residents(view).iter().copied().chain(nominees).collect(),
                ..Finding::in_domain(cause(rule.term.into()), view, rule.term).resolvable()
            }
        };
        self.0.iter().filter(|rule| rule.conflicts_left(view) > 0).map(finding).collect()
    }
}
