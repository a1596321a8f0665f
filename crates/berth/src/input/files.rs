//! The manifests that are named on a command line.

use std::path::PathBuf;

use berth_objects::manifest::{Input, Keep, Reader};

use crate::output::terminal::Progress;

pub fn read(paths: &[PathBuf], keep: Keep) -> Input {
    let progress = Progress::new("reading objects");
    Reader::new(keep).with_progress(|| progress.add(1)).read(paths)
}
