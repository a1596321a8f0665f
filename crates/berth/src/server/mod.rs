//! What the long-running commands serve over HTTP.

pub mod endpoints;
pub mod http;
pub mod metrics;
mod process;
