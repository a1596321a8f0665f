//! The calls that evict a pod, and those that fence its node.
//!
//! A fence is a taint that keeps other schedulers out of the room that an eviction frees.

use berth_core::{
    Outcome,
    model::{FENCE_TAINT, Name, escape_controls},
    protocol::{Eviction, EvictionReason, PodRef},
};
use serde_json::{Value, json};

use super::{Step, Writer, now, pod_path, step};
use crate::eviction::{delete, evict};

/// A node's heartbeats can come between reading its taints and writing them.
const FENCE_TRIES: usize = 4;

impl Writer {
    pub(super) async fn evict(&self, eviction: &Eviction) -> Step {
        match eviction.within_budget {
            true => self.post_eviction(&eviction.victim).await,
            false => self.mark_and_delete(eviction).await,
        }
    }

    /// The Eviction API refuses to break a budget, and sets the victim's condition itself.
    async fn post_eviction(&self, victim: &PodRef) -> Step {
        match step(evict(&self.api, &victim.key.namespace, &victim.key.name, &victim.uid).await).await {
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
        let why = if eviction.reason == EvictionReason::PartialGang {
            &eviction.why
        } else {
            "preempting to accommodate a higher priority pod"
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
        step(delete(&self.api, &victim.key.namespace, &victim.key.name, &victim.uid).await).await
    }

    /// A patch replaces a node's taints whole, so it names the version that they were read from.
    pub(super) async fn fence(&self, node: &Name, instance: &Name, up: bool) -> Step {
        let path = format!("/api/v1/nodes/{node}");
        for _ in 0..FENCE_TRIES {
            let reply = step(self.api.read(&path).await).await?;
            let node: Value =
                serde_json::from_slice(&reply).map_err(|error| Outcome::Refused(error.to_string()))?;
            let before = node["spec"]["taints"].as_array().map_or(&[][..], Vec::as_slice);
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
