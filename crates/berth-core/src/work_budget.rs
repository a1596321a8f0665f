//! The work that one decision may take, so that no job keeps the scheduler from the others.
//!
//! Work is counted in steps and not in time, so that runs repeat. Device search, CEL and the tries of a gang's domains
//! all draw on it. A step stands for about ten nanoseconds.

use std::cell::Cell;

pub const STEPS_PER_DECISION: usize = 20_000_000;

/// The steps that are left. Outside a decision there is no budget, and only the limits of single searches hold.
#[derive(Default)]
pub struct WorkBudget(Cell<Option<usize>>);

/// A decision has used up its budget, or a single search its own limit.
#[derive(Clone, Copy)]
pub struct OutOfSteps;

impl WorkBudget {
    pub fn open(&self, steps: usize) {
        self.0.set(Some(steps));
    }

    /// Ends the decision. Fails if it has used up its budget.
    pub fn close(&self) -> Result<(), OutOfSteps> {
        let result = self.spend(0);
        self.0.set(None);
        result
    }

    /// Fails once the budget is used up, and from then on.
    pub fn spend(&self, steps: usize) -> Result<(), OutOfSteps> {
        self.0.set(self.0.get().map(|left| left.saturating_sub(steps)));
        if self.is_spent() { Err(OutOfSteps) } else { Ok(()) }
    }

    pub fn is_spent(&self) -> bool {
        self.0.get() == Some(0)
    }
}
