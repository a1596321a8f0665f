//! berth's side of the Kubernetes API.
//!
//! At the start, [`connect`] finds the server, [`access`] checks permissions and [`election`] wins the
//! right to write. Then [`informer`] brings objects in through [`decode`], and [`writer`] and [`events`]
//! take decisions out. [`listing`] reads a cluster just once, and [`ca_bundle`] serves the webhook.
//!
//! Internal to berth: this API may change in any release.

pub mod access;
pub mod api;
pub mod ca_bundle;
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

use std::time::Duration;

pub use kube::Client;

pub use self::{api::Api, transport::impatient};

/// How long the API server has to answer one small request.
const PATIENCE: Duration = Duration::from_secs(15);

/// In a pod, the pod's name.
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
