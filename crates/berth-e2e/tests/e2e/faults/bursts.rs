//! Restarts in the middle of a burst that exactly fills the cluster. One bind too many on any node is
//! a fault, and one forgotten pod leaves a hole.

use std::collections::BTreeMap;

use super::{bound_pods, pods_by_node};
use crate::harness::*;

tests![killing_berth_overcommits_no_node, killing_the_api_server_overcommits_no_node];

const NODES: usize = 100;
const PODS_PER_NODE: usize = 6;
const PODS: usize = NODES * PODS_PER_NODE;
const DEFAULT_HOLD: &[&str] = &["--startup-hold=3s"];

fn burst() -> Cluster {
    let nodes = (0..NODES).map(|index| node(&format!("n{index}"), PODS_PER_NODE as u32));
    Cluster::with(nodes.chain((0..PODS).map(|index| pod(&format!("p{index}"), 1))))
}

/// Lets this many more binds through, and returns while the last of them are still in flight.
fn let_binds_through(proxy: &Proxy, mut left: usize) {
    let (sender, receiver) = std::sync::mpsc::channel();
    proxy.spoil(move |request| {
        if !request.contains("/binding") {
            return None;
        }
        left = left.saturating_sub(1);
        (left == 0).then(|| sender.send(())).map(|_| Fault::Status(503))
    });
    proxy.release_requests();
    receiver.recv_timeout(PATIENCE).expect("berth binds pods");
    proxy.hold_requests("/binding");
}

fn assert_exactly_filled(cluster: &Cluster) {
    eventually("every pod is bound", || bound_pods(cluster) == PODS);
    let mut counts = pods_by_node(&cluster.pods());
    counts.retain(|_, count| *count != PODS_PER_NODE);
    assert_eq!(counts, BTreeMap::new());
    assert!(cluster.victims().is_empty());
}

fn killing_berth_overcommits_no_node() {
    let cluster = burst();
    // The proxies outlive their berth, so its last binds can still land.
    let _proxies = [200, 200, 120, 50].map(|binds| {
        let proxy = Proxy::to(&cluster.scheduler);
        proxy.hold_requests("/binding");
        let _berth = Berth::spawn(&proxy.kubeconfig, DEFAULT_HOLD);
        let_binds_through(&proxy, binds);
        proxy
    });
    assert!(bound_pods(&cluster) < PODS);

    let _berth = cluster.berth(DEFAULT_HOLD);
    assert_exactly_filled(&cluster);
}

fn killing_the_api_server_overcommits_no_node() {
    let mut cluster = burst();
    let proxy = Proxy::to(&cluster.scheduler);
    proxy.hold_requests("/binding");
    let mut berth = Berth::spawn(&proxy.kubeconfig, &[]);
    for binds in [250, 250] {
        let_binds_through(&proxy, binds);
        cluster.restart_apiserver();
        assert!(bound_pods(&cluster) < PODS);
    }
    proxy.spoil(|_| None);
    proxy.release_requests();

    assert_exactly_filled(&cluster);
    berth.process.assert_running();
}
