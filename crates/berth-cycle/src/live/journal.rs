//! How a cycle reports its progress.

use crate::wait::Wait;

pub trait Journal {
    /// Reports something that the cycle has done or seen.
    fn log(&self, line: &str);
    fn waiting_for(&mut self, all: &[Wait]);
    fn progress(&mut self, renewed: usize, size: usize);
}
