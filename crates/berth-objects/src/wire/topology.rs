//! The annotations by which berth, Kueue, KAI, Volcano and Koordinator keep pods in one domain of the topology.

use berth_core::model::{HOSTNAME, INDEX_LABELS, Level, Name, Scope, TopologyConstraint, Unsupported};
use serde::Deserialize;

use super::Meta;

const KUEUE_SLICES: &str = "kueue.x-k8s.io/podset-slice-required-topology-constraints";
const KOORDINATOR: &str = "gang.scheduling.koordinator.sh/network-topology-spec";
const VOLCANO_TIER: &str = "volcano.sh/network-topology-highest-tier";
const KAI_SEGMENT_SIZE: &str = "kai.scheduler/segment-size";
/// Kueue allows three layers of slices, and Koordinator's clusters have as many layers.
const MAX_RULES: usize = 8;

/// The annotations of a required and a preferred level, in each spelling that binds the whole gang.
const OF_GANG: [[&str; 2]; 2] = [
    ["berth.dev/required-topology", "berth.dev/preferred-topology"],
    ["kai.scheduler/topology-required-placement", "kai.scheduler/topology-preferred-placement"],
];
const OF_POD_SET: [&str; 2] =
    ["kueue.x-k8s.io/podset-required-topology", "kueue.x-k8s.io/podset-preferred-topology"];
/// The same for slices, each with the annotation of their size. Kueue has no preferred level for a slice.
const OF_SLICES: [(&[&str], &str); 3] = [
    (&["berth.dev/slice-required-topology", "berth.dev/slice-preferred-topology"], "berth.dev/slice-size"),
    (
        &[
            "kai.scheduler/segment-topology-required-placement",
            "kai.scheduler/segment-topology-preferred-placement",
        ],
        KAI_SEGMENT_SIZE,
    ),
    (&["kueue.x-k8s.io/podset-slice-required-topology"], "kueue.x-k8s.io/podset-slice-size"),
];

#[derive(Deserialize)]
struct KueueSlice {
    topology: Name,
    size: std::num::NonZeroUsize,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct KoordinatorSpec {
    gather_strategy: Vec<GatherRule>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct GatherRule {
    layer: Name,
    strategy: Option<GatherStrategy>,
    pod_count_multiple: Option<usize>,
}

#[derive(Deserialize, PartialEq)]
enum GatherStrategy {
    MustGather,
    PreferGather,
}

/// Volcano's `networkTopology`. Its default mode is `hard`, and it takes the lowest tier that fits in either.
pub fn of_volcano(mode: Option<&str>, highest: Level) -> TopologyConstraint {
    let preferred = Some(Level::Tier(1)).filter(|lowest| *lowest != highest || mode == Some("soft"));
    TopologyConstraint { required: (mode != Some("soft")).then_some(highest), preferred }
}

/// The constraint that an object's annotations put on a whole gang.
pub fn of_gang(meta: &Meta) -> TopologyConstraint {
    OF_GANG.iter().map(|keys| labelled(meta, keys)).find(|it| !it.is_empty()).unwrap_or_default()
}

/// The constraint in a pair of annotations. Kueue honours its own with node selectors, for the pods that it admits.
fn labelled(meta: &Meta, keys: &[&str]) -> TopologyConstraint {
    let level = |position: usize| {
        let key = keys.get(position).filter(|key| !is_left_to_kueue(meta, key))?;
        meta.annotations.get(key).filter(|label| !label.is_empty()).cloned().map(Level::Label)
    };
    TopologyConstraint { required: level(0), preferred: level(1) }
}

fn is_left_to_kueue(meta: &Meta, key: &str) -> bool {
    key.starts_with("kueue.") && meta.annotations.has("kueue.x-k8s.io/workload")
}

/// Every constraint in a pod's annotations, or the first annotation that cannot be honoured.
pub fn of_pod(
    meta: &Meta,
    role: Option<&Name>,
    index: Option<(usize, usize)>,
) -> Result<Vec<(Scope, TopologyConstraint)>, Unsupported> {
    if meta.annotations.is_empty() {
        return Ok(Vec::new());
    }
    let pod_set = role.cloned().or_else(|| Some(meta.controller()?.uid)).unwrap_or_default();
    let slice = |field, size| slice(meta, &pod_set, index, field, size);
    let group =
        meta.annotations.get("kueue.x-k8s.io/podset-group-name").map(|name| format!("group {name}").into());
    let mut all = Vec::from(OF_GANG.map(|keys| (Scope::Gang, labelled(meta, &keys))));
    all.push((Scope::PodSet(group.unwrap_or_else(|| pod_set.clone())), labelled(meta, &OF_POD_SET)));
    for (keys, size_key) in OF_SLICES {
        let constraint = labelled(meta, keys);
        if !constraint.is_empty() {
            let size = meta.annotations.get(size_key).map(|text| text.trim().parse().unwrap_or(0));
            all.push((slice(size_key, size)?, constraint));
        }
    }
    if let Some(text) = meta.annotations.get(KUEUE_SLICES).filter(|_| !is_left_to_kueue(meta, KUEUE_SLICES)) {
        let slices =
            serde_json::from_str::<Vec<KueueSlice>>(text).ok().filter(|slices| slices.len() <= MAX_RULES);
        let malformed =
            Unsupported::new(KUEUE_SLICES, "as it is written, it is no short JSON list of topology and size");
        for KueueSlice { topology, size } in slices.ok_or(malformed)? {
            all.push((
                slice(KUEUE_SLICES, Some(size.get()))?,
                TopologyConstraint::new(Level::Label(topology), true),
            ));
        }
    }
    let (mode, tier) =
        (meta.annotations.get("volcano.sh/network-topology-mode"), meta.annotations.get(VOLCANO_TIER));
    if mode.is_some() || tier.is_some() {
        let tier = tier.map_or(Ok(1), |text| text.trim().parse());
        let tier = tier.map_err(|_| Unsupported::new(VOLCANO_TIER, "as it is written, it is no number"))?;
        all.push((Scope::Gang, of_volcano(mode.map(Name::as_str), Level::Tier(tier))));
    }
    if let Some(text) = meta.annotations.get(KOORDINATOR) {
        let spec = serde_json::from_str::<KoordinatorSpec>(text)
            .ok()
            .filter(|spec| spec.gather_strategy.len() <= MAX_RULES);
        let malformed =
            Unsupported::new(KOORDINATOR, "as it is written, it is no JSON with a short gatherStrategy");
        for GatherRule { layer, strategy, pod_count_multiple } in spec.ok_or(malformed)?.gather_strategy {
            let level = if layer == "NodeTopologyLayer" {
                Level::Label(HOSTNAME.into())
            } else {
                Level::Named(layer)
            };
            if pod_count_multiple > Some(1) {
                all.push((
                    slice(KOORDINATOR, pod_count_multiple)?,
                    TopologyConstraint::new(level.clone(), true),
                ));
            }
            all.extend(
                strategy.map(|it| {
                    (Scope::Gang, TopologyConstraint::new(level, it == GatherStrategy::MustGather))
                }),
            );
        }
    }
    all.retain(|(_, constraint)| !constraint.is_empty());
    Ok(all)
}

fn slice(
    meta: &Meta,
    pod_set: &Name,
    index: Option<(usize, usize)>,
    field: &'static str,
    size: Option<usize>,
) -> Result<Scope, Unsupported> {
    let number = |key: &str| meta.labels.get(key)?.parse::<usize>().ok();
    let job = number("jobset.sigs.k8s.io/job-index").or(number("ray.io/worker-group-replica-index"));
    if size == Some(0) || (size.is_none() && job.is_none()) {
        return Err(Unsupported::new(
            field,
            "as it is written, it gives no positive number of pods for a slice",
        ));
    }
    let no_index =
        Unsupported::new(field, "slices need an index on each pod, such as completionMode: Indexed gives");
    let (mut pod_set, mut index) =
        (pod_set.clone(), size.map_or(Ok(0), |_| index.map(|(_, index)| index).ok_or(no_index))?);
    // A LeaderWorkerSet's workers count from one. Its leader is in the first slice if the slices then come out even.
    if let Some(size) = size.filter(|_| number(INDEX_LABELS[0]).is_some()) {
        let group =
            meta.annotations.get("leaderworkerset.sigs.k8s.io/size").and_then(|it| it.parse::<usize>().ok());
        let has_leader = !field.starts_with("kueue.") && group.is_some_and(|group| group % size == 0);
        (pod_set, index) =
            if has_leader { ("group".into(), index) } else { (pod_set, index.saturating_sub(1)) };
    }
    Ok(Scope::Slice { pod_set, job: job.unwrap_or(0), index, size })
}
