//! The requirements that other schedulers and device plugins let a pod state, and that berth cannot honour.
//! Such a pod waits, because a bind would put it where it may not run, or start it without what it asked for.

use berth_core::model::{Resources, Unsupported};

use super::Meta;

pub const USE_LABELS: &str =
    "make the pods one gang, with the labels pod-group.scheduling.sigs.k8s.io/name and min-available";
const USE_A_CLAIM: &str = "request whole GPUs, or a part of one with capacity.requests in a ResourceClaim (see docs/reference/devices.md#half-a-gpu)";
const USE_SELECTOR: &str = "choose the GPU with a nodeSelector, or with the selectors of a ResourceClaim";

/// The annotations that are refused.
const ANNOTATIONS: [Unsupported; 10] = [
    // KAI
    Unsupported::new("gpu-fraction", USE_A_CLAIM),
    Unsupported::new("gpu-memory", USE_A_CLAIM),
    Unsupported::new("gpu-fraction-num-devices", USE_A_CLAIM),
    // HAMi, and Volcano's copy of it
    Unsupported::new("nvidia.com/use-gputype", USE_SELECTOR),
    Unsupported::new("nvidia.com/nouse-gputype", USE_SELECTOR),
    Unsupported::new("nvidia.com/use-gpuuuid", USE_SELECTOR),
    Unsupported::new("nvidia.com/nouse-gpuuuid", USE_SELECTOR),
    Unsupported::new("volcano.sh/vgpu-mode", USE_A_CLAIM),
    // YuniKorn and Koordinator
    Unsupported::new("yunikorn.apache.org/task-groups", USE_LABELS),
    Unsupported::new("gang.scheduling.koordinator.sh/groups", USE_LABELS),
];

/// Shares of a GPU. Their device plugins need the scheduler to name the card, by a protocol of their own.
const RESOURCES: [&str; 11] = [
    "nvidia.com/gpumem",
    "nvidia.com/gpumem-percentage",
    "nvidia.com/gpucores",
    "volcano.sh/vgpu-number",
    "volcano.sh/vgpu-memory",
    "volcano.sh/vgpu-cores",
    "koordinator.sh/gpu",
    "koordinator.sh/gpu.shared",
    "koordinator.sh/gpu-core",
    "koordinator.sh/gpu-memory",
    "koordinator.sh/gpu-memory-ratio",
];

pub fn resource(requests: &Resources) -> Option<Unsupported> {
    let known = requests.iter().find_map(|(name, _)| RESOURCES.into_iter().find(|known| *known == name))?;
    Some(Unsupported::new(known, USE_A_CLAIM))
}

pub fn annotation(Meta { annotations, .. }: &Meta) -> Option<Unsupported> {
    ANNOTATIONS.into_iter().take_while(|_| !annotations.is_empty()).find(|it| annotations.has(it.field))
}
