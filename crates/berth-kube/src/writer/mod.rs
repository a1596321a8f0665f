//! Carries out the engine's writes, and tells how each ended. Whether to try again is up to the engine.

mod eviction;

use berth_core::{
    Outcome, Write,
    config::Preemption,
    model::{Key, Name, Status},
    protocol::PodRef,
};
use berth_objects::claim_patch;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{access::Permission, api, api::Api};

/// The permissions that every profile needs in order to write.
pub const PERMISSIONS: &[Permission] = &[
    Permission::new("create", "", "pods/binding"),
    Permission::new("patch", "", "pods/status"),
    Permission::new("patch", "", "persistentvolumes"),
    Permission::new("patch", "", "persistentvolumeclaims"),
    Permission::new("patch", "resource.k8s.io", "resourceclaims"),
    Permission::new("patch", "resource.k8s.io", "resourceclaims/status"),
    Permission::new("create", "events.k8s.io", "events"),
];

/// The further permissions of a profile that preempts.
pub fn preemption_permissions(settings: &Preemption) -> Vec<Permission> {
    let evict = match settings.strict_budgets {
        true => Permission::new("create", "", "pods/eviction"),
        false => Permission::new("delete", "", "pods"),
    };
    let mut permissions = vec![evict];
    if settings.fence_timeout.is_some() {
        permissions.extend(["get", "patch"].map(|verb| Permission::new(verb, "", "nodes")));
    }
    permissions
}

#[derive(Clone)]
pub struct Writer {
    pub api: Api,
}

/// Every outcome but `Done` is an error, so that the steps of a write chain with `?`.
type Step = Result<(), Outcome>;

impl Writer {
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
                self.patch(claim_patch::path(write), &claim_patch::body(write)).await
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
        step(self.api.create(&pod_path(pod, "/binding"), &binding).await).await.map(drop)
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
        self.patch(pod_path(pod, "/status"), &patch).await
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
        self.patch(format!("/api/v1/persistentvolumes/{volume}"), &patch).await
    }

    async fn select_node(&self, claim: &Key, version: &Name, node: &Name) -> Step {
        let annotations = json!({"volume.kubernetes.io/selected-node": node});
        let patch = json!({"metadata": {"resourceVersion": version, "annotations": annotations}});
        let path = format!("/api/v1/namespaces/{}/persistentvolumeclaims/{}", claim.namespace, claim.name);
        self.patch(path, &patch).await
    }

    async fn patch(&self, path: String, patch: &Value) -> Step {
        step(self.api.strategic_patch(&path, patch).await).await.map(drop)
    }
}

async fn step<T>(result: Result<T, api::Error>) -> Result<T, Outcome> {
    match result {
        Ok(reply) => Ok(reply),
        Err(error) => Err(failure(error).await),
    }
}

/// Turns a failed request into an outcome for the engine. If the server asks for a pause, this sleeps first: the
/// request keeps its place among those in flight meanwhile, which slows the whole writer down.
async fn failure(error: api::Error) -> Outcome {
    let Some(status) = error.status() else { return Outcome::Unknown(error.to_string()) };
    let outcome = match status.code {
        404 => return Outcome::Gone,
        409 => return Outcome::Conflict,
        // A patch whose UID precondition fails is refused as a change to an immutable field.
        422 if status.details.causes.iter().any(|cause| cause.field == "metadata.uid") => {
            return Outcome::Conflict;
        }
        429 if !error.is_budget_refusal() => Outcome::Throttled(status.message.clone()),
        400..500 => return Outcome::Refused(status.message.clone()),
        _ => Outcome::Unknown(error.to_string()),
    };
    tokio::time::sleep(error.requested_pause()).await;
    outcome
}

fn pod_path(pod: &PodRef, subresource: &str) -> String {
    crate::eviction::pod_path(&pod.key.namespace, &pod.key.name) + subresource
}

fn now() -> Value {
    format!("{:.0}", Timestamp::now()).into()
}
