//! Filters say whether a pod fits a node, and scores rank the nodes that it fits.
//!
//! The Go files that these modules cite are in Kubernetes' `pkg/scheduler/framework/plugins`.

pub(crate) mod dra;
pub(crate) mod filter;
pub mod gpu;
pub(crate) mod score;
mod spread;
