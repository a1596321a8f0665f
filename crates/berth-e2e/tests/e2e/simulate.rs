//! `berth simulate --cluster`.

use crate::harness::*;

tests![a_change_is_tried_on_a_live_cluster_with_nothing_but_gets];

fn a_change_is_tried_on_a_live_cluster_with_nothing_but_gets() {
    let web = |replicas, cpus| deployment("web", replicas, pod("web", cpus));
    let cluster = Cluster::with([node("a", 4), pod("stuck", 9), web(2, 1)]);
    let controllers = cluster.controllers("deployment,replicaset");
    eventually("the replicas exist", || cluster.pods().len() == 3);
    drop(controllers);
    let proxy = Proxy::to(&cluster.admin);
    let kubeconfig = proxy.kubeconfig.save();
    let simulate = |mut change: Object, flags: &[&str]| {
        change.0["metadata"].as_object_mut().unwrap().remove("namespace");
        let file = save(&change.0.to_string());
        let mut command = std::process::Command::new(berth_binary());
        command.args(["simulate", "--cluster", "--check", "--kubeconfig"]).arg(kubeconfig.path());
        let output = command.arg(file.path()).args(flags).output().unwrap();
        let story = String::from_utf8(output.stdout).unwrap();
        let last =
            story.lines().last().unwrap_or_else(|| panic!("{}", String::from_utf8_lossy(&output.stderr)));
        format!("{}: {last}", output.status.code().unwrap())
    };

    assert_eq!(simulate(web(2, 1), &[]), "0: 2 placed, 0 evicted, 0 waiting, 1 already waiting");
    assert_eq!(simulate(web(5, 1), &[]), "1: 4 placed, 0 evicted, 1 waiting, 1 already waiting");
    assert_eq!(simulate(web(1, 2), &[]), "0: 3 placed, 0 evicted, 0 waiting, 1 already waiting");
    assert_eq!(simulate(web(2, 1), &["-n", "other"]), "0: 4 placed, 0 evicted, 0 waiting, 1 already waiting");
    let mut with_args = web(2, 1);
    with_args.0["spec"]["template"]["spec"]["containers"][0]["args"] = serde_json::json!(["v2"]);
    assert_eq!(simulate(with_args, &[]), "0: 4 placed, 0 evicted, 0 waiting, 1 already waiting");
    let requests = proxy.requests("");
    assert!(!requests.is_empty() && requests.iter().all(|it| it.starts_with("GET ")), "{requests:?}");
}
