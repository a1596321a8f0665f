//! Hard constraints that berth does not understand yet, and requests that a profile refuses.

use serde_json::Value;

use crate::{raw, requests};

/// Parts of the keys of the annotations that state such a constraint.
const REFUSED_PARTS: [&str; 9] = [
    "gpu-fraction",
    "gpu-memory",
    "use-gpu",
    "vgpu-mode",
    "required-placement",
    "required-topology",
    "batch-min-member",
    "/task-groups",
    "koordinator.sh/groups",
];
/// How the resources begin that stand for a share of a GPU.
const SHARES: [&str; 4] =
    ["nvidia.com/gpumem", "nvidia.com/gpucores", "volcano.sh/vgpu", "koordinator.sh/gpu"];

/// Words that the pod's message has to contain, if it has such a constraint.
pub fn constraint(pod: &Value) -> Option<&str> {
    let refusal = pod["metadata"]["annotations"][super::REFUSED].as_str();
    let annotations = &pod["metadata"]["annotations"];
    let is_kueues = !annotations["kueue.x-k8s.io/workload"].is_null();
    let keys = raw::entries(annotations).map(|(key, _)| key.as_str());
    let mut keys = keys.filter(|key| !(is_kueues && key.starts_with("kueue.")));
    let annotation = keys.find(|key| REFUSED_PARTS.iter().any(|part| key.contains(part)));
    let mode = ["volcano.sh/network-topology-mode", "volcano.sh/network-topology-highest-tier"];
    let is_hard = annotations[mode[0]] != "soft" && mode.iter().any(|key| !annotations[key].is_null());
    let must_gather =
        raw::text(&annotations["gang.scheduling.koordinator.sh/network-topology-spec"]).contains("Must");
    let resources = requests::effective(pod);
    let is_share = resources.keys().any(|name| SHARES.iter().any(|prefix| name.starts_with(prefix)));
    (refusal.or(annotation))
        .or((is_hard || must_gather).then_some("network-topology"))
        .or(is_share.then_some("gpu"))
        .or((!pod["spec"]["workloadRef"].is_null()).then_some("workloadref"))
}
