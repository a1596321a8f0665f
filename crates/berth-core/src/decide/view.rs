//! Shows the cluster in the middle of a trial, for `explain`.

use super::Trial;
use crate::{filter::Fit, placer::Placer, preempt::Rules, snapshot::PodId};

/// The cluster as one member finds it, with the members before it in their seats.
pub struct View<'a> {
    pub fit: Fit<'a>,
    pub placer: &'a mut Placer,
    pub rules: Rules<'a>,
    /// How many members fit in the room that is free.
    pub fitting: usize,
}

impl Trial<'_> {
    /// The view of this member. If it has a seat and the unit falls short, that of the first without one.
    pub fn view<T>(mut self, mut id: PodId, look: impl FnOnce(View) -> T) -> T {
        self.seat_in_free_room();
        let fitting = self.seats.len();
        match self.seats.iter().position(|seat| seat.pod == id) {
            Some(turn) if self.is_complete() => {
                self.seats.split_off(turn).iter().for_each(|seat| self.vacate(seat));
            }
            Some(_) => id = self.first_unseated().unwrap_or(id),
            None => {}
        }
        let fit = Fit::lenient(&self.snapshot.pod(id).pod, self.snapshot).outside(&self.ruled_out);
        let seen = look(View { fit, placer: self.placer, rules: self.rules, fitting });
        self.take_back();
        seen
    }
}
