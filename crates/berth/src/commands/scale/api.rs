//! The calls that `berth scale` makes, with the user's own credentials.

use std::{fmt, time::Duration};

use berth_gateway::objects::{Deployment, HorizontalPodAutoscaler};
use berth_kube::{
    Api,
    api::{Error, parse},
    listing::{Selector, list},
};
use serde::Deserialize;
use serde_json::Value;

const TIMEOUT: Duration = Duration::from_secs(30);

/// The Deployment that the command is about.
pub struct Target {
    api: Api,
    namespace: String,
    name: String,
}

impl Target {
    pub fn new(api: &Api, namespace: Option<&str>, name: &str) -> Self {
        let namespace = namespace.unwrap_or(api.namespace()).to_owned();
        Self { api: api.with_timeout(TIMEOUT), namespace, name: name.to_owned() }
    }

    pub async fn get(&self) -> Result<Deployment, Error> {
        parse(&self.api.read(&self.path()).await?)
    }

    /// Returns `None` if the Deployment has changed since the version that the patch names.
    pub async fn patch(&self, patch: &Value) -> Result<Option<Deployment>, Error> {
        match self.api.merge_patch(&format!("{}?fieldManager=berth-scale", self.path()), patch).await {
            Err(error) if error.is_conflict() => Ok(None),
            reply => parse(&reply?).map(Some),
        }
    }

    /// The name of an HPA that scales the Deployment.
    pub async fn autoscaler(&self) -> Result<Option<String>, Error> {
        let path = format!("/apis/autoscaling/v2/namespaces/{}/horizontalpodautoscalers", self.namespace);
        let objects = list(&self.api, &path, Selector::All).await?;
        let mut autoscalers =
            objects.iter().filter_map(|object| HorizontalPodAutoscaler::deserialize(object).ok());
        Ok(autoscalers.find(|it| it.deployment() == Some(&self.name)).map(|it| it.metadata.name))
    }

    fn path(&self) -> String {
        format!("/apis/apps/v1/namespaces/{}/deployments/{}", self.namespace, self.name)
    }
}

impl fmt::Display for Target {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "Deployment {}/{}", self.namespace, self.name)
    }
}
