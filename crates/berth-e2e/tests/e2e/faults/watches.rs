//! Watches that break.

use std::time::{Duration, Instant};

use crate::harness::*;

tests![
    a_watch_that_cannot_be_renewed_is_resumed_with_no_list,
    reads_and_writes_wait_as_long_as_the_server_asks,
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

const WATCH: &str = "/pods?&watch=true";

fn a_watch_that_cannot_be_renewed_is_resumed_with_no_list() {
    for fault in [Fault::Status(429), Fault::Disconnect] {
        let (cluster, proxy, berth) = a_missed_deletion();
        proxy.spoil(move |request| request.contains(WATCH).then_some(fault));
        proxy.cut_watches("pods");
        eventually("several tries fail", || {
            berth.metric("berth_watch_failures_total", &[r#"kind="Pod""#]) >= Some(4.0)
        });
        assert_eq!(berth.get("/readyz").0, 503);

        proxy.spoil(|_| None);
        assert_eq!(cluster.bound("waiting"), "a");
        assert_eq!(proxy.lists("pods"), 1);
    }
}

fn reads_and_writes_wait_as_long_as_the_server_asks() {
    const PAUSE: u64 = 6;
    let cluster = Cluster::with([node("a", 1)]);
    let (proxy, _berth) = cluster.berth_behind_a_proxy(&[]);
    let (sender, tries) = std::sync::mpsc::channel();
    let mut refused = Vec::new();
    proxy.spoil(move |request| {
        let pattern = ["/binding", WATCH].into_iter().find(|pattern| request.contains(pattern))?;
        _ = sender.send((pattern, Instant::now()));
        let is_first = !refused.contains(&pattern);
        refused.push(pattern);
        is_first.then_some(Fault::Overload(PAUSE))
    });
    cluster.create(pod("web", 1));
    cluster.bound("web");
    eventually("the watch is renewed", || proxy.requests(WATCH).len() >= 3);

    let tries: Vec<_> = tries.try_iter().collect();
    for pattern in ["/binding", WATCH] {
        let times: Vec<_> =
            tries.iter().filter(|(tried, _)| *tried == pattern).map(|(_, time)| *time).collect();
        assert!(times[1] - times[0] >= Duration::from_secs(PAUSE), "{pattern}");
    }
}
