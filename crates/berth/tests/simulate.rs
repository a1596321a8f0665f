//! `berth simulate`, as a user runs it.
#![allow(clippy::unwrap_used, reason = "test helpers fail by panicking")]

use std::io::Write;
use std::process::{Child, Command, Stdio};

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

fn owned(kind: &str, name: &str, node: &str) -> String {
    let owner = format!("ownerReferences: [{{kind: {kind}, name: owner, controller: true}}]");
    placed(name, node).replace("metadata: {", &format!("metadata: {{{owner}, "))
}

fn placed(name: &str, node: &str) -> String {
    pod(name, "100m").replace("spec: {", &format!("spec: {{nodeName: {node}, "))
}

fn zoned(name: &str, zone: &str) -> String {
    NODE.replace("name: a", &format!("name: {name}, labels: {{zone: {zone}}}"))
}

#[test]
fn a_lost_zone_displaces_pods_with_controllers_and_takes_the_others() {
    let affinity =
        "{required: {nodeSelectorTerms: [{matchExpressions: [{key: zone, operator: In, values: [x]}]}]}}";
    let volume =
        format!("{{kind: PersistentVolume, metadata: {{name: v}}, spec: {{nodeAffinity: {affinity}}}}}");
    let claim = "{kind: PersistentVolumeClaim, metadata: {name: c}, spec: {volumeName: v}}";
    let mount = "spec: {volumes: [{name: d, persistentVolumeClaim: {claimName: c}}], ";
    let mirror = "metadata: {annotations: {kubernetes.io/config.mirror: x}, ";
    let documents = [
        &zoned("a", "x"),
        &zoned("b", "x"),
        &zoned("c", "z"),
        &volume,
        claim,
        &owned("ReplicaSet", "web", "a"),
        &owned("StatefulSet", "db-0", "b").replace("spec: {", mount),
        &owned("DaemonSet", "agent", "a"),
        &placed("etcd", "a").replace("metadata: {", mirror),
        &placed("bare", "b"),
    ];
    let (status, story, errors) = finish(start(&["-", "--check", "--without-node", "zone=x"]), &documents);
    let verdict = "check failed: 1 pod would wait (default/db-0); 1 pod would be lost (default/bare)\n";
    assert_eq!((status, errors.as_str()), (1, verdict));
    assert!(
        story.contains("placed     web~1 (priority 0) on c")
            && story.contains("PersistentVolume's node affinity"),
        "{story}"
    );
    assert!(!story.contains("agent") && !story.contains("etcd"), "{story}");
}

#[test]
fn a_pod_that_was_already_waiting_does_not_fail_the_loss_of_a_node() {
    let condition =
        "status: {conditions: [{type: PodScheduled, status: 'False', reason: Unschedulable}]}, spec:";
    let documents = [NODE, &zoned("b", "x"), &pod("stuck", "9").replace("spec:", condition)];
    let (status, story, _) = finish(start(&["-", "--check", "--without-node", "b"]), &documents);
    assert!(status == 0 && story.ends_with("0 waiting, 1 already waiting\n"), "{story}");
    assert_eq!(finish(start(&["-", "--check"]), &documents).0, 1);
}

#[test]
fn a_node_that_is_not_there_cannot_be_lost() {
    for wanted in ["a100-9", "zone=q", "zone in q", ""] {
        let (status, story, errors) =
            finish(start(&[EXAMPLE, "--without-node", "l4-1", "--without-node", wanted]), &[]);
        assert_eq!((status, story.as_str()), (2, ""));
        assert!(errors.starts_with("error: --without-node") && errors.contains(wanted), "{errors}");
    }
}

#[test]
fn the_check_passes_only_if_nobody_suffers_and_bad_input_wins() {
    assert_eq!(finish(start(&["-", "--check"]), &[NODE, &pod("p", "1")]).0, 0);
    assert_eq!(finish(start(&["-", "--check"]), &[NODE, &pod("p", "2"), &pod("q", "x")]).0, 2);
    let (status, _, errors) = finish(start(&[EXAMPLE, "--check"]), &[]);
    assert!(status == 1 && errors.contains("2 pods would be evicted (default/sweep-"), "{errors}");
}

#[test]
fn kinds_whose_pods_are_not_simulated_are_named() {
    let template = "{template: {spec: {containers: [{name: c, image: 'trainer:1'}]}}}";
    let cron = format!(
        "{{apiVersion: batch/v1, kind: CronJob, metadata: {{name: nightly}}, spec: {{jobTemplate: {{spec: {template}}}}}}}"
    );
    let torch = format!(
        "{{apiVersion: kubeflow.org/v1, kind: PyTorchJob, metadata: {{name: t}}, spec: {{pytorchReplicaSpecs: {{Worker: {template}}}}}}}"
    );
    let documents = [NODE, &cron, &torch, "{kind: ConfigMap, metadata: {name: settings}}"];
    let (status, _, errors) = finish(start(&["-"]), &documents);
    assert!(status == 0 && errors.contains("CronJob") && errors.contains("PyTorchJob"), "{errors}");
    assert_eq!(errors.lines().count(), 2, "{errors}");
    assert_eq!(finish(start(&["-", "--check"]), &documents).0, 2);
}

#[test]
fn input_without_nodes_is_told_where_to_get_some() {
    let (status, _, errors) = finish(start(&["-"]), &[&pod("p", "1")]);
    assert!(status == 0 && errors.contains("add --cluster"), "{errors}");
}

#[test]
fn the_story_of_a_large_cluster_is_short() {
    let mut documents: Vec<_> = (0..100).map(|index| zoned(&format!("n{index}"), "x")).collect();
    let template = "{spec: {containers: [{resources: {limits: {cpu: 1}}}]}}";
    documents.push(format!(
        "{{kind: Job, metadata: {{name: j}}, spec: {{parallelism: 200, template: {template}}}}}"
    ));
    let (_, story, _) = finish(start(&["-"]), &documents.iter().map(String::as_str).collect::<Vec<_>>());
    assert!(story.contains("placed     100 pods of Job default/j (priority 0) on 100 nodes"), "{story}");
    assert!(story.lines().count() < 50 && story.contains("and 80 more nodes"), "{story}");
}

fn page(documents: &[&str]) -> String {
    let file = tempfile::NamedTempFile::new().unwrap();
    finish(start(&["-", "--html", file.path().to_str().unwrap()]), documents);
    std::fs::read_to_string(file).unwrap()
}

#[test]
fn the_page_shows_pods_gpus_and_grace_periods() {
    let page = page(&[&std::fs::read_to_string(EXAMPLE).unwrap()]);
    for part in [
        "default-src 'none'",
        r#"width:50.00%" title="chat-0, priority 1000: 4 GPUs""#,
        "16 in use, 0 free",
        "evicted from a100-2 for chat-0, 20s to stop",
    ] {
        assert!(page.contains(part), "no {part:?} in:\n{page}");
    }
}

#[test]
fn names_stay_text_on_the_page() {
    let example = std::fs::read_to_string(EXAMPLE).unwrap();
    let hostile =
        ["a100-2", "A100", "sweep", "chat", "retrain", "filler"].iter().fold(example, |text, name| {
            text.replace(&format!(": {name}"), &format!(r#": '{name}" onx=<script>&'"#))
        });
    let page = page(&[&hostile, &pod("'<script>'", "'<script>'")]);
    assert!(page.contains("sweep&quot; onx=&lt;script&gt;&amp;-0") && page.contains("Left out"), "{page}");
    assert!(!page.contains("<script") && !page.contains("\" onx"), "{page}");
}

#[test]
fn a_page_that_cannot_be_written_is_an_error() {
    let (status, _, errors) = finish(start(&[EXAMPLE, "--html", &format!("{EXAMPLE}/page.html")]), &[]);
    assert!(status == 2 && errors.contains("cannot write"), "{errors}");
}
