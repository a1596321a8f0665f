//! `berth gateway` in front of real Deployments, whose pods are small servers on loopback addresses.

mod backend;
mod client;
pub mod limits;
mod pods;
pub mod protocols;
pub mod routing;
pub mod scaling;
mod site;
