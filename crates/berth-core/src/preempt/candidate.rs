//! A pod whose room a plan could use, and the price of a set of them.

use std::time::Duration;

use super::{
    budgets::Allowances,
    cost::{self, Cost, Work},
};
use crate::snapshot::PodId;

#[derive(Clone, Debug)]
pub struct Candidate {
    pub pod: PodId,
    pub priority: i32,
    pub work: Work,
    /// Until its room is free.
    pub wait: Duration,
    pub daemon: bool,
    /// The budgets that it draws on.
    pub budgets: Vec<usize>,
}

pub struct Pricing<'a> {
    pub allowances: Allowances<'a>,
    pub preemptor_size: f64,
}

impl Pricing<'_> {
    /// The cost once `next` joins those `taken`, which cost `so_far`.
    pub fn with(&self, so_far: &Cost, taken: &[&Candidate], next: &Candidate) -> Cost {
        let mut cost = so_far.clone();
        cost.violations += usize::from(self.violates(taken, next));
        cost.daemons += usize::from(next.daemon);
        cost.add_work(next.priority, next.work);
        cost.add_wait(cost::work(self.preemptor_size, next.wait));
        cost
    }

    pub fn total(&self, taken: &[&Candidate]) -> Cost {
        (0..taken.len()).fold(Cost::default(), |cost, index| self.with(&cost, &taken[..index], taken[index]))
    }

    /// Whether those `taken` leave one of the budgets of `next` with nothing to allow.
    pub fn violates(&self, taken: &[&Candidate], next: &Candidate) -> bool {
        next.budgets.iter().any(|budget| {
            let spent = taken.iter().filter(|other| other.budgets.contains(budget)).count();
            spent as i64 >= self.allowances.allowed(*budget)
        })
    }
}
