//! What one namespace can learn of another, and do to it.

use crate::harness::*;

tests![writes_that_hang_in_some_namespaces_delay_no_other, a_victim_learns_no_name_from_another_namespace];

fn writes_that_hang_in_some_namespaces_delay_no_other() {
    let cluster = Cluster::with([node("a", 1).offers("pods", "500")]);
    let (proxy, _berth) = cluster.berth_behind_a_proxy(&[]);
    // Held requests time out after 15 s, and the same pods' next tries would take their places.
    proxy.hold_requests("/namespaces/noisy");
    for tenant in ["noisy-1", "noisy-2", "noisy-3"] {
        cluster.create(namespace(tenant));
        (0..70).for_each(|index| _ = cluster.create(pod(&format!("p{index}"), 0).priority(1).within(tenant)));
    }

    let (fits, waits) = (cluster.create(pod("fits", 1)), cluster.create(pod("waits", 1)));
    assert_eq!(cluster.bound("fits"), "a");
    cluster.event(&fits, "Scheduled");
    cluster.event(&waits, "FailedScheduling");
}

fn a_victim_learns_no_name_from_another_namespace() {
    let cluster = Cluster::with([namespace("takeover"), node("a", 1), pod("batch", 1).grace(LONG).on("a")]);
    let berth = cluster.berth(&[]);
    let preemptor =
        cluster.create(pod("project-x", 1).priority(1000).gang("secret-gang", 1).within("takeover"));

    let victim = cluster.terminating("batch");
    let told = format!("{} {}", cluster.event(&victim, "Preempted").0, victim.0);
    assert!(told.contains(preemptor.uid()), "{told}");
    assert!(!["takeover", "project-x", "secret-gang"].iter().any(|name| told.contains(name)), "{told}");
    assert!(berth.process.log().contains("takeover/project-x"));
}
