//! berth's scheduling engine: a state machine with no I/O, no clock and no randomness.
//!
//! Start with [`Engine`], which states how to drive it, and [`model`], which is what it is fed.
//!
//! Internal to berth: this API may change in any release.

mod cel;
pub mod config;
pub mod engine;
pub mod explain;
#[cfg(test)]
mod fixtures;
pub mod model;
pub mod namespace_queue;
pub mod plugins;
mod policy;
pub mod protocol;
mod queue;
mod schedule;
pub mod shadow;
pub mod snapshot;
mod time;

pub use config::{Config, Profile};
pub use engine::Engine;
pub use policy::Rank;
pub use protocol::{Change, EngineEvent, Outcome, Write, WriteId};
pub use schedule::preempt::work_lost;
pub use time::Time;
