//! Carries out the engine's writes, and tells how each ended. Whether to try again is up to the engine.

use std::time::Duration;

use berth_core::{
    Outcome, Write,
    config::Preemption,
    engine::PodRef,
    model::{Key, Name, Status},
};
use http::{Method, Request, header::CONTENT_TYPE};
use jiff::Timestamp;
use kube::Client;
use serde_json::{Value, json};

use crate::{PATIENCE, access::Permission, claim_patch, describe, without_echo};

/// What every scheduler needs in order to write.
pub const PERMISSIONS: &[Permission] = &[
    Permission::new("create", "", "pods/binding"),
    Permission::new("patch", "", "pods/status"),
    Permission::new("patch", "", "persistentvolumes"),
    Permission::new("patch", "", "persistentvolumeclaims"),
    Permission::new("patch", "resource.k8s.io", "resourceclaims"),
    Permission::new("patch", "resource.k8s.io", "resourceclaims/status"),
    Permission::new("create", "events.k8s.io", "events"),
];

/// What a profile that preempts needs besides.
pub fn preemption_permissions(settings: &Preemption) -> Vec<Permission> {
    let evict = match settings.strict_budgets {
        true => Permission::new("create", "", "pods/eviction"),
        false => Permission::new("delete", "", "pods"),
    };
    let fence = ["get", "patch"].map(|verb| Permission::new(verb, "", "nodes"));
    fence.into_iter().filter(|_| settings.fence_timeout.is_some()).chain([evict]).collect()
}

/// In seconds.
const MAX_RETRY_AFTER: u32 = 5;

#[derive(Clone)]
pub struct Writer {
    client: Client,
}

/// Every outcome but `Done` is an error, so that the steps of a write chain with `?`.
pub(crate) type Step = Result<(), Outcome>;

impl Writer {
    pub fn new(client: Client) -> Self {
        Self { client }
    }

    pub async fn apply(&self, write: &Write) -> Outcome {
        let result = match write {
            Write::Bind { pod, node } => self.bind(pod, node).await,
            Write::Status { pod, resource_version, status, transition } => {
                self.set_status(pod, resource_version, status, *transition).await
            }
            Write::BindVolume { volume, resource_version, claim, claim_uid, prebound } => {
                self.bind_volume(volume, resource_version, claim, claim_uid, *prebound).await
            }
            Write::SelectNode { claim, resource_version, node } => {
                self.select_node(claim, resource_version, node).await
            }
            Write::DeviceClaim(write) => {
                self.call(Method::PATCH, claim_patch::path(write), &claim_patch::body(write)).await
            }
            Write::Evict(eviction) => self.evict(eviction).await,
            Write::Fence { node, instance, up } => self.fence(node, instance, *up).await,
        };
        result.err().unwrap_or(Outcome::Done)
    }

    async fn bind(&self, pod: &PodRef, node: &Name) -> Step {
        let binding = json!({
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": {"name": pod.key.name, "uid": pod.uid},
            "target": {"kind": "Node", "name": node},
        });
        self.call(Method::POST, pod_path(pod, "/binding"), &binding).await
    }

    async fn set_status(&self, pod: &PodRef, version: &Name, status: &Status, transition: bool) -> Step {
        let mut patch = json!({
            "metadata": {"resourceVersion": version},
            "status": {"nominatedNodeName": status.nominated_node_name},
        });
        if let Some(wanted) = &status.condition {
            let mut condition = json!({
                "type": "PodScheduled",
                "status": "False",
                "reason": wanted.reason,
                "message": wanted.message,
                "observedGeneration": pod.generation,
            });
            if transition {
                condition["lastTransitionTime"] = now();
            }
            patch["status"]["conditions"] = json!([condition]);
        }
        self.call(Method::PATCH, pod_path(pod, "/status"), &patch).await
    }

    async fn bind_volume(
        &self,
        volume: &Name,
        version: &Name,
        claim: &Key,
        uid: &Name,
        prebound: bool,
    ) -> Step {
        let reference = json!({
            "apiVersion": "v1",
            "kind": "PersistentVolumeClaim",
            "namespace": claim.namespace,
            "name": claim.name,
            "uid": uid,
        });
        let mut patch = json!({"metadata": {"resourceVersion": version}, "spec": {"claimRef": reference}});
        if !prebound {
            patch["metadata"]["annotations"] = json!({"pv.kubernetes.io/bound-by-controller": "yes"});
        }
        self.call(Method::PATCH, format!("/api/v1/persistentvolumes/{volume}"), &patch).await
    }

    async fn select_node(&self, claim: &Key, version: &Name, node: &Name) -> Step {
        let annotations = json!({"volume.kubernetes.io/selected-node": node});
        let patch = json!({"metadata": {"resourceVersion": version, "annotations": annotations}});
        let path = format!("/api/v1/namespaces/{}/persistentvolumeclaims/{}", claim.namespace, claim.name);
        self.call(Method::PATCH, path, &patch).await
    }

    pub(crate) async fn call(&self, method: Method, path: String, body: &Value) -> Step {
        self.request(method, path, Some(body)).await.map(drop)
    }

    pub(crate) async fn request(
        &self,
        method: Method,
        path: String,
        body: Option<&Value>,
    ) -> Result<String, Outcome> {
        // Only a strategic patch merges conditions by their type.
        let content = if method == Method::PATCH {
            "application/strategic-merge-patch+json"
        } else {
            "application/json"
        };
        let request = Request::builder().method(method).uri(path).header(CONTENT_TYPE, content);
        let request = request
            .body(body.map(Value::to_string).unwrap_or_default().into_bytes())
            .map_err(|error| Outcome::Refused(describe(&error)))?;
        match tokio::time::timeout(PATIENCE, self.client.request_text(request)).await {
            Ok(Ok(text)) => Ok(text),
            Ok(Err(kube::Error::Api(status))) => Err(failure(&status).await),
            Ok(Err(error)) => Err(Outcome::Unknown(describe(&error))),
            Err(_) => Err(Outcome::Unknown(format!("no answer in {PATIENCE:?}"))),
        }
    }
}

/// What an error from the server means to the engine. If the server asks for a pause, this takes it first.
async fn failure(status: &kube::core::Status) -> Outcome {
    let message = without_echo(&status.message);
    match status.code {
        404 => Outcome::Gone,
        409 => Outcome::Conflict,
        // How a patch fails its UID precondition.
        422 if status.message.contains("metadata.uid") => Outcome::Conflict,
        // The Eviction API says 429 for a spent budget too, which is no sign of load.
        429 if !status.message.contains("disruption budget") => {
            // Keeping its place in the window meanwhile is what slows the whole writer down.
            let seconds = status.details.as_ref().map_or(1, |details| details.retry_after_seconds);
            tokio::time::sleep(Duration::from_secs(seconds.clamp(1, MAX_RETRY_AFTER).into())).await;
            Outcome::Throttled(message)
        }
        400..500 => Outcome::Refused(message),
        code => Outcome::Unknown(format!("status {code}: {message}")),
    }
}

pub(crate) fn pod_path(pod: &PodRef, subresource: &str) -> String {
    format!("/api/v1/namespaces/{}/pods/{}{subresource}", pod.key.namespace, pod.key.name)
}

pub(crate) fn now() -> Value {
    format!("{:.0}", Timestamp::now()).into()
}
