//! Reserves room for a job that has waited long, so that smaller pods cannot take each piece as it comes free.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Assignment, Plan, SchedulingCycle, Task, assign::Goal, cycle::filters, preempt::Tier};
use crate::{
    plugins::filter::PreparedFilters,
    snapshot::{NodeId, NodeState, Place, PodId},
};

/// The share of the pool's nodes that may be reserved. The first job to ask gets as many as it needs.
const ONE_NODE_IN: usize = 10;

impl SchedulingCycle<'_> {
    /// Assigns the job's minimum to the nodes that are nearest to having room. The plan is empty if the job could
    /// not fit even on emptied nodes, or if too many nodes are reserved already.
    pub fn reserve(mut self) -> Plan {
        let others = self.snapshot.nominees().map(|id| self.snapshot.pod(id));
        let others = others.filter(|state| !self.job.rank.outranks(&state.pod));
        let mut nodes: FxHashSet<_> = others.filter_map(|state| state.place.reserved_on()).collect();
        let pool = self.snapshot.nodes().filter(|state| !state.node.outside_pool).count();
        let limit = if nodes.is_empty() { usize::MAX } else { pool / ONE_NODE_IN };
        let found = nodes.len() < limit && self.assign_minimum(Goal::Reservation);
        nodes.extend(self.plan.assignments.iter().map(|assignment| assignment.node));
        if found && nodes.len() <= limit { self.plan } else { Plan::default() }
    }

    pub(super) fn nearest_to_fitting(&mut self, task: &Task) -> Option<Assignment> {
        let filters = filters(&self.snapshot, task.id, &self.confinement)?;
        if self.policy.of_task(filters.pod).is_filler() {
            return None;
        }
        let leaving = self.leaving_by_node();
        let mut nearest = None;
        for state in filters.node_ids().iter().map(|&id| self.snapshot.node(id)) {
            let gone = leaving.get(&state.id).map_or(&[][..], Vec::as_slice);
            let Some(shortfall) = shortfall(&filters, state, gone) else { continue };
            // A tie goes to the node that it has already.
            let distance = (shortfall, task.before.node() != Some(state.id));
            if nearest.is_none_or(|(least, _)| distance < least) && self.may_reserve(&filters, state) {
                nearest = Some((distance, state.id));
            }
        }
        let ((shortfall, _), node) = nearest?;
        let mut assignment = Assignment::new(task.id, node);
        assignment.wait.add_work(Tier::of_leaving(filters.pod, &self.policy), shortfall as u64);
        Some(assignment)
    }

    /// The pods that count as gone already.
    fn leaving_by_node(&self) -> FxHashMap<NodeId, Vec<PodId>> {
        let mut leaving = FxHashMap::<NodeId, Vec<PodId>>::default();
        for (id, state) in self.snapshot.leaving() {
            if let Some(node) = state.place.resident_on()
                && self.may_end(id)
                && self.policy.leaves_in(state).is_some()
            {
                leaving.entry(node).or_default().push(id);
            }
        }
        leaving
    }

    fn may_reserve(&self, filters: &PreparedFilters, state: &NodeState) -> bool {
        // Reserving a nominee's node would waste the evictions that were made for it.
        let yields = |&id: &PodId| {
            let nominee = self.snapshot.pod(id);
            matches!(nominee.place, Place::Reserved(_))
                && self.policy.of_task(filters.pod).rank.outranks(&nominee.pod)
        };
        let ending = || state.residents.iter().copied().filter(|&id| self.may_end(id)).collect::<Vec<_>>();
        state.nominees.iter().all(yields)
            && filters.pod.shape.requests.fit_within(&state.allocatable)
            && filters.could_be_cleared(&filters.view(state), &ending()).is_ok()
    }

    /// Whether waiting could free a pod's room: it does not belong to its node, or to the job's own gang.
    fn may_end(&self, id: PodId) -> bool {
        let pod = &self.snapshot.pod(id).pod;
        !pod.belongs_to_its_node() && (self.job.gang.is_none() || pod.gang_key() != self.job.gang)
    }
}

/// The largest share, in millionths, of any request that a node lacks.
fn shortfall(filters: &PreparedFilters, state: &NodeState, gone: &[PodId]) -> Option<i128> {
    let view = filters.view(state).without(gone);
    let lacking =
        |(resource, request): (&str, i128)| (request - view.free(resource)).max(0) * 1_000_000 / request;
    filters.pod.shape.requests.iter().map(lacking).max()
}
