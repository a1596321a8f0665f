//! A simulated Kubernetes cluster for the engine to run on. Internal to berth: this API may change in any release.
//!
//! [`admit`] turns manifests into the objects that an API server would store, and [`cluster`] runs the engine
//! on those objects. [`replay`] runs a history of jobs on such a cluster.

pub mod admit;
pub mod cluster;
pub mod replay;
mod typed;
