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
mod discovery;
pub mod election;
pub mod events;
pub mod eviction;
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

/// An error with its causes, on one line. The outermost often says only which layer failed.
pub fn describe(error: &dyn std::error::Error) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()).map(ToString::to_string) {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    without_echo(&text)
}

/// An error may quote the object that it is about, as JSON, as a Go map or as a diff, and a pod's
/// environment may hold secrets. So a message ends where such a quote would begin.
fn without_echo(message: &str) -> String {
    let start = ["{", "map[", "\n"].into_iter().filter_map(|mark| message.find(mark)).min();
    start.map_or_else(|| message.to_owned(), |start| format!("{}...", &message[..start]))
}
