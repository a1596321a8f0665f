//! A full cluster that berth shares with the real kube-scheduler. The auditor fails a test that books room twice.

use crate::harness::*;

tests![
    room_is_booked_once_however_it_comes_free,
    room_is_booked_once_however_late_the_other_bind_lands,
    room_that_a_victim_leaves_goes_to_its_preemptor,
    a_pod_that_kube_scheduler_has_overtaken_gets_the_next_room,
    a_fence_lasts_as_long_as_the_grace_period,
    a_daemon_set_replaces_its_pod_on_a_fenced_node,
    a_pod_that_kueue_has_pinned_preempts_with_no_fence,
    a_daemon_sets_pod_gets_the_last_slot,
];

const HOST: &str = "kubernetes.io/hostname";

fn theirs(name: &str, cpus: u32) -> Object {
    pod(name, cpus).scheduler("default-scheduler")
}

fn is_fenced(cluster: &Cluster, node: &str) -> bool {
    cluster.api.get(&format!("/api/v1/nodes/{node}")).items("/spec/taints").any(|taint| taint["key"] == FENCE)
}

/// Creation times have whole seconds, so this is what makes the next pod younger than the last.
fn wait_a_second() {
    std::thread::sleep(std::time::Duration::from_millis(1100));
}

/// `BERTH_TEST_CONTESTS` sets the nodes for each way and each order.
fn room_is_booked_once_however_it_comes_free() {
    let ways = ["ends", "deleted", "terminates", "pair", "joins", "uncordoned"];
    let count = 2 * setting("BERTH_TEST_CONTESTS").unwrap_or(1);
    let nodes: Vec<_> =
        ways.iter().flat_map(|way| (0..count).map(move |index| (*way, format!("{way}-{index}")))).collect();
    let cluster = Cluster::with([node("other", 0)]);
    for (way, name) in &nodes {
        match *way {
            "joins" => {}
            "uncordoned" => _ = cluster.create(node(name, 2).spec("unschedulable", json!(true))),
            _ => {
                cluster.create(node(name, 2));
                let holders =
                    if *way == "pair" { vec![("holder", 1), ("second", 1)] } else { vec![("holder", 2)] };
                holders.into_iter().for_each(|(role, cpus)| {
                    _ = cluster.create(pod(&format!("{role}-{name}"), cpus).on(name))
                });
            }
        }
    }
    // Each scheduler has the older pod on half the nodes.
    for round in 0..2 {
        for (index, (_, name)) in nodes.iter().enumerate() {
            let waiting = if index % 2 == round {
                pod(&format!("ours-{name}"), 1)
            } else {
                theirs(&format!("theirs-{name}"), 2)
            };
            cluster.create(waiting.selects(HOST, name));
        }
        wait_a_second();
    }
    let (_berth, _rival) = (cluster.berth(&[]), cluster.kube_scheduler());
    let contenders = |name: &str| ["ours", "theirs"].map(|whose| format!("{whose}-{name}"));
    nodes.iter().flat_map(|(_, name)| contenders(name)).for_each(|pod| _ = cluster.unschedulable(&pod));

    for (way, name) in &nodes {
        let holder = format!("holder-{name}");
        match *way {
            "ends" => {
                _ = cluster.patch(
                    &(cluster.pod(&holder).path() + "/status"),
                    json!({"status": {"phase": "Succeeded"}}),
                )
            }
            "deleted" => cluster.remove_pod(&holder),
            "pair" => [holder, format!("second-{name}")].iter().for_each(|pod| cluster.remove_pod(pod)),
            "terminates" => cluster.delete_pod(&holder),
            "joins" => _ = cluster.create(node(name, 2)),
            _ => {
                _ = cluster.patch(&format!("/api/v1/nodes/{name}"), json!({"spec": {"unschedulable": false}}))
            }
        }
    }
    let bound = || -> Vec<_> {
        let pods = cluster.pods();
        let is_bound =
            |name: &&String| pods.iter().any(|pod| pod.name() == *name && pod.node_name().is_some());
        nodes.iter().map(|(_, name)| contenders(name).iter().filter(is_bound).count()).collect()
    };
    eventually("every node is used", || !bound().contains(&0));
    consistently("no node is booked twice", || !bound().contains(&2));
    eprintln!("no double booking in {} contests", nodes.len());
}

fn room_is_booked_once_however_late_the_other_bind_lands() {
    let cluster = Cluster::with([node("a", 1), pod("holder", 1).on("a"), pod("ours", 1)]);
    wait_a_second();
    cluster.create(theirs("theirs", 1));
    let proxy = Proxy::to(&cluster.admin);
    let (mut berth, _rival) = (cluster.berth(&[]), cluster.kube_scheduler_at(&proxy.kubeconfig));
    ["ours", "theirs"].iter().for_each(|pod| _ = cluster.unschedulable(pod));

    // With berth paused, kube-scheduler is certain to choose the node.
    proxy.hold_requests("/binding");
    berth.process.signal("STOP");
    cluster.remove_pod("holder");
    proxy.wait_for_request("/binding");
    berth.process.signal("CONT");
    eventually("the node is fenced", || is_fenced(&cluster, "a"));
    (0..2).for_each(|_| {
        consistently("ours waits for the other bind", || cluster.pod("ours").node_name().is_none())
    });
    proxy.release_requests();
    assert_eq!(cluster.bound("theirs"), "a");
    cluster.stays_pending("ours");
}

fn room_that_a_victim_leaves_goes_to_its_preemptor() {
    let filler = |pod: Object, node| pod.priority(-10).selects(HOST, node);
    let cluster = Cluster::with([
        node("a", 1),
        node("b", 1),
        pod("victim-a", 1).priority(-10).on("a"),
        pod("victim-b", 1).priority(-10).on("b"),
        filler(theirs("filler-a", 1), "a"),
        filler(pod("filler-b", 1), "b"),
    ]);
    let (_berth, _rival) = (cluster.berth(&[]), cluster.kube_scheduler());
    cluster.unschedulable("filler-a");

    cluster.create(urgent(1).selects(HOST, "a"));
    cluster.create(theirs("their-urgent", 1).priority(1000).selects(HOST, "b"));
    assert_eq!([cluster.bound("urgent"), cluster.bound("their-urgent")], ["a", "b"]);
    ["filler-a", "filler-b"].iter().for_each(|pod| cluster.stays_pending(pod));
    assert_eq!(cluster.victims(), ["victim-a", "victim-b"]);
}

fn a_pod_that_kube_scheduler_has_overtaken_gets_the_next_room() {
    let cluster = Cluster::with([node("a", 1), pod("holder", 1).on("a"), pod("ours", 1)]);
    wait_a_second();
    let backlog = ["first", "second", "third"].map(|name| cluster.create(theirs(name, 1)));
    let (mut berth, _rival) = (cluster.berth(&[]), cluster.kube_scheduler());
    backlog.iter().map(Object::name).chain(["ours"]).for_each(|pod| _ = cluster.unschedulable(pod));

    berth.process.signal("STOP");
    cluster.remove_pod("holder");
    let winner = wait_for("kube-scheduler takes the room", || {
        cluster.pods().into_iter().find(|pod| pod.node_name().is_some())
    });
    berth.process.signal("CONT");
    eventually("the node is fenced", || is_fenced(&cluster, "a"));
    consistently("the fence stays", || is_fenced(&cluster, "a"));
    cluster.remove_pod(winner.name());
    assert_eq!(cluster.bound("ours"), "a");

    cluster.remove_pod("ours");
    eventually("kube-scheduler has its turn again", || {
        cluster.pods().iter().any(|pod| pod.node_name().is_some())
    });
}

fn a_fence_lasts_as_long_as_the_grace_period() {
    let workloads =
        [("slow", 8), ("fast", 1)].map(|(name, grace)| deployment(name, 1, theirs(name, 1).grace(grace)));
    let cluster = Cluster::with([node("a", 2)].into_iter().chain(workloads));
    let _others = [cluster.controllers("deployment,replicaset"), cluster.kube_scheduler()];
    let _berth = cluster.berth_with_preemption(&cluster.scheduler, json!({"fenceTimeout": "3s"}));
    eventually("kube-scheduler fills the node", || {
        cluster.pods().iter().filter_map(Object::node_name).count() == 2
    });

    cluster.create(urgent(2));
    assert_eq!(cluster.bound("urgent"), "a");
    assert_eq!(cluster.victims().len(), 2);
}

fn daemon_set(pod: Object) -> Object {
    let mut template = deployment("agent", 1, pod)["spec"].clone();
    template.as_object_mut().unwrap().remove("replicas");
    Object::new("apps/v1", "DaemonSet", "agent").within("default").with("spec", template)
}

fn a_daemon_set_replaces_its_pod_on_a_fenced_node() {
    let cluster = Cluster::with([
        node("a", 3),
        theirs("batch", 2).grace(LONG).on("a"),
        daemon_set(theirs("", 1).priority(2000)),
    ]);
    let (_berth, _others) =
        (cluster.berth(&[]), [cluster.controllers("daemonset"), cluster.kube_scheduler()]);
    let agent = || {
        cluster.pods().into_iter().find(|pod| pod.name().starts_with("agent") && pod.node_name().is_some())
    };
    let old = wait_for("the agent runs", agent);
    cluster.create(urgent(2));
    cluster.terminating("batch");
    assert!(is_fenced(&cluster, "a"));

    cluster.remove_pod(old.name());
    wait_for("the agent runs again", agent);
    eventually("the fence is up again", || is_fenced(&cluster, "a"));
    cluster.remove_pod("batch");
    assert_eq!(cluster.bound("urgent"), "a");
}

fn a_pod_that_kueue_has_pinned_preempts_with_no_fence() {
    let cluster = Cluster::with([node("a", 1), theirs("batch", 1).on("a")]);
    let (proxy, _berth) = cluster.berth_behind_a_proxy(&[]);
    cluster.create(
        urgent(1).selects(HOST, "a").meta("annotations", json!({"kueue.x-k8s.io/workload": "job-1"})),
    );
    assert_eq!(cluster.bound("urgent"), "a");
    assert_eq!(proxy.requests("PATCH /api/v1/nodes"), [""; 0]);
}

fn a_daemon_sets_pod_gets_the_last_slot() {
    let cluster = Cluster::with([node("a", 1), pod("older", 1), daemon_set(pod("", 1))]);
    let _controller = cluster.controllers("daemonset");
    let agent =
        wait_for("the agent is created", || cluster.pods().into_iter().find(|pod| pod.name() != "older"));
    let _berth = cluster.berth(&[]);
    assert_eq!(cluster.bound(agent.name()), "a");
}
