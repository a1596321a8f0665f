//! berth's side of the Kubernetes API: one decoder, the informers and the writer.
//!
//! Internal to berth: this API may change in any release.

pub mod access;
pub mod ca_bundle;
pub mod claim_patch;
pub mod connect;
pub mod decode;
pub mod discovery;
pub mod election;
pub mod events;
mod eviction;
pub mod informer;
pub mod listing;
mod transport;
pub mod writer;

pub use kube::Client;

/// In a pod, the pod's name.
pub fn host_name() -> String {
    std::env::var("HOSTNAME").unwrap_or_else(|_| "local".into())
}

/// An error with its causes, on one line. The outermost often says only which layer failed.
fn describe(error: &dyn std::error::Error) -> String {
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
