//! A requirement is honoured, or refused by name.

use berth_objects::manifest::Input;
use berth_sim::cluster::Cluster;
use serde_json::{Value, json};

use crate::{build::*, scenario::Scenario, storage::*};

fn alone(pod: Value) -> Scenario {
    Scenario::new([node("a", "cpu=4 volcano.sh/vgpu-number=4"), pod])
}

/// The node that a pod gets, of a large one that it prefers and a small one.
fn choice(pod: Value, large: impl Fn(Value) -> Value, small: impl Fn(Value) -> Value) -> Scenario {
    Scenario::new([large(node("large", "cpu=64")), small(node("small", "cpu=4")), pod])
}

#[test]
fn another_schedulers_requirement_is_refused_with_what_to_write_instead() {
    let cases = [
        ("gpu-fraction=0.5", "request whole GPUs"),
        ("gpu-memory=2000", "request whole GPUs"),
        ("nvidia.com/use-gputype=A100", "nodeSelector"),
        ("yunikorn.apache.org/task-groups=[]", "min-available"),
    ];
    for (annotation, instead) in cases {
        let (key, _) = annotation.split_once('=').unwrap();
        let mut cluster = alone(pod("p", "cpu=1").annotated(annotation));
        cluster.expect("p=waits").expect_message("p", key).expect_message("p", instead);
        cluster.edit("p", |pod| pod.annotated("")).expect("p=a");
    }
    alone(pod("p", "volcano.sh/vgpu-number=1"))
        .expect_message("p", "volcano.sh/vgpu-number; request whole GPUs");
}

#[test]
fn a_pod_goes_only_where_its_kubelet_would_admit_it() {
    let rules =
        json!([container("main", "cpu=1")
            .with("restartPolicyRules", json!([{"action": "RestartAllContainers"}]))]);
    let declares =
        |node: Value| node.with("status.declaredFeatures", json!(["RestartAllContainersOnContainerExits"]));
    choice(pod("p", "").with("spec.containers", rules), |it| it, declares).expect("p=small");

    let windows = |node: Value| node.label("kubernetes.io/os", "windows");
    choice(pod("p", "cpu=1").with("spec.os.name", "linux"), windows, |it| it).expect("p=small");
}

#[test]
fn a_pod_that_is_being_resized_as_a_whole_keeps_the_room_that_it_has() {
    let shrinking = pod("x", "").on("a").with("spec.resources.requests", pairs("cpu=1"));
    let mut cluster = alone(shrinking.with("status.resources.requests", pairs("cpu=4")));
    cluster.add(pod("p", "cpu=1")).expect("p=waits");
    cluster.edit("x", |pod| pod.with("status.resources.requests", pairs("cpu=1"))).expect("p=a");
}

#[test]
fn a_driver_that_must_be_installed_keeps_pods_off_the_nodes_without_it() {
    let driver = metered_driver().with("spec", json!({"preventPodSchedulingIfMissing": true}));
    let mut cluster = Scenario::new([node("a", "cpu=4"), driver].into_iter().chain(classes()));
    cluster
        .add(pod("p", "cpu=1").scratch("late"))
        .expect_message("p", "CSI driver is not installed on the node");
    cluster.add(attach_limit("a", 8)).wait(10).expect("p=a");
}

/// Runs manifests without the checker, and returns what is wrong with them and the first pod.
fn simulate(text: &str) -> (Vec<String>, Option<Value>) {
    let config = berth_core::Config { adopt_all: true, ..Default::default() };
    let (mut cluster, problems) = Cluster::load(config, Input::parse("f", text));
    cluster.settle();
    (problems.iter().map(ToString::to_string).collect(), cluster.store.scan("Pod").next())
}

#[test]
fn a_pod_groups_requirement_is_refused_by_its_path() {
    let cases = [
        ("resourceClaims: [{name: c}]", "spec.resourceClaims"),
        ("schedulingConstraints: {topology: [{key: a}, {key: b}]}", "spec.schedulingConstraints.topology"),
    ];
    for (spec, path) in cases {
        let (_, pod) = simulate(&format!(
            "{{kind: Node, metadata: {{name: a}}}}\n---\n\
             {{apiVersion: scheduling.k8s.io/v1beta1, kind: PodGroup, metadata: {{name: g}}, spec: {{{spec}}}}}\n---\n\
             {{kind: Pod, metadata: {{name: p}}, spec: {{containers: [{{name: c}}], schedulingGroup: {{podGroupName: g}}}}}}"
        ));
        let message = pod.unwrap()["status"]["conditions"][0]["message"].to_string();
        assert!(message.contains(path) && message.contains("of PodGroup default/g; "), "{message}");
    }
}

#[test]
fn a_runtime_class_gives_its_pods_overhead_and_a_node_selector() {
    let class = "{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: kata},
        overhead: {podFixed: {cpu: 1}}, scheduling: {nodeSelector: {sandbox: kata}}}";
    let pod = |more| {
        format!(
            "{class}\n---\n{{kind: Pod, metadata: {{name: p}}, spec: {{runtimeClassName: kata, containers: [{{name: c}}], {more}}}}}"
        )
    };
    let spec = &simulate(&pod("")).1.unwrap()["spec"];
    assert_eq!([&spec["overhead"], &spec["nodeSelector"]], [&json!({"cpu": 1}), &json!({"sandbox": "kata"})]);
    assert!(simulate(&pod("nodeSelector: {sandbox: gvisor}")).0[0].contains("spec.nodeSelector.sandbox"));
}

#[test]
fn a_claim_of_an_earlier_api_version_is_not_read_as_the_present_one() {
    let (problems, _) =
        simulate("{apiVersion: resource.k8s.io/v1beta1, kind: ResourceClaim, metadata: {name: c}}");
    assert!(problems[0].contains("apiVersion: v1beta1 is not read"), "{problems:?}");
}
