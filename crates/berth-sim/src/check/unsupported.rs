//! Hard constraints that berth does not understand yet.

use serde_json::Value;

/// A word that the pod's message has to contain, if it has such a constraint.
pub fn constraint(pod: &Value) -> Option<&'static str> {
    (!pod["spec"]["workloadRef"].is_null()).then_some("workloadref")
}
