//! `berth status` and `berth explain` beside a running scheduler, for an administrator and for a tenant.

use std::process::Command;

use rand::{Rng, SeedableRng, rngs::SmallRng, seq::IndexedRandom};
use serde_json::{Value, json};

use crate::harness::*;

tests![
    status_and_explain_give_the_running_schedulers_reason_for_every_waiting_pod,
    a_tenant_with_the_edit_role_learns_why_a_pod_waits_and_what_was_evicted,
    a_live_workload_gains_no_pods_that_its_controller_has_not_made,
];

/// Standard output, of a command that must succeed.
fn ask(kubeconfig: &Kubeconfig, args: &[&str]) -> String {
    let file = kubeconfig.save();
    let output =
        Command::new(berth_binary()).args(args).arg("--kubeconfig").arg(file.path()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn ask_json(kubeconfig: &Kubeconfig, args: &[&str]) -> Value {
    serde_json::from_str(&ask(kubeconfig, &[args, &["-o", "json"]].concat())).unwrap()
}

fn status_and_explain_give_the_running_schedulers_reason_for_every_waiting_pod() {
    let rng =
        &mut SmallRng::seed_from_u64(std::env::var("BERTH_SEED").map_or(1, |seed| seed.parse().unwrap()));
    let cluster = Cluster::with([node("tainted", 8).taint("dedicated"), node("other", 8)]);
    for index in 0..3 {
        cluster.create(
            node(&format!("n{index}"), rng.random_range(2..6))
                .label("pool", "ours")
                .label("disk", ["ssd", "hdd"][index % 2]),
        );
    }
    for index in 0..24 {
        let pod =
            pod(&format!("p{index}"), rng.random_range(1..5)).priority(*[-1, 0, 0, 5].choose(rng).unwrap());
        cluster.create(match rng.random_range(0..6) {
            0 => pod.priority(0).gang(["pair", "many"][index % 2], [2, 20][index % 2]),
            1 => pod.selects("disk", ["ssd", "tape"][index % 2]),
            _ => pod,
        });
    }
    // With the default configuration, the messages would be others.
    let flags = ["--node-selector=pool=ours", "--disable-preemption", "--leader-elect=false"];
    let is_decided =
        |pod: &Object| pod.node_name().is_some() || pod.condition("PodScheduled")["message"].is_string();
    let first = cluster.berth(&flags);
    eventually("every pod is decided", || cluster.pods().iter().all(is_decided));
    drop(first);

    // A new scheduler writes at once the messages that the first would have brought up to date in five minutes.
    let _berth = cluster.berth(&flags);
    let written = || {
        let waiting = cluster.pods().into_iter().filter(|pod| pod.node_name().is_none());
        Value::from_iter(
            waiting.map(|pod| (pod.name().to_owned(), pod.condition("PodScheduled")["message"].clone())),
        )
    };
    eventually("status says what the scheduler says", || {
        let report = ask_json(&cluster.admin, &["status"]);
        let jobs = report["waiting"].as_array().unwrap().iter();
        let pods = jobs.flat_map(|job| {
            job["pods"].as_array().unwrap().iter().map(|pod| (pod.as_str().unwrap(), job["message"].clone()))
        });
        Value::from_iter(pods) == written()
    });
    let written = written();
    assert!(written.as_object().unwrap().len() > 10 && written.to_string().contains("pool"), "{written}");
    for (pod, message) in written.as_object().unwrap() {
        assert_eq!(ask_json(&cluster.admin, &["explain", pod])["message"], *message, "{pod}");
    }
}

fn a_tenant_with_the_edit_role_learns_why_a_pod_waits_and_what_was_evicted() {
    // No controller gathers the rules of `edit` here, so this is the role that they come from.
    let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "system:aggregate-to-view"});
    let binding = Object::new("rbac.authorization.k8s.io/v1", "RoleBinding", "tenant").within("default");
    let binding = binding.with("roleRef", role).with("subjects", json!([{"kind": "User", "name": "nobody"}]));
    let cluster =
        Cluster::with([binding, node("a", 4), pod("old", 4).grace(0).on("a"), pod("large", 9), urgent(4)]);
    let _berth = cluster.berth(&[]);
    let message = cluster.unschedulable("large");
    cluster.bound("urgent");

    let answer = ask(&cluster.nobody, &["explain", "large"]);
    assert!(answer.contains("Insufficient cpu") && answer.contains("may not list nodes"), "{answer}");
    assert!(
        message.contains("Insufficient cpu")
            && ask(&cluster.nobody, &["explain", "urgent"]).contains("is bound to a")
    );
    let report = wait_for("the eviction is shown", || {
        Some(ask_json(&cluster.nobody, &["status"])).filter(|it| it["evictions"][0]["reason"].is_string())
    });
    let (job, eviction) = (&report["waiting"][0], &report["evictions"][0]);
    assert_eq!(
        json!([job["name"], job["position"], report["summary"]["nodes"]]),
        json!(["large", null, null])
    );
    assert_eq!(
        json!([eviction["pod"], eviction["reason"], eviction["gpuHoursLost"]]),
        json!(["old", "preemption", 0.0])
    );
    assert!(ask(&cluster.nobody, &["status"]).contains("namespace default alone"));
}

fn a_live_workload_gains_no_pods_that_its_controller_has_not_made() {
    let cluster = Cluster::with([node("a", 4), deployment("web", 3, pod("web", 1))]);
    assert_eq!(ask_json(&cluster.admin, &["status"])["summary"]["waitingPods"], 0);
    assert_eq!(ask_json(&cluster.admin, &["simulate", "--cluster"])["summary"]["placed"], 0);
}
