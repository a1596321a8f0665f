//! Progress on standard error: a bar on a terminal, and plain lines otherwise.

use berth_cycle::{
    live::{Event, Journal},
    wait::Wait,
};
use jiff::Timestamp;

use crate::output::terminal::Progress;

pub struct Lines {
    bar: Progress,
    /// How many nodes have been cycled, and the pool's size.
    counts: (usize, usize),
    waiting_for: Vec<Wait>,
}

impl Lines {
    pub fn new() -> Self {
        Self { bar: Progress::bar(), counts: (0, 0), waiting_for: Vec::new() }
    }

    fn line(&self, text: &str) {
        self.bar.line(&format!("{:.0} {text}", Timestamp::now()));
    }
}

impl Journal for Lines {
    fn note(&mut self, event: Event) {
        match event {
            Event::Step(text) => self.line(&text),
            Event::Warning(text) => self.line(&format!("warning: {text}")),
            Event::Waiting(all) => {
                if !self.bar.is_shown() {
                    let fresh = all.iter().filter(|what| !self.waiting_for.contains(what));
                    fresh.for_each(|what| self.line(&format!("waiting for {what}")));
                }
                self.waiting_for = all.to_vec();
            }
            Event::Progress { renewed, size } => {
                if std::mem::replace(&mut self.counts, (renewed, size)) != (renewed, size)
                    && !self.bar.is_shown()
                {
                    self.line(&format!("{renewed} of {size} done"));
                }
            }
        }
        let doing = self.waiting_for.first().map(|what| format!("waiting for {what}"));
        self.bar.set(self.counts.0, self.counts.1, &doing.unwrap_or_default());
    }
}
