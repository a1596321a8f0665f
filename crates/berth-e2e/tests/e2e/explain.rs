//! `berth explain` on a live cluster.

use std::process::Command;

use crate::harness::*;

tests![explain_reads_a_live_cluster_and_writes_nothing];

fn explain_reads_a_live_cluster_and_writes_nothing() {
    let ours = |pod: Object| pod.within("research").scheduler("default-scheduler");
    let cluster = Cluster::with([
        namespace("research"),
        node("a", 4),
        node("b", 4).taint("dedicated"),
        ours(pod("old", 3)).on("a"),
    ]);
    let _scheduler = cluster.kube_scheduler();
    let train = cluster.create(ours(pod("train", 2)));
    eventually("kube-scheduler gives up", || {
        cluster.api.get(&train.path()).condition("PodScheduled")["reason"] == "Unschedulable"
    });

    let proxy = Proxy::to(&Kubeconfig { namespace: Some("research".into()), ..cluster.admin.clone() });
    let kubeconfig = proxy.kubeconfig.save();
    let explain = |args: &[&str]| {
        let mut command = Command::new(berth_binary());
        let output =
            command.args(["explain", "--kubeconfig"]).arg(kubeconfig.path()).args(args).output().unwrap();
        (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    };

    let (status, text) = explain(&["pod/train"]);
    assert_eq!(status, 0, "{text}");
    for part in [
        "research/train (priority 0) fits none of the 2 nodes.",
        "Its scheduler is default-scheduler",
        "needs 2 cpu, 1 free\n      research/old (priority 0) on a holds 3 cpu",
        "lower the cpu request from 2 to 1\n    then it runs on a, evicting nobody",
        "raise the priority to 1\n    then it runs on a, evicting research/old",
        "tolerate dedicated",
    ] {
        assert!(text.contains(part), "{part} is not in\n{text}");
    }
    let (status, text) = explain(&["train", "-n", "default"]);
    assert!(status == 2 && text.contains("try -n research"), "{text}");

    let requests = proxy.requests("");
    assert!(requests.len() > 2 && requests.iter().all(|request| request.starts_with("GET ")), "{requests:?}");
}
