//! How a cycle reports its progress.

use crate::wait::Wait;

pub enum Event<'a> {
    /// Something that the cycle has done or seen.
    Step(String),
    Warning(String),
    Waiting(&'a [Wait]),
    Progress {
        renewed: usize,
        size: usize,
    },
}

pub trait Journal {
    fn note(&mut self, event: Event);
}
