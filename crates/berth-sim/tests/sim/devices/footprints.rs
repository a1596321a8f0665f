//! GPUs that a pod has through ResourceClaims count towards its size.

use berth_core::EngineEvent;

use super::*;

/// The GPUs of the evictions so far.
fn evicted_gpus(cluster: &Scenario, gpus: f64) -> usize {
    cluster.count(|event| matches!(event, EngineEvent::Evicted(eviction) if eviction.footprint.gpus == gpus))
}

fn with_cores(pod: Value, cores: u32) -> Value {
    pod.with("spec.containers", json!([container("main", &format!("cpu={cores}"))]))
}

#[test]
fn a_pod_with_eight_gpus_is_spared_before_one_with_more_cores() {
    let mut cluster = cluster(&[("a", "x x x x x x x x")]);
    cluster
        .add(claim("train", [gpus(8)]))
        .add(with_cores(user("train", "train"), 3))
        .add(pod("web", "cpu=4"));
    cluster.add(pod("urgent", "cpu=4").priority(9)).expect("train=a web=leaving");
}

#[test]
fn the_victim_with_fewer_gpus_goes_and_its_gpus_are_counted_as_lost() {
    let mut cluster = cluster(&[("a", "x x x x"), ("b", "x")]);
    cluster.ask("four", 0, [gpus(4)]).add(claim("one", [gpus(1)])).add(with_cores(user("one", "one"), 3));
    cluster.ask("urgent", 9, [gpus(1)]).expect("four=a one=leaving");
    assert_eq!(evicted_gpus(&cluster, 1.0), 1);
}

#[test]
fn pods_that_share_a_claim_share_its_gpus() {
    let mut cluster = cluster(&[("a", "x")]);
    cluster.add(claim("shared", [gpus(1)])).add(user("p", "shared")).add(user("q", "shared"));
    cluster.ask("urgent", 9, [gpus(1)]).expect("p=leaving q=leaving");
    assert_eq!(evicted_gpus(&cluster, 0.5), 2);
}
