//! Hard constraints that berth does not understand yet, and requests that a profile refuses.

use serde_json::Value;

use crate::{raw, requests};

/// Parts of the keys of the annotations that state such a constraint.
const REFUSED_PARTS: [&str; 6] =
    ["gpu-fraction", "gpu-memory", "use-gpu", "vgpu-mode", "/task-groups", "koordinator.sh/groups"];
/// How the resources begin that stand for a share of a GPU.
const SHARES: [&str; 4] =
    ["nvidia.com/gpumem", "nvidia.com/gpucores", "volcano.sh/vgpu", "koordinator.sh/gpu"];

/// Words that the pod's message has to contain, if it has such a constraint.
pub fn constraint(pod: &Value) -> Option<&str> {
    let refusal = pod["metadata"]["annotations"][super::REFUSED].as_str();
    let annotations = &pod["metadata"]["annotations"];
    let mut keys = raw::entries(annotations).map(|(key, _)| key.as_str());
    let annotation = keys.find(|key| REFUSED_PARTS.iter().any(|part| key.contains(part)));
    let resources = requests::effective(pod);
    let is_share = resources.keys().any(|name| SHARES.iter().any(|prefix| name.starts_with(prefix)));
    (refusal.or(annotation))
        .or(is_share.then_some("gpu"))
        .or((!pod["spec"]["workloadRef"].is_null()).then_some("workloadref"))
}
