//! The providers, which add, remove and re-image machines.

mod cluster_api;
mod hook;

use std::time::Duration;

use anyhow::Result;

pub use self::{cluster_api::ClusterApi, hook::Hook};
use crate::{
    Record, StateMachine,
    machine::{CallOutcome, Failure, Request},
    objects::Node,
    record::Call,
};

pub enum Provider {
    Hook(Hook),
    ClusterApi(ClusterApi),
}

impl Provider {
    /// See [`Rules::repeat_delay`](crate::Rules::repeat_delay). A hook keeps running if berth is killed, and the
    /// cloud needs time after that.
    pub fn repeat_delay(&self) -> Option<Duration> {
        match self {
            Self::Hook(hook) => Some(hook.timeout.saturating_mul(2)),
            Self::ClusterApi(_) => None,
        }
    }

    /// Checks that the provider can cycle these nodes.
    pub(crate) async fn attach(&mut self, nodes: &[Node], record: &mut Record) -> Result<()> {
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
        nodes: &[Node],
        machine: &StateMachine,
    ) -> Result<(), (CallOutcome, Failure)> {
        let node = match &request.call {
            Call::Resize => None,
            Call::Remove(name) | Call::Reimage(name) => nodes.iter().find(|node| node.name() == name),
        };
        match self {
            Self::Hook(hook) => hook.call(request, node, &machine.record.selector).await,
            Self::ClusterApi(provider) => {
                let result = provider.call(request.size, node, &machine.rules).await;
                result.map_err(|error| (CallOutcome::Unknown, Failure(format!("Cluster API: {error:#}"))))
            }
        }
    }
}
