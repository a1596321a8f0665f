//! The manifests that are named on a command line.

use std::path::PathBuf;

use berth_sim::manifest::{Input, Keep, Reader};

use crate::terminal::Progress;

pub fn read(paths: &[PathBuf], keep: Keep) -> Input {
    let progress = Progress::new("reading objects");
    Reader::new(keep).with_progress(|| progress.add(1)).read(paths)
}
