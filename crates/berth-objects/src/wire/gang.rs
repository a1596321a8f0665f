//! The labels and annotations by which other schedulers declare gangs and forbid preemption.

use berth_core::model::{Gang, MinMembers, Name};

use super::Meta;

const UPSTREAM: &str = "scheduling.k8s.io";
const COSCHEDULING: &str = "scheduling.x-k8s.io";
const KAI: &str = "scheduling.run.ai";
const VOLCANO: &str = "scheduling.volcano.sh";

/// The gang of a pod, by the first spelling that it uses. `scheduling_group` is
/// `spec.schedulingGroup.podGroupName`.
pub fn gang(meta: &Meta, scheduling_group: Option<&Name>) -> Option<Gang> {
    let (label, annotation) = (|key| meta.labels.get(key), |key| meta.annotations.get(key));
    let label_min = label("pod-group.scheduling.sigs.k8s.io/min-available");
    let volcano_min = annotation("scheduling.volcano.sh/group-min-member");
    // With fast admission, Kueue lets the pods of a StatefulSet start one after another.
    let is_ordered =
        annotation("kueue.x-k8s.io/pod-group-fast-admission").is_some_and(|value| value == "true");
    let kueue_min = annotation("kueue.x-k8s.io/pod-group-total-count").filter(|_| !is_ordered);
    // Each row has the gang's name, its minimum if the pod states one, and the API group of its PodGroup.
    let spellings = [
        (scheduling_group, None, UPSTREAM),
        (label("pod-group.scheduling.sigs.k8s.io/name"), label_min, COSCHEDULING),
        (
            annotation("gang.scheduling.koordinator.sh/name"),
            annotation("gang.scheduling.koordinator.sh/min-available"),
            COSCHEDULING,
        ),
        (label("scheduling.x-k8s.io/pod-group"), label_min, COSCHEDULING),
        (label("pod-group.scheduling.sigs.k8s.io"), label_min, COSCHEDULING),
        (annotation("scheduling.k8s.io/group-name"), volcano_min, VOLCANO),
        (annotation("scheduling.volcano.sh/group-name"), volcano_min, VOLCANO),
        (annotation("pod-group-name"), None, KAI),
        (kueue_min.and(label("kueue.x-k8s.io/pod-group-name")), kueue_min, UPSTREAM),
    ];
    spellings.into_iter().find_map(|(name, min, api)| {
        let name = name.filter(|name| !name.is_empty())?.clone();
        let stated = |text: &Name| match text.trim().parse() {
            Ok(min @ 1..) => MinMembers::Stated(min),
            _ => MinMembers::Invalid(text.chars().take(40).collect()),
        };
        let role = annotation("volcano.sh/task-spec").or(label("volcano.sh/task-spec")).cloned();
        Some(Gang { name, min: min.map_or(MinMembers::InPodGroup(api), stated), role })
    })
}

pub fn do_not_preempt(meta: &Meta) -> bool {
    let (label, annotation) = (|key| meta.labels.get(key), |key| meta.annotations.get(key));
    let marks = [
        (annotation("volcano.sh/preemptable"), "false"),
        (annotation("yunikorn.apache.org/allow-preemption"), "false"),
        (annotation("godel.bytedance.com/can-be-preempted"), "false"),
        (label("volcano.sh/preemptable"), "false"),
        (label("kai.scheduler/preemptibility"), "non-preemptible"),
        (label("quota.scheduling.koordinator.sh/preemptible"), "false"),
        (label("scheduling.koordinator.sh/disable-preemptible"), "true"),
    ];
    marks.into_iter().any(|(value, mark)| value.is_some_and(|value| value == mark))
}
