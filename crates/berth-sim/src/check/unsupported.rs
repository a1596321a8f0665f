//! Hard constraints that berth does not understand yet.

use serde_json::Value;

/// A word that the pod's message has to contain, if it has such a constraint.
pub fn constraint(pod: &Value) -> Option<&'static str> {
    let spec = &pod["spec"];
    let found = [
        ("schedulinggroup", !spec["schedulingGroup"].is_null()),
        ("workloadref", !spec["workloadRef"].is_null()),
    ];
    found.into_iter().find(|(_, present)| *present).map(|(word, _)| word)
}
