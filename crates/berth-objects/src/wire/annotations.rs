//! The annotations that scheduling reads. The others can be large, and are never copied.

use std::fmt;

use berth_core::model::Name;
use serde::{
    Deserialize, Deserializer,
    de::{IgnoredAny, MapAccess, Visitor},
};

const KEYS: &[&str] = &[
    "berth.dev/checkpointed-at",
    "kubernetes.io/config.mirror",
    "kueue.x-k8s.io/workload",
    // Volumes
    "pv.kubernetes.io/bind-completed",
    "volume.beta.kubernetes.io/storage-class",
    "volume.kubernetes.io/selected-node",
    // Gangs
    "gang.scheduling.koordinator.sh/min-available",
    "gang.scheduling.koordinator.sh/name",
    "kueue.x-k8s.io/pod-group-fast-admission",
    "kueue.x-k8s.io/pod-group-total-count",
    "pod-group-name",
    "scheduling.k8s.io/group-name",
    "scheduling.volcano.sh/group-min-member",
    "scheduling.volcano.sh/group-name",
    "volcano.sh/task-spec",
    "batch.kubernetes.io/job-completion-index",
    "berth.dev/min-members",
    "kai.scheduler/batch-min-member",
    "leaderworkerset.sigs.k8s.io/exclusive-topology",
    "leaderworkerset.sigs.k8s.io/size",
    // Topology
    "berth.dev/preferred-topology",
    "berth.dev/required-topology",
    "berth.dev/slice-preferred-topology",
    "berth.dev/slice-required-topology",
    "berth.dev/slice-size",
    "gang.scheduling.koordinator.sh/network-topology-index",
    "gang.scheduling.koordinator.sh/network-topology-spec",
    "kai.scheduler/segment-size",
    "kai.scheduler/segment-topology-preferred-placement",
    "kai.scheduler/segment-topology-required-placement",
    "kai.scheduler/topology-preferred-placement",
    "kai.scheduler/topology-required-placement",
    "kueue.x-k8s.io/podset-group-name",
    "kueue.x-k8s.io/podset-preferred-topology",
    "kueue.x-k8s.io/podset-required-topology",
    "kueue.x-k8s.io/podset-slice-required-topology",
    "kueue.x-k8s.io/podset-slice-required-topology-constraints",
    "kueue.x-k8s.io/podset-slice-size",
    "volcano.sh/network-topology-highest-tier",
    "volcano.sh/network-topology-mode",
    // Queues
    "scheduling.volcano.sh/queue-name",
    "volcano.sh/queue-name",
    "yunikorn.apache.org/queue",
    // Marks against preemption
    "godel.bytedance.com/can-be-preempted",
    "volcano.sh/preemptable",
    "yunikorn.apache.org/allow-preemption",
    // Marks against moves
    "cluster-autoscaler.kubernetes.io/safe-to-evict",
    "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes",
    "karpenter.sh/do-not-disrupt",
    "karpenter.sh/do-not-evict",
    // Requirements that `unsupported.rs` refuses
    "gang.scheduling.koordinator.sh/groups",
    "gpu-fraction",
    "gpu-fraction-num-devices",
    "gpu-memory",
    "nvidia.com/nouse-gputype",
    "nvidia.com/nouse-gpuuuid",
    "nvidia.com/use-gputype",
    "nvidia.com/use-gpuuuid",
    "volcano.sh/vgpu-mode",
    "yunikorn.apache.org/task-groups",
];

#[derive(Default)]
pub struct Annotations(Vec<(&'static str, Name)>);

impl Annotations {
    pub fn get(&self, key: &str) -> Option<&Name> {
        debug_assert!(KEYS.contains(&key), "{key} is not among the annotations that are decoded");
        self.0.iter().find(|(known, _)| *known == key).map(|(_, value)| value)
    }

    pub fn has(&self, key: &str) -> bool {
        self.get(key).is_some()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl<'de> Deserialize<'de> for Annotations {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_struct("Annotations", KEYS, Self::default())
    }
}

impl<'de> Visitor<'de> for Annotations {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a map")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(key) = map.next_key::<Name>()? {
            match KEYS.iter().find(|known| **known == key) {
                Some(known) => self.0.extend(map.next_value::<Option<Name>>()?.map(|value| (*known, value))),
                None => _ = map.next_value::<IgnoredAny>()?,
            }
        }
        Ok(self)
    }
}
