//! The gateway's writes to a Deployment and its pods. None is repeated here after a failure: the next decision does.

use berth_core::model::Key;
use berth_kube::{
    Api,
    api::{Error, found},
    eviction::pod_path,
};
use serde_json::json;

use super::watches::{DELETION_COST, LOW_COST};
use crate::objects::{ScaleSpec, WithSpec};

/// A Deployment's controller can write its status between a read and a write.
const SCALE_TRIES: usize = 5;

/// The writes for one Deployment, which are made in this order.
#[derive(Debug, Default, PartialEq)]
pub struct Writes {
    pub scale: Option<Scale>,
    /// Pods by name, each with whether the low deletion cost is to be set or removed.
    pub low_costs: Vec<(String, bool)>,
}

/// A change of `spec.replicas`. The gateway's view may be out of date, so each has a condition.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scale {
    AtLeast(u32),
    Down { from: u32, to: u32 },
}

impl Scale {
    fn applied_to(self, replicas: u32) -> u32 {
        match self {
            Self::AtLeast(least) => replicas.max(least),
            Self::Down { from, to } if replicas == from => to,
            Self::Down { .. } => replicas,
        }
    }

    /// Returns the replicas that the Deployment has afterwards, unless it has gone.
    async fn apply(self, api: &Api, Key { namespace, name }: &Key, uid: &str) -> Result<Option<u32>, Error> {
        let path = format!("/apis/apps/v1/namespaces/{namespace}/deployments/{name}/scale");
        let mut tries = 1..SCALE_TRIES;
        loop {
            let scale: Option<WithSpec<ScaleSpec>> = api.get(&path).await?;
            let Some(WithSpec { metadata, spec }) = scale.filter(|it| it.metadata.uid == uid) else {
                return Ok(None);
            };
            let (from, to) = (spec.replicas, self.applied_to(spec.replicas));
            if to != from {
                let patch = json!({"metadata": {"resourceVersion": metadata.resource_version}, "spec": {"replicas": to}});
                match api.merge_patch(&path, &patch).await {
                    Err(error) if error.is_conflict() && tries.next().is_some() => continue,
                    written => written?,
                };
                tracing::info!(%namespace, deployment = %name, from, to, "scaled");
            }
            return Ok(Some(to));
        }
    }
}

impl Writes {
    pub fn scale(scale: Option<Scale>) -> Self {
        Self { scale, low_costs: Vec::new() }
    }

    /// Returns the Deployment's replicas, if it has read them. A Deployment or a pod that has gone is no failure.
    pub async fn apply(&self, api: &Api, deployment: &Key, uid: &str) -> Result<Option<u32>, Error> {
        let replicas = match self.scale {
            Some(scale) => scale.apply(api, deployment, uid).await?,
            None => None,
        };
        for (pod, is_set) in &self.low_costs {
            let patch = json!({"metadata": {"annotations": {DELETION_COST: is_set.then_some(LOW_COST)}}});
            found(api.merge_patch(&pod_path(&deployment.namespace, pod), &patch).await)?;
        }
        Ok(replicas)
    }
}
