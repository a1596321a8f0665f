//! `berth run --shadow` beside the real kube-scheduler.

use crate::harness::*;

tests![a_shadow_compares_victims_and_only_reads, a_shadow_names_what_it_may_not_read];

const ACCESS: &str = repo_file!("manifests/shadow/rbac.yaml");

/// Credentials with the shipped role, and no other.
fn reader(cluster: &Cluster) -> Kubeconfig {
    for object in serde_saphyr::from_multiple(ACCESS).unwrap() {
        cluster.create(Object(object));
    }
    let path = "/api/v1/namespaces/berth-shadow/serviceaccounts/berth-shadow/token";
    let token = cluster.api.call("POST", path, &json!({})).text("/status/token").map(str::to_owned);
    let reader = Kubeconfig { token, ..cluster.admin.clone() };
    eventually("the role is in force", || Api::new(&reader).text("/api/v1/nodes").0 == 200);
    reader
}

fn a_shadow_compares_victims_and_only_reads() {
    // kube-scheduler takes the node with the fewest victims, and berth the one that loses the least work.
    let running = |name, cpus, node, since: &str| {
        pod(name, cpus).on(node).grace(0).with("status", json!({"phase": "Running", "startTime": since}))
    };
    let just_now = format!("{:.0}", jiff::Timestamp::now());
    let cluster = Cluster::with([
        node("a", 2),
        node("b", 2),
        running("old", 2, "a", "2020-01-01T00:00:00Z"),
        running("young-1", 1, "b", &just_now),
        running("young-2", 1, "b", &just_now),
    ]);
    let proxy = Proxy::to(&reader(&cluster));
    let mut shadow = Berth::spawn(&proxy.kubeconfig, &["--shadow", "--leader-elect=true"]).ready();
    let _scheduler = cluster.kube_scheduler();

    cluster.create(urgent(2).scheduler("default-scheduler"));
    assert_eq!(cluster.bound("urgent"), "a");
    shadow.reports("berth_shadow_placements_total", &[], 1.0);
    let victims = ["\"berth\"", "real", "both"].map(|by| shadow.metric("berth_shadow_victims_total", &[by]));
    assert_eq!(victims, [Some(2.0), Some(1.0), Some(0.0)]);
    let log = shadow.process.log();
    let compared = log.lines().find(|line| line.contains("really bound")).unwrap();
    assert!(
        compared.contains(r#"real_victims="default/old""#) && compared.contains("default/young-2"),
        "{compared}"
    );

    shadow.process.signal("TERM");
    assert!(shadow.process.wait().success());
    assert_eq!(proxy.requests("").len(), proxy.requests("GET ").len());
}

fn a_shadow_names_what_it_may_not_read() {
    let cluster = Cluster::with([]);
    let message = Berth::spawn(&cluster.nobody, &["--shadow"]).refusal();
    assert!(message.contains("list nodes") && message.contains("watch pods"), "{message}");
}
