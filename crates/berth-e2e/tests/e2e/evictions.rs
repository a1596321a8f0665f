//! Preemption while the API server is slow, or berth's view of it is behind.

use crate::harness::*;

tests![
    a_slow_eviction_is_not_sent_twice,
    a_victim_that_has_gone_already_counts_as_evicted,
    an_eviction_whose_reply_is_lost_costs_no_second_victim,
    a_stalled_watch_loses_no_nomination,
];

const EVICTION: &str = "DELETE /api/v1/namespaces/default/pods/batch";

/// `batch` is the better victim, and `second-best` is there for a scheduler that loses track of it.
fn two_possible_victims() -> (Cluster, Proxy, Berth) {
    let cluster = Cluster::with([
        node("a", 2),
        node("b", 2),
        pod("batch", 2).on("a"),
        pod("second-best", 2).priority(50).on("b"),
    ]);
    let (proxy, berth) = cluster.berth_behind_a_proxy(&[]);
    (cluster, proxy, berth)
}

fn an_eviction_under_way() -> (Cluster, Proxy, Berth) {
    let (cluster, proxy, berth) = two_possible_victims();
    proxy.hold_requests(EVICTION);
    cluster.create(urgent(2));
    proxy.wait_for_request(EVICTION);
    (cluster, proxy, berth)
}

/// A node that wakes the preemptor, and is too small for it.
fn wake_in_vain(cluster: &Cluster) {
    cluster.create(node("small", 1));
}

fn a_slow_eviction_is_not_sent_twice() {
    let (cluster, proxy, _berth) = an_eviction_under_way();
    wake_in_vain(&cluster);
    cluster.stays_pending("urgent");
    assert_eq!(proxy.requests("DELETE").len(), 1);

    proxy.release_requests();
    assert_eq!(cluster.bound("urgent"), "a");
    assert_eq!(cluster.victims(), ["batch"]);
}

fn a_victim_that_has_gone_already_counts_as_evicted() {
    let (cluster, proxy, berth) = an_eviction_under_way();
    proxy.stall_watches("pods");
    cluster.remove_pod("batch");
    proxy.release_requests();
    consistently("the 404 is the end of it", || proxy.requests("DELETE").len() == 1);

    proxy.resume_watches("pods");
    assert_eq!(cluster.bound("urgent"), "a");
    assert!(cluster.victims().is_empty());
    assert_eq!(berth.metric("berth_write_failures_total", &[r#"write="evict""#]).unwrap_or(0.0), 0.0);
}

fn an_eviction_whose_reply_is_lost_costs_no_second_victim() {
    let (cluster, proxy, berth) = two_possible_victims();
    proxy.spoil_next(EVICTION, Fault::LoseReply);

    cluster.create(urgent(2));
    assert_eq!(cluster.bound("urgent"), "a");
    assert_eq!(cluster.victims(), ["batch"]);
    berth.reports("berth_victims_total", &[r#"profile="berth""#], 1.0);
}

fn a_stalled_watch_loses_no_nomination() {
    let (cluster, proxy, _berth) = two_possible_victims();
    cluster.create(pod("opportunist", 2));
    cluster.unschedulable("opportunist");
    // From here on, berth sees neither its own nomination nor its victim's end.
    let nomination = "/pods/urgent/status";
    proxy.hold_requests(nomination);
    cluster.create(urgent(2));
    proxy.wait_for_request(nomination);
    proxy.stall_watches("pods");
    proxy.release_requests();

    eventually("batch is gone", || cluster.pods().iter().all(|pod| pod.name() != "batch"));
    wake_in_vain(&cluster);
    consistently("urgent is nominated", || cluster.pod("urgent").nominated_node() == Some("a"));

    proxy.resume_watches("pods");
    assert_eq!(cluster.bound("urgent"), "a");
    assert_eq!(cluster.victims(), ["batch"]);
}
