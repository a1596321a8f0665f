//! The requirements that other schedulers and device plugins let a pod state, and that berth cannot honour.
//! Such a pod waits, because a bind would put it where it may not run, or start it without what it asked for.

use berth_core::model::{Resources, Unsupported};

use super::Meta;

pub const USE_AFFINITY: &str =
    "give the pods a required podAffinity to each other, with the level's node label as topologyKey";
pub const USE_LABELS: &str =
    "make the pods one gang, with the labels pod-group.scheduling.sigs.k8s.io/name and min-available";
const USE_WHOLE_GPUS: &str =
    "request whole GPUs as nvidia.com/gpu, or let several pods name one ResourceClaim";
const USE_SELECTOR: &str = "choose the GPU with a nodeSelector, or with the selectors of a ResourceClaim";

/// The annotations that are refused whatever their value.
const ANNOTATIONS: [Unsupported; 13] = [
    // KAI
    Unsupported::new("gpu-fraction", USE_WHOLE_GPUS),
    Unsupported::new("gpu-memory", USE_WHOLE_GPUS),
    Unsupported::new("gpu-fraction-num-devices", USE_WHOLE_GPUS),
    Unsupported::new("kai.scheduler/topology-required-placement", USE_AFFINITY),
    Unsupported::new("kai.scheduler/segment-topology-required-placement", USE_AFFINITY),
    Unsupported::new("kai.scheduler/batch-min-member", USE_LABELS),
    // HAMi, and Volcano's copy of it
    Unsupported::new("nvidia.com/use-gputype", USE_SELECTOR),
    Unsupported::new("nvidia.com/nouse-gputype", USE_SELECTOR),
    Unsupported::new("nvidia.com/use-gpuuuid", USE_SELECTOR),
    Unsupported::new("nvidia.com/nouse-gpuuuid", USE_SELECTOR),
    Unsupported::new("volcano.sh/vgpu-mode", USE_WHOLE_GPUS),
    // YuniKorn and Koordinator
    Unsupported::new("yunikorn.apache.org/task-groups", USE_LABELS),
    Unsupported::new("gang.scheduling.koordinator.sh/groups", USE_LABELS),
];

/// Kueue honours these itself, with a node selector, for the pods that it admits.
const KUEUE_TOPOLOGIES: [Unsupported; 3] = [
    Unsupported::new("kueue.x-k8s.io/podset-required-topology", USE_AFFINITY),
    Unsupported::new("kueue.x-k8s.io/podset-slice-required-topology", USE_AFFINITY),
    Unsupported::new("kueue.x-k8s.io/podset-slice-required-topology-constraints", USE_AFFINITY),
];

const VOLCANO_MODE: Unsupported = Unsupported::new("volcano.sh/network-topology-mode", USE_AFFINITY);
const VOLCANO_TIER: Unsupported = Unsupported::new("volcano.sh/network-topology-highest-tier", USE_AFFINITY);
const KOORDINATOR_TOPOLOGY: Unsupported =
    Unsupported::new("gang.scheduling.koordinator.sh/network-topology-spec", USE_AFFINITY);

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
    Some(Unsupported::new(known, USE_WHOLE_GPUS))
}

pub fn annotation(Meta { annotations, .. }: &Meta) -> Option<Unsupported> {
    if annotations.is_empty() {
        return None;
    }
    let is_refused = |it: &Unsupported| match annotations.get(it.field) {
        None => false,
        Some(_) if KUEUE_TOPOLOGIES.contains(it) => !annotations.has("kueue.x-k8s.io/workload"),
        // Volcano's default mode is `hard`.
        Some(_) if [VOLCANO_MODE, VOLCANO_TIER].contains(it) => {
            annotations.get(VOLCANO_MODE.field).is_none_or(|mode| mode != "soft")
        }
        Some(rules) if *it == KOORDINATOR_TOPOLOGY => rules.contains("MustGather"),
        Some(_) => true,
    };
    let conditional = [VOLCANO_MODE, VOLCANO_TIER, KOORDINATOR_TOPOLOGY];
    ANNOTATIONS.into_iter().chain(KUEUE_TOPOLOGIES).chain(conditional).find(is_refused)
}
