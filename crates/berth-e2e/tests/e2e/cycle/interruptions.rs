//! Cycles that are killed, aborted or started twice.

use super::{
    cloud::node_path,
    pool::{LEASES, Pool, RECORDS, Run, owned},
};
use crate::harness::*;

tests![
    a_cycle_that_is_killed_at_each_step_removes_no_node_twice,
    a_second_cycle_is_refused_until_the_first_ones_lease_expires,
    abort_leaves_the_cordons_and_taints_of_others,
];

/// Also deletes the Lease, which spares the wait for it to expire.
fn kill(pool: &Pool, run: Run) {
    drop(run);
    let api = &pool.cluster.api;
    api.list(LEASES).iter().for_each(|lease| api.remove(&format!("{LEASES}/{}", lease.name())));
}

fn a_cycle_that_is_killed_at_each_step_removes_no_node_twice() {
    let pool = Pool::of(2).serving(2);
    let cloud = &pool.cloud;
    ["paused", "hang-resize", "hang-remove"].iter().for_each(|switch| cloud.turn_on(switch));
    let run = pool.cycle(&[]);
    eventually("resize is called", || cloud.calls().len() == 1);
    kill(&pool, run);

    cloud.turn_off("hang-resize");
    let run = pool.cycle(&[]);
    eventually("resize is called again", || cloud.calls().len() == 2);
    cloud.turn_off("paused");
    let first = wait_for("a drain is held up by the budget", || pool.cordoned().pop());
    kill(&pool, run);

    cloud.turn_on("paused");
    let budget = budget("web", 1);
    pool.cluster.patch(&budget.path(), json!({"spec": budget["spec"]}));
    let run = pool.cycle(&[]);
    eventually("remove is called", || cloud.calls().len() == 3);
    kill(&pool, run);

    cloud.turn_off("hang-remove");
    let run = pool.cycle(&[]);
    eventually("the cycle is resumed", || run.process.log().contains("an interrupted call"));
    consistently("remove is not called again", || cloud.calls().len() == 3);
    cloud.turn_off("paused");
    run.succeeds();

    pool.ends_as(&["new-1", "new-2"], 2..=3);
    let second = if first == "old-1" { "old-2" } else { "old-1" };
    let (first, second) = (format!("remove {first}"), format!("remove {second}"));
    assert_eq!(cloud.calls(), ["resize 3", "resize 3", &first, "resize 3", &second]);
    assert_eq!(pool.cluster.victims().len(), 2);
}

fn a_second_cycle_is_refused_until_the_first_ones_lease_expires() {
    let pool = Pool::of(1);
    pool.cloud.turn_on("paused");
    let first = pool.cycle(&[]);
    eventually("the first is under way", || pool.cloud.calls().len() == 1 && pool.marked() == ["old-1"]);
    let record = pool.cluster.api.list(RECORDS).remove(0);

    pool.cycle(&[]).fails(&["nother"]);
    pool.berth_cycle("pool=a", &["--abort"]).fails(&["nother"]);
    let hook = pool.cloud.hook();
    pool.berth_cycle("pool in (a,b)", &["--hook", hook.to_str().unwrap()]).fails(&["old-1", record.name()]);
    assert_eq!((pool.cloud.calls().len(), pool.cluster.api.list(RECORDS).len()), (1, 1));

    drop(first);
    pool.cloud.turn_off("paused");
    pool.cycle(&[]).succeeds();
    pool.ends_as(&["new-1"], 1..=2);
}

fn abort_leaves_the_cordons_and_taints_of_others() {
    let pool = Pool::of(2);
    let theirs = json!([{"key": "repair", "effect": "PreferNoSchedule"}]);
    pool.cluster.patch(&node_path("old-1"), json!({"spec": {"unschedulable": true, "taints": theirs}}));
    for node in pool.names() {
        pool.cluster.create(owned(&node, "ReplicaSet", &node).grace(LONG));
    }
    let mut run = pool.cycle(&["--max-surge=2"]);
    eventually("both nodes are being drained", || pool.cluster.victims().len() == 2);
    // Unlike a kill, this gives the Lease back.
    run.process.signal("TERM");
    run.prints(1);
    assert_eq!(pool.cordoned(), ["old-1", "old-2"]);

    pool.berth_cycle("pool=a", &["--abort"]).succeeds();
    assert_eq!(pool.cordoned(), ["old-1"]);
    assert_eq!(pool.node("old-1")["spec"]["taints"], theirs);
    assert_eq!((pool.marked(), pool.cluster.api.list(RECORDS).len()), (vec![], 0));
}
