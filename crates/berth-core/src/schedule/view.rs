//! Shows the cluster in the middle of a trial, for `explain`.

use super::SchedulingCycle;
use crate::{
    plugins::filter::PreparedFilters,
    schedule::{place::Placer, preempt::Rules},
    snapshot::PodId,
};

/// The cluster as one member finds it, with the members before it in their seats.
pub struct TaskView<'a> {
    pub filters: PreparedFilters<'a>,
    pub placer: &'a mut Placer,
    pub rules: Rules<'a>,
    /// How many members fit in the room that is free.
    pub fitting: usize,
}

impl SchedulingCycle<'_> {
    /// The view of this member. If it has a seat and the unit falls short, that of the first without one.
    pub fn view<T>(mut self, mut id: PodId, look: impl FnOnce(TaskView) -> T) -> T {
        self.assign_in_free_room();
        let fitting = self.assignments.len();
        match self.assignments.iter().position(|assignment| assignment.pod == id) {
            Some(turn) if self.is_complete() => {
                self.assignments.split_off(turn).iter().for_each(|assignment| self.vacate(assignment));
            }
            Some(_) => id = self.first_unassigned().unwrap_or(id),
            None => {}
        }
        let filters =
            PreparedFilters::lenient(&self.snapshot.pod(id).pod, self.snapshot).outside(&self.ruled_out);
        let seen = look(TaskView { filters, placer: self.placer, rules: self.rules, fitting });
        self.take_back();
        seen
    }
}
