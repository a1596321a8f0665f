//! The workloads that a drain disturbs, and whether they have recovered.

use std::fmt;

use berth_objects::raw;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::objects;

/// A pod's controller, or the Deployment above it, so that a rollout does not hide the replacements.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Workload {
    pub namespace: String,
    pub api_version: String,
    pub kind: String,
    pub name: String,
}

/// A workload's pods, without those that are terminating or have ended.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Health {
    pub ready: usize,
    pub unready: usize,
    /// How many pods its controller aims for. `None` for a kind that berth cannot read.
    pub desired: Option<usize>,
}

impl Workload {
    pub fn of(pod: &objects::Pod) -> Option<Self> {
        let owner = pod.metadata.owner_references.iter().find(|owner| owner.controller)?;
        let (kind, name) =
            match raw::deployment_name(&owner.kind, &owner.name, pod.label("pod-template-hash")) {
                Some(deployment) => ("Deployment", deployment),
                None => (owner.kind.as_str(), owner.name.as_str()),
            };
        Some(Self {
            namespace: pod.metadata.namespace.clone(),
            api_version: owner.api_version.clone(),
            kind: kind.into(),
            name: name.into(),
        })
    }

    /// Whether it runs to completion, as a Job or a PyTorchJob does, and so can wait for a node.
    pub fn is_batch(&self) -> bool {
        self.kind.ends_with("Job")
    }

    /// The API path of its collection, if it is of a kind that [`desired_pods`] can read.
    pub(crate) fn collection(&self) -> Option<String> {
        let root = match (self.api_version.as_str(), self.kind.as_str()) {
            ("apps/v1", "Deployment" | "ReplicaSet" | "StatefulSet") | ("batch/v1", "Job") => "apis",
            ("v1", "ReplicationController") => "api",
            _ => return None,
        };
        Some(format!(
            "/{root}/{}/namespaces/{}/{}s",
            self.api_version,
            self.namespace,
            self.kind.to_lowercase()
        ))
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}/{}", self.kind, self.namespace, self.name)
    }
}

/// How many pods a Job, or a controller with `spec.replicas`, is to run now.
pub(crate) fn desired_pods(owner: &Value) -> usize {
    let (spec, count) = (&owner["spec"], |value: &Value| value.as_u64().map(|count| count as usize));
    let has_ended = ["Complete", "Failed"].iter().any(|kind| raw::condition(owner, kind)["status"] == "True");
    if has_ended || spec["suspend"] == true || raw::deletion_time(owner).is_some() {
        return 0;
    }
    let at_once = count(&spec["replicas"]).or(count(&spec["parallelism"])).unwrap_or(1);
    let succeeded = count(&owner["status"]["succeeded"]).unwrap_or(0);
    match count(&spec["completions"]) {
        Some(completions) => at_once.min(completions.saturating_sub(succeeded)),
        // A Job with no number of completions makes no more pods once one has succeeded.
        None if succeeded > 0 => 0,
        None => at_once,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_job_is_expected_to_run_only_what_it_has_left() {
        let job = |spec: Value, status: Value| desired_pods(&json!({"spec": spec, "status": status}));
        let eight = || json!({"parallelism": 4, "completions": 8});
        assert_eq!(job(eight(), json!({"succeeded": 1})), 4);
        assert_eq!(job(eight(), json!({"succeeded": 7})), 1);
        assert_eq!(job(eight(), json!({"conditions": [{"type": "Failed", "status": "True"}]})), 0);
        assert_eq!(job(json!({"parallelism": 4}), json!({"succeeded": 1})), 0);
        assert_eq!(job(json!({"parallelism": 4, "suspend": true}), json!({})), 0);
    }
}
