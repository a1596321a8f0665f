//! berth's scheduling engine: a state machine with no I/O, no clock and no randomness.
//!
//! Start with [`Engine`], which states how to drive it, and [`model`], which is what it is fed.
//!
//! The modules stand below in layers, and each imports only from those above it. From [`snapshot`] down, that is
//! also the order of a scheduling cycle.
//!
//! Internal to berth: this API may change in any release.

// Time, which every decision takes as an argument.
mod time;

// The Kubernetes objects, reduced to what scheduling reads.
pub mod model;

// The profiles and their settings.
pub mod config;

// What goes into the engine, and what comes out.
pub mod protocol;

// A queue that takes turns between namespaces.
pub mod namespace_queue;

// The bound on the work of one decision.
mod work_budget;

// Device selectors.
mod cel;

// The cluster as the engine sees it.
pub mod snapshot;

// Who goes first, and who may evict whom.
mod policy;

// Filters, scores, device allocation and GPU packing.
pub mod plugins;

// The pods that wait, and the events that make them worth another try.
mod queue;

// A job goes in, and a decision comes out.
mod schedule;

// Carries decisions out: binds, evictions, fences and status.
pub mod engine;

// Why a pod is where it is, and what would change that.
pub mod explain;

// Every waiting job, and what holds it back.
pub mod waiting;

// Compares berth's decisions with another scheduler's.
pub mod shadow;

#[cfg(test)]
mod fixtures;

pub use config::{Config, Profile};
pub use engine::Engine;
pub use protocol::{Change, EngineEvent, Outcome, Write, WriteId};
pub use schedule::preempt::work_lost;
pub use time::Time;
