//! Writes that the API server applies, and whose replies never arrive.

use std::collections::HashSet;

use super::{assert_contest_is_won, bound_pods, contested_cluster};
use crate::{devices, harness::*};

tests![
    a_bind_whose_reply_is_lost_keeps_its_room,
    a_preemption_needs_no_reply,
    an_eviction_within_a_budget_needs_no_reply,
    a_gang_needs_no_reply,
    volumes_need_no_reply,
    devices_need_no_reply,
];

fn a_bind_whose_reply_is_lost_keeps_its_room() {
    let cluster = Cluster::with([pod("one", 1), pod("other", 1)]);
    let (proxy, _berth) = cluster.berth_behind_a_proxy(&[]);
    cluster.unschedulable("one");
    cluster.unschedulable("other");
    let bound = || bound_pods(&cluster);

    // With the watch stalled as well, nothing tells berth that the bind was applied.
    proxy.stall_watches("pods");
    proxy.spoil_next("/binding", Fault::LoseReply);
    cluster.create(node("a", 1));
    eventually("a pod is bound", || bound() > 0);
    // A change that wakes the other pod, and gives it no room.
    cluster.patch("/api/v1/nodes/a/status", json!({"status": {"allocatable": {"cpu": "1500m"}}}));
    consistently("only one pod is bound", || bound() == 1);

    proxy.resume_watches("pods");
    cluster.create(node("b", 1));
    assert_ne!(cluster.bound("one"), cluster.bound("other"));
}

/// Starts a berth that hears of its writes only from its watches.
fn berth_without_replies(cluster: &Cluster, flags: &[&str]) -> (Proxy, Berth) {
    let proxy = Proxy::to(&cluster.scheduler);
    let mut seen = HashSet::new();
    proxy.spoil(move |request| {
        // A victim is deleted only after a reply about its condition, so a second try gets one.
        let is_spared =
            request.contains("/pods/") && request.contains("/status") && !seen.insert(request.to_owned());
        let is_write = super::is_write(request) || request.starts_with("POST") && request.contains("/events");
        (is_write && !is_spared).then_some(Fault::LoseReply)
    });
    let berth = Berth::spawn(&proxy.kubeconfig, flags).ready();
    (proxy, berth)
}

fn a_preemption_needs_no_reply() {
    let cluster = contested_cluster();
    let (proxy, _berth) = berth_without_replies(&cluster, &[]);
    let urgent = cluster.create(urgent(2));

    assert_contest_is_won(&cluster);
    assert_eq!(proxy.requests("PATCH /api/v1/nodes/a").len(), 2, "the fence goes up once, and down once");
    cluster.event(&urgent, "Scheduled");
    let events = cluster.api.list("/apis/events.k8s.io/v1/namespaces/default/events");
    assert_eq!(events.iter().filter(|event| event["reason"] == "Scheduled").count(), 1);
}

fn an_eviction_within_a_budget_needs_no_reply() {
    let cluster = contested_cluster();
    let (proxy, _berth) = berth_without_replies(&cluster, &["--disruption-budgets=strict"]);
    cluster.create(urgent(2));

    assert_contest_is_won(&cluster);
    assert!(proxy.requests("/eviction").len() >= 2);
}

fn a_gang_needs_no_reply() {
    let members = ["m0", "m1"];
    let cluster = contested_cluster();
    members.iter().for_each(|name| _ = cluster.create(pod(name, 1).priority(1000).gang("train", 2)));
    let _berth = berth_without_replies(&cluster, &[]);

    assert_eq!(members.map(|name| cluster.bound(name)), ["a"; 2]);
    cluster.comes_to_rest();
    assert_eq!(cluster.victims(), ["foreign", "own"]);
}

fn volumes_need_no_reply() {
    let local = storage_class("local").with("provisioner", json!("kubernetes.io/no-provisioner"));
    let cluster = Cluster::with([node("a", 1), node("b", 1), local, storage_class("disk")]);
    let volumes = ["a", "b"].map(|node| cluster.create(volume(node, "local", 1).local_to(node)));
    let [_, remote] = ["local", "disk"].map(|class| cluster.create(claim(class, class, 1)));
    let _binder = cluster.controllers("persistentvolume-binder");
    let _berth = berth_without_replies(&cluster, &[]);
    cluster.create(pod("db", 1).mounts("local").mounts("disk"));

    let node = cluster.selected_node(&remote);
    cluster.provision(&remote, &node);
    assert_eq!(cluster.bound("db"), node);
    let claimed =
        volumes.iter().filter(|volume| !cluster.api.get(&volume.path())["spec"]["claimRef"].is_null());
    assert_eq!(claimed.map(Object::name).collect::<Vec<_>>(), [node]);
}

fn devices_need_no_reply() {
    let cluster = devices::with_two_gpus();
    let names = ["p", "q"];
    for name in names {
        cluster.create(devices::resource("ResourceClaim", name, devices::claim_spec()));
        cluster.create(devices::user(name, "resourceClaimName", name));
    }
    let _berth = berth_without_replies(&cluster, &[]);

    // Only one GPU is large enough.
    eventually("a pod is bound", || bound_pods(&cluster) == 1);
    let claims = || cluster.api.list("/apis/resource.k8s.io/v1/resourceclaims");
    consistently("one claim has the GPU", || {
        claims().iter().filter(|claim| !claim["status"]["allocation"].is_null()).count() == 1
    });
}
