//! `berth gateway` in front of real Deployments, whose pods are small servers on loopback addresses.

mod backend;
mod client;
pub mod limits;
pub mod opting_in;
mod pods;
pub mod protocols;
pub mod replicas;
pub mod routing;
pub mod scaling;
mod site;
pub mod stalls;
