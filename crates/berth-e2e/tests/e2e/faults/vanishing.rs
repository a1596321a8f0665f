//! Pods and nodes that go, or are replaced, while a write about them is under way.

use crate::harness::*;

tests![
    a_bind_does_not_reach_a_new_pod_of_the_same_name,
    a_condition_does_not_reach_the_victims_successor,
    a_deletion_does_not_reach_the_victims_successor,
    a_node_that_is_deleted_during_a_bind_stops_nothing,
    a_bind_in_doubt_is_not_repeated_to_a_deleted_node,
    a_node_that_is_deleted_during_a_nomination_loses_no_pod,
];

/// Starts berth, creates the pod, and returns once a request with the pattern is being held.
fn held_at(cluster: &Cluster, pattern: &str, pod: Object) -> (Proxy, Berth) {
    let (proxy, berth) = cluster.berth_behind_a_proxy(&[]);
    proxy.hold_requests(pattern);
    cluster.create(pod);
    proxy.wait_for_request(pattern);
    (proxy, berth)
}

/// Returns once berth has seen that the node is gone and that this many are left.
fn delete_node(cluster: &Cluster, name: &str, left: usize) {
    cluster.api.remove(&format!("/api/v1/nodes/{name}"));
    let sees_it = || {
        cluster.create(pod("probe", 0).selects("no-such-label", "true"));
        let message = cluster.unschedulable("probe");
        cluster.remove_pod("probe");
        message.starts_with(&format!("0/{left} nodes"))
    };
    eventually("berth misses the node", sees_it);
}

fn a_bind_does_not_reach_a_new_pod_of_the_same_name() {
    let cluster = Cluster::with([node("a", 1)]);
    let (proxy, _berth) = held_at(&cluster, "/web/binding", pod("web", 1));
    cluster.remove_pod("web");
    cluster.create(pod("web", 2));
    proxy.release_requests();

    cluster.stays_pending("web");
    cluster.create(pod("heir", 1));
    assert_eq!(cluster.bound("heir"), "a");
    cluster.create(node("b", 2));
    assert_eq!(cluster.bound("web"), "b");
}

fn the_victims_successor_is_spared(write: &str) {
    let cluster = Cluster::with([node("a", 2), node("b", 1), pod("db-0", 2).on("a")]);
    let (proxy, _berth) = held_at(&cluster, write, urgent(2));
    cluster.remove_pod("db-0");
    cluster.create(pod("db-0", 1).on("b"));
    proxy.release_requests();

    assert_eq!(cluster.bound("urgent"), "a");
    consistently("the successor is left alone", || {
        let successor = cluster.pod("db-0");
        !successor.is_terminating() && successor.condition("DisruptionTarget").is_null()
    });
    assert!(cluster.victims().is_empty());
}

fn a_condition_does_not_reach_the_victims_successor() {
    the_victims_successor_is_spared("/pods/db-0/status");
}

fn a_deletion_does_not_reach_the_victims_successor() {
    the_victims_successor_is_spared("DELETE");
}

fn a_node_that_is_deleted_during_a_bind_stops_nothing() {
    let cluster = Cluster::with([node("a", 2), node("small", 1)]);
    let (proxy, _berth) = held_at(&cluster, "/web/binding", pod("web", 2));
    delete_node(&cluster, "a", 1);
    proxy.release_requests();
    // The API server does not look at a binding's node.
    assert_eq!(cluster.bound("web"), "a");

    // A node that comes back under the name has that pod on it.
    cluster.create(node("a", 2));
    cluster.create(pod("next", 2));
    cluster.stays_pending("next");
    cluster.remove_pod("web");
    assert_eq!(cluster.bound("next"), "a");
}

fn a_bind_in_doubt_is_not_repeated_to_a_deleted_node() {
    let cluster = Cluster::with([node("a", 2), node("small", 1)]);
    let (proxy, _berth) = cluster.berth_behind_a_proxy(&[]);
    proxy.spoil_next("/web/binding", Fault::Status(504));
    proxy.hold_requests("/web/binding");
    cluster.create(pod("web", 2));
    proxy.wait_for_request("/web/binding");
    delete_node(&cluster, "a", 1);
    proxy.release_requests();

    cluster.stays_pending("web");
    assert_eq!(proxy.requests("/web/binding").len(), 1);
}

fn a_node_that_is_deleted_during_a_nomination_loses_no_pod() {
    let cluster = super::contested_cluster();
    let (proxy, _berth) = held_at(&cluster, "/urgent/status", urgent(2));
    delete_node(&cluster, "a", 1);
    proxy.release_requests();

    assert_eq!(cluster.bound("urgent"), "b");
    cluster.comes_to_rest();
    assert_eq!(cluster.victims(), ["bystander"]);
}
