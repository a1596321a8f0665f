//! Making room for a pod by evicting pods of lower priority.

use crate::harness::*;

tests![
    the_preemptor_waits_out_its_victims_grace,
    a_cap_shortens_a_victims_grace_period,
    only_as_many_pods_go_as_must,
    nobody_goes_for_an_equal_a_polite_or_a_hopeless_pod,
    nominated_room_is_held_against_lower_priority,
    a_restart_evicts_nobody_else,
    a_filler_waits_without_calling_an_autoscaler,
    disabled_preemption_keeps_the_queue_order,
];

fn the_preemptor_waits_out_its_victims_grace() {
    let cluster = Cluster::with([node("a", 2), pod("batch", 2).on("a").grace(LONG)]);
    let _berth = cluster.berth(&[]);
    let urgent = cluster.create(urgent(2));

    assert_eq!(cluster.nominated("urgent"), "a");
    let batch = cluster.terminating("batch");
    assert_eq!(batch["metadata"]["deletionGracePeriodSeconds"], LONG);
    assert_eq!(batch.condition("DisruptionTarget")["reason"], "PreemptionByScheduler");
    let event = cluster.event(&batch, "Preempted");
    assert_eq!([&event["type"], &event["action"]], ["Normal", "Preempting"]);
    assert_eq!(event["related"]["uid"], urgent.uid());
    let note = event.text("/note").unwrap();
    let start = format!("Preempted by pod {} on node a: default/urgent (priority 1000)", urgent.uid());
    assert!(note.starts_with(&start), "{note}");
    cluster.stays_pending("urgent");

    cluster.remove_pod("batch");
    assert_eq!(cluster.bound("urgent"), "a");
}

fn a_cap_shortens_a_victims_grace_period() {
    for budgets in ["prefer", "strict"] {
        let cluster = Cluster::with([node("a", 2), pod("batch", 2).on("a").grace(LONG), urgent(2)]);
        let settings = json!({"maxGracePeriod": "20s", "disruptionBudgets": budgets});
        let _berth = cluster.berth_with_preemption(&cluster.scheduler, settings);
        assert_eq!(cluster.terminating("batch")["metadata"]["deletionGracePeriodSeconds"], 20);
        assert!(cluster.take_faults().concat().contains("got 20s of its grace period"));
    }
}

fn only_as_many_pods_go_as_must() {
    let pods = [("filler", -5), ("batch", 10), ("report", 20), ("service", 2000)];
    let cluster = Cluster::with(pods.map(|(name, priority)| pod(name, 1).priority(priority).on("a")));
    cluster.create(node("a", 4));
    let _berth = cluster.berth(&[]);

    cluster.create(urgent(2));
    cluster.bound("urgent");
    assert_eq!(cluster.victims(), ["batch", "filler"]);
}

fn nobody_goes_for_an_equal_a_polite_or_a_hopeless_pod() {
    let cluster = Cluster::with([
        node("a", 2),
        pod("batch", 2).priority(10).on("a"),
        pod("equal", 1).priority(10),
        pod("polite", 1).priority(1000).spec("preemptionPolicy", json!("Never")),
        pod("hopeless", 3).priority(1000),
    ]);
    let _berth = cluster.berth(&[]);

    for name in ["equal", "polite", "hopeless"] {
        cluster.unschedulable(name);
        assert_eq!(cluster.pod(name).nominated_node(), None);
    }
    cluster.stays_pending("polite");
    assert!(cluster.victims().is_empty());
}

fn nominated_room_is_held_against_lower_priority() {
    let cluster = Cluster::with([node("a", 2), pod("quick", 1).on("a"), pod("slow", 1).on("a").grace(LONG)]);
    let _berth = cluster.berth(&[]);
    cluster.create(urgent(2));
    cluster.nominated("urgent");
    eventually("quick is gone", || cluster.pods().iter().all(|pod| pod.name() != "quick"));

    cluster.create(pod("opportunist", 1));
    cluster.stays_pending("opportunist");

    cluster.remove_pod("slow");
    assert_eq!(cluster.bound("urgent"), "a");
}

fn a_restart_evicts_nobody_else() {
    let cluster =
        Cluster::with(["a", "b"].into_iter().flat_map(|n| [node(n, 2), pod(n, 2).on(n).grace(LONG)]));
    let berth = cluster.berth(&[]);
    cluster.create(urgent(2));
    let chosen = cluster.nominated("urgent");
    cluster.terminating(&chosen);

    drop(berth);
    let _berth = cluster.berth(&[]);
    cluster.stays_pending("urgent");
    assert_eq!(cluster.nominated("urgent"), chosen);

    cluster.remove_pod(&chosen);
    assert_eq!(cluster.bound("urgent"), chosen);
    assert_eq!(cluster.victims(), [chosen]);
}

fn a_filler_waits_without_calling_an_autoscaler() {
    let cluster =
        Cluster::with([node("a", 1), pod("lesser", 1).priority(-9).on("a"), pod("filler", 1).priority(-1)]);
    let _berth = cluster.berth(&[]);
    cluster.stays_pending("filler");
    assert_eq!(cluster.pod("filler").condition("PodScheduled")["reason"], "WaitingForRoom");
    assert!(cluster.victims().is_empty());

    cluster.remove_pod("lesser");
    assert_eq!(cluster.bound("filler"), "a");
}

fn disabled_preemption_keeps_the_queue_order() {
    let cluster = Cluster::with([node("a", 2), pod("batch", 2).on("a"), pod("older", 2), urgent(2)]);
    let _berth = cluster.berth(&["--disable-preemption"]);
    cluster.unschedulable("older");
    cluster.stays_pending("urgent");
    assert!(cluster.victims().is_empty());

    cluster.remove_pod("batch");
    assert_eq!(cluster.bound("urgent"), "a");
}
