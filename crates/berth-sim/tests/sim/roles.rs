//! Gangs whose members are not alike: roles, sub-groups, leaders and surplus.

use berth_core::Config;
use serde_json::{Value, json};

use crate::{build::*, levels::racks, scenario::Scenario};

fn volcano(name: &str, spec: Value) -> Value {
    object("PodGroup", name, json!({"apiVersion": "scheduling.volcano.sh/v1beta1", "spec": spec}))
}

fn upstream(kind: &str, name: &str, spec: Value) -> Value {
    object(kind, name, json!({"apiVersion": "scheduling.k8s.io/v1alpha3", "spec": spec}))
}

/// Members of the Volcano PodGroup `g` that fill a node each. A pod's role is its name without the digits.
fn members(names: &str) -> Vec<Value> {
    let member = |name: &str| {
        let role = name.trim_end_matches(char::is_numeric);
        pod(name, "gpu=8").notes(&format!("scheduling.k8s.io/group-name=g volcano.sh/task-spec={role}"))
    };
    names.split(' ').map(member).collect()
}

fn unchecked(objects: &[Vec<Value>]) -> Scenario {
    Scenario::unchecked(Config::default(), objects.concat())
}

fn urgent(name: &str) -> Value {
    pod(name, "gpu=8").priority(10)
}

#[test]
fn each_role_gets_its_minimum_and_keeps_it() {
    let group = volcano("g", json!({"minMember": 2, "minTaskMember": {"ps": 1, "a": 1}}));
    let mut cluster = Scenario::new([racks(&[2]), members("a0 a1 ps0"), vec![group]].concat());
    cluster.expect("a0=a0 ps0=a1 a1=waits").wait(600).add(racks(&[3]).remove(2)).expect("a1=a2");
    cluster.edit("ps0", |pod| pod.started(600)).add(urgent("p")).expect("ps0=a1 a1=leaving a0=a0");
}

#[test]
fn a_role_with_too_few_pods_is_named() {
    let group = volcano("g", json!({"minMember": 2, "minTaskMember": {"ps": 1}}));
    unchecked(&[racks(&[2]), members("a0 a1"), vec![group]])
        .expect_message("a0", "more pods of its sub-group ps");
}

#[test]
fn pods_with_no_role_are_taken_on_trust_only_if_all_must_start() {
    let group = || vec![volcano("g", json!({"minMember": 2, "minTaskMember": {"ps": 1}}))];
    let plain = |count| {
        (0..count)
            .map(|index| pod(&format!("g{index}"), "gpu=8").notes("scheduling.k8s.io/group-name=g"))
            .collect()
    };
    unchecked(&[racks(&[3]), plain(2), group()]).expect("g0=a0 g1=a1");
    unchecked(&[racks(&[3]), plain(3), group()]).expect("g0=waits");
}

#[test]
fn a_sub_group_starts_whole_in_one_rack_and_is_evicted_whole() {
    let policy = json!({"name": "w", "subGroupSize": 2, "minSubGroups": 1, "matchLabelKeys": ["pair"], "networkTopology": {}});
    let group = volcano("g", json!({"minMember": 2, "subGroupPolicy": [policy]}));
    let pairs = members("w0 w1 w2 w3")
        .into_iter()
        .zip(["0", "0", "1", "1"])
        .map(|(pod, pair)| pod.label("pair", pair));
    let config = Config { topology_levels: Some(vec!["rack".into()]), ..Config::default() };
    let mut cluster = Scenario::unchecked(config, racks(&[3, 1]).into_iter().chain(pairs).chain([group]));
    cluster
        .expect("w0=a0 w1=a1 w2=waits w3=waits")
        .wait(60)
        .add(racks(&[3, 2]).remove(4))
        .expect("w2=b0 w3=b1");
    cluster.add(urgent("p")).add(urgent("q")).expect("p=a2 w0=a0 w1=a1 w2=leaving w3=leaving");
}

#[test]
fn kai_sub_groups_nest_and_any_may_make_the_number() {
    let sub_groups = json!([
        {"name": "big", "parent": "serve", "minMember": 3},
        {"name": "small", "parent": "serve", "minMember": 2, "topologyConstraint": {"requiredTopologyLevel": "rack"}},
        {"name": "serve", "minSubGroup": 1},
    ]);
    let group = object(
        "PodGroup",
        "g",
        json!({"apiVersion": "scheduling.run.ai/v2alpha2", "spec": {"subGroups": sub_groups}}),
    );
    let member = |name: &str| {
        let role = name.trim_end_matches(char::is_numeric);
        pod(name, "gpu=8").notes("pod-group-name=g").label("kai.scheduler/subgroup-name", role)
    };
    let pods = ["big0", "big1", "big2", "small0", "small1"].map(member);
    unchecked(&[racks(&[2]), pods.into(), vec![group]]).expect("small0=a0 small1=a1 big0=waits");
}

#[test]
fn the_groups_of_a_composite_start_together() {
    let member = |name: &str| pod(name, "gpu=8").with("spec.schedulingGroup.podGroupName", &name[..1]);
    let group = |name| {
        upstream(
            "PodGroup",
            name,
            json!({"parentCompositePodGroupName": "both", "schedulingPolicy": {"gang": {"minCount": 2}}}),
        )
    };
    let mut cluster =
        unchecked(&[racks(&[3]), ["x0", "x1", "y0", "y1"].map(member).into(), ["x", "y"].map(group).into()]);
    cluster.expect_message("x0", "its CompositePodGroup was not found");
    cluster.add(upstream(
        "CompositePodGroup",
        "both",
        json!({"schedulingPolicy": {"gang": {"minGroupCount": 2}}}),
    ));
    cluster
        .expect("x0=waits y0=waits")
        .expect_message("x0", "3 Insufficient nvidia.com/gpu. gang")
        .add(racks(&[4]).remove(3))
        .expect("x0=a0 x1=a1 y0=a2 y1=a3");
    cluster.add(urgent("p")).expect("x0=leaving y1=leaving");
}

#[test]
fn a_pod_has_the_priority_of_its_pod_group() {
    let member = pod("g0", "gpu=8").with("spec.schedulingGroup.podGroupName", "g");
    let mut cluster = unchecked(&[racks(&[1]), vec![pod("low", "gpu=8").on("a0"), member]]);
    cluster
        .add(upstream("PodGroup", "g", json!({"priority": 100})))
        .expect("low=leaving")
        .wait(30)
        .expect("g0=a0");
    cluster.add(urgent("p")).expect("g0=a0 p=waits");
}

#[test]
fn members_of_unlike_sizes_are_packed() {
    let members = [3, 3, 2, 2, 2]
        .iter()
        .zip(0..)
        .map(|(cpu, index)| pod(&format!("g{index}"), &format!("cpu={cpu}")).member("g", 5));
    Scenario::new(members.chain([node("a", "cpu=6"), node("b", "cpu=6")])).expect("g0=a g1=a g2=b g3=b g4=b");
}

fn elastic(gang: &str, size: usize, min: usize) -> Vec<Value> {
    (0..size).map(|index| pod(&format!("{gang}{index}"), "gpu=2").member(gang, min)).collect()
}

#[test]
fn every_minimum_comes_before_any_surplus() {
    Scenario::new([racks(&[1]), elastic("g", 4, 2), elastic("h", 4, 2)].concat())
        .expect("g1=a0 g2=waits h1=a0 h2=waits");
    Scenario::new([racks(&[1]), elastic("g", 4, 1), elastic("h", 3, 3)].concat())
        .expect("g0=a0 g1=waits h2=a0");
}

#[test]
fn surplus_members_go_before_any_job_is_ended() {
    let mut cluster = Scenario::new([racks(&[1]), elastic("g", 2, 1), elastic("h", 2, 1)].concat());
    cluster.add(pod("p", "gpu=4").priority(10)).expect("g0=a0 g1=leaving h0=a0 h1=leaving");

    let mut cluster = Scenario::new([racks(&[1]), elastic("g", 3, 2)].concat());
    cluster
        .wait(9000)
        .add(pod("young", "gpu=2"))
        .add(pod("p", "gpu=2").priority(10))
        .expect("young=a0 g2=leaving");
}

#[test]
fn neither_a_ray_head_nor_a_submitter_is_surplus() {
    let member = |name, kind| {
        pod(name, "cpu=1").notes("scheduling.k8s.io/group-name=g").controlled_by(kind, "ray").on("a")
    };
    let head = member("head", "RayCluster").label("ray.io/node-type", "head");
    let [w0, w1] = ["w0", "w1"].map(|name| member(name, "RayCluster").started(-9000));
    let ray = vec![node("a", "cpu=4"), head, w0, w1, member("submitter", "Job")];
    let with_minimum = |min: usize| {
        let mut cluster = unchecked(&[ray.clone(), vec![volcano("g", json!({"minMember": min}))]]);
        cluster.add(pod("p", "cpu=1").priority(10));
        cluster
    };
    with_minimum(2).expect("head=a submitter=a w0=a w1=leaving");
    assert!(with_minimum(3).first_eviction().contains("all of it goes"));

    let waiting = |name, kind| member(name, kind).with("spec.nodeName", "");
    let pods = vec![waiting("a-submitter", "Job"), waiting("w0", "RayCluster"), waiting("w1", "RayCluster")];
    let mut cluster = unchecked(&[vec![node("a", "cpu=1"), volcano("g", json!({"minMember": 2}))], pods]);
    cluster.expect("a-submitter=waits").add(node("a", "cpu=3")).expect("a-submitter=a w0=a w1=a");
}

#[test]
fn room_is_kept_for_the_rest_of_min_resources_for_ten_minutes() {
    let replica = |name: &str| {
        let group =
            volcano(name, json!({"minMember": 1, "minResources": {"nvidia.com/gpu": 16, "count/pods": 2}}));
        vec![pod(name, "gpu=8").notes(&format!("scheduling.k8s.io/group-name={name}")), group]
    };
    let started = || {
        let mut cluster = unchecked(&[racks(&[2]), replica("g"), replica("h"), vec![pod("small", "gpu=1")]]);
        cluster.expect("g=a0 h=waits small=waits").expect_message("h", "minResources");
        cluster
    };
    started()
        .restart()
        .expect("small=waits")
        .add(pod("worker", "gpu=8").notes("scheduling.k8s.io/group-name=g"))
        .expect("worker=a1");
    started().wait(599).expect("small=waits").wait(2).expect("small=a1 h=waits");
}

#[test]
fn a_volcano_pod_group_is_admitted_before_it_has_pods_unless_volcano_has_claimed_it() {
    let phase = |cluster: &Scenario, name: &str| {
        cluster.0.store.get("PodGroup.scheduling.volcano.sh/v1beta1", &format!("default/{name}")).unwrap()["status"]["phase"].clone()
    };
    let claimed = volcano("theirs", json!({})).with("status.phase", "Pending");
    let mut cluster = unchecked(&[racks(&[2]), vec![volcano("g", json!({"minMember": 2})), claimed]]);
    assert_eq!(phase(&cluster, "g"), Value::Null);
    cluster.wait(3);
    assert_eq!([phase(&cluster, "g"), phase(&cluster, "theirs")], ["Inqueue", "Pending"]);
    assert_eq!(phase(cluster.stage(members("w0 w1")).wait(0), "g"), "Running");
}
