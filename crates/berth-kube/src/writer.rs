//! Carries out the engine's writes, and tells how each ended. Whether to try again is up to the engine.

use berth_core::{
    Outcome, Write,
    config::Profile,
    model::{FENCE_TAINT, GroupPhase, Key, Kind, Name, QueueReport, Status, escape_controls},
    protocol::{Eviction, EvictionReason, PodRef},
};
use berth_objects::{claim_patch, conditions, group_status, queue_status, raw};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    access::Permission,
    api::{self, Api},
    eviction,
};

/// A node's heartbeats can come between reading its taints and writing them.
const FENCE_TRIES: usize = 4;

/// The permissions that every profile needs in order to write.
pub const PERMISSIONS: &[Permission] = &[
    Permission::new("create", "", "pods/binding"),
    Permission::new("patch", "", "pods/status"),
    Permission::new("patch", "", "persistentvolumes"),
    Permission::new("patch", "", "persistentvolumeclaims"),
    Permission::new("create", "resource.k8s.io", "resourceclaims"),
    Permission::new("patch", "resource.k8s.io", "resourceclaims"),
    Permission::new("patch", "resource.k8s.io", "resourceclaims/status"),
    Permission::new("create", "events.k8s.io", "events"),
];

/// The further permissions of a profile that preempts.
pub fn preemption_permissions(
    Profile { preemption: settings, consolidate, .. }: &Profile,
) -> Vec<Permission> {
    let mut permissions = Vec::new();
    permissions.extend((settings.strict_budgets || *consolidate).then_some(Permission::new(
        "create",
        "",
        "pods/eviction",
    )));
    permissions.extend((!settings.strict_budgets).then_some(Permission::new("delete", "", "pods")));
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
            Write::Status { pod, resource_version, status, transition, was_reserved } => {
                self.set_status(pod, resource_version, status, *transition, *was_reserved).await
            }
            Write::Guest { pod, resource_version, hosts } => {
                let status = json!({"conditions": [conditions::guest(hosts)]});
                self.patch(
                    pod_path(pod, "/status"),
                    &json!({"metadata": {"resourceVersion": resource_version}, "status": status}),
                )
                .await
            }
            Write::BindVolume { volume, resource_version, claim, claim_uid, prebound } => {
                let patch = volume_binding(resource_version, claim, claim_uid, *prebound);
                self.patch(format!("/api/v1/persistentvolumes/{volume}"), &patch).await
            }
            Write::SelectNode { claim, resource_version, node } => {
                self.select_node(claim, resource_version, node).await
            }
            Write::DeviceClaim(write) => {
                self.patch(claim_patch::path(write), &claim_patch::body(write)).await
            }
            Write::CreateClaim { pod, extended } => {
                let path =
                    format!("/apis/resource.k8s.io/v1/namespaces/{}/resourceclaims", pod.key.namespace);
                step(self.api.create(&path, &claim_patch::extended_claim(pod, extended))).await.map(drop)
            }
            Write::ClaimStatus { pod, extended } => {
                let status = json!({"extendedResourceClaimStatus": claim_patch::extended_status(extended)});
                self.patch(pod_path(pod, "/status"), &json!({"metadata": {"uid": pod.uid}, "status": status}))
                    .await
            }
            Write::GroupStatus { kind, group, uid, phase } => {
                self.set_group_status(*kind, group, uid, *phase).await
            }
            Write::QueueStatus(report) => self.set_queue_status(report).await,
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
        step(self.api.create(&pod_path(pod, "/binding"), &binding)).await.map(drop)
    }

    async fn set_status(
        &self,
        pod: &PodRef,
        version: &Name,
        status: &Status,
        transition: bool,
        was_reserved: bool,
    ) -> Step {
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
            let node = status.reserved_node_name.as_ref();
            let reserved = (was_reserved || node.is_some()).then(|| conditions::reserved(node));
            patch["status"]["conditions"] = Value::from_iter([condition].into_iter().chain(reserved));
        }
        self.patch(pod_path(pod, "/status"), &patch).await
    }

    async fn set_group_status(&self, kind: Kind, group: &Key, uid: &Name, phase: GroupPhase) -> Step {
        let (path, patch) =
            (group_status::path(kind, group), group_status::patch(kind, uid, phase, Timestamp::now()));
        if group_status::is_built_in(kind) {
            return self.patch(path + "/status", &patch).await;
        }
        match step(self.api.merge_patch(&format!("{path}/status"), &patch)).await {
            // Volcano's CRD has had a `status` subresource only in its later releases.
            Err(Outcome::Gone) => step(self.api.merge_patch(&path, &patch)).await.map(drop),
            other => other.map(drop),
        }
    }

    /// A merge patch would leave behind the resources that are no longer rationed.
    async fn set_queue_status(&self, report: &QueueReport) -> Step {
        let patch = json!([{"op": "add", "path": "/status", "value": queue_status::status(report)}]);
        step(self.api.json_patch(&queue_status::path(report), &patch)).await.map(drop)
    }

    async fn select_node(&self, claim: &Key, version: &Name, node: &Name) -> Step {
        let annotations = json!({"volume.kubernetes.io/selected-node": node});
        let patch = json!({"metadata": {"resourceVersion": version, "annotations": annotations}});
        let path = format!("/api/v1/namespaces/{}/persistentvolumeclaims/{}", claim.namespace, claim.name);
        self.patch(path, &patch).await
    }

    async fn evict(&self, eviction: &Eviction) -> Step {
        if !eviction.within_budget {
            return self.mark_and_delete(eviction).await;
        }
        // The Eviction API refuses to break a budget, and sets the victim's condition itself.
        let PodRef { key, uid, .. } = &eviction.victim;
        match step(eviction::evict(&self.api, &key.namespace, &key.name, uid, capped_grace(eviction))).await {
            // The server also says "conflict" if the budget kept changing, so the pod may still be there.
            Err(Outcome::Conflict) => {
                Err(Outcome::Refused("the pod or its disruption budget changed".into()))
            }
            other => other,
        }
    }

    /// Sets `DisruptionTarget` and deletes the pod, whatever its budgets say, as kube-scheduler does in
    /// `pkg/scheduler/framework/preemption`.
    async fn mark_and_delete(&self, eviction: &Eviction) -> Step {
        let Eviction { victim, preemptor, .. } = eviction;
        let why = match eviction.reason {
            EvictionReason::Preemption => "preempting to accommodate a higher priority pod",
            _ => &eviction.why,
        };
        let condition = json!({
            "type": "DisruptionTarget",
            "status": "True",
            "reason": "PreemptionByScheduler",
            "message": escape_controls(&format!("{}: {why}", preemptor.scheduler_name)),
            "observedGeneration": victim.generation,
            "lastTransitionTime": now(),
        });
        let patch = json!({"metadata": {"uid": victim.uid}, "status": {"conditions": [condition]}});
        self.patch(pod_path(victim, "/status"), &patch).await.map_err(|outcome| match outcome {
            // Whatever became of the condition, the pod has not been deleted.
            Outcome::Unknown(error) => Outcome::Throttled(error),
            other => other,
        })?;
        let PodRef { key, uid, .. } = victim;
        step(eviction::delete(&self.api, &key.namespace, &key.name, uid, capped_grace(eviction))).await
    }

    /// Adds or removes a fence: the taint that keeps other schedulers out of the room that an eviction frees. A
    /// patch replaces a node's taints whole, so it names the version that they were read from.
    async fn fence(&self, node: &Name, instance: &Name, up: bool) -> Step {
        let path = format!("/api/v1/nodes/{node}");
        for _ in 0..FENCE_TRIES {
            let reply = step(self.api.read(&path)).await?;
            let node: Value =
                serde_json::from_slice(&reply).map_err(|error| Outcome::Refused(error.to_string()))?;
            let before = raw::items(&node["spec"]["taints"]);
            let taints = with_fence(before, instance, up);
            if taints == before {
                return Ok(());
            }
            let version = &node["metadata"]["resourceVersion"];
            let patch = json!({"metadata": {"resourceVersion": version}, "spec": {"taints": taints}});
            match self.patch(path.clone(), &patch).await {
                Err(Outcome::Conflict) => {}
                other => return other,
            }
        }
        Err(Outcome::Conflict)
    }

    async fn patch(&self, path: String, patch: &Value) -> Step {
        step(self.api.strategic_patch(&path, patch)).await.map(drop)
    }
}

fn capped_grace(eviction: &Eviction) -> Option<std::time::Duration> {
    eviction.is_grace_capped.then_some(eviction.grace_period)
}

/// A node can have only one fence. Another instance's keeps pods off just as well, and is left alone.
fn with_fence(taints: &[Value], instance: &str, up: bool) -> Vec<Value> {
    let mut taints = taints.to_vec();
    if !up {
        taints.retain(|taint| taint["key"] != FENCE_TAINT || taint["value"] != instance);
    } else if taints.iter().all(|taint| taint["key"] != FENCE_TAINT) {
        taints.push(json!({"key": FENCE_TAINT, "value": instance, "effect": "NoSchedule"}));
    }
    taints
}

/// The patch that binds a PersistentVolume to a claim.
fn volume_binding(version: &Name, claim: &Key, uid: &Name, prebound: bool) -> Value {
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
    patch
}

/// Sends a request, and turns its failure into an outcome for the engine. If the server asks for a pause, this
/// sleeps first: the request keeps its place among those in flight meanwhile, which slows the whole writer down.
async fn step<T>(request: impl Future<Output = Result<T, api::Error>>) -> Result<T, Outcome> {
    let error = match request.await {
        Ok(reply) => return Ok(reply),
        Err(error) => error,
    };
    let outcome = match error.code() {
        Some(404) => return Err(Outcome::Gone),
        Some(409) => return Err(Outcome::Conflict),
        // A patch whose UID precondition fails is refused as a change to an immutable field.
        Some(422) if error.causes().any(|cause| cause.field == "metadata.uid") => {
            return Err(Outcome::Conflict);
        }
        Some(429) if !error.is_budget_refusal() => Outcome::Throttled(error.message().into()),
        Some(400..500) => return Err(Outcome::Refused(error.message().into())),
        None => return Err(Outcome::Unknown(error.to_string())),
        Some(_) => Outcome::Unknown(error.to_string()),
    };
    tokio::time::sleep(error.requested_pause()).await;
    Err(outcome)
}

fn pod_path(pod: &PodRef, subresource: &str) -> String {
    eviction::pod_path(&pod.key.namespace, &pod.key.name) + subresource
}

fn now() -> Value {
    format!("{:.0}", Timestamp::now()).into()
}
