//! `berth requests`, as a user runs it.
#![allow(clippy::unwrap_used, reason = "test helpers fail by panicking")]

use std::{
    io::{Seek, Write},
    process::Command,
};

use berth_objects::manifest::{Keep, Reader};
use serde_json::{Value, json};

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../manifests/examples/requests.yaml");
const RECORD: &str = "autopilot.gke.io/resource-adjustment";
const POD: &str = "{kind: Pod, metadata: {name: a}, spec: {containers: [{name: app}]}}";

/// The exit status, standard output and standard error.
fn requests(args: &[&str], input: &str) -> (i32, String, String) {
    let mut stdin = tempfile::tempfile().unwrap();
    stdin.write_all(input.as_bytes()).unwrap();
    stdin.rewind().unwrap();
    let ran =
        Command::new(env!("CARGO_BIN_EXE_berth")).arg("requests").args(args).stdin(stdin).output().unwrap();
    let [out, errors] = [ran.stdout, ran.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    (ran.status.code().unwrap(), out, errors)
}

fn objects(text: &str) -> Vec<Value> {
    let input = Reader::new(Keep::Whole).parse("output", text.as_bytes());
    assert_eq!(input.problems, []);
    input.objects().collect()
}

#[test]
fn the_table_gives_before_after_and_the_rule() {
    let (status, table, errors) = requests(&[EXAMPLE], "");
    assert_eq!((status, errors.as_str()), (1, ""));
    let words = table.split_whitespace().collect::<Vec<_>>().join(" ");
    for expected in [
        "app requests.memory 1Gi 4Gi CPU:memory ratio",
        "embed requests.cpu - 500m default",
        "refused: workload 'trainer' asks for 3 GPUs",
        "2 adjusted, 0 unchanged, 1 refused, 1 other object",
    ] {
        assert!(words.contains(expected), "no {expected:?} in:\n{table}");
    }
}

#[test]
fn yaml_keeps_every_object_and_sends_refusals_to_standard_error() {
    let (status, yaml, errors) = requests(&[EXAMPLE, "-o", "yaml"], "");
    assert_eq!(status, 1);
    assert!(errors.contains("requests.yaml: Pod trainer: refused: "), "{errors}");
    let (before, after) = (objects(&std::fs::read_to_string(EXAMPLE).unwrap()), objects(&yaml));
    assert_eq!((&after[1], &after[3]), (&before[1], &before[3]));
    assert!(after[0]["metadata"]["annotations"][RECORD].as_str().unwrap().contains(r#""memory":"4Gi""#));
    assert_eq!(requests(&["-", "-o", "yaml"], &yaml).1, yaml);
}

#[test]
fn json_is_a_list_with_the_report_beside_it() {
    let (_, text, _) = requests(&[EXAMPLE, "-o", "json"], "");
    assert_eq!(objects(&text), objects(&requests(&[EXAMPLE, "-o", "yaml"], "").1));
    let list: Value = serde_json::from_str(&text).unwrap();
    let expected = json!({
        "container": "app", "field": "requests.memory", "before": "1Gi", "after": "4Gi", "rules": ["CPU:memory ratio"],
    });
    assert_eq!(list["report"]["workloads"][0]["changes"][0], expected);
}

#[test]
fn strings_stay_strings() {
    let long = "word  ".repeat(40);
    let texts =
        ["true", "1e3", "on", "y", "0644", "null", "~", "", " a", "a: b", "a\n b\n\n", "\u{1b}", "<<", &long];
    let data: serde_json::Map<_, _> = texts.iter().map(|text| (text.to_string(), json!(text))).collect();
    let map = json!({"kind": "ConfigMap", "data": data});
    let (status, yaml, _) = requests(&["-", "-o", "yaml"], &map.to_string());
    assert_eq!((status, objects(&yaml)), (0, vec![map]));
}

#[test]
fn a_file_mode_is_octal_as_kubectl_reads_it() {
    let (_, yaml, _) = requests(&["-", "-o", "yaml"], "{kind: Thing, defaultMode: 0644}");
    assert_eq!(objects(&yaml)[0]["defaultMode"], 420);
}

#[test]
fn a_cron_job_is_adjusted_and_a_custom_job_is_not() {
    let custom = "{apiVersion: batch.example.com/v1, kind: Job, spec: {tasks: []}}";
    let cron = "{kind: CronJob, spec: {jobTemplate: {spec: {template: {spec: {containers: [{name: a}]}}}}}}";
    let (status, yaml, _) = requests(&["-", "-oyaml", "--bursting=false"], &format!("{custom}\n---\n{cron}"));
    let after = objects(&yaml);
    assert_eq!((status, &after[0]), (0, &objects(custom)[0]));
    let limit = after[1].pointer("/spec/jobTemplate/spec/template/spec/containers/0/resources/limits/cpu");
    assert_eq!(limit.unwrap(), "500m");
}

#[test]
fn a_malformed_object_is_named_and_kept_and_stops_no_other() {
    let bad = r#"{kind: Job, metadata: {name: "b\e"}, spec: {template: {spec: {containers: 3}}}}"#;
    let (status, yaml, errors) = requests(&["-", "-o", "yaml"], &format!("{bad}\n---\n{POD}"));
    assert_eq!(status, 2);
    assert!(errors.contains(r"b\u{1b}: spec.template.spec.containers: must be a list"), "{errors}");
    let after = objects(&yaml);
    assert_eq!(after[0], objects(bad)[0]);
    assert_eq!(after[1]["spec"]["containers"][0]["resources"]["requests"]["cpu"], "500m");
}

#[test]
fn empty_input_does_not_pass() {
    assert_eq!(requests(&["-"], "").0, 2);
}

#[test]
fn printed_rules_can_be_edited_and_passed_back() {
    let rules = requests(&["--print-rules"], "").1;
    let file = tempfile::NamedTempFile::new().unwrap();
    let path = file.path().to_str().unwrap();
    std::fs::write(path, rules.replacen("cpu: 500m", "cpu: 700m", 1)).unwrap();
    let (status, table, _) = requests(&["-", "--rules", path], POD);
    assert!(status == 0 && table.contains("700m"), "{table}");

    std::fs::write(path, rules.replacen("cpuStep: ", "step: ", 1)).unwrap();
    let (status, _, errors) = requests(&["-", "--rules", path], POD);
    assert!(status == 2 && errors.contains(path) && errors.contains("step"), "{errors}");
}

#[test]
fn a_typo_and_a_bad_value_are_given_their_lines() {
    let job = |field: &str| {
        format!(
            "kind: Job\nspec:\n  template:\n    spec:\n      containers:\n      - name: a\n        {field}\n---\n"
        )
    };
    let jobs = job("resource: {requests: {cpu: 1}}") + &job("resources: {requests: {memory: 1GB}}") + POD;
    let (status, out, _) = requests(&["-", "-o", "json"], &jobs);
    let list: Value = serde_json::from_str(&out).unwrap();
    let problems = list["report"]["problems"].as_array().unwrap();
    assert_eq!(problems.iter().map(|problem| &problem["line"]).collect::<Vec<_>>(), [7, 15]);
    assert_eq!((status, list["items"].as_array().unwrap().len()), (2, 2));
}

#[test]
fn each_template_of_a_custom_resource_is_judged_and_an_unknown_kind_is_not() {
    let role = |cpu: &str| json!({"template": {"spec": {"containers": [{"name": "a", "resources": {"requests": {"cpu": cpu}}}]}}});
    let custom = |kind: &str, spec: Value| json!({"apiVersion": "example.com/v1", "kind": kind, "metadata": {"name": "x"}, "spec": spec});
    let training = custom("Job", json!({"roles": [role("1"), role("64"), role("{{cpus}}")]}));
    let (status, json, errors) =
        requests(&["-", "-o", "json"], &format!("{training}\n---\n{}", custom("Database", json!({}))));
    let list: Value = serde_json::from_str(&json).unwrap();
    let summary = json!({"adjusted": 1, "unchanged": 0, "refused": 1, "notJudged": 2, "others": 0});
    assert_eq!((status, &list["report"]["summary"]), (1, &summary));
    assert!(
        errors.contains("Job x /spec/roles/1/template: refused") && errors.contains("Database x: not judged")
    );
    let first = &list["items"][0]["spec"]["roles"][0]["template"]["spec"]["containers"][0];
    assert_eq!(first["resources"]["requests"]["memory"], "1Gi");
}

#[test]
fn json_has_its_report_even_if_no_object_could_be_read() {
    let (status, json, _) = requests(&["-", "-o", "json"], "{metadata: {name: a}}");
    let list: Value = serde_json::from_str(&json).unwrap();
    assert_eq!((status, list["report"]["problems"].as_array().unwrap().len()), (2, 1));
}
