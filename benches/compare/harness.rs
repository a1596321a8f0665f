//! The parts of the end-to-end tests' harness that the comparisons run on.

#![allow(dead_code, unused_imports, unused_macros, reason = "the tests use the rest")]

#[path = "../../tests/e2e/harness/api.rs"]
mod api;
#[path = "../../tests/e2e/harness/control_plane.rs"]
mod control_plane;
#[path = "../../tests/e2e/harness/objects.rs"]
mod objects;
#[path = "../../tests/e2e/harness/process.rs"]
mod process;
#[path = "../../tests/e2e/harness/programs.rs"]
mod programs;
#[path = "../../tests/e2e/harness/runner.rs"]
mod runner;
#[path = "../../tests/e2e/harness/wait.rs"]
mod wait;

use std::{
    panic::{UnwindSafe, catch_unwind},
    process::ExitCode,
};

pub use api::{Api, RUNTIME, save};
pub use control_plane::ControlPlane;
pub use objects::{Object, deployment, node, pod};
pub use process::{Process, free_port};
pub use programs::{Missing, program};
pub use wait::{PATIENCE, eventually};

/// Runs a comparison that returns its faults: 1 if there are any, and 2 if it could not be made.
pub fn exit_status(compare: impl FnOnce() -> Vec<String> + UnwindSafe) -> ExitCode {
    match catch_unwind(compare) {
        Ok(faults) => {
            faults.iter().for_each(|fault| eprintln!("error: {fault}"));
            ExitCode::from(u8::from(!faults.is_empty()))
        }
        Err(cause) => {
            if let Some(Missing(program)) = cause.downcast_ref() {
                eprintln!("error: {program} is not installed; docs/performance.md says what is needed");
            }
            ExitCode::from(2)
        }
    }
}
