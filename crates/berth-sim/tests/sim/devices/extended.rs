//! Extended resources that a DeviceClass serves.

use super::*;

fn serving(nodes: &[(&str, &str)]) -> Scenario {
    let mut cluster = cluster(nodes);
    cluster.add(class().with("spec.extendedResourceName", "nvidia.com/gpu"));
    cluster
}

fn claim_of(cluster: &Scenario, pod: &str) -> String {
    raw::text(&cluster.pod(pod)["status"]["extendedResourceClaimStatus"]["resourceClaimName"]).into()
}

#[test]
fn a_plain_request_gets_a_claim_that_goes_with_its_pod() {
    let mut cluster = serving(&[("a", "t4 t4")]);
    cluster.add(pod("p", "gpu=2").grace(0)).add(pod("q", "gpu=1")).expect("p=a q=waits");
    let claim = claim_of(&cluster, "p");
    cluster.expect_devices(&claim, "container-0-request-0=a/gpu0 container-0-request-0=a/gpu1");
    cluster.expect_message("q", "Insufficient nvidia.com/gpu").delete("p").expect("q=a");
    assert_eq!(cluster.0.store.get("ResourceClaim", &format!("default/{claim}")), None);
}

#[test]
fn a_device_plugin_needs_no_claim() {
    let mut cluster = serving(&[("a", "t4")]);
    cluster.add(node("b", "cpu=8 gpu=2")).add(pod("p", "gpu=2")).add(pod("q", "gpu=1")).expect("p=b q=a");
    assert_eq!(claim_of(&cluster, "p"), "");
}

#[test]
fn claims_and_plain_requests_share_the_devices_and_preempt_each_other() {
    let mut cluster = serving(&[("a", "t4")]);
    cluster.ask("low", 0, [gpus(1)]).add(pod("equal", "gpu=1")).expect("low=a equal=waits");
    cluster.add(pod("mid", "gpu=1").priority(1)).wait(60).expect("low=gone mid=a");
    cluster.ask("high", 2, [gpus(1)]).wait(60).expect("mid=gone high=a equal=waits");
}

#[test]
fn a_pod_starts_once_its_class_and_slice_appear() {
    let mut cluster =
        Scenario::new([node("a", "cpu=8"), pod("p", "deviceclass.resource.kubernetes.io/gpu=1")]);
    cluster.add(class()).expect("p=waits").add(slice("a", "t4")).expect("p=a");
}

#[test]
fn an_init_container_shares_the_devices_of_a_later_one() {
    let pod = pod("p", "gpu=1").with("spec.initContainers", json!([container("warm-up", "gpu=1")]));
    serving(&[("a", "t4")]).add(pod).expect("p=a");
}

#[test]
fn a_gang_gets_all_its_claims_or_none() {
    let mut cluster = serving(&[("a", "t4")]);
    cluster.stage(["p", "q"].map(|name| pod(name, "gpu=1").member("g", 2))).wait(0).expect("p=waits q=waits");
    assert_eq!(cluster.0.store.scan("ResourceClaim").count(), 0);
    cluster.add(slice("a", "t4 t4")).expect("p=a q=a");
}

#[test]
fn a_restart_halfway_goes_on_with_the_same_claim() {
    let mut cluster = serving(&[("a", "t4"), ("b", "t4")]);
    cluster.stage([pod("p", "gpu=1")]).until(|write| matches!(write, berth_core::Write::ClaimStatus { .. }));
    cluster.restart().wait(60).expect("p=a");
    assert_eq!(cluster.0.store.scan("ResourceClaim").count(), 1);
}
