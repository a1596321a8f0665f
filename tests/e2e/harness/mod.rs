//! What the tests are written with. Start at [`Cluster`].

mod api;
mod berth;
mod cluster;
mod control_plane;
mod kubelet;
mod objects;
mod process;
mod programs;
mod proxy;
mod runner;
mod wait;

pub use api::Kubeconfig;
pub use berth::Berth;
pub use cluster::Cluster;
pub use objects::{Object, budget, deployment, node, pod};
pub use process::free_port;
pub use proxy::{Fault, Proxy};
pub(crate) use runner::tests;
pub use runner::{Test, run};
pub use serde_json::json;
pub use wait::{consistently, eventually};
