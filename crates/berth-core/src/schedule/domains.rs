//! A gang whose members require affinity to each other runs within one domain, such as a rack. Its first member
//! would choose that domain for all, so the whole gang is tried in each, and the cheapest plan wins.

use std::{cmp::Reverse, mem::take, rc::Rc};

use rustc_hash::{FxHashMap, FxHashSet};

use super::{SchedulingCycle, cycle::filters, preempt::Cost};
use crate::{
    model::{Amount, PodTerm},
    snapshot::{ByDomain, Domain, PodId},
};

/// The domain that is being tried, if any, and the tasks that have to be in it.
#[derive(Default)]
pub struct Confinement(Option<(Domain, Rc<FxHashSet<PodId>>)>);

impl Confinement {
    pub fn domain_of(&self, task: PodId) -> Option<&Domain> {
        self.0.as_ref().filter(|(_, tasks)| tasks.contains(&task)).map(|(domain, _)| domain)
    }

    /// What it costs of the budget of work to look for one task's node. A gang's first try, with no domain, is free.
    pub fn steps_per_task(&self) -> usize {
        self.0.as_ref().map_or(0, |(domain, _)| 200 + 4 * domain.node_ids.len())
    }
}

impl SchedulingCycle<'_> {
    /// Leaves the plan of the cheapest `attempt` that succeeds. If none does, it leaves that of the attempt
    /// with no domain, and returns false.
    pub(super) fn in_cheapest_domain(&mut self, attempt: impl Fn(&mut Self) -> bool) -> bool {
        let succeeded = attempt(self);
        let is_free = |cost: &Cost| *cost == Cost::default();
        if self.plan.assignments.is_empty()
            || (succeeded && (!self.plan.is_new() || is_free(&self.plan.cost())))
        {
            return succeeded;
        }
        let Some(term) = self.narrowest_term() else { return succeeded };
        let mut least = succeeded.then(|| self.plan.cost());
        let (mut best, mut no_plan) = ((self.rollback(), Confinement::default()), take(&mut self.no_plan));
        let tasks = Rc::new(self.bound_by(&term));
        for domain in self.domains_by_score(&term, &tasks) {
            if !self.could_hold(&domain, &tasks) {
                continue;
            }
            if self.snapshot.work_budget.is_spent() {
                break;
            }
            self.confinement = Confinement(Some((domain, tasks.clone())));
            let cost = attempt(self).then(|| self.plan.cost());
            let tried = (self.rollback(), take(&mut self.confinement));
            no_plan.merge(take(&mut self.no_plan));
            if cost.is_some() && (least.is_none() || cost < least) {
                (least, best) = (cost, tried);
            }
            if least.as_ref().is_some_and(is_free) {
                break;
            }
        }
        (self.confinement, self.no_plan) = (best.1, no_plan);
        for assignment in best.0.assignments {
            self.assume(assignment);
        }
        least.is_some()
    }

    /// Whether the domain's nodes would have room for enough of the `tasks` if they were empty.
    fn could_hold(&self, domain: &Domain, tasks: &FxHashSet<PodId>) -> bool {
        let needed = self.job.needed.saturating_sub(self.job.tasks.len() - tasks.len());
        let requests = || tasks.iter().map(|&id| &self.snapshot.pod(id).pod.shape.requests);
        // No task asks for less than this of each resource.
        let least: Vec<_> = (requests().take(1).flat_map(|first| first.iter()))
            .filter_map(|(name, _)| {
                Some((name, requests().map(|it| it.get(name)).min().filter(|&it| it > 0)?))
            })
            .collect();
        let places = domain.node_ids.iter().map(|&id| {
            let allocatable = &self.snapshot.node(id).node.allocatable;
            least.iter().map(|&(name, request)| allocatable.get(name) / request).min().unwrap_or(Amount::MAX)
        });
        places.fold(0, Amount::saturating_add) >= needed as Amount
    }

    /// Of the affinity terms by which the tasks select each other, the one whose key has the most domains.
    fn narrowest_term(&self) -> Option<PodTerm> {
        if self.job.tasks.len() < 2 {
            return None;
        }
        let pods = || self.job.ids().map(|id| &self.snapshot.pod(id).pod);
        let mut seen = FxHashSet::default();
        let terms = pods().flat_map(|pod| &pod.relations.affinity).filter(|&term| seen.insert(term));
        let mutual = terms.filter(|term| pods().any(|pod| self.snapshot.selects(&term.pods, pod)));
        mutual
            .min_by_key(|term| Reverse(ByDomain::new(&self.snapshot, &term.topology_key).domain_count()))
            .cloned()
    }

    /// The tasks that have the term. If it selects none of them, also the first task that it does select.
    fn bound_by(&self, term: &PodTerm) -> FxHashSet<PodId> {
        let pod = |id| &self.snapshot.pod(id).pod;
        let is_selected = |&id: &PodId| self.snapshot.selects(&term.pods, pod(id));
        let mut tasks: FxHashSet<_> =
            self.job.ids().filter(|&id| pod(id).relations.affinity.contains(term)).collect();
        if !tasks.iter().any(is_selected) {
            tasks.extend(self.job.ids().find(is_selected));
        }
        tasks
    }

    /// The domain with the best free node for the first of the `tasks` comes first, and so wins a tie.
    fn domains_by_score(&mut self, term: &PodTerm, tasks: &FxHashSet<PodId>) -> Vec<Domain> {
        let first = self.job.ids().find(|id| tasks.contains(id));
        let filters = first.and_then(|id| filters(&self.snapshot, id, &self.confinement));
        let (nodes, totals) = filters.map(|filters| self.placer.totals(&filters)).unwrap_or_default();
        let scores: FxHashMap<_, _> = nodes.into_iter().zip(totals).collect();
        let mut domains = Domain::all(&self.snapshot, &term.topology_key);
        domains.sort_by_cached_key(|domain| {
            Reverse(domain.node_ids.iter().filter_map(|id| scores.get(id)).max())
        });
        domains
    }
}
