//! Many pods that cannot fit, and a server that is slow to take their conditions.

use crate::harness::*;

tests![an_urgent_pod_and_the_lease_pass_the_waiting_conditions];

const HOPELESS: usize = 300;
/// The requests that berth has in flight at most.
const WINDOW: usize = 32;
const LEASE: &str = "/apis/coordination.k8s.io/v1/namespaces/berth-system/leases/berth";

fn an_urgent_pod_and_the_lease_pass_the_waiting_conditions() {
    let cluster =
        Cluster::with((0..HOPELESS).map(|index| pod(&format!("p{index}"), 2)).chain([node("a", 1)]));
    let proxy = Proxy::to(&cluster.scheduler);
    proxy.hold_requests("/status");
    let _berth = Berth::spawn(&proxy.kubeconfig, &["--leader-elect=true"]).ready();
    proxy.wait_for_request("/status");
    for _ in 0..2 {
        let before = cluster.api.get(LEASE).version();
        eventually("the Lease is renewed", || cluster.api.get(LEASE).version() > before);
    }

    cluster.create(urgent(1));
    assert_eq!(cluster.bound("urgent"), "a");
    // With a window's worth ahead of it, the bind would have had to wait for one of them to time out.
    let requests = proxy.requests("/pods/");
    let ahead = requests.iter().take_while(|request| !request.contains("/binding")).count();
    assert!(ahead < WINDOW, "{ahead} writes went before the bind");

    proxy.release_requests();
    eventually("every other pod has its condition", || {
        let pods = cluster.pods();
        pods.iter().filter(|pod| pod.condition("PodScheduled")["reason"] == "Unschedulable").count()
            == HOPELESS
    });
}
