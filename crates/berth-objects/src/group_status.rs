//! The patch that has a PodGroup's status show a phase, in the words of its API.

use berth_core::model::{GroupPhase, Key, Kind, Name};
use jiff::Timestamp;
use serde_json::{Value, json};

/// Of the object, and not of its `status` subresource.
pub fn path(kind: Kind, Key { namespace, name }: &Key) -> String {
    let (group, version) =
        if let Kind::PodGroup(group, version) = kind { (group, version) } else { ("", "") };
    format!("/apis/{group}/{version}/namespaces/{namespace}/podgroups/{name}")
}

/// Whether the API is Kubernetes' own, which has conditions and merges them by type.
pub fn is_built_in(kind: Kind) -> bool {
    matches!(kind, Kind::PodGroup("scheduling.k8s.io", _))
}

pub fn patch(kind: Kind, uid: &Name, phase: GroupPhase, now: Timestamp) -> Value {
    let status = match (kind, phase) {
        _ if is_built_in(kind) => json!({"conditions": [{
            "type": "PodGroupInitiallyScheduled",
            "status": "True",
            "reason": "Scheduled",
            "message": "the group's minimum is bound",
            "lastTransitionTime": format!("{now:.0}"),
        }]}),
        (Kind::PodGroup("scheduling.x-k8s.io", _), _) => json!({"phase": "Scheduling"}),
        (_, GroupPhase::Scheduled) => json!({"phase": "Running"}),
        _ => json!({"phase": "Inqueue"}),
    };
    json!({"metadata": {"uid": uid}, "status": status})
}
