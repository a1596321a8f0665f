//! The calls that `berth scale` makes, with the user's own credentials.

use std::{fmt, time::Duration};

use anyhow::{Context, Result, anyhow};
use berth_kube::{Client, describe};
use k8s_openapi::api::{apps::v1::Deployment, autoscaling::v1::HorizontalPodAutoscaler};
use kube::api::{Api, ListParams, Patch, PatchParams};
use serde_json::Value;

const PATIENCE: Duration = Duration::from_secs(30);
const CONFLICT: u16 = 409;

/// One Deployment.
pub struct Target {
    client: Client,
    namespace: String,
    name: String,
}

impl Target {
    pub fn new(client: Client, namespace: Option<&str>, name: &str) -> Self {
        let namespace = namespace.unwrap_or(client.default_namespace()).to_owned();
        Self { client, namespace, name: name.to_owned() }
    }

    pub async fn get(&self) -> Result<Value> {
        let deployment = answer(self.deployments().get(&self.name)).await?.map_err(refusal)?;
        Ok(serde_json::to_value(deployment)?)
    }

    /// `None` if the Deployment has changed since the version that the patch names.
    pub async fn patch(&self, patch: &Value) -> Result<Option<Value>> {
        let params = PatchParams { field_manager: Some("berth-scale".into()), ..PatchParams::default() };
        match answer(self.deployments().patch(&self.name, &params, &Patch::Merge(patch))).await? {
            Err(kube::Error::Api(status)) if status.code == CONFLICT => Ok(None),
            patched => Ok(Some(serde_json::to_value(patched.map_err(refusal)?)?)),
        }
    }

    /// The name of an HPA that scales it.
    pub async fn autoscaler(&self) -> Result<Option<String>> {
        let api = Api::<HorizontalPodAutoscaler>::namespaced(self.client.clone(), &self.namespace);
        let autoscalers = answer(api.list(&ListParams::default())).await?.map_err(refusal)?;
        Ok(autoscalers.into_iter().find_map(|autoscaler| {
            let scaled = autoscaler.spec.scale_target_ref;
            autoscaler.metadata.name.filter(|_| scaled.kind == "Deployment" && scaled.name == self.name)
        }))
    }

    fn deployments(&self) -> Api<Deployment> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }
}

impl fmt::Display for Target {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "Deployment {}/{}", self.namespace, self.name)
    }
}

async fn answer<T>(call: impl Future<Output = T>) -> Result<T> {
    let answer = tokio::time::timeout(PATIENCE, call).await.ok();
    answer.with_context(|| format!("the API server gave no answer in {PATIENCE:?}"))
}

fn refusal(error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(status) => anyhow!(status.message),
        error => anyhow!(describe(&error)),
    }
}
