//! berth's scheduling engine: a state machine with no I/O, no clock and no randomness.
//!
//! Start with [`Engine`], which states how to drive it, and [`model`], which is what it is fed.
//!
//! Internal to berth: this API may change in any release.

pub mod config;
mod decide;
pub mod devices;
mod diagnosis;
pub mod engine;
pub mod explain;
mod filter;
#[cfg(test)]
mod fixtures;
pub mod gpu;
pub mod model;
pub mod namespace_queue;
mod need;
mod placer;
mod preempt;
mod queue;
mod score;
pub mod shadow;
pub mod snapshot;
mod spread;
mod time;

pub use config::{Config, Profile};
pub use engine::{Change, Engine, Note, Outcome, Write, WriteId};
pub use preempt::work_lost;
pub use time::Time;
