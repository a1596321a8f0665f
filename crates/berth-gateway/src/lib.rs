//! A reverse proxy that scales Deployments on the requests that it counts, down to zero.
//!
//! ```text
//! clients ─► proxy ─► Workload (throttle: queue and slots) ─► upstream ─► pods
//!                        │ load            ▲ pods, settings
//!                        ▼                 │
//!                     control (scaler, scale_down, hosts) ◄─► API server
//!                        ▲
//!                        └─► the other gateways (peers, leader)
//! ```
//!
//! [`scaler`], [`scale_down`], [`throttle`], [`peers`] and [`hosts`] decide, with no I/O and no clock.
//!
//! Internal to berth: this API may change in any release.

mod activity;
pub mod control;
pub mod deployment;
pub mod hosts;
mod leader;
pub mod listener;
mod metrics;
pub mod objects;
pub mod peers;
pub mod proxy;
pub mod records;
mod refusal;
mod request_body;
pub mod scale_down;
pub mod scaler;
pub mod settings;
pub mod throttle;
mod upstream;
mod workload;
