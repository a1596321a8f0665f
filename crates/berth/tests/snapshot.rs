//! `berth snapshot -f`, as a user runs it.
#![allow(clippy::unwrap_used, reason = "test helpers fail by panicking")]

use std::{
    io::{Seek, Write},
    process::{Command, Stdio},
};

use serde_json::{Value, json};

fn berth(args: &[&str], input: &str) -> Command {
    let mut stdin = tempfile::tempfile().unwrap();
    stdin.write_all(input.as_bytes()).unwrap();
    stdin.rewind().unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_berth"));
    command.args(args).stdin(stdin);
    command
}

fn output(args: &[&str], input: &str) -> String {
    let ran = berth(args, input).output().unwrap();
    assert!(ran.status.success(), "{}", String::from_utf8_lossy(&ran.stderr));
    String::from_utf8(ran.stdout).unwrap()
}

#[test]
fn text_that_looks_like_something_else_comes_back_from_yaml_as_text() {
    let values =
        ["0644", "08", "1e3", "1_000", "0x1f", "yes", "n", "off", "null", "~", "", "1.10", "a: b", "\u{1b}["];
    let labels: Value = values.iter().map(|value| (*value, *value)).collect();
    let node = json!({"kind": "Node", "metadata": {"name": "007", "labels": labels}});
    let yaml = output(&["snapshot", "-f", "-"], &node.to_string());
    let list: Value = serde_json::from_str(&output(&["snapshot", "-f", "-", "-o", "json"], &yaml)).unwrap();
    assert_eq!(list["items"], json!([{"apiVersion": "berth.dev/v1", "kind": "Snapshot"}, node]));
}

#[test]
fn a_replay_starts_at_the_moment_of_the_snapshot() {
    let dump = "
{apiVersion: berth.dev/v1, kind: Snapshot, takenAt: '2026-01-01T00:00:23Z'}
---
{kind: Node, metadata: {name: a}, status: {capacity: {pods: 1}}}
---
{kind: Pod, metadata: {name: old, deletionTimestamp: '2026-01-01T00:00:30Z'}, spec: {nodeName: a, containers: [{}]}}
---
{kind: Pod, metadata: {name: new}, spec: {containers: [{}]}}";
    let report = output(&["simulate", "-", "-o", "json"], &output(&["snapshot", "-f", "-"], dump));
    let report: Value = serde_json::from_str(&report).unwrap();
    let placed = report["steps"].as_array().unwrap().iter().find(|step| step["event"] == "placed");
    assert_eq!(placed.unwrap()["second"], 7);
}

#[test]
fn a_closed_pipe_ends_a_snapshot_quietly() {
    let nodes: Value =
        (0..3000).map(|name| json!({"kind": "Node", "metadata": {"name": format!("n{name}")}})).collect();
    let mut command = berth(&["snapshot", "-f", "-"], &nodes.to_string());
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    drop(child.stdout.take());
    let ran = child.wait_with_output().unwrap();
    assert_eq!((ran.status.code(), ran.stderr), (Some(0), Vec::new()));
}
