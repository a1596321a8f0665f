//! Watches that break.

use crate::harness::*;

tests![an_expired_watch_is_relisted_with_its_deletions, a_cut_watch_misses_nothing];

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
