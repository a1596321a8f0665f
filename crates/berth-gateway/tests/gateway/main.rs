//! The gateway's decisions, with no server. `crates/berth-e2e/tests/e2e/gateway` has it on a real one.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "a panic is how a test fails")]

mod hosts;
mod peers;
mod rbac;
mod scale_down;
mod scaling;
mod settings;
mod throttling;
