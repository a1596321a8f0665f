//! Pods, and the templates of DaemonSets.

use std::{sync::Arc, time::Duration};

use berth_core::model::{
    self, CHECKPOINTED_AT, Checkpoint, ContainerRole, HostPort, Key, Kind, Labels, Name, Object, Phase,
    PodRequests, Quantity, ResourceList, Shape, Toleration, Unsupported,
    devices::{ExtendedRequest, ExtendedResources},
};
use jiff::Timestamp;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;

use super::{
    DecodeError, Parts, StandIn, Wire,
    affinity::{self, Affinity, SpreadConstraint},
    device_claims::{self, DeviceUse},
    gang,
    meta::time,
    non_empty, queue, text_at,
    unsupported::{self, USE_LABELS},
    volume_source::Source,
};
use crate::{conditions, disruption};

pub type Pod = Parts<Spec, Status>;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    scheduler_name: Name,
    node_name: Name,
    priority: i32,
    preemption_policy: Name,
    scheduling_gates: Vec<IgnoredAny>,
    termination_grace_period_seconds: Option<i64>,
    active_deadline_seconds: Option<u64>,
    init_containers: Vec<Container>,
    containers: Vec<Container>,
    resources: Requirements,
    overhead: ResourceList,
    tolerations: Vec<Toleration>,
    node_selector: Labels,
    affinity: Affinity,
    topology_spread_constraints: Vec<SpreadConstraint>,
    volumes: Vec<Source>,
    resource_claims: Vec<device_claims::Reference>,
    scheduling_group: SchedulingGroup,
    workload_ref: Option<IgnoredAny>,
    os: Os,
    host_network: bool,
    host_users: Option<bool>,
}

#[derive(Default, Deserialize)]
struct Os {
    name: Option<Name>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    name: Name,
    image: Name,
    restart_policy: Name,
    resources: Requirements,
    ports: Vec<Port>,
    restart_policy_rules: Vec<RestartRule>,
    volume_mounts: Vec<Mount>,
}

#[derive(Deserialize)]
struct RestartRule {
    action: Option<Name>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Mount {
    bind_mount_options: Option<Vec<IgnoredAny>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SchedulingGroup {
    pod_group_name: Option<Name>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Port {
    host_port: i32,
    #[serde(rename = "hostIP")]
    host_ip: Name,
    protocol: Name,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Requirements {
    requests: ResourceList,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    phase: Name,
    reason: Name,
    message: Name,
    start_time: Option<Timestamp>,
    nominated_node_name: Name,
    conditions: Vec<Condition>,
    resource_claim_statuses: Vec<device_claims::Reference>,
    init_container_statuses: Vec<ContainerStatus>,
    container_statuses: Vec<ContainerStatus>,
    resources: Option<Requirements>,
    allocated_resources: ResourceList,
    node_allocatable_resource_claim_statuses: Vec<DeviceUse>,
    extended_resource_claim_status: ExtendedClaimStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ExtendedClaimStatus {
    resource_claim_name: Option<Name>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Condition {
    r#type: Name,
    status: Name,
    reason: Name,
    message: Name,
    last_transition_time: Option<Timestamp>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerStatus {
    name: Name,
    resources: Option<Requirements>,
    allocated_resources: ResourceList,
    state: ContainerState,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ContainerState {
    terminated: Termination,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Termination {
    finished_at: Option<Timestamp>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct DaemonSet {
    template: Pod,
}

impl Wire for Parts<DaemonSet> {
    fn into_model(self, _: Kind) -> Object {
        Object::DaemonSet(self.metadata.key(), self.spec.template.into_pod().shape)
    }
}

impl Wire for Pod {
    const STAND_IN: Option<StandIn> = Some(stand_in);

    fn into_model(self, _: Kind) -> Object {
        Object::Pod(Box::new(self.into_pod()))
    }
}

impl Pod {
    fn into_pod(self) -> model::Pod {
        let requests = self.requests();
        let Self { metadata, spec, status } = self;
        let extended_resources =
            spec.node_name.is_empty().then(|| spec.extended_requests()).filter(|it| !it.is_empty()).map(
                |requests| {
                    Box::new(ExtendedResources {
                        requests,
                        claim_in_status: status.extended_resource_claim_status.resource_claim_name.clone(),
                    })
                },
            );
        let (effective, host_ports, required_features) =
            (requests.effective(), spec.host_ports(), spec.required_features());
        let (gang, of_gang) = gang::gang(&metadata, spec.scheduling_group.pod_group_name.as_ref());
        let unsupported = (spec.workload_ref.map(|_| Unsupported::new("spec.workloadRef", USE_LABELS)))
            .or(of_gang)
            .or_else(|| unsupported::annotation(&metadata))
            .or_else(|| unsupported::resource(&effective));
        let images = spec
            .containers()
            .map(|(_, container)| &container.image)
            .chain(spec.volumes.iter().filter_map(Source::image));
        let images = images.map(|name| model::image_id(name)).collect();
        let relations = affinity::relations(&spec.affinity, spec.topology_spread_constraints, &metadata);
        let annotation = |key: &str| metadata.annotations.get(key).map(Name::as_str);
        let has_data = spec.volumes.iter().any(|volume| volume.has_local_data(annotation));
        let unmovable_for =
            if has_data { Duration::MAX } else { disruption::protection(annotation).unwrap_or_default() };
        let grace = spec.termination_grace_period_seconds.unwrap_or(30);
        let target = status.condition("DisruptionTarget").filter(|mark| mark.status == "True");
        model::Pod {
            key: metadata.key(),
            controller: metadata.controller(),
            gang: gang.map(Box::new),
            as_written: None,
            other_queue: queue::other_queue(&metadata),
            do_not_preempt: gang::do_not_preempt(&metadata),
            from_kueue: metadata.is_from_kueue(),
            extended_duration: None,
            unmovable_for,
            active_deadline: spec.active_deadline_seconds.map(Duration::from_secs),
            hosts: status
                .reason_if_true(conditions::GUEST)
                .iter()
                .flat_map(|it| it.split(','))
                .map(Name::from)
                .collect(),
            uid: metadata.uid,
            resource_version: metadata.resource_version,
            generation: metadata.generation,
            labels: metadata.labels,
            mirror: metadata.annotations.has("kubernetes.io/config.mirror"),
            checkpoint: match metadata.annotations.get(CHECKPOINTED_AT).map(|text| text.parse()) {
                None => Checkpoint::None,
                Some(Ok(saved)) => Checkpoint::At(time(saved)),
                Some(Err(_)) => Checkpoint::Unreadable,
            },
            created: metadata.creation_timestamp.map(time).unwrap_or_default(),
            deletion: metadata.deletion_timestamp.map(time),
            shape: Arc::new(Shape {
                scheduler_name: spec.scheduler_name,
                priority: spec.priority,
                never_preempts: spec.preemption_policy == "Never",
                requests: effective,
                scoring_requests: requests.for_scoring(),
                tolerations: spec.tolerations,
                node_selector: spec.node_selector,
                host_ports,
                images,
                preferred_node_affinity: spec.affinity.node_affinity.preferred().collect(),
                required_node_affinity: spec.affinity.node_affinity.required,
                unsupported,
                os: spec.os.name,
                required_features,
                ..Shape::default()
            }),
            relations: Arc::new(relations),
            volumes: spec.volumes.iter().flat_map(|source| source.volumes(&metadata.name)).collect(),
            node_name: non_empty(spec.node_name),
            device_claims: device_claims::of_pod(&spec.resource_claims, &status.resource_claim_statuses),
            extended_resources,
            gated: !spec.scheduling_gates.is_empty(),
            // Kubernetes reads a negative grace period as one second.
            grace_period: Duration::from_secs(u64::try_from(grace).unwrap_or(1)),
            phase: phase(&status.phase),
            rejection: status.rejection(),
            preempted: target.is_some_and(|mark| mark.reason == "PreemptionByScheduler"),
            disrupted: target.is_some(),
            ended: status.ended().map(time),
            ready: status.condition("Ready").is_some_and(|ready| ready.status == "True"),
            started: status.start_time.map(time),
            unscheduled_since: status.unscheduled().and_then(|it| it.last_transition_time).map(time),
            status: status.scheduling(),
        }
    }

    fn requests(&self) -> PodRequests {
        let Self { spec, status, .. } = self;
        let infeasible =
            status.condition("PodResizePending").is_some_and(|resize| resize.reason == "Infeasible");
        let container = |(role, written): (ContainerRole, &Container)| {
            let mut statuses = status.container_statuses.iter().chain(&status.init_container_statuses);
            let status = statuses.find(|status| status.name == written.name);
            let actual = status
                .and_then(|status| Some([&status.resources.as_ref()?.requests, &status.allocated_resources]));
            model::Container::new(role, &written.resources.requests, actual, infeasible)
        };
        let mut pod_level = spec.resources.requests.clone();
        if let Some(actual) = status.resources.as_ref().filter(|_| !pod_level.is_empty()) {
            model::resizing(&mut pod_level, [&actual.requests, &status.allocated_resources], infeasible);
        }
        let mut overhead = spec.overhead.clone();
        for (name, millis) in
            status.node_allocatable_resource_claim_statuses.iter().flat_map(DeviceUse::millis)
        {
            let sum = overhead.entry(name.clone()).or_default();
            *sum = Quantity::from_millis(sum.millis().saturating_add(millis));
        }
        PodRequests { containers: spec.containers().map(container).collect(), pod_level, overhead }
    }
}

impl Spec {
    fn containers(&self) -> impl Iterator<Item = (ContainerRole, &Container)> {
        let inits = self.init_containers.iter().map(|container| match container.restart_policy.as_str() {
            "Always" => (ContainerRole::Sidecar, container),
            _ => (ContainerRole::Init, container),
        });
        inits.chain(self.containers.iter().map(|container| (ContainerRole::App, container)))
    }

    /// An init container has ended before the others start, so it shares the devices of one that asks for as many.
    fn extended_requests(&self) -> Vec<ExtendedRequest> {
        let mut containers: Vec<_> = self.containers().enumerate().collect();
        containers.sort_by_key(|(_, (role, _))| *role != ContainerRole::App);
        let mut requests = Vec::<ExtendedRequest>::new();
        let mut of_apps = 0;
        for (index, (role, container)) in containers {
            let extended = container
                .resources
                .requests
                .iter()
                .filter(|(name, amount)| name.contains('/') && amount.units() > 0);
            for (position, (resource, amount)) in extended.enumerate() {
                let count = usize::try_from(amount.units()).unwrap_or(usize::MAX);
                let alike = requests[..of_apps]
                    .iter()
                    .find(|it| role == ContainerRole::Init && (&it.resource, it.count) == (resource, count));
                let request = alike.map_or_else(
                    || format!("container-{index}-request-{position}").into(),
                    |it| it.request.clone(),
                );
                requests.push(ExtendedRequest {
                    container: container.name.clone(),
                    resource: resource.clone(),
                    count,
                    request,
                });
                of_apps += usize::from(role == ContainerRole::App);
            }
        }
        requests
    }

    /// The node features that the pod needs, as `k8s.io/component-helpers/nodedeclaredfeatures` infers them.
    fn required_features(&self) -> Vec<&'static str> {
        let containers = || self.containers().map(|(_, container)| container);
        let mut rules = containers().flat_map(|container| &container.restart_policy_rules);
        let mut options = containers().flat_map(|it| &it.volume_mounts).flat_map(|it| &it.bind_mount_options);
        let features = [
            (
                "RestartAllContainersOnContainerExits",
                rules.any(|rule| rule.action.as_deref() == Some("RestartAllContainers")),
            ),
            ("UserNamespacesHostNetworkSupport", self.host_network && self.host_users == Some(false)),
            ("VolumeBindMountOptions", options.any(|options| !options.is_empty())),
        ];
        features.into_iter().filter_map(|(feature, is_needed)| is_needed.then_some(feature)).collect()
    }

    /// The ports of app containers and sidecars. A plain init container ends before another pod could need
    /// its port.
    fn host_ports(&self) -> Vec<HostPort> {
        let lasting = self.containers().filter(|(role, _)| *role != ContainerRole::Init);
        let ports = lasting.flat_map(|(_, container)| &container.ports).filter(|port| port.host_port > 0);
        let host_port = |port: &Port| HostPort {
            port: port.host_port,
            protocol: non_empty(port.protocol.clone()).unwrap_or(Name::new_static("TCP")),
            address: non_empty(port.host_ip.clone()).filter(|address| address != "0.0.0.0"),
        };
        ports.map(host_port).collect()
    }
}

impl Status {
    /// The part of the status that a scheduler writes.
    fn scheduling(&self) -> model::Status {
        model::Status {
            condition: self.unscheduled().map(|condition| model::Condition {
                reason: condition.reason.clone(),
                message: condition.message.clone(),
            }),
            nominated_node_name: non_empty(self.nominated_node_name.clone()),
            reserved_node_name: self.reason_if_true(conditions::RESERVED).cloned(),
        }
    }

    /// The `PodScheduled` condition, while it is false.
    fn unscheduled(&self) -> Option<&Condition> {
        self.condition("PodScheduled").filter(|condition| condition.status == "False")
    }

    /// When the last container ended, for a pod that has succeeded or failed.
    fn ended(&self) -> Option<Timestamp> {
        let statuses = self.container_statuses.iter().chain(&self.init_container_statuses);
        let last = statuses.filter_map(|status| status.state.terminated.finished_at).max();
        last.filter(|_| phase(&self.phase).is_terminal())
    }

    /// Why the kubelet did not admit the pod, if that is how it failed. Each admission check has a `reason` of its
    /// own, so only the start of the message marks them all. This feeds reports, and no decision.
    fn rejection(&self) -> Option<Name> {
        let Self { phase, reason, message, .. } = self;
        let refused = reason.starts_with("OutOf")
            || reason == "UnexpectedAdmissionError"
            || message.starts_with("Pod was rejected");
        (phase == "Failed" && refused).then(|| format!("{reason}: {message}").into())
    }

    fn reason_if_true(&self, kind: &str) -> Option<&Name> {
        self.condition(kind).filter(|it| it.status == "True").map(|it| &it.reason)
    }

    fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.r#type == kind)
    }
}

fn phase(text: &str) -> Phase {
    match text {
        "" | "Pending" => Phase::Pending,
        "Succeeded" => Phase::Succeeded,
        "Failed" => Phase::Failed,
        _ => Phase::Running,
    }
}

/// An unreadable pod is never placed or evicted, and its node takes no more pods.
fn stand_in(key: &Key, pod: &Value, error: &DecodeError) -> Object {
    let text = |pointer| text_at(pod, pointer);
    // Keeping the conditions stops berth from writing the same one again after every update.
    let conditions = Vec::deserialize(&pod["status"]["conditions"]).unwrap_or_default();
    Object::Pod(Box::new(model::Pod {
        key: key.clone(),
        uid: text("/metadata/uid"),
        resource_version: text("/metadata/resourceVersion"),
        node_name: non_empty(text("/spec/nodeName")),
        phase: phase(&text("/status/phase")),
        status: Status { conditions, ..Status::default() }.scheduling(),
        shape: Arc::new(Shape {
            scheduler_name: text("/spec/schedulerName"),
            // The real priority is unknown, so the highest keeps the pod from being preempted.
            priority: i32::MAX,
            unreadable: Some(error.to_string().into()),
            ..Shape::default()
        }),
        ..Default::default()
    }))
}
