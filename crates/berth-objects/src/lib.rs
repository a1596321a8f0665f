//! Kubernetes objects, with no client and no runtime. Internal to berth: this API may change in any release.
//!
//! [`kinds`] lists what berth reads, [`decode`] turns an object's JSON into the engine's model, [`manifest`] reads
//! users' files, [`protobuf`] turns the server's pods and nodes into JSON, and [`raw`] reads and edits objects that stay JSON.

pub mod claim_patch;
pub mod conditions;
pub mod decode;
pub mod disruption;
pub mod group_status;
pub mod kinds;
pub mod manifest;
pub mod protobuf;
pub mod queue_status;
pub mod raw;
mod wire;
