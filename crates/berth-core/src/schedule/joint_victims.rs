//! Chooses a gang's victims for all its tasks at once. One at a time, two tasks may each take a small victim where one
//! larger victim would have made room for both, at a lower cost.
//!
//! The planner lists the sets of victims that would cost less, and the cheapest in which the gang can be packed wins.

use std::collections::BTreeSet;

use super::{
    SchedulingCycle,
    packing::{Allocation, MAX_STEPS},
    preempt::VictimSets,
};
use crate::{policy::Rank, snapshot::PodId};

impl SchedulingCycle<'_> {
    /// Replaces the plan, or the lack of one, if there is a better. Returns whether there is a plan now.
    pub(super) fn choose_victims_jointly(&mut self, has_plan: bool) -> bool {
        let is_fresh = self.job.tasks.iter().all(|task| {
            let shape = &self.snapshot.pod(task.id).pod.shape;
            task.before.nominated_to().is_none() && !shape.never_preempts && Rank::of(shape) == self.job.rank
        });
        let has_victims = self.plan.victim_pods().next().is_some();
        if self.job.needed < 2
            || !is_fresh
            || (has_plan && !has_victims)
            || !VictimSets::are_few(&self.snapshot)
        {
            return has_plan;
        }
        let (max_wait, confinement, plan) = (self.max_wait, self.confinement.clone(), self.rollback());
        let preemptor = &self.snapshot.pod(self.job.tasks[0].id).pod;
        let sets = VictimSets::new(
            preemptor,
            has_plan.then_some(&plan),
            self.policy,
            &self.snapshot,
            self.planner_cache,
        );
        if self.take_cheapest_of(&sets) {
            self.reprieve();
            let has_other_victims =
                self.plan.victim_pods().collect::<BTreeSet<_>>() != plan.victim_pods().collect();
            if self.still_holds() && (!has_plan || (has_other_victims && self.plan.cost() < plan.cost())) {
                return true;
            }
        }
        self.rollback();
        (self.max_wait, self.confinement) = (max_wait, confinement);
        plan.assignments.into_iter().for_each(|assignment| self.assume(assignment));
        has_plan
    }

    fn take_cheapest_of(&mut self, sets: &VictimSets) -> bool {
        let mut steps = 2 * MAX_STEPS;
        if sets.cheapest_first.is_empty() || !self.fits_without(&sets.gone(sets.all()), &mut steps) {
            return false;
        }
        // No part of a set that is too small is worth a try, so each such set is grown as far as it stays too small.
        let mut too_small: Vec<u32> = Vec::new();
        for set in &sets.cheapest_first {
            if too_small.iter().any(|known| set.members & !known == 0) {
                continue;
            }
            if self.pack(&sets.gone(set.members), Allocation::Later, &mut steps) {
                let mut plan = self.rollback();
                if let Some(max_wait) = sets.add_to(&mut plan, set, &self.policy, &self.snapshot) {
                    self.max_wait = max_wait;
                    plan.assignments.into_iter().for_each(|assignment| self.assume(assignment));
                    if self.choose_destinations() {
                        return true;
                    }
                    self.rollback();
                }
            } else if steps == 0 {
                break;
            } else {
                let more =
                    (0..u32::BITS).map(|bit| 1 << bit).filter(|bit| sets.all() & !set.members & bit != 0);
                let grow = |known: u32, bit| {
                    if self.fits_without(&sets.gone(known | bit), &mut steps) { known } else { known | bit }
                };
                too_small.push(more.fold(set.members, grow));
            }
        }
        false
    }

    fn fits_without(&mut self, gone: &[PodId], steps: &mut usize) -> bool {
        let fits = self.pack(gone, Allocation::Later, steps);
        self.rollback();
        fits
    }
}
