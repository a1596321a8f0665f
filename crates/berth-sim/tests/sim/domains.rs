//! Gangs whose members require affinity to each other, and so run within one rack.

use serde_json::Value;

use crate::{
    build::*,
    relations::{Relate, term},
    scenario::Scenario,
};

/// Nodes of 8 GPUs, named like `r01-0`.
fn rack(rack: usize, nodes: usize) -> impl Iterator<Item = Value> {
    (0..nodes).map(move |index| {
        let name = format!("r{rack:02}-{index}");
        node(&name, "gpu=8").labels(&format!("rack={rack} kubernetes.io/hostname={name}"))
    })
}

fn running(name: &str, node: &str, priority: i32) -> Value {
    pod(name, "gpu=8").on(node).priority(priority)
}

/// Members `g0` and so on, each of which fills a node.
fn gang(workers: usize, min: usize) -> impl Iterator<Item = Value> {
    let worker = move |index| pod(&format!("g{index}"), "gpu=8").member("g", min).label("app", "g");
    (0..workers).map(move |index| worker(index).near(term("rack", "app=g")).priority(1000))
}

#[test]
fn a_gang_takes_the_rack_with_the_lowest_victims() {
    let pods = [running("high", "r01-1", 900), running("low", "r02-1", 1)];
    Scenario::new(rack(1, 2).chain(rack(2, 2)).chain(pods).chain(gang(2, 2)))
        .expect("high=r01-1 low=leaving")
        .wait(30)
        .expect("g0=r02-0 g1=r02-1");
}

#[test]
fn racks_are_compared_by_the_whole_plan_and_not_by_the_first_victim() {
    let first = [running("least", "r01-0", 1), running("high", "r01-1", 900)];
    let second = [running("x", "r02-0", 5), running("y", "r02-1", 5)];
    Scenario::new(rack(1, 2).chain(rack(2, 2)).chain(first).chain(second).chain(gang(2, 2)))
        .expect("least=r01-0 high=r01-1 x=leaving y=leaving");
}

#[test]
fn an_empty_rack_is_found_behind_any_number_of_half_full_ones() {
    let busy = (0..70).map(|rack| running(&format!("x{rack}"), &format!("r{rack:02}-1"), 1));
    Scenario::new((0..=70).flat_map(|number| rack(number, 2)).chain(busy).chain(gang(2, 2)))
        .expect("g0=r70-0 g1=r70-1 x0=r00-1");
}

#[test]
fn a_member_without_the_affinity_may_run_outside_the_rack() {
    let launcher =
        pod("launcher", "cpu=1").member("g", 3).label("app", "g").selects("pool=cpu").priority(1000);
    let others = [node("head", "cpu=4").labels("pool=cpu"), launcher];
    Scenario::new(rack(1, 1).chain(rack(2, 2)).chain(others).chain(gang(2, 3)))
        .expect("launcher=head g0=r02-0 g1=r02-1");
}

#[test]
fn a_waiting_gang_reserves_a_rack_that_is_large_enough() {
    let pods = [running("x", "r02-0", 1000), running("y", "r02-1", 1000)];
    let mut cluster = Scenario::new(rack(1, 1).chain(rack(2, 2)).chain(pods).chain(gang(2, 2)));
    let small = |name| pod(name, "gpu=8").selects("rack=2").priority(1000).created(3600);
    cluster.wait(3600).add(small("late")).delete("x").wait(30).expect("late=waits");
    cluster.delete("y").wait(30).expect("g0=r02-0 g1=r02-1 late=waits");
}

#[test]
fn the_limit_on_reservations_counts_nodes_and_not_pods() {
    let busy = (0..20).map(|index| running(&format!("x{index}"), &format!("r01-{index}"), 0));
    let members =
        |gang: &'static str| (0..4).map(move |index| pod(&format!("{gang}{index}"), "gpu=2").member(gang, 4));
    let pinned = |gang, node: &'static str| {
        members(gang).map(move |pod| pod.selects(&format!("kubernetes.io/hostname={node}")))
    };
    let mut cluster =
        Scenario::new(rack(1, 20).chain(busy).chain(pinned("g", "r01-0")).chain(pinned("h", "r01-1")));
    assert_eq!(cluster.wait(3600).0.snapshot().reserved_nodes(), 2);
}
