//! Shows the cluster in the middle of a scheduling cycle, for `explain`.

use super::{SchedulingCycle, place::Placer};
use crate::{
    model::Resources,
    plugins::filter::PreparedFilters,
    policy::Policy,
    snapshot::{Place, PodId},
};

/// The cluster as one task finds it, with the tasks before it on their nodes.
pub struct TaskView<'a> {
    pub filters: PreparedFilters<'a>,
    pub placer: &'a mut Placer,
    pub policy: Policy<'a>,
    /// How many tasks fit in the room that is free.
    pub fitting: usize,
    /// The requests of the tasks that the job needs beyond those.
    pub missing: Resources,
}

impl SchedulingCycle<'_> {
    /// If the task has a node and the job falls short, this shows the first task that has none instead.
    pub fn view<T>(mut self, mut id: PodId, look: impl FnOnce(TaskView) -> T) -> T {
        let is_complete = self.assign_in_free_room();
        let fitting = self.plan.assignments.len();
        let mut missing = Resources::default();
        let unassigned =
            self.job.ids().map(|id| self.snapshot.pod(id)).filter(|it| it.place == Place::Nowhere);
        for state in unassigned.take(self.job.needed.saturating_sub(fitting)) {
            missing.add(&state.pod.shape.requests, 1);
        }
        match self.plan.assignments.iter().position(|assignment| assignment.pod == id) {
            Some(turn) if is_complete => {
                self.rollback().assignments.into_iter().take(turn).for_each(|earlier| self.assume(earlier));
            }
            Some(_) => id = self.first_unassigned().unwrap_or(id),
            None => {}
        }
        let filters = PreparedFilters::lenient(&self.snapshot.pod(id).pod, &self.snapshot)
            .within(self.confinement.domain_of(id));
        look(TaskView { filters, placer: self.placer, policy: self.policy, fitting, missing })
    }
}
