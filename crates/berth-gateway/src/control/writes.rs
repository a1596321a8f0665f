//! The gateway's writes to a Deployment and its pods. None is retried here: the next decision repeats it.

use berth_kube::{
    Api,
    api::{Error, found},
    eviction::pod_path,
};
use serde_json::json;

use super::watches::{DELETION_COST, LOW_COST};
use crate::deployment::Deployment;

/// The writes for one Deployment, which are made in this order.
#[derive(Debug, Default, PartialEq)]
pub struct Writes {
    pub scale_to: Option<u32>,
    /// Pods by name, each with whether the low deletion cost is to be set or removed.
    pub low_costs: Vec<(String, bool)>,
}

impl Writes {
    /// A Deployment or a pod that has gone meanwhile is no failure.
    pub async fn apply(&self, api: &Api, deployment: &Deployment) -> Result<(), Error> {
        let Deployment { namespace, name, uid, .. } = deployment;
        if let Some(replicas) = self.scale_to {
            let path = format!("/apis/apps/v1/namespaces/{namespace}/deployments/{name}/scale");
            let patch = json!({"metadata": {"uid": uid}, "spec": {"replicas": replicas}});
            found(api.merge_patch(&path, &patch).await)?;
            tracing::info!(namespace, deployment = name, from = deployment.replicas, to = replicas, "scaled");
        }
        for (pod, is_set) in &self.low_costs {
            let patch = json!({"metadata": {"annotations": {DELETION_COST: is_set.then_some(LOW_COST)}}});
            found(api.merge_patch(&pod_path(namespace, pod), &patch).await)?;
        }
        Ok(())
    }
}
