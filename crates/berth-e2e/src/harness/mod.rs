//! The harness of the end-to-end tests. Start at [`Cluster`].

mod api;
mod auditor;
mod berth;
mod binary;
mod cluster;
mod control_plane;
mod kubelet;
mod objects;
mod process;
mod programs;
mod proxy;
mod recorder;
mod runner;
mod storage;
mod wait;
mod webhook;

pub use api::{Api, Kubeconfig, RUNTIME, save};
pub use berth::Berth;
pub use binary::berth_binary;
pub use cluster::{CYCLE_NAMESPACE, Cluster};
pub use control_plane::{ControlPlane, DEVICE_GATES};
pub use objects::{
    FENCE, LONG, Object, budget, cluster_role, deployment, namespace, node, pod, queue, urgent,
};
pub use process::{Process, free_port};
pub use programs::{Missing, program};
pub use proxy::{Fault, Proxy};
pub use recorder::watch;
pub use runner::{Test, ignore, report, run, setting};
pub use serde_json::json;
pub use storage::{DRIVER, SELECTED_NODE, claim, claim_spec, storage_class, volume};
pub use wait::{PATIENCE, consistently, eventually, wait_for};
pub use webhook::{KeyPair, Webhook, patching_webhook, webhook_configuration};

pub use crate::{repo_file, repo_path, tests};
