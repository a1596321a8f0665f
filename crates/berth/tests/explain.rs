//! `berth explain` on files, as a user runs it.
#![allow(clippy::unwrap_used, reason = "test helpers fail by panicking")]

use std::process::Command;

use serde_json::{Value, json};

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../manifests/examples/gpu-cluster.yaml");
const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

/// The exit status, and standard output followed by standard error.
fn berth(args: &str, file: &str) -> (i32, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_berth"));
    let output = command.arg("explain").args(args.split(' ')).args(["-f", file]).output().unwrap();
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

fn explain(args: &str, documents: &[String]) -> (i32, String) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, documents.join("\n---\n")).unwrap();
    berth(args, file.path().to_str().unwrap())
}

#[track_caller]
fn says((status, text): (i32, String), parts: &[&str]) -> String {
    assert_eq!(status, 0, "{text}");
    parts.iter().for_each(|part| assert!(text.contains(part), "{part}\nis not in\n{text}"));
    text
}

fn node(name: &str, cpu: usize, labels: &str, spec: &str) -> String {
    let metadata = format!("{{name: {name}, labels: {{{labels}}}}}");
    format!("{{kind: Node, metadata: {metadata}, spec: {{{spec}}}, status: {{capacity: {{cpu: {cpu}}}}}}}")
}

fn plain_node(name: &str, cpu: usize) -> String {
    node(name, cpu, "", "")
}

/// `name` may go on with more metadata.
fn pod(name: &str, cpu: usize, spec: &str) -> String {
    let container = format!("{{name: c, resources: {{requests: {{cpu: {cpu}}}}}}}");
    format!("{{kind: Pod, metadata: {{name: {name}}}, spec: {{containers: [{container}], {spec}}}}}")
}

fn with_status(pod: String, status: &str) -> String {
    pod.replacen("kind: Pod,", &format!("kind: Pod, status: {{{status}}},"), 1)
}

#[test]
fn the_manual_shows_real_output() {
    let manual =
        std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/how-to/explain.md"))
            .unwrap();
    for pod in ["retrain-0", "embed-0"] {
        let text = says(berth(pod, EXAMPLE), &[]);
        assert!(manual.contains(&text), "{text}");
    }
}

#[test]
fn a_preemptor_is_told_its_node_and_victims() {
    let report: Value = serde_json::from_str(&says(berth("pod/chat-0 -o json", EXAMPLE), &[])).unwrap();
    let victims: Vec<_> = report["victims"].as_array().unwrap().iter().map(|victim| &victim["pod"]).collect();
    assert_eq!(
        json!([report["verdict"], report["node"], victims]),
        json!(["preempts", "a100-2", ["default/sweep-0", "default/sweep-1"]])
    );
    let obstacle = &report["groups"][0]["obstacles"][0];
    assert_eq!(
        json!([obstacle["kind"], obstacle["needs"], obstacle["range"]]),
        json!(["insufficient", 4, [0, 0]])
    );
}

#[test]
fn every_obstacle_of_a_node_is_named() {
    let term = |app| format!("{{topologyKey: zone, labelSelector: {{matchLabels: {{app: {app}}}}}");
    let (web, db) = (term("web"), term("db"));
    let rules = format!(
        "nodeSelector: {{disk: ssd}}, topologySpreadConstraints: [{web}, maxSkew: 1, whenUnsatisfiable: DoNotSchedule}}], \
         affinity: {{podAntiAffinity: {{{REQUIRED}: [{web}}}]}}, podAffinity: {{{REQUIRED}: [{db}}}]}}}}"
    );
    let listening = |pod: String| pod.replace("name: c,", "name: c, ports: [{hostPort: 80}],");
    let cluster = [
        node(
            "a",
            4,
            "zone: east, disk: hdd",
            "unschedulable: true, taints: [{key: team, value: ml, effect: NoSchedule}]",
        ),
        node("b", 1, "zone: west, disk: ssd", ""),
        listening(pod("old, labels: {app: web}", 3, "nodeName: a")),
        listening(pod("p, labels: {app: web}", 2, &rules)),
    ];
    says(
        explain("p", &cluster),
        &[
            "  1 node: a
    cordoned
    taint team=ml:NoSchedule is not tolerated
    nodeSelector wants disk=ssd, found hdd
    host port 80/TCP is taken
      default/old (priority 0) on a is in the way
    needs 2 cpu, 1 free
      default/old (priority 0) on a holds 3 cpu
",
            "anti-affinity forbids pods with app=web in zone=east\n      default/old",
            "needs 2 cpu, has only 1 even when empty",
            "lower the cpu request from 2 to 1\n  and drop the pod affinity to app=db by zone\n    then it runs on b",
        ],
    );
}

#[test]
fn the_skew_is_given() {
    let spread = "topologySpreadConstraints: [{topologyKey: zone, maxSkew: 1, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {app: web}}}]";
    let web = |name: &str, spec| pod(&format!("{name}, labels: {{app: web}}"), 2, spec);
    let cluster = [
        node("a", 8, "zone: east", ""),
        node("b", 1, "zone: west", ""),
        web("w1", "nodeName: a"),
        web("w2", "nodeName: a"),
        web("p", spread),
    ];
    says(
        explain("p", &cluster),
        &["a skew of 3 in east, and maxSkew is 1", "make the spread over zone ScheduleAnyway"],
    );
}

#[test]
fn the_least_priority_and_the_largest_request_are_suggested() {
    let cluster = [
        plain_node("a", 8),
        plain_node("b", 8),
        pod("low", 2, "nodeName: a, priority: 10"),
        pod("middle", 5, "nodeName: a, priority: 20"),
        pod("high", 5, "nodeName: b, priority: 30"),
        pod("p", 4, "priority: 15"),
    ];
    says(
        explain("p", &cluster),
        &[
            "2 nodes: b, a\n    needs 4 cpu, 1 to 3 free",
            "a: evicting every pod of lower priority would not be enough",
            "b: no pod in the way has a lower priority",
            "Nearest misses\n  b: needs 4 cpu, 3 free\n",
            "lower the cpu request from 4 to 3\n",
            "raise the priority to 21\n    then it runs on a, evicting default/middle (priority 20)\n",
            "add a node like b\n",
        ],
    );
}

#[test]
fn a_request_is_lowered_to_what_is_free_and_to_what_evictions_would_free() {
    let cluster = [
        plain_node("a", 8),
        pod("low", 3, "nodeName: a"),
        pod("high", 3, "nodeName: a, priority: 9"),
        pod("p", 8, "priority: 5"),
    ];
    says(
        explain("p", &cluster),
        &[
            "from 8 to 2\n    then it runs on a, evicting nobody",
            "from 8 to 5\n    then it runs on a, evicting default/low",
        ],
    );
}

#[test]
fn gpu_packing_comes_before_the_totals() {
    let with_gpus =
        |object: String, gpus| object.replace("{cpu:", &format!("{{nvidia.com/gpu: {gpus}, cpu:"));
    let cluster = [
        with_gpus(plain_node("empty", 8), 8),
        with_gpus(plain_node("used", 8), 8),
        with_gpus(pod("old", 4, "nodeName: used"), 4),
        with_gpus(pod("p", 1, ""), 1),
    ];
    says(explain("p", &cluster), &["would be bound to used", "WEIGHT  used  empty\n", "yes     no\n"]);
    let report: Value = serde_json::from_str(&explain("p -o json", &cluster).1).unwrap();
    let best = &report["ranking"]["best"];
    assert!(best[0]["total"].as_i64() < best[1]["total"].as_i64() && best[1]["passedOver"] == true, "{best}");
}

#[test]
fn other_pending_pods_count_only_by_their_nominations() {
    let (rival, p) = (pod("rival", 2, "priority: 9"), pod("p", 2, ""));
    says(explain("p", &[plain_node("a", 2), rival.clone(), p.clone()]), &["fits, and would be bound to a"]);
    let nominee = with_status(rival, "nominatedNodeName: a");
    says(
        explain("p", &[plain_node("a", 2), nominee, p]),
        &["default/rival (priority 9) nominated to a holds 2 cpu"],
    );
}

#[test]
fn what_bars_preemption_is_named() {
    let cluster =
        |spec| [plain_node("a", 2), pod("old, labels: {app: db}", 2, "nodeName: a"), pod("p", 2, spec)];
    let never = cluster("priority: 5, preemptionPolicy: Never");
    says(
        explain("p", &never),
        &["preemptionPolicy is Never", "set preemptionPolicy to PreemptLowerPriority"],
    );
    let mut cluster = cluster("priority: 5").to_vec();
    says(explain("p --disable-preemption", &cluster), &["Preemption is turned off."]);
    says(
        explain("p --node-selector pool=gpu", &cluster),
        &["outside the scheduler's pool", "No small change"],
    );
    cluster.push(
        "{kind: PodDisruptionBudget, metadata: {name: db}, spec: {minAvailable: 1, selector: {}}}".into(),
    );
    says(
        explain("p --disruption-budgets strict", &cluster),
        &["not allowed now", "protected by a disruption budget"],
    );
}

#[test]
fn a_pod_in_any_state_gets_an_answer() {
    let cluster = [
        plain_node("a", 4),
        pod("victim, deletionTimestamp: '2030-01-01T00:00:30Z'", 3, "nodeName: a"),
        with_status(pod("nominee", 3, "priority: 5"), "nominatedNodeName: a"),
        with_status(pod("done", 1, "nodeName: a"), "phase: Failed"),
        pod("bound", 0, "nodeName: a"),
        pod("gated", 0, "schedulingGates: [{name: example.com/quota}]"),
        pod("claimant", 9, "volumes: [{name: v, persistentVolumeClaim: {claimName: data}}]"),
        pod("huge", 500, "schedulerName: berth-autopilot"),
        pod("garbled", 1, "").replace("cpu: 1", "cpu: lots"),
    ];
    for (pod, parts) in [
        ("bound", &["is bound to a."][..]),
        ("victim", &["is terminating on a."]),
        ("nominee", &["would run on a, after the exit of default/victim", "It is nominated to a."]),
        ("done", &["has finished (Failed)"]),
        ("gated", &["scheduling gates: example.com/quota.\nWithout them, it fits"]),
        ("claimant", &["can run on no node: persistentvolumeclaim \"data\" not found", "needs 9 cpu"]),
        ("huge", &["can run on no node: "]),
        ("garbled", &["cannot be read: spec.containers[0].resources.requests"]),
    ] {
        says(explain(pod, &cluster), parts);
    }
}

#[test]
fn a_gang_is_explained_as_a_whole() {
    let labels =
        "pod-group.scheduling.sigs.k8s.io/name: g, pod-group.scheduling.sigs.k8s.io/min-available: '4'";
    let members = (0..4).map(|index| pod(&format!("m{index}, labels: {{{labels}}}"), 2, ""));
    let cluster: Vec<_> = [plain_node("a", 2), plain_node("b", 2)].into_iter().chain(members).collect();
    says(explain("m0", &cluster[..4]), &["cannot be tried yet", "needs 4 members: 0 started, 2 waiting."]);
    says(
        explain("m0", &cluster),
        &[
            "4 waiting, room for 2.",
            "what default/m2 finds",
            "lower the gang's minimum to 2\n",
            "add 2 nodes like a\n",
        ],
    );
}

#[test]
fn a_name_that_is_no_pod_gets_a_pointer() {
    says(
        berth("embed", EXAMPLE),
        &["is a Deployment with 2 pods, 2 pending.\n  berth explain default/embed-0\n"],
    );
    says(berth("job/sweep", EXAMPLE), &["is a Job with 2 pods, 0 pending."]);
    says(berth("default/embed-0 -n other", EXAMPLE), &["would be bound to l4-1"]);
    let error = "error: found no pod \"chat-0\" in namespace \"other\"; try -n default\n";
    assert_eq!(berth("chat-0 -n other", EXAMPLE), (2, error.into()));
    assert_eq!(berth(&format!("chat-0 -f {EXAMPLE}"), "missing.yaml").0, 2);
}

#[test]
fn the_pod_may_be_named_after_the_files() {
    let run =
        |args: &[&str]| Command::new(env!("CARGO_BIN_EXE_berth")).arg("explain").args(args).output().unwrap();
    assert!(
        run(&["-f", EXAMPLE, "chat-0"]).stdout.starts_with(b"default/chat-0 (priority 1000) would preempt")
    );
    assert_eq!(run(&["-f", EXAMPLE]).stderr, b"error: name the pod to explain\n");
}

#[test]
fn thousands_of_nodes_that_all_differ_take_a_page() {
    let taint = |index| format!("taints: [{{key: team-{index}, effect: NoSchedule}}]");
    let nodes = (0..5000)
        .map(|index| node(&format!("n{index}"), 1 + index % 7, &format!("rack: r{index}"), &taint(index)));
    let cluster: Vec<_> = nodes.chain([pod("p", 4, "nodeSelector: {rack: none}")]).collect();
    let text = says(explain("p", &cluster), &["4992 other nodes", "on 4992: nodeSelector wants rack=none"]);
    assert!(text.lines().count() < 80 && text.lines().all(|line| line.len() < 140), "{text}");
}

#[test]
fn text_from_the_cluster_cannot_steer_a_terminal() {
    let hostile = node(r#""a\e[2J""#, 1, r#"disk: "\e[31m""#, "");
    for spec in ["", "nodeSelector: {disk: ssd}"] {
        let text = says(explain("p", &[hostile.clone(), pod("p", 1, spec)]), &["a\\u{1b}[2J"]);
        assert!(!text.contains('\x1b'), "{text}");
    }
}

#[test]
fn a_scheduler_name_that_nobody_has_comes_first() {
    let pod = "{kind: Pod, metadata: {name: p}, spec: {schedulerName: volcano, containers: [{name: c}]}}";
    let text = says(explain("p", &[plain_node("a", 1), pod.into()]), &["With schedulerName: berth, it fits"]);
    assert!(text.starts_with("No profile is named volcano, so berth will never bind default/p."), "{text}");
}
