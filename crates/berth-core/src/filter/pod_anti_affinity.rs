//! Required anti-affinity, both ways: the pod's terms about others, and their terms about it.
//!
//! A nominee counts across its whole domain. Otherwise the pods that it displaces could return to
//! another node of the domain, and be evicted again.

use super::{Cause, Filter, Finding, Prepared, Refusal, Site, Verdict, Wake, obstacles::Obstacles};
use crate::{
    model::{Pod, PodTerm},
    snapshot::{ByDomain, Force, PodId, Query, Snapshot},
};

const WAKE: Wake = Wake::DEPARTURE.union(Wake::TOPOLOGY);
const AVOIDS: Refusal = Refusal::curable("node(s) didn't match pod anti-affinity rules", WAKE);
const IS_AVOIDED: Refusal =
    Refusal::curable("node(s) didn't satisfy existing pods anti-affinity rules", WAKE);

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
    let nominees = || snapshot.nominees_from(pod.priority());
    let mut rules = Vec::new();
    for term in &pod.relations.anti_affinity {
        let mut rivals = ByDomain::counting(snapshot, &term.topology_key, &Query::any_matching(&term.pods));
        nominees()
            .filter(|(other, _)| snapshot.selects(&term.pods, other))
            .for_each(|(_, node)| rivals.add(node, 1));
        rules.push(Rule { term, own: true, rivals, obstacles: Obstacles::default() });
    }
    for ((_, term), carriers) in snapshot.terms_about(pod).filter(|((force, _), _)| *force == Force::Forbids)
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
    fn rivals_left(&self, site: &Site) -> i64 {
        let near = |node| self.rivals.same_domain(node, site.state.id);
        let gone = site.gone().filter(|gone| gone.place.node().is_some_and(near));
        self.rivals.at(site.state.id).unwrap_or(0)
            - gone.map(|gone| self.weight(&gone.pod, site.snapshot)).sum::<i64>()
    }
}

impl Filter for AntiAffinity<'_> {
    fn check(&self, site: &Site) -> Verdict {
        match self.0.iter().find(|rule| rule.rivals_left(site) > 0) {
            None => Ok(()),
            Some(Rule { own: true, .. }) => Err(AVOIDS),
            Some(Rule { own: false, .. }) => Err(IS_AVOIDED),
        }
    }

    fn obstacles(&self, site: &Site) -> Vec<PodId> {
        let near =
            |rule: &Rule| rule.obstacles.near(site, &rule.rivals, || rule.residents(site.snapshot)).to_vec();
        self.0.iter().filter(|rule| rule.rivals_left(site) > 0).flat_map(near).collect()
    }

    fn findings(&self, site: &Site) -> Vec<Finding> {
        let snapshot = site.snapshot;
        let finding = |rule: &Rule| {
            let cause = if rule.own { Cause::PodAntiAffinity } else { Cause::OthersAntiAffinity };
            let residents = rule.obstacles.near(site, &rule.rivals, || rule.residents(snapshot));
            let nominees = snapshot.nominees_from(site.priority).filter(|&(other, node)| {
                rule.rivals.same_domain(node, site.state.id) && rule.weight(other, snapshot) > 0
            });
            let nominees = nominees.filter_map(|(other, _)| snapshot.pod_id(&other.key));
            Finding {
                amount: Some(rule.rivals_left(site).into()),
                pods: residents.iter().copied().chain(nominees).collect(),
                ..Finding::in_domain(cause(rule.term.into()), site, rule.term).curable()
            }
        };
        self.0.iter().filter(|rule| rule.rivals_left(site) > 0).map(finding).collect()
    }
}
