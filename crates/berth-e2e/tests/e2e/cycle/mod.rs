//! `berth cycle` against a fake cloud, as the service account of `manifests/cycle`. Start at [`pool::Pool`].

pub mod audit;
mod cloud;
pub mod drains;
pub mod examples;
pub mod interruptions;
mod machines;
mod pool;
pub mod providers;
pub mod successors;
