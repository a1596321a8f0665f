//! The manifests that are named on a command line.

use std::path::PathBuf;

use berth_objects::manifest::{Input, Keep, Reader};

use crate::output::terminal::{self, Progress};

pub fn read(paths: &[PathBuf], keep: Keep) -> Input {
    let progress = Progress::new("reading objects");
    let input = Reader::new(keep).with_progress(|| progress.add(1)).read(paths);
    // The counter is cleared first, so that a warning starts on a line of its own.
    drop(progress);
    input.warnings.iter().for_each(terminal::warn);
    input
}
