//! Where pods go among GPU nodes, and how GPUs are counted.

use berth_core::{
    Change, Config, Engine, Time,
    config::Placement,
    model::Kind,
    plugins::{gpu, gpu::GpuUse},
};
use berth_objects::{decode, raw};
use serde_json::{Value, json};

use crate::{build::*, scenario::Scenario};

fn gpu_node(name: &str, gpus: u32) -> Value {
    node(name, &format!("cpu=32 gpu={gpus}"))
}

fn placing(placement: Placement, objects: impl IntoIterator<Item = Value>) -> Scenario {
    let mut config = Config::default();
    config.profiles[0].placement = placement;
    Scenario::with_config(config, objects)
}

#[test]
fn small_pods_leave_a_whole_node_for_a_whole_node_job() {
    for (placement, expected) in
        [(Placement::GpuAware, "job=a"), (Placement::Pack, "job=a"), (Placement::Spread, "job=waits")]
    {
        let mut cluster =
            placing(placement, [gpu_node("a", 8), gpu_node("b", 8), pod("x", "cpu=2 gpu=1").on("b")]);
        cluster.add(pod("small", "cpu=2 gpu=1")).add(pod("job", "cpu=16 gpu=8")).expect(expected);
    }
}

#[test]
fn a_cpu_heavy_pod_goes_where_it_strands_no_gpu() {
    let usual = pod("usual", "cpu=4 gpu=1").on("tight");
    let mut cluster = Scenario::new([node("tight", "cpu=20 gpu=4"), node("wide", "cpu=64 gpu=4"), usual]);
    cluster.add(pod("heavy", "cpu=16 gpu=1")).expect("heavy=wide");
}

#[test]
fn a_pod_without_gpus_takes_a_gpu_node_only_when_it_must() {
    let mut cluster = Scenario::new([gpu_node("a", 8), node("plain", "cpu=4")]);
    cluster.add(pod("p", "cpu=4")).add(pod("q", "cpu=4")).expect("p=plain q=a");
}

#[test]
fn a_scarce_model_is_spared_for_the_pods_that_need_it() {
    let picky = |name| pod(name, "gpu=1").selects("model=h100");
    let nodes = [gpu_node("a", 2).labels("model=h100"), gpu_node("b", 8).labels("model=t4")];
    let mut cluster = Scenario::new(nodes.into_iter().chain([picky("x").on("a")]));
    cluster.add(pod("any", "gpu=1")).add(picky("p")).expect("any=b p=a");
}

#[test]
fn the_users_own_preferences_win() {
    let liking =
        json!([{"weight": 1, "preference": {"matchExpressions": [{"key": "liked", "operator": "Exists"}]}}]);
    let liked = |name, requests| {
        pod(name, requests).with(
            "spec.affinity.nodeAffinity.preferredDuringSchedulingIgnoredDuringExecution",
            liking.clone(),
        )
    };
    let nodes = [gpu_node("a", 8), gpu_node("b", 8).labels("liked=yes"), node("plain", "cpu=32")];
    let mut cluster = Scenario::new(nodes.into_iter().chain([pod("x", "gpu=1").on("a")]));
    cluster.add(liked("p", "gpu=1")).add(liked("q", "cpu=1")).expect("p=b q=b");
}

#[test]
fn any_vendors_gpus_and_their_slices_are_packed() {
    for resource in ["amd.com/gpu", "nvidia.com/mig-1g.5gb", "nvidia.com/gpu.shared"] {
        let (four, one) = (format!("cpu=8 {resource}=4"), format!("cpu=1 {resource}=1"));
        let mut cluster = Scenario::new([node("a", &four), node("b", &four), pod("x", &one).on("b")]);
        cluster.add(pod("p", &one)).expect("p=b");
    }
}

#[test]
fn gpus_with_no_cpu_beside_them_count_as_stranded() {
    let mut engine = Engine::new(Config::default());
    let t4 = |name| gpu_node(name, 4).labels("nvidia.com/gpu.product=T4");
    for object in [t4("a"), t4("b"), pod("x", "cpu=8 gpu=1").on("a"), pod("hog", "cpu=16").on("a")] {
        let kind = if raw::kind(&object) == "Node" { Kind::Node } else { Kind::Pod };
        engine.handle_change(
            Change::Applied(decode::object(kind, &object.to_string()).unwrap()),
            Time::default(),
        );
    }
    let expected = (
        ("T4".into(), "nvidia.com/gpu".into()),
        GpuUse { allocated: 1.0, free: 7.0, stranded: 2.0, reserved: 0.0 },
    );
    assert_eq!(gpu::report(engine.snapshot()), [expected].into());
}
