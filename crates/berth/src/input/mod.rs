//! Where the commands get their objects: from files, or from a cluster.

pub mod files;
pub mod kubeconfig;
pub mod outage;
pub mod source;
pub mod view;
