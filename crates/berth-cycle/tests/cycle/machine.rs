//! Cycles that meet trouble.

use std::time::Duration;

use berth_cycle::{
    Rules,
    offer::Offer,
    pod::Pod,
    pool::Marks,
    record::{Call, Stage},
    rules::{Amount, Mode},
    workload::{Health, Workload},
};

use crate::cloud::{Cloud, TICK, rules};

fn replacing(size: usize) -> Cloud {
    Cloud::new(1, size, rules(Mode::Replace, "1", "0"))
}

#[test]
fn a_budget_fails_the_drain_by_name_and_a_forced_run_resumes_it() {
    let mut cloud = replacing(2);
    cloud.evictions_are_refused = true;
    let failure = cloud.run().unwrap_err().0;
    assert!(failure.contains("pod default/old-0-pod-0 is kept by disruption budget web"), "{failure}");
    assert_eq!(cloud.calls, [Call::Resize]);

    cloud.machine.record.failure = Some(failure);
    cloud.machine.record.resume(cloud.now);
    cloud.machine.rules.force = true;
    let resumed = cloud.now;
    assert_eq!(cloud.run(), Ok(()));
    assert!(cloud.now > resumed + 2 * cloud.machine.rules.drain_timeout, "each drain had its time first");
}

#[test]
fn nothing_is_drained_for_a_node_that_never_turns_ready() {
    let mut cloud = Cloud::new(1, 3, rules(Mode::Replace, "1", "1"));
    cloud.new_nodes_start = false;
    assert!(cloud.run().unwrap_err().0.contains("new node new-1 to turn Ready"));
    assert_eq!(cloud.usable(), 3);
}

#[test]
fn a_node_that_would_not_start_is_ordered_again_once_the_operator_has_removed_it() {
    let mut cloud = replacing(1);
    cloud.new_nodes_start = false;
    cloud.machine.record.failure = Some(cloud.run().unwrap_err().0);
    cloud.pool.nodes.remove("new-1");
    (cloud.target, cloud.new_nodes_start) = (1, true);
    cloud.machine.record.resume(cloud.now);
    assert_eq!(cloud.run(), Ok(()));
    assert_eq!(cloud.pool.nodes.keys().collect::<Vec<_>>(), ["new-2"]);
}

#[test]
fn a_new_node_that_goes_before_it_is_ready_does_not_shrink_the_pool() {
    let mut cloud = replacing(3);
    cloud.new_nodes_start = false;
    let ended = cloud.run_with(|cloud| {
        for name in cloud.in_stage(|stage| matches!(stage, Stage::Joining { .. })) {
            cloud.pool.nodes.remove(&name);
        }
    });
    assert!(ended.unwrap_err().0.contains("a new node to register"));
    assert_eq!((cloud.machine.record.size, cloud.usable()), (3, 3));
}

#[test]
fn a_node_that_goes_down_before_the_cordon_puts_the_wave_back() {
    let mut cloud = replacing(3);
    let mut has_struck = false;
    let ended = cloud.run_with(|cloud| {
        if !has_struck && !cloud.in_stage(Stage::is_draining).is_empty() {
            cloud.node("old-2").ready = false;
            has_struck = true;
        }
    });
    assert_eq!(ended, Ok(()));
    assert_eq!(cloud.calls[1], Call::Remove("old-2".into()));
}

#[test]
fn a_protected_pod_that_arrives_late_is_not_evicted() {
    let mut cloud = replacing(1);
    let until = cloud.now + Duration::from_secs(1000);
    cloud.node("old-0").pods[0].protected_until = Some(until);
    let ended = cloud.run_with(|cloud| {
        assert!(cloud.now >= until || cloud.node("old-0").pods[0].deletion_time.is_none());
    });
    assert_eq!(ended, Ok(()));
}

#[test]
fn a_pod_that_tolerates_the_cordon_is_evicted_once_and_not_for_ever() {
    let mut cloud = replacing(1);
    let mut pod = Pod { tolerates_cordon_since: Some(cloud.now), ..cloud.node("old-0").pods[0].clone() };
    cloud.node("old-0").mark(Marks::Cordoned);
    (cloud.node("old-0").pods, cloud.node("old-0").volumes) = (vec![pod.clone()], 0);
    cloud.machine.record.set_stage("old-0", Stage::Draining { since: cloud.now, remote_pods: Vec::new() });
    cloud.machine.rules.max_unavailable = Amount::Nodes(1);
    cloud.machine.rules.max_surge = Amount::Nodes(0);
    assert_eq!(cloud.machine.reconcile(&cloud.pool, cloud.now).unwrap().evictions.len(), 1);

    pod.tolerates_cordon_since = Some(cloud.now + TICK);
    cloud.node("old-0").pods = vec![pod];
    let [first, second] =
        [2, 4].map(|ticks| cloud.machine.reconcile(&cloud.pool, cloud.now + ticks * TICK).unwrap());
    assert_eq!((first.evictions, second.call.unwrap().call), (Vec::new(), Call::Remove("old-0".into())));
}

#[test]
fn anothers_cordon_outlasts_a_reimage_and_then_uses_up_the_budget() {
    let mut cloud = Cloud::new(1, 2, Rules { force: true, ..rules(Mode::Reimage, "", "1") });
    cloud.node("old-1").cordoned = true;
    assert!(cloud.run().unwrap_err().0.ends_with("cordoned or not Ready: old-1"));
    assert_eq!(cloud.calls, [Call::Reimage("old-1".into())]);
}

#[test]
fn a_provider_that_tells_its_size_keeps_a_node_that_it_replaces_by_itself() {
    let mut cloud = replacing(3);
    cloud.pool.nodes.remove("old-0");
    cloud.pool.provider_size = Some(3);
    cloud.machine.reconcile(&cloud.pool, cloud.now).unwrap();
    assert_eq!(cloud.machine.record.size, 3);
}

#[test]
fn a_cycle_fails_after_thirty_days() {
    let mut cloud = replacing(1);
    let day = Duration::from_secs(24 * 3600);
    assert!(cloud.machine.reconcile(&cloud.pool, cloud.now + 29 * day).is_ok());
    assert!(cloud.machine.reconcile(&cloud.pool, cloud.now + 30 * day).unwrap_err().0.contains("30 days"));
}

#[test]
fn a_reimaged_node_that_has_lost_a_gpu_stops_the_cycle() {
    let mut cloud = Cloud::new(1, 2, rules(Mode::Reimage, "", "1"));
    let gpus = |count| Offer([("nvidia.com/gpu".into(), count)].into());
    (cloud.node("old-0").offer, cloud.node("old-1").offer) = (gpus(8), gpus(4));
    let ended = cloud.run_with(|cloud| {
        cloud
            .pool
            .nodes
            .values_mut()
            .filter(|node| node.boot == "second")
            .for_each(|node| node.offer = gpus(7));
    });
    assert!(
        ended
            .unwrap_err()
            .0
            .contains("old-0 to offer as much as the node that it replaces (nvidia.com/gpu: 7 of 8")
    );
    assert_eq!(cloud.calls.len(), 1);
}

#[test]
fn a_new_image_may_reserve_a_little_more_memory() {
    let memory = |gibibytes: u64| Offer([("memory".into(), gibibytes << 30)].into());
    assert_eq!([96, 94].map(|new| memory(new).covers(&memory(100))), [true, false]);
}

#[test]
fn a_workload_has_recovered_with_as_many_ready_pods_as_it_had_or_now_wants() {
    let ends_with = |after: Health| {
        let mut cloud = replacing(1);
        cloud.run_with(|cloud| {
            let is_disturbed = !cloud.machine.record.disturbed.is_empty();
            let health = if is_disturbed { after } else { Health { ready: 3, unready: 1, desired: Some(4) } };
            cloud.pool.workloads.insert(Workload::default(), health);
        })
    };
    let recovers = |ready, unready, desired| ends_with(Health { ready, unready, desired }).is_ok();
    assert!(recovers(3, 1, Some(4)), "one pod was not Ready before either");
    assert!(recovers(2, 0, Some(2)), "it has been scaled down");
    assert!(recovers(2, 0, None), "its operator makes no other pod");
    assert!(!recovers(2, 0, Some(4)), "its controller cannot create the pod");
    assert!(!recovers(2, 1, None));
}

#[test]
fn a_resize_is_never_below_the_size_that_the_provider_keeps_for_lost_nodes() {
    let mut cloud = replacing(3);
    let mut has_struck = false;
    let ended = cloud.run_with(|cloud| {
        if !has_struck && cloud.in_stage(|stage| *stage == Stage::New).len() == 2 {
            cloud.pool.nodes.retain(|name, _| name.starts_with("new"));
            has_struck = true;
        }
    });
    // This provider never replaces the lost nodes, and has checked each size.
    assert!(ended.unwrap_err().0.contains("2 new nodes to register"));
}

#[test]
fn a_reimage_that_has_lost_a_node_does_not_end_as_a_success() {
    let mut cloud = Cloud::new(1, 3, rules(Mode::Reimage, "", "2"));
    cloud.shrink("old-2");
    assert!(cloud.run().unwrap_err().0.contains("the pool has lost 1 of its 3 nodes"));
}
