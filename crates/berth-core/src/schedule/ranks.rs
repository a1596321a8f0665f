//! Hands a plan's nodes to a gang's members in the order of their ranks. Neighbouring ranks exchange the most data,
//! so they should share a node, a rack and a block.

use rustc_hash::FxHashMap;

use super::{Assignment, SchedulingCycle, groups::ROOT};
use crate::snapshot::{NodeId, Place, PodId};

impl SchedulingCycle<'_> {
    /// `waits` if the plan counts on pods that are yet to leave.
    pub(super) fn order_ranks(&mut self, waits: bool) {
        let Some(tree) = self.job.groups.as_ref().filter(|tree| tree.has_levels()) else { return };
        // A task keeps the node that it is nominated to, and the one that its volumes and devices were chosen for.
        let is_free = |assignment: &Assignment| assignment.steps.is_empty();
        if self.job.tasks.iter().any(|task| task.before.nominated_to().is_some())
            || !self.plan.assignments.iter().all(is_free)
        {
            return;
        }
        let (snapshot, before) = (&*self.snapshot, self.plan.assignments.clone());
        let preferred = tree.groups.iter().filter_map(|group| group.preferred.clone()).take(1);
        let levels: Vec<_> = snapshot.levels().into_iter().chain(preferred).collect();
        let path = |id: NodeId| {
            let node = &snapshot.node(id).node;
            (levels.iter().map(|level| node.labels.get(&level.label)).collect::<Vec<_>>(), &node.name)
        };
        let mut ranked = tree.groups[ROOT].pods.clone();
        ranked.retain(|&id| {
            self.confinement.position(id).is_some() && snapshot.pod(id).place != Place::Nowhere
        });
        // Members may change places across roles, but not across domains.
        let group_of = |id: PodId| {
            tree.groups_of(id)
                .find(|&it| tree.groups[it].required.is_some() || tree.groups[it].preferred.is_some())
        };
        ranked.sort_by_key(|&id| group_of(id));
        let are_alike = |&a: &PodId, &b: &PodId| {
            let [one, other] = [a, b].map(|id| &snapshot.pod(id).pod);
            group_of(a) == group_of(b)
                && one.shape.requests == other.shape.requests
                && one.priority() == other.priority()
                && one.shape.never_preempts == other.shape.never_preempts
        };
        let mut after = before.clone();
        let slots: FxHashMap<_, _> = before.iter().enumerate().map(|(slot, it)| (it.pod, slot)).collect();
        for alike in ranked.chunk_by(are_alike) {
            let mut own: Vec<_> = alike.iter().map(|id| slots[id]).collect();
            own.sort_by_cached_key(|&slot| path(before[slot].node));
            own.into_iter().zip(alike).for_each(|(slot, &id)| after[slot].pod = id);
        }
        if after.iter().zip(&before).any(|(one, other)| one.pod != other.pod)
            && !self.replace_plan(after, waits)
        {
            self.replace_plan(before, waits);
        }
    }

    /// Returns whether every task fits its new node.
    fn replace_plan(&mut self, assignments: Vec<Assignment>, waits: bool) -> bool {
        let max_wait = self.max_wait;
        self.rollback();
        assignments.into_iter().for_each(|assignment| self.assume(assignment));
        self.max_wait = max_wait;
        self.all_fit(waits)
    }
}
