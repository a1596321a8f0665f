//! Pods that start together or not at all.

use crate::harness::*;

tests![
    pod_groups_of_both_crds_give_the_minimum,
    pod_groups_that_berth_may_not_read_stop_nothing_else,
    a_gang_preempts_in_one_plan,
    members_that_have_succeeded_count_after_a_restart,
    a_refused_bind_leaves_no_gang_half_started,
    a_gang_that_has_lost_a_member_is_evicted,
    a_gang_takes_the_cheapest_rack_and_a_replacement_stays_in_it,
    an_operator_that_waits_for_volcano_gets_its_status_and_its_pods_run,
    a_job_set_is_a_gang_with_no_pod_group,
];

const COSCHEDULING: &str = "scheduling.x-k8s.io/v1alpha1";
const VOLCANO: &str = "scheduling.volcano.sh/v1beta1";

fn member(name: &str, min: usize) -> Object {
    pod(name, 1).gang("train", min)
}

fn coscheduling_member(name: &str) -> Object {
    pod(name, 1).label("scheduling.x-k8s.io/pod-group", "coscheduled")
}

fn volcano_member(name: &str) -> Object {
    pod(name, 1).meta("annotations", json!({"scheduling.k8s.io/group-name": "volcanic"}))
}

fn pod_group(api: &str, name: &str, min: u32) -> Object {
    Object::new(api, "PodGroup", name).within("default").spec("minMember", json!(min))
}

fn pod_groups_of_both_crds_give_the_minimum() {
    let cluster = Cluster::with([node("a", 1), coscheduling_member("c0"), coscheduling_member("c1")]);
    cluster.install_crd(COSCHEDULING, "PodGroup");
    cluster.install_crd(VOLCANO, "PodGroup");
    let _berth = cluster.berth(&[]);

    assert!(cluster.unschedulable("c0").contains("its PodGroup was not found"));
    cluster.create(pod_group(COSCHEDULING, "coscheduled", 2));
    cluster.stays_pending("c0");
    assert_eq!(cluster.pod("c1").node_name(), None);
    cluster.create(node("b", 1));
    assert_ne!(cluster.bound("c0"), cluster.bound("c1"));

    cluster.create(node("c", 3));
    let group = cluster.create(pod_group(VOLCANO, "volcanic", 3));
    cluster.create(volcano_member("v0"));
    cluster.create(volcano_member("v1"));
    cluster.stays_pending("v0");
    cluster.patch(&group.path(), json!({"spec": {"minMember": 2}}));
    assert_eq!([cluster.bound("v0"), cluster.bound("v1")], ["c", "c"]);
}

fn pod_groups_that_berth_may_not_read_stop_nothing_else() {
    let cluster = Cluster::with([node("a", 8), pod("first", 1), volcano_member("v0")]);
    let allow_pod_groups_of = |group: &str| {
        let mut role = cluster_role();
        let rules = role.0["rules"].as_array_mut().unwrap();
        rules.iter_mut().find(|rule| rule["resources"][0] == "podgroups").unwrap()["apiGroups"] =
            json!([group]);
        cluster.patch(&role.path(), json!({"rules": role["rules"]}));
    };
    // A control plane that has had a CRD is lent to no other test, so its role can be changed.
    allow_pod_groups_of("scheduling.k8s.io");
    cluster.install_crd(VOLCANO, "PodGroup");
    cluster.create(pod_group(VOLCANO, "volcanic", 1));
    let berth = cluster.berth(&[]);
    let warnings = |group| berth.process.log().matches(&format!("may not list podgroups.{group}")).count();
    cluster.bound("first");
    cluster.unschedulable("v0");
    assert_eq!(warnings("scheduling.volcano.sh"), 1);

    // berth's next look finds both changes.
    cluster.install_crd(COSCHEDULING, "PodGroup");
    allow_pod_groups_of("scheduling.volcano.sh");
    cluster.bound("v0");
    eventually("berth warns of the new CRD", || warnings("scheduling.x-k8s.io") == 1);
    cluster.create(pod("second", 1));
    cluster.bound("second");
    assert!(!berth.process.log().contains("scheduling pauses"));
}

fn a_gang_preempts_in_one_plan() {
    let cluster = Cluster::with(["a", "b"].into_iter().flat_map(|n| [node(n, 1), pod(n, 1).on(n)]));
    let members = ["m0", "m1", "m2"];
    members.iter().for_each(|name| _ = cluster.create(member(name, 3).priority(1000)));
    let _berth = cluster.berth(&[]);
    cluster.stays_pending("m0");
    assert!(cluster.victims().is_empty());

    cluster.create(node("c", 1));
    let mut nodes = members.map(|name| cluster.bound(name));
    nodes.sort();
    assert_eq!(nodes, ["a", "b", "c"]);
    assert_eq!(cluster.victims(), ["a", "b"]);
}

fn members_that_have_succeeded_count_after_a_restart() {
    let cluster = Cluster::with([node("a", 2), member("done", 2), member("crashed", 2)]);
    let berth = cluster.berth(&[]);
    eventually("both run", || cluster.pods().iter().all(|pod| pod["status"]["phase"] == "Running"));
    drop(berth);
    for (name, phase) in [("done", "Succeeded"), ("crashed", "Failed")] {
        cluster.patch(&(cluster.pod(name).path() + "/status"), json!({"status": {"phase": phase}}));
    }

    cluster.create(member("replacement", 2));
    let _berth = cluster.berth(&[]);
    assert_eq!(cluster.bound("replacement"), "a");
}

fn a_refused_bind_leaves_no_gang_half_started() {
    let cluster = Cluster::with([member("m0", 3), member("m1", 3), member("m2", 3)]);
    // It would take the refused member's room, if that were let go.
    cluster.create(pod("opportunist", 1));
    let (proxy, _berth) = cluster.berth_behind_a_proxy(&[]);
    ["m0", "m1", "m2", "opportunist"].iter().for_each(|name| _ = cluster.unschedulable(name));
    proxy.spoil_next("/m1/binding", Fault::Status(403));

    cluster.create(node("a", 3));
    assert_eq!(["m0", "m1", "m2"].map(|name| cluster.bound(name)), ["a"; 3]);
    assert_eq!(proxy.requests("/binding").len(), 4);
    assert!(cluster.victims().is_empty());
}

fn a_gang_that_has_lost_a_member_is_evicted() {
    let members = ["m0", "m1"].map(|name| member(name, 2));
    let cluster = Cluster::with([node("a", 2)].into_iter().chain(members));
    let configuration = "{apiVersion: berth.dev/v1, kind: Configuration, profiles: [{schedulerName: berth, gangTimeout: 1s}]}";
    let _berth = Berth::spawn_configured(&cluster.scheduler, configuration).ready();
    cluster.bound("m0");
    cluster.bound("m1");

    cluster.remove_pod("m0");
    eventually("the other member is evicted", || cluster.victims() == ["m1"]);
}

fn a_gang_takes_the_cheapest_rack_and_a_replacement_stays_in_it() {
    let nodes = ["a0", "a1", "b0", "b1"].map(|name| node(name, 1).label("rack", &name[..1]));
    let busy = [pod("dear", 1).priority(50).on("a1"), pod("cheap", 1).priority(1).on("b1")];
    let cluster = Cluster::with(nodes.into_iter().chain(busy));
    let _berth = cluster.berth(&[]);
    let in_rack = |name| {
        member(name, 2).priority(100).meta("annotations", json!({"berth.dev/required-topology": "rack"}))
    };
    cluster.create(in_rack("g0"));
    cluster.create(in_rack("g1"));
    assert_eq!([cluster.bound("g0"), cluster.bound("g1")], ["b0", "b1"]);

    cluster.patch("/api/v1/nodes/b1", json!({"spec": {"unschedulable": true}}));
    cluster.remove_pod("g1");
    cluster.create(in_rack("g2"));
    cluster.stays_pending("g2");
    cluster.create(node("b2", 1).label("rack", "b"));
    assert_eq!(cluster.bound("g2"), "b2");
}

/// Training Operator 1 creates no pod until the phase has left `Pending`. It and KubeRay name the scheduler `volcano`.
fn an_operator_that_waits_for_volcano_gets_its_status_and_its_pods_run() {
    let cluster = Cluster::with([node("a", 2)]);
    cluster.install_crd(VOLCANO, "PodGroup");
    let _berth = cluster.berth(&["--scheduler-name=volcano"]);
    let group = cluster.create(pod_group(VOLCANO, "volcanic", 2));
    let reaches =
        |phase: &str| eventually(phase, || cluster.api.get(&group.path())["status"]["phase"] == phase);
    reaches("Inqueue");
    for name in ["v0", "v1"] {
        cluster.create(volcano_member(name).spec("schedulerName", json!("volcano")));
    }
    reaches("Running");
}

fn a_job_set_is_a_gang_with_no_pod_group() {
    const API: &str = "jobset.x-k8s.io/v1alpha2";
    let member = |name| {
        pod(name, 1)
            .label("jobset.sigs.k8s.io/jobset-name", "set")
            .label("jobset.sigs.k8s.io/replicatedjob-name", "w")
    };
    let cluster = Cluster::with([node("a", 1), member("w0"), member("w1")]);
    cluster.install_crd(API, "JobSet");
    let jobs = json!([{"name": "w", "template": {"spec": {"parallelism": 2}}}]);
    cluster.create(Object::new(API, "JobSet", "set").within("default").spec("replicatedJobs", jobs));
    let _berth = cluster.berth(&["--derive-gangs"]);
    assert!(cluster.unschedulable("w0").contains("1 of the 2 members"));
    cluster.create(node("b", 1));
    assert_ne!(cluster.bound("w0"), cluster.bound("w1"));
}
