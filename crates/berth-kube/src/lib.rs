//! berth's side of the Kubernetes API: one decoder, the informers and the writer.
//!
//! Internal to berth: this API may change in any release.

pub mod decode;
