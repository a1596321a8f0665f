//! The labels and annotations by which other schedulers declare gangs and forbid preemption.

use berth_core::model::{Gang, MinMembers, Name};

use super::Meta;

const UPSTREAM: &str = "scheduling.k8s.io";
const COSCHEDULING: &str = "scheduling.x-k8s.io";
const VOLCANO: &str = "scheduling.volcano.sh";

/// The gang of a pod, by the first spelling that it uses. `scheduling_group` is
/// `spec.schedulingGroup.podGroupName`.
pub fn gang(meta: &Meta, scheduling_group: Option<&Name>) -> Option<Gang> {
    let (label, annotations) = (|key| meta.labels.get(key), &meta.annotations);
    let label_min = label("pod-group.scheduling.sigs.k8s.io/min-available");
    // Each row has the gang's name, its minimum if the pod states one, and the API group of its PodGroup.
    let spellings = [
        (scheduling_group, None, UPSTREAM),
        (label("pod-group.scheduling.sigs.k8s.io/name"), label_min, COSCHEDULING),
        (annotations.koordinator_gang.as_ref(), annotations.koordinator_min.as_ref(), COSCHEDULING),
        (label("scheduling.x-k8s.io/pod-group"), label_min, COSCHEDULING),
        (label("pod-group.scheduling.sigs.k8s.io"), label_min, COSCHEDULING),
        (annotations.group_name.as_ref(), annotations.volcano_min.as_ref(), VOLCANO),
        (annotations.volcano_group_name.as_ref(), annotations.volcano_min.as_ref(), VOLCANO),
    ];
    spellings.into_iter().find_map(|(name, min, api)| {
        let name = name.filter(|name| !name.is_empty())?.clone();
        let stated = |text: &Name| match text.trim().parse() {
            Ok(min @ 1..) => MinMembers::Stated(min),
            _ => MinMembers::Invalid(text.chars().take(40).collect()),
        };
        let role = annotations.volcano_task.as_ref().or(label("volcano.sh/task-spec")).cloned();
        Some(Gang { name, min: min.map_or(MinMembers::InPodGroup(api), stated), role })
    })
}

pub fn do_not_preempt(meta: &Meta) -> bool {
    let (label, annotations) = (|key| meta.labels.get(key), &meta.annotations);
    let marks = [
        (annotations.volcano_preemptable.as_ref(), "false"),
        (annotations.yunikorn_allow_preemption.as_ref(), "false"),
        (annotations.godel_can_be_preempted.as_ref(), "false"),
        (label("volcano.sh/preemptable"), "false"),
        (label("kai.scheduler/preemptibility"), "non-preemptible"),
        (label("quota.scheduling.koordinator.sh/preemptible"), "false"),
        (label("scheduling.koordinator.sh/disable-preemptible"), "true"),
    ];
    marks.into_iter().any(|(value, mark)| value.is_some_and(|value| value == mark))
}
