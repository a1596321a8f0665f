//! The labels and annotations that declare gangs and forbid preemption, and those by which controllers show one.

use berth_core::model::{Gang, INDEX_LABELS, MinMembers, Name, Unsupported, WorkloadRef};

use super::{Meta, topology};

const UPSTREAM: &str = "scheduling.k8s.io";
const COSCHEDULING: &str = "scheduling.x-k8s.io";
const KAI: &str = "scheduling.run.ai";
const VOLCANO: &str = "scheduling.volcano.sh";

/// The roles without which the others do no work, in the words of Ray, Kubeflow and Spark.
const LEADERS: [&str; 6] = ["head", "headgroup", "master", "chief", "launcher", "driver"];

/// The gang of a pod, and any requirement of it that berth cannot honour. `scheduling_group` is
/// `spec.schedulingGroup.podGroupName`.
pub fn gang(meta: &Meta, scheduling_group: Option<&Name>) -> (Option<Gang>, Option<Unsupported>) {
    let (declared, derived) = (declared(meta, scheduling_group), derived(meta));
    if declared.is_none() && derived.is_none() && meta.annotations.is_empty() {
        return (None, None);
    }
    let (role, index) = (role(meta), index(meta));
    let (topology, unsupported) = match topology::of_pod(meta, role.as_ref(), index) {
        Ok(topology) => (topology, None),
        Err(unsupported) => (Vec::new(), Some(unsupported)),
    };
    let requires_level = topology.iter().any(|(_, constraint)| constraint.required.is_some());
    let gang = match (declared, derived) {
        (Some(declared), derived) => Some(Gang { workload: derived.and_then(|it| it.workload), ..declared }),
        // Pods that start one by one could fill a domain that has no room for the rest.
        (None, Some(derived)) => {
            Some(Gang { is_advisory: !requires_level && stated_minimum(meta).is_none(), ..derived })
        }
        (None, None) if topology.is_empty() && stated_minimum(meta).is_none() => None,
        (None, None) => Some(of_controller(meta, requires_level)),
    };
    let is_leader = is_leader(meta, role.as_ref());
    (gang.map(|gang| Gang { role, is_leader, index, topology, ..gang }), unsupported)
}

/// The annotation that makes a workload a gang. It is a number of pods, or `all`.
pub fn stated_minimum(meta: &Meta) -> Option<MinMembers> {
    let text = ["berth.dev/min-members", "kai.scheduler/batch-min-member"]
        .iter()
        .find_map(|key| meta.annotations.get(key))?;
    Some(if text == "all" { MinMembers::InWorkload } else { stated(text) })
}

fn stated(text: &Name) -> MinMembers {
    match text.trim().parse() {
        Ok(min @ 1..) => MinMembers::Stated(min),
        _ => MinMembers::Invalid(text.chars().take(40).collect()),
    }
}

/// The gang that the pod's operator shows with its labels.
fn derived(meta: &Meta) -> Option<Gang> {
    let of = |kind, name: &Name| {
        let workload = WorkloadRef { kind, name: name.clone() };
        let min = stated_minimum(meta).unwrap_or(MinMembers::InWorkload);
        Gang { workload: Some(workload.clone()), ..Gang::new(workload.gang_name(), min) }
    };
    if let Some(name) = meta.labels.get("jobset.sigs.k8s.io/jobset-name") {
        return Some(of("JobSet", name));
    }
    if let Some(name) = meta.labels.get("leaderworkerset.sigs.k8s.io/name") {
        let (set, group) =
            (of("LeaderWorkerSet", name), meta.labels.get("leaderworkerset.sigs.k8s.io/group-index")?);
        let min = stated(meta.annotations.get("leaderworkerset.sigs.k8s.io/size")?);
        return Some(Gang { name: format!("{}/{group}", set.name).into(), min, ..set });
    }
    let owner = meta.controller()?;
    ["PyTorchJob", "RayCluster"]
        .into_iter()
        .find(|kind| owner.kind == *kind)
        .map(|kind| of(kind, &owner.name))
}

/// For an annotated pod of any other controller. Only a Job tells how many pods there will be.
fn of_controller(meta: &Meta, requires_level: bool) -> Gang {
    let (kind, name) =
        meta.controller().map_or(("Pod".into(), meta.name.clone()), |owner| (owner.kind, owner.name));
    let workload =
        (kind == WorkloadRef::JOB).then(|| WorkloadRef { kind: WorkloadRef::JOB, name: name.clone() });
    let (min, is_advisory) = match (stated_minimum(meta), &workload) {
        (Some(MinMembers::InWorkload), None) => (MinMembers::Invalid("all".into()), false),
        (Some(min), _) => (min, false),
        (None, Some(_)) => (MinMembers::InWorkload, !requires_level),
        (None, None) => (MinMembers::Stated(1), true),
    };
    Gang { workload, is_advisory, ..Gang::new(format!("{kind}/{name}"), min) }
}

fn role(meta: &Meta) -> Option<Name> {
    let labels = [
        "volcano.sh/task-spec",
        "jobset.sigs.k8s.io/replicatedjob-name",
        "training.kubeflow.org/replica-type",
        "ray.io/group",
        "spark-role",
    ];
    let of_set =
        meta.labels.get(INDEX_LABELS[0]).map(|index| if index == "0" { "leader" } else { "worker" }.into());
    let named =
        meta.labels.get("kai.scheduler/subgroup-name").or(meta.annotations.get("volcano.sh/task-spec"));
    named.or_else(|| labels.iter().find_map(|key| meta.labels.get(key))).cloned().or(of_set)
}

fn is_leader(meta: &Meta, role: Option<&Name>) -> bool {
    let marks = ["ray.io/node-type", "training.kubeflow.org/job-role"].map(|key| meta.labels.get(key));
    marks
        .into_iter()
        .chain([role])
        .flatten()
        .any(|name| LEADERS.iter().any(|leader| name.eq_ignore_ascii_case(leader)))
        || meta.labels.get(INDEX_LABELS[0]).is_some_and(|index| index == "0")
}

fn index(meta: &Meta) -> Option<(usize, usize)> {
    let number = |key: &str| meta.labels.get(key)?.parse::<usize>().ok();
    if let Some(replica) = number("ray.io/worker-group-replica-index") {
        return Some((replica, number("ray.io/replica-host-index").unwrap_or(0)));
    }
    let annotated =
        ["gang.scheduling.koordinator.sh/network-topology-index", "batch.kubernetes.io/job-completion-index"];
    let annotated = annotated.iter().find_map(|key| meta.annotations.get(key)?.parse().ok());
    let is_after_master =
        meta.labels.get("training.kubeflow.org/replica-type").is_some_and(|role| role != "master");
    let job = number("jobset.sigs.k8s.io/job-global-index").unwrap_or(is_after_master.into());
    Some((job, annotated.or_else(|| INDEX_LABELS.into_iter().find_map(number))?))
}

/// The gang that a pod declares, by the first spelling that it uses.
fn declared(meta: &Meta, scheduling_group: Option<&Name>) -> Option<Gang> {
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
        Some(Gang::new(name, min.map_or(MinMembers::InPodGroup(api), stated)))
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
