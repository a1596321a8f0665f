//! Gangs that require or prefer a level of the topology.

use berth_check::{Invariant::WithinDomain, Policy, World};
use berth_core::Config;
use serde_json::{Value, json};

use crate::{build::*, relations::*, scenario::Scenario};

const REQUIRED: &str = "berth.dev/required-topology=rack";
const PREFERRED: &str = "berth.dev/preferred-topology=rack";

/// Racks `a`, `b` and so on with so many nodes of 8 GPUs, named like `a0`. Each two racks make a block.
pub fn racks(sizes: &[usize]) -> Vec<Value> {
    let nodes = sizes.iter().zip('a'..).enumerate().flat_map(|(number, (&size, rack))| {
        let labels = format!("rack={rack} block={}", number / 2);
        (0..size).map(move |index| node(&format!("{rack}{index}"), "gpu=8").labels(&labels))
    });
    nodes.collect()
}

fn indexed(gang: &str, index: usize) -> Value {
    pod(&format!("{gang}{index}"), "gpu=8")
        .label("batch.kubernetes.io/job-completion-index", &index.to_string())
}

fn gang(name: &str, size: usize, annotations: &str) -> Vec<Value> {
    (0..size).map(|index| indexed(name, index).member(name, size).notes(annotations).priority(10)).collect()
}

fn with_levels(objects: &[Vec<Value>]) -> Scenario {
    let topology_levels = Some(vec!["block".into(), "rack".into()]);
    Scenario::with_config(Config { topology_levels, ..Config::default() }, objects.concat())
}

fn busy(name: &str, node: &str, priority: i32) -> Value {
    pod(name, "gpu=8").on(node).priority(priority)
}

#[test]
fn every_spelling_of_a_required_level_holds() {
    let gather = r#"gang.scheduling.koordinator.sh/network-topology-spec={"gatherStrategy":[{"layer":"RackLayer","strategy":"MustGather"}]}"#;
    let on_pods = [
        REQUIRED,
        "kueue.x-k8s.io/podset-required-topology=rack",
        "kai.scheduler/topology-required-placement=rack",
        "volcano.sh/network-topology-highest-tier=1",
        gather,
    ];
    let in_group = |api: &str, path: &str, name: &str, spec: Value| {
        let group = object("PodGroup", "g", json!({"apiVersion": api, "spec": spec}));
        (0..2).map(|index| indexed("g", index).with(path, pairs(name))).chain([group]).collect()
    };
    let (volcano, notes) = ("scheduling.volcano.sh/v1beta1", "metadata.annotations");
    let upstream = json!({"schedulingPolicy": {"gang": {"minCount": 2}}, "schedulingConstraints": {"topology": [{"key": "rack"}]}});
    let in_groups = [
        in_group("scheduling.k8s.io/v1beta1", "spec.schedulingGroup", "podGroupName=g", upstream),
        in_group(
            "scheduling.run.ai/v2alpha2",
            notes,
            "pod-group-name=g",
            json!({"minMember": 2, "topologyConstraint": {"requiredTopologyLevel": "rack"}}),
        ),
        in_group(
            volcano,
            notes,
            "scheduling.k8s.io/group-name=g",
            json!({"minMember": 2, "networkTopology": {"highestTierAllowed": 1}}),
        ),
        in_group(
            volcano,
            notes,
            "scheduling.k8s.io/group-name=g",
            json!({"minMember": 2, "networkTopology": {"highestTierName": "rack"}}),
        ),
    ];
    for members in on_pods.map(|annotations| gang("g", 2, annotations)).into_iter().chain(in_groups) {
        let config =
            Config { topology_levels: Some(vec!["block".into(), "rack".into()]), ..Config::default() };
        let mut cluster = Scenario::unchecked(config, [racks(&[1, 1]), members].concat());
        cluster.expect("g0=waits g1=waits").expect_message("g0", "block=0,rack=a is the nearest to fitting");
        cluster.add(racks(&[1, 2]).remove(2)).expect("g0=b0 g1=b1");
    }
}

#[test]
fn a_level_that_cannot_be_honoured_is_named() {
    let cases = [
        ("volcano.sh/network-topology-mode=hard", "tier 1, which has no node label"),
        ("berth.dev/required-topology=row", "one domain of row, and no node with that label"),
        (
            "gang.scheduling.koordinator.sh/network-topology-spec=MustGather",
            "network-topology-spec; as it is written",
        ),
        ("berth.dev/slice-required-topology=rack berth.dev/slice-size=0", "berth.dev/slice-size"),
    ];
    for (annotations, message) in cases {
        Scenario::unchecked(Config::default(), [racks(&[2]), gang("g", 2, annotations)].concat())
            .expect_message("g0", message);
    }
}

#[test]
fn a_level_is_left_to_kueue_for_the_pods_that_it_has_admitted() {
    let members = gang("g", 2, "kueue.x-k8s.io/podset-required-topology=rack kueue.x-k8s.io/workload=w");
    with_levels(&[racks(&[1, 1]), members]).expect("g0=a0 g1=b0");
}

#[test]
fn racks_of_one_name_in_two_blocks_are_two_racks() {
    let nodes = ["0", "1"].map(|block| node(block, "gpu=8").labels(&format!("block={block} rack=a")));
    let config = Config { topology_levels: Some(vec!["block".into(), "rack".into()]), ..Config::default() };
    Scenario::unchecked(config, [nodes.to_vec(), gang("g", 2, REQUIRED)].concat()).expect("g0=waits");
}

#[test]
fn the_tightest_rack_is_taken_and_the_large_one_left() {
    with_levels(&[racks(&[4, 2]), gang("g", 2, REQUIRED), gang("h", 4, REQUIRED)])
        .expect("g0=b0 g1=b1 h0=a0 h3=a3");
}

#[test]
fn a_preferred_level_widens_step_by_step_and_is_never_worth_an_eviction() {
    with_levels(&[racks(&[1, 1, 2]), gang("g", 2, PREFERRED)]).expect("g0=c0 g1=c1");
    with_levels(&[racks(&[1, 0, 1, 1]), gang("g", 2, PREFERRED)]).expect("g0=c0 g1=d0");
    with_levels(&[racks(&[2, 0, 1]), vec![busy("x", "a1", 0)], gang("g", 2, PREFERRED)])
        .expect("x=a1 g0=a0 g1=c0");
}

#[test]
fn preferred_affinity_among_members_is_a_preferred_level() {
    let term = json!([{"weight": 1, "podAffinityTerm": term("rack", "app=g")}]);
    let path = "spec.affinity.podAffinity.preferredDuringSchedulingIgnoredDuringExecution";
    let members = gang("g", 2, "").into_iter().map(|it| it.label("app", "g").with(path, term.clone()));
    Scenario::new(racks(&[1, 2]).into_iter().chain(members)).expect("g0=b0 g1=b1");
}

#[test]
fn a_gang_takes_the_fewest_racks_and_neighbouring_ranks_share_one() {
    let nodes = racks(&[2, 3, 1, 3]).into_iter().map(|node| node.label("block", "0")).collect();
    with_levels(&[nodes, gang("g", 7, "berth.dev/required-topology=block")])
        .expect("g0=b0 g1=b1 g2=b2 g3=c0 g4=d0 g5=d1 g6=d2");
}

#[test]
fn ranks_are_in_order_after_a_preemption_too() {
    let victims = [("a0", 3), ("a1", 1), ("b0", 2), ("b1", 0)]
        .map(|(node, priority)| busy(&format!("x{node}"), node, priority));
    let mut cluster =
        with_levels(&[racks(&[2, 2]), victims.into(), gang("g", 4, "berth.dev/required-topology=block")]);
    cluster.wait(30).expect("g0=a0 g1=a1 g2=b0 g3=b1");
}

#[test]
fn each_slice_has_a_rack_of_its_own_within_one_block() {
    let sliced =
        "berth.dev/required-topology=block berth.dev/slice-required-topology=rack berth.dev/slice-size=2";
    with_levels(&[racks(&[3, 1, 2, 2]), gang("g", 4, sliced)]).expect("g0=c0 g1=c1 g2=d0 g3=d1");
}

#[test]
fn the_rack_that_loses_the_least_work_is_taken() {
    let victims = [("a0", -10), ("a1", -9000), ("b0", -600), ("b1", -600)];
    let victims = victims.map(|(node, started)| busy(&format!("x{node}"), node, 0).started(started));
    with_levels(&[racks(&[2, 2]), victims.into(), gang("g", 2, REQUIRED)])
        .expect("xa0=a0 xa1=a1 xb0=leaving xb1=leaving");
}

#[test]
fn a_replaced_member_stays_in_its_rack_or_the_gang_starts_again_elsewhere() {
    let mut cluster = with_levels(&[racks(&[3, 4]), gang("g", 2, REQUIRED)]);
    let again = |name| pod(name, "gpu=8").member("g", 2).notes(REQUIRED).priority(10);
    cluster
        .expect("g0=a0 g1=a1")
        .add(racks(&[3]).remove(1).cordoned())
        .delete("g1")
        .add(again("g2"))
        .expect("g2=a2");
    cluster.add(racks(&[3]).remove(2).cordoned()).delete("g2").add(again("g3")).expect("g3=waits");
    cluster.wait(300).expect("g0=leaving").add(again("g4")).expect("g3=b0 g4=b1");
}

#[test]
fn the_checker_notices_a_member_outside_its_rack() {
    let [g0, g1] = gang("g", 2, REQUIRED).try_into().unwrap();
    let world = World {
        nodes: racks(&[2, 1]).into_iter().map(Into::into).collect(),
        pods: vec![g0.on("a0").into(), g1.clone().into()],
        objects: Vec::new(),
        now: at(0),
        policy: Policy::default(),
    };
    assert_eq!(world.check_bind(&g1, "a1"), Ok(()));
    assert_eq!(world.check_bind(&g1, "b0").unwrap_err().invariant, WithinDomain);
}
