//! Progress on standard error: a bar on a terminal, and plain lines otherwise.

use berth_cycle::{live::Journal, wait::Wait};
use jiff::Timestamp;

use crate::output::terminal::Progress;

pub struct Lines {
    bar: Progress,
    /// How many nodes have been cycled, and the pool's size.
    counts: (usize, usize),
    waits: Vec<Wait>,
}

impl Lines {
    pub fn new() -> Self {
        Self { bar: Progress::bar(), counts: (0, 0), waits: Vec::new() }
    }
}

impl Journal for Lines {
    fn log(&self, line: &str) {
        self.bar.line(&format!("{:.0} {line}", Timestamp::now()));
    }

    fn waiting_for(&mut self, all: &[Wait]) {
        for wait in all {
            if !self.bar.is_shown() && !self.waits.contains(wait) {
                self.log(&format!("waiting for {wait}"));
            }
        }
        self.waits = all.to_vec();
        self.progress(self.counts.0, self.counts.1);
    }

    fn progress(&mut self, renewed: usize, size: usize) {
        if !self.bar.is_shown() && self.counts != (renewed, size) {
            self.log(&format!("{renewed} of {size} done"));
        }
        self.counts = (renewed, size);
        let doing = self.waits.first().map(|wait| format!("waiting for {wait}"));
        self.bar.set(renewed, size, &doing.unwrap_or_default());
    }
}
