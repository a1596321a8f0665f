//! A pod as a drain sees it.

use std::fmt;

use berth_objects::disruption;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{after, objects, workload::Workload};

/// The priority of `system-cluster-critical`. That of `system-node-critical` is higher.
const CRITICAL_PRIORITY: i32 = 2_000_000_000;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PodRef {
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

impl fmt::Display for PodRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// A pod that a drain evicts.
#[derive(Clone, Debug, Default)]
pub struct Pod {
    pub id: PodRef,
    /// When its grace period ends, once it is terminating.
    pub deletion_time: Option<Timestamp>,
    pub priority: i32,
    /// `None` if the pod has no controller.
    pub workload: Option<Workload>,
    /// It has an emptyDir volume whose data may matter.
    pub has_local_data: bool,
    /// The pod is annotated not to be disrupted before this time.
    pub protected_until: Option<Timestamp>,
    /// The pod's creation time, if it tolerates a cordon and so may have been bound after the drain began.
    pub tolerates_cordon_since: Option<Timestamp>,
}

impl Pod {
    /// Returns `None` for a pod that a drain leaves in place: a finished, mirror or DaemonSet pod.
    pub fn evictable(pod: &objects::Pod) -> Option<Self> {
        let metadata = &pod.metadata;
        let workload = Workload::of(pod);
        let is_daemon = workload.as_ref().is_some_and(|workload| workload.kind == "DaemonSet");
        if pod.is_finished() || is_daemon || pod.annotation("kubernetes.io/config.mirror").is_some() {
            return None;
        }
        let [namespace, name, uid] = [&metadata.namespace, &metadata.name, &metadata.uid].map(String::clone);
        Some(Self {
            id: PodRef { namespace, name, uid },
            deletion_time: metadata.deletion_timestamp,
            priority: pod.spec.priority,
            workload,
            has_local_data: has_local_data(pod),
            protected_until: protected_until(pod),
            tolerates_cordon_since: if tolerates_cordon(pod) { metadata.creation_timestamp } else { None },
        })
    }

    /// Pods with a lower number leave first, since critical pods serve the others: their volumes, network or DNS.
    pub(crate) fn drain_order(&self) -> i32 {
        self.priority.max(CRITICAL_PRIORITY - 1)
    }

    pub(crate) fn from_json(pod: &Value) -> Option<Self> {
        Self::evictable(&objects::Pod::deserialize(pod).ok()?)
    }
}

fn has_local_data(pod: &objects::Pod) -> bool {
    pod.spec.volumes.iter().any(|volume| {
        volume
            .empty_dir
            .iter()
            .any(|it| disruption::has_data(&volume.name, &it.medium, |key| pod.annotation(key)))
    })
}

fn tolerates_cordon(pod: &objects::Pod) -> bool {
    pod.spec.tolerations.iter().any(|toleration| {
        matches!(toleration.key.as_str(), "" | "node.kubernetes.io/unschedulable")
            && matches!(toleration.effect.as_str(), "" | "NoSchedule")
    })
}

fn protected_until(pod: &objects::Pod) -> Option<Timestamp> {
    let started = pod.status.start_time.or(pod.metadata.creation_timestamp);
    Some(after(started?, disruption::protection(|key| pod.annotation(key))?))
}
