//! An API server that is overloaded or failing, and admission that says no.

use std::time::{Duration, Instant};

use super::{assert_contest_is_won, bound_pods, contested_cluster};
use crate::harness::*;

tests![
    a_refused_bind_is_tried_again,
    a_storm_of_errors_loses_no_pod,
    a_throttled_eviction_costs_no_other_victim,
    a_bind_that_admission_denies_holds_up_nobody,
];

fn a_refused_bind_is_tried_again() {
    let cluster = Cluster::with([node("a", 1)]);
    let (proxy, _berth) = cluster.berth_behind_a_proxy(&[]);
    proxy.spoil_next("/binding", Fault::Status(429));
    proxy.spoil_next("/binding", Fault::Status(500));

    cluster.create(pod("web", 1));
    assert_eq!(cluster.bound("web"), "a");
    assert_eq!(proxy.requests("/binding").len(), 3);
}

fn a_storm_of_errors_loses_no_pod() {
    const PODS: usize = 60;
    let cluster = contested_cluster();
    let (proxy, _berth) = cluster.berth_behind_a_proxy(&[]);
    // For a while, five in seven requests of any sort fail.
    let (codes, start) = ([429, 500, 0, 503, 429, 0, 504].into_iter().cycle(), Instant::now());
    let mut weather = codes.take(200).take_while(move |_| start.elapsed() < Duration::from_secs(10));
    proxy.spoil(move |_| weather.next().filter(|&code| code > 0).map(Fault::Status));
    (0..PODS / 4).for_each(|index| _ = cluster.create(node(&format!("n{index}"), 1)));
    cluster.create(urgent(2));
    (0..PODS).for_each(|index| _ = cluster.create(pod(&format!("p{index}"), 0).requests("cpu", "250m")));
    proxy.cut_watches("pods");
    proxy.expire_watches("nodes");

    eventually("every pod is bound", || cluster.pods().iter().all(|pod| pod.node_name().is_some()));
    assert_contest_is_won(&cluster);
    assert_eq!(bound_pods(&cluster), PODS + 2);
}

fn a_throttled_eviction_costs_no_other_victim() {
    let cluster = contested_cluster();
    let (proxy, _berth) = cluster.berth_behind_a_proxy(&[]);
    // One victim goes at once. To give up on the other now would waste that.
    (0..3).for_each(|_| proxy.spoil_next("DELETE /api/v1/namespaces/default/pods/own", Fault::Status(429)));
    cluster.create(urgent(2));

    assert_contest_is_won(&cluster);
}

fn a_bind_that_admission_denies_holds_up_nobody() {
    const API: &str = "admissionregistration.k8s.io/v1";
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/binding"]});
    let policy = Object::new(API, "ValidatingAdmissionPolicy", "embargo")
        .spec("matchConstraints", json!({"resourceRules": [rule]}))
        .spec("validations", json!([{"expression": "request.name != 'banned'", "message": "under embargo"}]));
    let cluster = Cluster::with([node("a", 2), policy]);
    let binding = Object::new(API, "ValidatingAdmissionPolicyBinding", "embargo")
        .with("spec", json!({"policyName": "embargo", "validationActions": ["Deny"]}));
    let binding = cluster.create(binding);
    let banned = cluster.create(pod("banned", 2));
    let trial = json!({"metadata": {"name": "banned"}, "target": {"name": "a"}});
    eventually("the policy is in force", || {
        cluster.api.send("POST", &(banned.path() + "/binding?dryRun=All"), &trial).0 == 422
    });
    let berth = cluster.berth(&[]);

    eventually("the pod is told why", || {
        let pod = cluster.pod("banned");
        let condition = pod.condition("PodScheduled");
        condition["reason"] == "SchedulerError" && condition["message"].to_string().contains("under embargo")
    });
    // They are younger, and need the very room that the denied pod keeps being given.
    for name in ["first", "second"] {
        cluster.create(pod(name, 1));
        assert_eq!(cluster.bound(name), "a");
    }
    assert!(berth.metric("berth_write_failures_total", &[r#"write="bind""#]) >= Some(1.0));

    cluster.api.remove(&binding.path());
    cluster.create(node("b", 2));
    assert_eq!(cluster.bound("banned"), "b");
}
