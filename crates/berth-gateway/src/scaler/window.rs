//! A load's recent seconds, and their averages.

use std::collections::VecDeque;

/// One load for each second, the newest first.
#[derive(Default)]
pub struct Window(VecDeque<f64>);

impl Window {
    /// Adds this many seconds of one load, and keeps the newest `length` seconds.
    pub fn record(&mut self, load: f64, seconds: usize, length: usize) {
        // A series begins with its first load, so that a burst is not averaged with the silence before it.
        if self.0.iter().all(|&earlier| earlier == 0.0) {
            self.0.clear();
        }
        for _ in 0..seconds.min(length) {
            self.0.push_front(load);
        }
        self.0.truncate(length);
    }

    /// A series that is younger than `seconds` is averaged over its age.
    pub fn average(&self, seconds: usize) -> f64 {
        self.0.iter().take(seconds).sum::<f64>() / seconds.min(self.0.len()).max(1) as f64
    }

    pub fn weighted_average(&self, seconds: usize) -> f64 {
        let newest = (1.0 - 0.0001_f64.powf(1.0 / seconds as f64)).max(0.2);
        let weights = std::iter::successors(Some(newest), |weight| Some(weight * (1.0 - newest)));
        self.0.iter().take(seconds).zip(weights).map(|(load, weight)| load * weight).sum()
    }
}
