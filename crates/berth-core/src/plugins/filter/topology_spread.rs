//! `DoNotSchedule` spread constraints: with the pod, a domain may be ahead of the emptiest one by at
//! most `maxSkew`. Ports `podtopologyspread/filtering.go`.

use super::{
    Cause, ClusterEvent, Filter, FilterResult, Finding, NodeView, Prepared, Refusal, obstacles::Obstacles,
};
use crate::{
    model::{Pod, Spread},
    plugins::spread::SpreadCounts,
    policy::Rank,
    snapshot::{ByDomain, PodId, Snapshot},
};

const SKEWED: Refusal = Refusal::resolvable(
    "node(s) didn't match pod topology spread constraints",
    ClusterEvent::ARRIVAL.union(ClusterEvent::DEPARTURE).union(ClusterEvent::TOPOLOGY),
);
const NO_KEY: Refusal = Refusal::unresolvable(
    "node(s) didn't match pod topology spread constraints (missing required label)",
    ClusterEvent::NODE,
);

struct TopologySpread<'a>(Vec<Rule<'a>>);

struct Rule<'a> {
    spread: SpreadCounts<'a>,
    /// `maxSkew`, less one if the pod counts itself.
    slack: i64,
    /// The counts without nominees, and with them if there are any. Both must pass, since a nominee may
    /// never arrive.
    scenarios: Vec<Scenario>,
    obstacles: Obstacles,
}

struct Scenario {
    counts: ByDomain,
    minimum: i64,
}

pub fn prepare<'a>(pod: &'a Pod, snapshot: &'a Snapshot) -> Prepared<'a> {
    let hard: Vec<_> = pod.relations.spread.iter().filter(|spread| spread.hard).collect();
    let rule = |constraint: &&'a Spread| {
        Rule::new(SpreadCounts::new(constraint, &hard, pod, snapshot), pod, snapshot)
    };
    Ok((!hard.is_empty()).then(|| Box::new(TopologySpread(hard.iter().map(rule).collect())) as _))
}

impl<'a> Rule<'a> {
    fn new(spread: SpreadCounts<'a>, pod: &Pod, snapshot: &Snapshot) -> Self {
        let mut nominated = None;
        for (other, node) in Rank::of(&pod.shape).nominees(snapshot) {
            if spread.selects(other) && spread.takes_part(node) {
                nominated.get_or_insert_with(|| spread.counts.clone()).add(node, 1);
            }
        }
        let scenario = |counts: ByDomain| Scenario { minimum: minimum(&counts, &spread), counts };
        let scenarios =
            [Some(spread.counts.clone()), nominated].into_iter().flatten().map(scenario).collect();
        let itself = snapshot.selects(&spread.constraint.term.pods, pod);
        let slack = i64::from(spread.constraint.max_skew) - i64::from(itself);
        Self { spread, slack, scenarios, obstacles: Obstacles::default() }
    }

    fn check(&self, view: &NodeView) -> FilterResult {
        let here = self.spread.counts.domain_of(view.state.id).ok_or(NO_KEY)?;
        let gone =
            view.gone_where(|pod| self.spread.selects(pod)).filter(|&node| self.spread.takes_part(node));
        let gone: Vec<usize> = gone.filter_map(|node| self.spread.counts.domain_of(node)).collect();
        SKEWED.unless(self.scenarios.iter().all(|Scenario { counts, minimum }| {
            let left = |domain: usize| {
                counts.get(domain) - gone.iter().filter(|&&other| other == domain).count() as i64
            };
            let emptiest = gone.iter().map(|&domain| left(domain)).fold(*minimum, i64::min);
            left(here) - emptiest <= self.slack
        }))
    }
}

/// The lowest count among the eligible domains, or zero if there are fewer than `minDomains`.
fn minimum(counts: &ByDomain, spread: &SpreadCounts) -> i64 {
    let (mut least, mut domains) = (i64::MAX, 0);
    for count in counts.where_any(|node| spread.takes_part(node)) {
        if count == 0 {
            return 0;
        }
        (least, domains) = (least.min(count), domains + 1);
    }
    if domains >= spread.constraint.min_domains.max(1) { least } else { 0 }
}

impl Filter for TopologySpread<'_> {
    fn check(&self, view: &NodeView) -> FilterResult {
        self.0.iter().try_for_each(|rule| rule.check(view))
    }

    fn obstacles(&self, view: &NodeView) -> Vec<PodId> {
        let near =
            |rule: &Rule| rule.obstacles.near(view, &rule.spread.counts, || rule.spread.residents()).to_vec();
        self.0.iter().filter(|rule| rule.check(view).is_err()).flat_map(near).collect()
    }

    fn findings(&self, view: &NodeView) -> Vec<Finding> {
        let finding = |rule: &Rule| {
            let Spread { term, max_skew, .. } = rule.spread.constraint;
            let ahead = |Scenario { counts, minimum }: &Scenario| Some(counts.at(view.state.id)? - minimum);
            let Some(ahead) = rule.scenarios.iter().filter_map(ahead).max() else {
                return Finding::of(Cause::NoTopologyKey(term.into()));
            };
            let cause = Cause::TopologySpread { term: term.into(), max_skew: *max_skew };
            let skew = ahead + i64::from(*max_skew) - rule.slack;
            Finding { amount: Some(skew.into()), ..Finding::in_domain(cause, view, term).resolvable() }
        };
        self.0.iter().filter(|rule| rule.check(view).is_err()).map(finding).collect()
    }
}
