//! Queues on a real API server: borrowing, reclaim, the CRD's schema and the status.

use crate::harness::*;

tests![
    a_team_borrows_and_gives_back_across_a_change_of_leader,
    a_limit_holds_and_is_named_in_the_condition_and_by_explain,
    a_cycle_is_reported_on_its_queues_and_stops_no_other,
    the_schema_refuses_a_bad_queue_and_takes_the_manuals,
];

const GPU: &str = "nvidia.com/gpu";
const QUEUES: &str = "/apis/berth.dev/v1/queues";

/// The harness looks for pods in `default`, so they name their queues.
fn team(name: &str, gpus: u32) -> Object {
    queue(name, gpus).spec("namespaces", json!(["default"]))
}

fn job(name: &str, queue: &str, gpus: &str) -> Object {
    pod(name, 1).requests(GPU, gpus).label("berth.dev/queue", queue)
}

fn with_queues(queues: impl IntoIterator<Item = Object>) -> Cluster {
    let cluster = Cluster::with([node("a", 8).offers(GPU, "8")]);
    cluster.install_queues(queues);
    cluster
}

fn status(cluster: &Cluster, queue: &str) -> Object {
    Object(cluster.api.get(&format!("{QUEUES}/{queue}"))["status"].clone())
}

fn a_team_borrows_and_gives_back_across_a_change_of_leader() {
    let cluster = with_queues([team("speech", 4), team("vision", 4)]);
    let (proxy, leader) = cluster.berth_behind_a_proxy(&["--leader-elect=true"]);
    let standby = cluster.berth(&["--leader-elect=true"]);
    for (name, gpus, priority) in [("own", "4", 900), ("first", "2", 500), ("second", "2", 500)] {
        cluster.create(job(name, "vision", gpus).priority(priority).grace(LONG));
        cluster.bound(name);
    }
    leader.reports("berth_queue_used", &["vision"], 8.0);

    // The leader dies with one of the two evictions made.
    proxy.hold_requests("/pods/second");
    cluster.create(job("owner", "speech", "4"));
    let first = cluster.terminating("first");
    let note = cluster.event(&first, "Preempted").text("/note").unwrap().to_owned();
    assert!(
        note.contains("this is a reclaim: queue speech reclaims what queue vision has borrowed"),
        "{note}"
    );
    drop((leader, proxy));
    cluster.remove_pod("first");
    cluster.create(job("first-again", "vision", "2").priority(500));

    cluster.terminating("second");
    standby.reports("berth_queue_reclaimed_pods_total", &["vision"], 1.0);
    cluster.remove_pod("second");
    assert_eq!(cluster.bound("owner"), "a");
    let message = cluster.unschedulable("first-again");
    assert!(
        message.contains("queue vision: the job is above the queue's quota of 4 nvidia.com/gpu"),
        "{message}"
    );
    assert_eq!(cluster.victims(), ["first", "second"]);
    eventually("the status is written", || {
        let status = status(&cluster, "vision");
        status["used"][GPU] == "4" && status["share"][GPU] == "4" && status["waiting"] == 1
    });
}

fn a_limit_holds_and_is_named_in_the_condition_and_by_explain() {
    let cluster = with_queues([team("vision", 1).spec("limit", json!({GPU: 2}))]);
    let _berth = cluster.berth(&[]);
    cluster.create(job("first", "vision", "2"));
    cluster.bound("first");
    let second = cluster.create(pod("second", 1).requests(GPU, "1").label("kai.scheduler/queue", "gone"));
    assert_eq!(
        cluster.event(&second, "QueueNotFound")["note"],
        "There is no Queue gone, so the pod is in queue vision"
    );
    eventually("it is told", || {
        cluster.pod("second").condition("PodScheduled")["reason"] == "WaitingForQueue"
    });

    let kubeconfig = cluster.admin.save();
    let mut explain = std::process::Command::new(berth_binary());
    let ran = explain.args(["explain", "second"]).env("KUBECONFIG", kubeconfig.path()).output().unwrap();
    let text = String::from_utf8(ran.stdout).unwrap();
    assert!(
        text.contains("past its limit of 2 nvidia.com/gpu")
            && text.contains("2 used, quota 1, share 2, limit 2"),
        "{text}"
    );

    let cache = tempfile::tempdir().unwrap();
    let mut kubectl = program("kubectl");
    kubectl
        .args(["get", "bq", "--no-headers", "--kubeconfig"])
        .arg(kubeconfig.path())
        .arg("--cache-dir")
        .arg(cache.path());
    eventually("kubectl shows the figures", || {
        let row = String::from_utf8(kubectl.output().unwrap().stdout).unwrap();
        row.split_whitespace().take(7).eq(["vision", "2", "1", "2", "2", "1", "True"])
    });
    cluster.remove_pod("first");
    assert_eq!(cluster.bound("second"), "a");
}

fn a_cycle_is_reported_on_its_queues_and_stops_no_other() {
    let cluster = with_queues([team("vision", 4)]);
    let _berth = cluster.berth(&[]);
    cluster.create(queue("hen", 1).spec("parent", json!("egg")));
    cluster.create(queue("egg", 1).spec("parent", json!("hen")));
    eventually("the cycle is reported", || {
        status(&cluster, "hen")["conditions"][0]["message"] == "spec.parent: its parents form a cycle"
    });
    cluster.create(job("train", "vision", "1"));
    assert_eq!(cluster.bound("train"), "a");
}

fn the_schema_refuses_a_bad_queue_and_takes_the_manuals() {
    let cluster = with_queues([]);
    let send = |queue: &Object| {
        cluster.api.send("POST", &format!("{QUEUES}?dryRun=All&fieldValidation=Strict"), queue)
    };
    let faults = [
        ("parent", json!("q"), "its own parent"),
        ("quota", json!({"gpu": 1}), "resources that pods request"),
        ("limit", json!({GPU: -1}), "spec.limit"),
        ("limit", json!({"memory": "8GB"}), "spec.limit.memory"),
        ("weight", json!(-1), "spec.weight"),
        ("models", json!([{"model": "T4"}, {"model": "T4"}]), "Duplicate"),
        ("qouta", json!({}), "unknown field"),
    ];
    for (field, value, complaint) in faults {
        let (status, reply) = send(&queue("q", 1).spec(field, value));
        assert!(status >= 400 && reply.contains(complaint), "{field}: {reply}");
    }
    let example = Object(
        serde_saphyr::from_str(crate::docs::yaml_example(repo_file!("docs/explanation/queues.md"))).unwrap(),
    );
    assert_eq!(send(&example).0, 201);
}
