//! The parts of the end-to-end tests' harness that the comparison runs on.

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

pub use api::{Api, RUNTIME, save};
pub use control_plane::ControlPlane;
pub use objects::{Object, node, pod};
pub use process::{Process, free_port};
pub use programs::{Missing, program};
pub use wait::{PATIENCE, eventually};
