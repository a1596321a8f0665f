//! berth's side of the Kubernetes API.
//!
//! Every request goes through one client, [`Api`], which [`connect`] makes. [`listing`] reads a collection once,
//! and [`watch`] follows it. [`access`] checks permissions, [`election`] elects a leader, [`events`] posts
//! events, [`eviction`] removes pods, and [`store`] keeps a record in a ConfigMap.
//!
//! Two modules are the scheduler's alone: [`informer`] turns watches into changes for the engine, and [`writer`]
//! carries out the engine's writes.
//!
//! Internal to berth: this API may change in any release.

pub mod access;
pub mod api;
pub mod connect;
pub mod election;
pub mod events;
pub mod eviction;
mod identity;
pub mod informer;
pub mod listing;
pub mod store;
mod transport;
pub mod watch;
pub mod writer;

pub use kube::Client;

pub use self::api::Api;

/// The name of this machine, which in a pod is the pod's name.
pub fn host_name() -> String {
    std::env::var("HOSTNAME").unwrap_or_else(|_| "local".into())
}
