//! A reverse proxy that scales Deployments on the requests that it counts, down to zero.
//!
//! ```text
//! clients ─► proxy ─► Workload (throttle: queue and slots) ─► pods
//!                        │ load            ▲ pods, settings
//!                        ▼                 │
//!                     control (scaler, shrink, hosts) ◄─► API server
//! ```
//!
//! [`scaler`], [`shrink`], [`throttle`] and [`hosts`] decide, with no I/O and no clock.
//!
//! Internal to berth: this API may change in any release.

pub mod control;
pub mod deployment;
pub mod hosts;
mod metrics;
pub mod proxy;
pub mod scaler;
pub mod settings;
pub mod shrink;
pub mod throttle;
mod workload;
