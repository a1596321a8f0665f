//! A gang that must stay within one zone or rack goes wherever its first member does. If the rest do
//! not fit there, the other domains get their turn.

use super::{SchedulingCycle, cycle::Strategy};
use crate::model::Label;

const MAX_DOMAINS: usize = 64;

impl<'a> SchedulingCycle<'a> {
    /// If no domain will do, the seats are left as in the one that was preferred.
    pub(super) fn assign_together(&mut self, strategies: &[Strategy<'a>], wanted: usize) {
        self.assign_all(strategies, wanted);
        while !self.is_complete()
            && self.ruled_out.len() < MAX_DOMAINS
            && let Some(domain) = self.chosen_domain().filter(|domain| !self.ruled_out.contains(domain))
        {
            self.ruled_out.push(domain);
            self.start_again(strategies, wanted);
        }
        if !self.is_complete() && !self.ruled_out.is_empty() {
            self.ruled_out.clear();
            self.start_again(strategies, wanted);
        }
    }

    fn start_again(&mut self, strategies: &[Strategy<'a>], wanted: usize) {
        self.rollback();
        self.assign_all(strategies, wanted);
    }

    /// The first seat's domain, under the topology key by which the members attract each other.
    fn chosen_domain(&self) -> Option<Label> {
        let first = self.plan.assignments.first()?;
        let mut terms = self.job.ids().flat_map(|id| &self.snapshot.pod(id).pod.relations.affinity);
        let term = terms.find(|term| self.snapshot.selects(&term.pods, &self.snapshot.pod(first.pod).pod))?;
        let value = self.snapshot.node(first.node).node.labels.get(&term.topology_key)?;
        Some((term.topology_key.clone(), value.clone()))
    }
}
