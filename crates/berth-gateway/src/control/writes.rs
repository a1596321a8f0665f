//! What the gateway writes to the API server. None is retried here: the next second's decision does that.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use berth_kube::{Client, describe, host_name};
use http::{Method, Request, header::CONTENT_TYPE};
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::watches::{DELETION_COST, MARK};
use crate::{
    deployment::{Deployment, text},
    hosts::Claims,
};

const TIMEOUT: Duration = Duration::from_secs(5);
const HOSTS: &str = "berth-gateway-hosts";
const HOSTS_KEY: &str = "hosts.json";
/// The API server's limits, in bytes.
const MAX_NOTE: usize = 1024;
const MAX_INSTANCE: usize = 128;

/// For one Deployment, in this order.
#[derive(Debug, Default, PartialEq)]
pub struct Writes {
    pub scale_to: Option<u32>,
    pub marks: Vec<(String, bool)>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Warning {
    pub reason: &'static str,
    pub note: String,
}

#[derive(Clone)]
pub struct Writer(pub Client);

impl Writer {
    pub async fn write(&self, deployment: &Deployment, writes: &Writes) -> Result<()> {
        let Deployment { namespace, name, uid, .. } = deployment;
        if let Some(replicas) = writes.scale_to {
            let path = format!("/apis/apps/v1/namespaces/{namespace}/deployments/{name}/scale");
            self.call(Method::PATCH, path, json!({"metadata": {"uid": uid}, "spec": {"replicas": replicas}}))
                .await?;
            tracing::info!(namespace, deployment = name, from = deployment.replicas, to = replicas, "scaled");
        }
        for (pod, is_marked) in &writes.marks {
            let patch = json!({"metadata": {"annotations": {DELETION_COST: is_marked.then_some(MARK)}}});
            self.call(Method::PATCH, format!("/api/v1/namespaces/{namespace}/pods/{pod}"), patch).await?;
        }
        Ok(())
    }

    pub async fn warn(&self, deployment: &Deployment, Warning { reason, note }: &Warning) -> Result<()> {
        let (Deployment { namespace, name, uid, .. }, host) = (deployment, host_name());
        tracing::warn!(namespace, deployment = name, reason, note);
        let event = json!({
            "metadata": {"generateName": "berth-gateway-"},
            "eventTime": format!("{:.6}", Timestamp::now()),
            "reportingController": "berth-gateway",
            "reportingInstance": host[..host.floor_char_boundary(MAX_INSTANCE)],
            "type": "Warning",
            "reason": reason,
            "action": "Scaling",
            "note": note[..note.floor_char_boundary(MAX_NOTE)],
            "regarding": {"apiVersion": "apps/v1", "kind": "Deployment", "namespace": namespace, "name": name, "uid": uid},
        });
        self.call(Method::POST, format!("/apis/events.k8s.io/v1/namespaces/{namespace}/events"), event)
            .await
            .map(drop)
    }

    pub async fn load_claims(&self) -> Result<Claims> {
        let stored = self.call(Method::GET, format!("{}/{HOSTS}", self.config_maps()), Value::Null).await?;
        let Some(stored) = stored else { return Ok(Claims::default()) };
        serde_json::from_str(text(&stored["data"][HOSTS_KEY]))
            .with_context(|| format!("ConfigMap {HOSTS}: {HOSTS_KEY}"))
    }

    pub async fn store_claims(&self, claims: &Claims) -> Result<()> {
        let map = json!({"metadata": {"name": HOSTS}, "data": {HOSTS_KEY: serde_json::to_string(claims)?}});
        if self.call(Method::PUT, format!("{}/{HOSTS}", self.config_maps()), map.clone()).await?.is_none() {
            self.call(Method::POST, self.config_maps(), map).await?;
        }
        Ok(())
    }

    fn config_maps(&self) -> String {
        format!("/api/v1/namespaces/{}/configmaps", self.0.default_namespace())
    }

    /// `None` if there is no such object.
    async fn call(&self, method: Method, path: String, body: Value) -> Result<Option<Value>> {
        let form = if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        let request = Request::builder().method(&method).uri(&path).header(CONTENT_TYPE, form).body(body)?;
        match timeout(TIMEOUT, self.0.request(request)).await {
            Ok(Ok(reply)) => Ok(Some(reply)),
            Ok(Err(kube::Error::Api(status))) if status.code == 404 => Ok(None),
            Ok(Err(error)) => Err(anyhow!("{method} {path}: {}", describe(&error))),
            Err(_) => Err(anyhow!("{method} {path}: no answer in {TIMEOUT:?}")),
        }
    }
}
