//! The workloads whose pods may form a gang, each read as the PodGroup that it amounts to.

use std::time::Duration;

use berth_core::model::{
    Kind, MinMembers, Minimums, Name, Object, PodGroup, StartOrder, SubGroup, Unsupported, Workload,
};
use jiff::Timestamp;
use serde::{Deserialize, de::IgnoredAny};

use super::{Meta, Parts, Wire, gang, meta::time, queue, topology};

const INVALID_MINIMUM: Unsupported = Unsupported::new(
    "the annotation for its minimum",
    "as it is written, it is neither a positive number nor all",
);

/// A workload with these roles, all of whose pods are needed unless its annotations give a `min`.
fn workload(meta: &Meta, roles: Vec<SubGroup>, min: Option<usize>) -> Workload {
    let (stated, topology) = (gang::stated_minimum(meta), topology::of_gang(meta));
    let all = roles.iter().fold(0, |sum: usize, role| sum.saturating_add(role.minimums.members));
    let members = if let Some(MinMembers::Stated(stated)) = stated { stated } else { min.unwrap_or(all) };
    let is_annotated = stated.is_some() || topology.required.is_some();
    let group = PodGroup {
        uid: meta.uid.clone(),
        minimums: Minimums { members, topology, ..Minimums::default() },
        sub_groups: if members < all { Vec::new() } else { roles },
        queue: queue::queue_of_workload(meta),
        was_edited: meta.generation > 1,
        unsupported: matches!(stated, Some(MinMembers::Invalid(_))).then_some(INVALID_MINIMUM),
        ..PodGroup::default()
    };
    Workload { group, is_annotated, ..Workload::default() }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Job {
    parallelism: Option<usize>,
    completions: Option<usize>,
    backoff_limit: Option<usize>,
    backoff_limit_per_index: Option<usize>,
    pod_failure_policy: FailurePolicy,
    active_deadline_seconds: Option<u64>,
    suspend: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct FailurePolicy {
    rules: Vec<FailureRule>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct FailureRule {
    action: Name,
    on_pod_conditions: Option<Vec<ConditionPattern>>,
}

#[derive(Deserialize)]
struct ConditionPattern {
    r#type: Name,
    status: Option<Name>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct JobStatus {
    failed: usize,
    start_time: Option<Timestamp>,
}

impl Job {
    fn parallelism(&self) -> usize {
        self.parallelism.unwrap_or(1).min(self.completions.unwrap_or(usize::MAX))
    }

    /// The first rule that matches an evicted pod decides, as in `pkg/controller/job/pod_failure_policy.go`.
    fn failures_left(&self, failed: usize) -> Option<usize> {
        let is_eviction = |it: &ConditionPattern| {
            it.r#type == "DisruptionTarget" && it.status.as_deref().is_none_or(|it| it == "True")
        };
        let rule = self
            .pod_failure_policy
            .rules
            .iter()
            .find(|rule| rule.on_pod_conditions.iter().flatten().any(is_eviction));
        match rule.map(|rule| rule.action.as_str()) {
            Some("Ignore") => None,
            Some("FailJob" | "FailIndex") => Some(0),
            _ if self.backoff_limit_per_index == Some(0) => Some(0),
            _ => self
                .backoff_limit
                .or(self.backoff_limit_per_index.is_none().then_some(6))?
                .checked_sub(failed),
        }
    }
}

impl Wire for Parts<Job, JobStatus> {
    fn into_model(self, kind: Kind) -> Object {
        let Self { metadata, spec, status } = self;
        let parallelism = spec.parallelism();
        // A JobSet restarts its failed Jobs, and its pods are priced as one gang.
        let is_of_job_set = metadata.controller().is_some_and(|owner| owner.kind == "JobSet");
        let failures_left = spec.failures_left(status.failed).filter(|_| !is_of_job_set);
        let deadline = status.start_time.zip(spec.active_deadline_seconds).filter(|_| !spec.suspend);
        let deadline = deadline.map(|(start, seconds)| time(start) + Duration::from_secs(seconds));
        let job = Workload {
            parallelism,
            failures_left,
            deadline,
            ..workload(&metadata, Vec::new(), Some(parallelism))
        };
        Object::Workload(kind, metadata.key(), Box::new(job))
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct JobSet {
    replicated_jobs: Vec<ReplicatedJob>,
    startup_policy: StartupPolicy,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ReplicatedJob {
    name: Name,
    replicas: Option<usize>,
    template: JobTemplate,
    depends_on: Vec<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct JobTemplate {
    spec: Job,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct StartupPolicy {
    startup_policy_order: Name,
}

impl Wire for Parts<JobSet> {
    fn into_model(self, kind: Kind) -> Object {
        let JobSet { replicated_jobs: jobs, startup_policy } = self.spec;
        let is_ordered = (startup_policy.startup_policy_order == "InOrder" && jobs.len() > 1)
            || jobs.iter().any(|job| !job.depends_on.is_empty());
        let role = |job: ReplicatedJob| {
            SubGroup::role(
                job.name,
                job.replicas.unwrap_or(1).saturating_mul(job.template.spec.parallelism()),
            )
        };
        let start_order = if is_ordered { StartOrder::ByRole } else { StartOrder::Together };
        let set =
            Workload { start_order, ..workload(&self.metadata, jobs.into_iter().map(role).collect(), None) };
        Object::Workload(kind, self.metadata.key(), Box::new(set))
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LeaderWorkerSet {
    startup_policy: Name,
}

impl Wire for Parts<LeaderWorkerSet> {
    fn into_model(self, kind: Kind) -> Object {
        // With an exclusive topology, the workers get a node selector for the domain that their leader is in.
        let is_ordered = self.spec.startup_policy == "LeaderReady"
            || self.metadata.annotations.has("leaderworkerset.sigs.k8s.io/exclusive-topology");
        let start_order = if is_ordered { StartOrder::LeaderFirst } else { StartOrder::Together };
        let set = Workload { start_order, ..workload(&self.metadata, Vec::new(), None) };
        Object::Workload(kind, self.metadata.key(), Box::new(set))
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PyTorchJob {
    pytorch_replica_specs: ReplicaSpecs,
    run_policy: RunPolicy,
    elastic_policy: ElasticPolicy,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct ReplicaSpecs {
    #[serde(alias = "master")]
    master: Option<ReplicaSpec>,
    #[serde(alias = "worker")]
    worker: Option<ReplicaSpec>,
}

#[derive(Deserialize)]
struct ReplicaSpec {
    replicas: Option<usize>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RunPolicy {
    scheduling_policy: SchedulingPolicy,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SchedulingPolicy {
    min_available: Option<usize>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ElasticPolicy {
    min_replicas: Option<usize>,
}

impl Wire for Parts<PyTorchJob> {
    fn into_model(self, kind: Kind) -> Object {
        let PyTorchJob { pytorch_replica_specs: specs, run_policy, elastic_policy } = self.spec;
        let [masters, workers] =
            [specs.master, specs.worker].map(|spec| spec.map_or(0, |it| it.replicas.unwrap_or(1)));
        let min = run_policy.scheduling_policy.min_available.or(elastic_policy.min_replicas);
        let min = min.unwrap_or(usize::MAX).min(masters.saturating_add(workers));
        let job = workload(&self.metadata, vec![SubGroup::role("master", masters)], Some(min));
        Object::Workload(kind, self.metadata.key(), Box::new(job))
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RayCluster {
    enable_in_tree_autoscaling: bool,
    worker_group_specs: Vec<WorkerGroup>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WorkerGroup {
    group_name: Name,
    replicas: usize,
    min_replicas: usize,
    max_replicas: Option<usize>,
    num_of_hosts: usize,
    suspend: bool,
}

impl Wire for Parts<RayCluster> {
    fn into_model(self, kind: Kind) -> Object {
        let RayCluster { enable_in_tree_autoscaling: is_autoscaled, worker_group_specs } = self.spec;
        let role = |group: WorkerGroup| {
            // The API fills in a `minReplicas` of zero, which without an autoscaler does not mean that none will do.
            let replicas = match group.min_replicas {
                _ if group.suspend => 0,
                0 if !is_autoscaled => group.replicas.min(group.max_replicas.unwrap_or(usize::MAX)),
                min => min,
            };
            let replica =
                (vec!["ray.io/worker-group-replica-name".into()], Minimums::of_members(group.num_of_hosts));
            let split_by = (group.num_of_hosts > 1).then_some(replica);
            SubGroup {
                split_by,
                ..SubGroup::role(group.group_name, replicas.saturating_mul(group.num_of_hosts.max(1)))
            }
        };
        let roles =
            worker_group_specs.into_iter().map(role).chain([SubGroup::role("headgroup", 1)]).collect();
        Object::Workload(kind, self.metadata.key(), Box::new(workload(&self.metadata, roles, None)))
    }
}
