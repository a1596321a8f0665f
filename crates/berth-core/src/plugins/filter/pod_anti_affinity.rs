//! Required anti-affinity, both ways: the pod's terms about others, and their terms about it.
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
    rivals: ByDomain,
    obstacles: Obstacles,
}

pub fn prepare<'a>(pod: &'a Pod, snapshot: &'a Snapshot) -> Prepared<'a> {
    let nominees = || Rank::of(&pod.shape).nominees(snapshot);
    let mut rules = Vec::new();
    for term in &pod.relations.anti_affinity {
        let mut rivals = ByDomain::counting(snapshot, &term.topology_key, &Query::any_matching(&term.pods));
        nominees()
            .filter(|(other, _)| snapshot.selects(&term.pods, other))
            .for_each(|(_, node)| rivals.add(node, 1));
        rules.push(Rule { term, own: true, rivals, obstacles: Obstacles::default() });
    }
    for ((_, term), carriers) in
        snapshot.terms_about(pod).filter(|((effect, _), _)| *effect == TermEffect::Forbids)
    {
        let rivals = rivals_under(&mut rules, term, snapshot);
        carriers.iter().for_each(|(node, count)| rivals.add(node, count));
    }
    for (other, node) in nominees() {
        for term in other.relations.anti_affinity.iter().filter(|term| snapshot.selects(&term.pods, pod)) {
            rivals_under(&mut rules, term, snapshot).add(node, 1);
        }
    }
    rules.retain(|rule| rule.rivals.total() > 0);
    Ok((!rules.is_empty()).then(|| Box::new(AntiAffinity(rules)) as _))
}

/// The counts of the rule for another pod's term, which is added if it is new.
fn rivals_under<'r, 'a>(
    rules: &'r mut Vec<Rule<'a>>,
    term: &'a PodTerm,
    snapshot: &Snapshot,
) -> &'r mut ByDomain {
    let index = rules.iter().position(|rule| !rule.own && rule.term == term).unwrap_or_else(|| {
        rules.push(Rule {
            term,
            own: false,
            rivals: ByDomain::new(snapshot, &term.topology_key),
            obstacles: Obstacles::default(),
        });
        rules.len() - 1
    });
    &mut rules[index].rivals
}

impl Rule<'_> {
    /// How many times a pod is counted among the rivals.
    fn weight(&self, other: &Pod, snapshot: &Snapshot) -> i64 {
        match self.own {
            true => snapshot.selects(&self.term.pods, other).into(),
            false => other.relations.anti_affinity.iter().filter(|term| *term == self.term).count() as i64,
        }
    }

    /// The rivals that are residents, anywhere.
    fn residents(&self, snapshot: &Snapshot) -> Vec<PodId> {
        let crowded = snapshot.nodes().filter(|state| self.rivals.at(state.id) > Some(0));
        let residents = crowded.flat_map(|state| &state.residents).copied();
        residents.filter(|&id| self.weight(&snapshot.pod(id).pod, snapshot) > 0).collect()
    }

    /// In the site's domain, less those that count as gone.
    fn rivals_left(&self, view: &NodeView) -> i64 {
        let near = |node| self.rivals.same_domain(node, view.state.id);
        let gone = view.gone().filter(|gone| gone.place.node().is_some_and(near));
        self.rivals.at(view.state.id).unwrap_or(0)
            - gone.map(|gone| self.weight(&gone.pod, view.snapshot)).sum::<i64>()
    }
}

impl Filter for AntiAffinity<'_> {
    fn check(&self, view: &NodeView) -> FilterResult {
        match self.0.iter().find(|rule| rule.rivals_left(view) > 0) {
            None => Ok(()),
            Some(Rule { own: true, .. }) => Err(AVOIDS),
            Some(Rule { own: false, .. }) => Err(IS_AVOIDED),
        }
    }

    fn obstacles(&self, view: &NodeView) -> Vec<PodId> {
        let near =
            |rule: &Rule| rule.obstacles.near(view, &rule.rivals, || rule.residents(view.snapshot)).to_vec();
        self.0.iter().filter(|rule| rule.rivals_left(view) > 0).flat_map(near).collect()
    }

    fn findings(&self, view: &NodeView) -> Vec<Finding> {
        let snapshot = view.snapshot;
        let finding = |rule: &Rule| {
            let cause = if rule.own { Cause::PodAntiAffinity } else { Cause::OthersAntiAffinity };
            let residents = rule.obstacles.near(view, &rule.rivals, || rule.residents(snapshot));
            let nominees = view.rank.nominees(snapshot).filter(|&(other, node)| {
                rule.rivals.same_domain(node, view.state.id) && rule.weight(other, snapshot) > 0
            });
            let nominees = nominees.filter_map(|(other, _)| snapshot.pod_id(&other.key));
            Finding {
                amount: Some(rule.rivals_left(view).into()),
                pods: residents.iter().copied().chain(nominees).collect(),
                ..Finding::in_domain(cause(rule.term.into()), view, rule.term).resolvable()
            }
        };
        self.0.iter().filter(|rule| rule.rivals_left(view) > 0).map(finding).collect()
    }
}
