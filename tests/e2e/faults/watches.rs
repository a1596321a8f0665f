//! Watches that break.

use crate::harness::*;

tests![
    a_refused_renewal_costs_no_list,
    an_expired_watch_is_relisted_with_its_deletions,
    a_cut_watch_misses_nothing
];

/// Frees the node that `waiting` needs, while berth's watch is stalled.
fn a_missed_deletion() -> (Cluster, Proxy, Berth) {
    let cluster = Cluster::with([node("a", 1), pod("leaving", 1).on("a"), pod("waiting", 1)]);
    let (proxy, berth) = cluster.berth_behind_a_proxy(&[]);
    cluster.unschedulable("waiting");
    proxy.stall_watches("pods");
    cluster.remove_pod("leaving");
    (cluster, proxy, berth)
}

fn an_expired_watch_is_relisted_with_its_deletions() {
    let (cluster, proxy, _berth) = a_missed_deletion();
    let lists_before = proxy.lists("pods");

    proxy.expire_watches("pods");
    assert_eq!(cluster.bound("waiting"), "a");
    assert!(proxy.lists("pods") > lists_before);
}

fn a_cut_watch_misses_nothing() {
    let (cluster, proxy, _berth) = a_missed_deletion();

    proxy.cut_watches("pods");
    assert_eq!(cluster.bound("waiting"), "a");
}

fn a_refused_renewal_costs_no_list() {
    const WATCH: &str = "/pods?&watch=true";
    let cluster = Cluster::with([node("a", 1)]);
    let (proxy, _berth) = cluster.berth_behind_a_proxy(&[]);
    proxy.wait_for_request(WATCH);
    proxy.spoil_next(WATCH, Fault::Status(429));
    eventually("the watch is renewed at the second try", || proxy.requests(WATCH).len() >= 3);

    cluster.create(pod("web", 1));
    cluster.bound("web");
    assert_eq!(proxy.lists("pods"), 1);
}
