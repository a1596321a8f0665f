//! The cycle's decisions, with no server. `crates/berth-e2e/tests/e2e/cycle` has it on a real one.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "a panic is how a test fails")]

mod cloud;
mod machine;
mod plans;
mod properties;
mod records;
