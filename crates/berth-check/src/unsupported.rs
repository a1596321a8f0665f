//! Hard constraints that berth does not understand yet, and requests that a profile refuses.

use serde_json::Value;

/// Words that the pod's message has to contain, if it has such a constraint.
pub fn constraint(pod: &Value) -> Option<&str> {
    let refusal = pod["metadata"]["annotations"][super::REFUSED].as_str();
    refusal.or((!pod["spec"]["workloadRef"].is_null()).then_some("workloadref"))
}
