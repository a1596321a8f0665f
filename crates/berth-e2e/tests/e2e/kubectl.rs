//! berth and kubectl read each other's YAML alike.

use std::process::Command;

use serde_json::Value;

use crate::harness::*;

tests![a_file_gives_the_same_object_and_what_berth_prints_is_read_back];

const AWKWARD: &str = r#"
apiVersion: example.com/v1
kind: Sample
metadata: {name: sample}
spec:
  hash: 12e45678
  args: [-f, -, a:b, "\u00e9\e"]
  numbers: [0644, 0x1F, 0b11, 1_000, 08, 1e3, -.5, +7, 18446744073709551615, 1.2.3, 2026-01-31, 1:30]
  words: [yes, Off, y, 'yes', !!str 1, oN, "=", "<<", "null", "0644", "1_000", "1e3", "- a", "a #b", " a"]
  keys: {on: 1, 010: 2, 1.5: 3, a: 1, a: 2}
  base: &base {cpu: "3", memory: 1Gi}
  merged: {cpu: "1", <<: *base, memory: 2Gi}
  several: {<<: [{cpu: "2"}, *base]}
  tabs: "\ta\tb\nx\t1\t2\n"
  indented: "  a\n b\n\n"
  binary: !!binary aGk=
  folded: >-
    one
    two

    three
  last: |
    no line end"#;

fn output(command: &mut Command, text: &str) -> String {
    let file = save(text);
    let output = command.arg(file.path()).output().unwrap();
    assert!(output.status.success(), "{}\n{text}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn read_by_kubectl(text: &str) -> Value {
    let arguments = ["--kubeconfig", "/dev/null", "label", "--local", "-o", "json", "a=b", "-f"];
    serde_json::from_str::<Value>(&output(program("kubectl").args(arguments), text)).unwrap()["spec"].take()
}

fn a_file_gives_the_same_object_and_what_berth_prints_is_read_back() {
    let printed = output(Command::new(berth_binary()).args(["requests", "-o", "yaml"]), AWKWARD);
    assert_eq!(read_by_kubectl(&printed), read_by_kubectl(AWKWARD));
}
