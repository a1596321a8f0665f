//! What adds, removes and re-images machines.

mod cluster_api;
mod hook;

use std::time::Duration;

use anyhow::Result;
use berth_objects::raw;
use serde_json::Value;

pub use self::{cluster_api::ClusterApi, hook::Hook};
use crate::{
    Machine, Record,
    machine::{Ending, Request},
    record::Call,
};

pub enum Provider {
    Hook(Hook),
    ClusterApi(ClusterApi),
}

pub struct Fault {
    pub ending: Ending,
    pub message: String,
}

impl Provider {
    /// See [`Rules::doubt`](crate::Rules::doubt). A hook outlives a berth that is killed, and the cloud then
    /// needs time too.
    pub fn doubt(&self) -> Option<Duration> {
        match self {
            Self::Hook(hook) => Some(hook.timeout.saturating_mul(2)),
            Self::ClusterApi(_) => None,
        }
    }

    /// Checks that the provider can cycle these nodes.
    pub(crate) async fn attach(&mut self, nodes: &[Value], record: &mut Record) -> Result<()> {
        match self {
            Self::Hook(_) => Ok(()),
            Self::ClusterApi(provider) => provider.attach(nodes, record).await,
        }
    }

    pub(crate) async fn size(&self) -> Result<Option<usize>> {
        match self {
            Self::Hook(_) => Ok(None),
            Self::ClusterApi(provider) => provider.replicas().await.map(Some),
        }
    }

    pub(crate) async fn call(
        &self,
        request: &Request,
        nodes: &[Value],
        machine: &Machine,
    ) -> Result<(), Fault> {
        let node = match &request.call {
            Call::Resize => None,
            Call::Remove(name) | Call::Reimage(name) => nodes.iter().find(|node| raw::name(node) == name),
        };
        match self {
            Self::Hook(hook) => hook.call(request, node, &machine.record.selector).await,
            Self::ClusterApi(provider) => {
                (provider.call(request.size, node, &machine.rules).await).map_err(|error| Fault {
                    ending: Ending::Unknown,
                    message: format!("Cluster API: {error:#}"),
                })
            }
        }
    }
}
