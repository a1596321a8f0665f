//! Which nodes are replaced, and by what.

use super::{
    cloud::{ZONE, member, set_status},
    pool::{Pool, owned},
};
use crate::harness::*;

tests![
    the_cycle_stops_at_a_new_node_without_gpus,
    each_node_is_replaced_in_its_own_zone,
    a_part_of_a_node_group_is_cycled_only_within_the_whole,
    the_role_does_not_reach_the_schedulers_namespace,
];

const GPU: &str = "nvidia.com/gpu";

fn the_cycle_stops_at_a_new_node_without_gpus() {
    let pool = Pool::with(["old-1", "old-2"].map(|name| member(name).offers(GPU, "8")));
    pool.cycle(&["--node-timeout=2s"]).fails(&["new-1", "nvidia.com/gpu: 0 of 8"]);
    assert_eq!((pool.cloud.calls(), pool.cordoned()), (vec!["resize 3".to_owned()], vec![]));

    set_status(&pool.cluster.api, "new-1", json!({"allocatable": {GPU: "8"}}));
    pool.cycle(&["--node-timeout=2s"]).fails(&["new-2"]);
    pool.cycle(&["--allow-smaller-nodes"]).succeeds();
    pool.ends_as(&["new-1", "new-2"], 2..=3);
}

fn each_node_is_replaced_in_its_own_zone() {
    let pool = Pool::with(["a", "b", "c"].map(|zone| member(&format!("old-{zone}")).label(ZONE, zone)));
    let memory = json!([{"name": "shm", "emptyDir": {"medium": "Memory"}}]);
    pool.cluster.create(owned("zonal", "ReplicaSet", "old-c").selects(ZONE, "c").spec("volumes", memory));

    pool.cycle(&["--max-surge=2"]).succeeds();
    pool.ends_as(&["new-1", "new-2", "new-3"], 3..=5);
    let zones = pool.names().into_iter().map(|name| pool.node(&name)["metadata"]["labels"][ZONE].clone());
    assert_eq!(zones.collect::<Vec<_>>(), ["a", "b", "c"]);
}

fn a_part_of_a_node_group_is_cycled_only_within_the_whole() {
    let grouped = |name| member(name).label("eks.amazonaws.com/nodegroup", "workers");
    let pool = Pool::with([grouped("old-1").label("image", "bad"), grouped("old-2")]);
    let hook = pool.cloud.hook();
    let part = pool.berth_cycle("image=bad", &["--hook", hook.to_str().unwrap()]);
    eventually("it is refused", || {
        part.process.log().contains("nodegroup=workers, and a resize would shrink")
    });
    part.prints(2);
    assert_eq!((pool.cloud.calls(), pool.marked()), (vec![], vec![]));

    pool.cycle(&["--only=image=bad"]).succeeds();
    pool.ends_as(&["new-1", "old-2"], 2..=3);
    assert_eq!(pool.cloud.calls(), ["resize 3", "remove old-1"]);
}

fn the_role_does_not_reach_the_schedulers_namespace() {
    let pool = Pool::of(1);
    assert_eq!(pool.status_of("/apis/coordination.k8s.io/v1/namespaces/berth-system/leases/berth"), 403);
    assert_eq!(pool.status_of("/api/v1/namespaces/berth-system/configmaps/berth"), 403);
}
