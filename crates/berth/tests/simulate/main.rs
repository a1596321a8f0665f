//! `berth simulate`, as a user runs it.
#![allow(clippy::unwrap_used, reason = "test helpers fail by panicking")]

mod page;
mod what_if;

use std::{
    io::Write,
    process::{Child, Command, Stdio},
};

use serde_json::{Value, json};

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../manifests/examples/gpu-cluster.yaml");
const NODE: &str = "{kind: Node, metadata: {name: a}, status: {capacity: {cpu: 1}}}";

fn start(args: &[&str]) -> Child {
    let mut command = Command::new(env!("CARGO_BIN_EXE_berth"));
    command.arg("simulate").args(args).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command.spawn().unwrap()
}

/// The exit status, standard output and standard error.
fn finish(mut child: Child, documents: &[&str]) -> (i32, String, String) {
    child.stdin.take().unwrap().write_all(documents.join("\n---\n").as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

fn pod(name: &str, cpu: &str) -> String {
    format!(
        "{{kind: Pod, metadata: {{name: {name}}}, spec: {{containers: [{{resources: {{limits: {{cpu: {cpu}}}}}}}]}}}}"
    )
}

#[test]
fn the_report_shows_what_the_request_rules_charge() {
    let node = NODE.replace("cpu: 1", "cpu: 1, memory: 4Gi, ephemeral-storage: 4Gi");
    let pod =
        "{kind: Pod, metadata: {name: p}, spec: {schedulerName: berth-autopilot, containers: [{name: c}]}}";
    let (_, story, _) = finish(start(&["-"]), &[&node, pod]);
    assert!(story.contains("  p: 0.5 cpu, 1Gi ephemeral-storage, 2Gi memory\n"), "{story}");
    assert!(story.contains("0.5/1") && story.contains("2Gi/4Gi"), "{story}");
}

#[test]
fn the_example_shows_a_placement_a_preemption_and_a_wait() {
    let (status, story, errors) = finish(start(&[EXAMPLE]), &[]);
    assert_eq!((status, errors.as_str()), (0, ""));
    for line in [
        "    0s  placed     embed-0 (urgent 1000) on l4-1",
        "    0s  evicted    sweep-0 (filler -10) from a100-2 for chat-0, with 20s to stop",
        "   20s  placed     chat-0 (urgent 1000) on a100-2",
        "  retrain-0 (batch 100)",
        "    0s  recreated  sweep-0~1 (filler -10) in place of sweep-0",
        "4 placed, 2 evicted, 3 waiting",
    ] {
        assert!(story.lines().any(|told| told == line), "no {line:?} in:\n{story}");
    }
}

#[test]
fn json_follows_the_scheduling_flags() {
    let (_, report, _) = finish(start(&[EXAMPLE, "-o", "json", "--disable-preemption"]), &[]);
    let report: Value = serde_json::from_str(&report).unwrap();
    assert_eq!(
        report["summary"],
        json!({"running": 4, "pending": 5, "placed": 3, "evicted": 0, "waiting": 2, "alreadyWaiting": 0, "lost": 0})
    );
    assert_eq!(report["nodes"][0]["requested"]["nvidia.com/gpu"], 8);
}

#[test]
fn a_bad_object_is_named_and_the_others_still_run() {
    let (status, story, errors) = finish(start(&["-"]), &[NODE, &pod("bad", "1GB"), &pod("good", "0.5")]);
    assert_eq!(status, 2);
    assert!(
        errors.starts_with("error: standard input:3: Pod default/bad: spec.containers[0].resources."),
        "{errors}"
    );
    assert!(story.contains("good (priority 0) on a") && story.contains("█████░░░░░ 0.5/1"), "{story}");
}

#[test]
fn input_with_nothing_to_simulate_is_an_error() {
    let (status, story, errors) = finish(start(&["-"]), &["kind: Service"]);
    assert_eq!((status, story.as_str()), (2, ""));
    assert!(errors.contains("found no nodes"), "{errors}");
}

#[test]
fn names_cannot_steer_the_terminal() {
    let (_, story, errors) =
        finish(start(&["-"]), &[NODE, &pod(r#""p\e[2J""#, "1"), &pod(r#""q\e[2J""#, "x")]);
    assert!(story.contains(r"p\u{1b}[2J") && errors.contains(r"q\u{1b}[2J"), "{story}{errors}");
    assert!(!story.contains('\x1b') && !errors.contains('\x1b'));
}

#[test]
fn a_closed_pipe_ends_quietly() {
    let mut child = start(&["-"]);
    drop(child.stdout.take());
    assert_eq!(finish(child, &[NODE]), (0, String::new(), String::new()));
}

#[test]
fn a_pod_that_is_evicted_an_eleventh_time_is_an_error() {
    let config = tempfile::NamedTempFile::new().unwrap();
    let profile = json!({"schedulerName": "berth", "preemption": {"maxEvictionsPerMinute": 2}});
    let settings = json!({"apiVersion": "berth.dev/v1", "kind": "Configuration", "profiles": [profile]});
    std::fs::write(config.path(), settings.to_string()).unwrap();
    // Urgent pods take the nodes in order, one a minute. The ReplicaSet's pod always moves to the next of them.
    let simulate = |nodes: i32| {
        let pod = |name: String, cpu: i32, mut spec: Value| {
            spec["containers"] = json!([{"resources": {"requests": {"cpu": cpu}}}]);
            json!({"kind": "Pod", "metadata": {"name": name}, "spec": spec})
        };
        let (mut objects, mut preferences) = (Vec::new(), Vec::new());
        for index in 0..nodes {
            let name = format!("n{index}");
            let host = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": [name]});
            preferences.push(json!({"weight": 100 - 9 * index, "preference": {"matchExpressions": [host]}}));
            let urgent = json!({"priority": 100 - index, "nodeSelector": {"kubernetes.io/hostname": name}});
            objects.extend([
                json!({"kind": "Node", "metadata": {"name": name}, "status": {"capacity": {"cpu": 2}}}),
                pod(format!("bare{index}"), 1, json!({"nodeName": name})),
                pod(format!("urgent{index}"), 2, urgent),
            ]);
        }
        let affinity =
            json!({"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferences}});
        let mut web = pod("web".into(), 1, json!({"nodeName": "n0", "affinity": affinity}));
        web["metadata"]["ownerReferences"] =
            json!([{"kind": "ReplicaSet", "name": "web", "controller": true}]);
        objects.push(web);
        finish(
            start(&["--config", config.path().to_str().unwrap(), "-"]),
            &[&Value::from(objects).to_string()],
        )
    };
    let (status, report, errors) = simulate(10);
    assert_eq!((status, errors.as_str(), report.contains("web~10")), (0, "", true), "{report}");
    let (status, _, errors) = simulate(11);
    assert!(status == 2 && errors.contains("Pod default/web~10: evicted 11 times"), "{errors}");
}
