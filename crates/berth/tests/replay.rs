//! `berth replay`, as a user runs it.
#![allow(clippy::unwrap_used, reason = "test helpers fail by panicking")]

use std::{fs, process::Command};

use serde_json::{Value, json};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
const CLUSTER: &str = "manifests/examples/replay/cluster.yaml";

/// The exit status, standard output and standard error.
fn berth(args: &[&str]) -> (i32, String, String) {
    let ran = Command::new(env!("CARGO_BIN_EXE_berth")).args(args).current_dir(ROOT).output().unwrap();
    let [out, errors] = [ran.stdout, ran.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    (ran.status.code().unwrap(), out, errors)
}

fn replay(history: &str, more: &[&str]) -> (i32, String, String) {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, history).unwrap();
    berth(&[&["replay", file.path().to_str().unwrap()], more].concat())
}

fn report(history: &str, more: &[&str]) -> Value {
    let (status, out, errors) = replay(history, &[more, &["-o", "json"]].concat());
    assert_eq!((status, errors.as_str()), (0, ""));
    serde_json::from_str(&out).unwrap()
}

fn times(job: &Value) -> Vec<[i64; 2]> {
    job["runs"]
        .as_array()
        .unwrap()
        .iter()
        .map(|run| ["start", "end"].map(|key| run[key].as_i64().unwrap()))
        .collect()
}

const RECLAIM: &str =
    "job,namespace,submit,duration,pods,gpus,grace\nall,vision,1000,3600,4,8,20\nown,speech,1900,600,1,8,\n";

#[test]
fn an_evicted_job_starts_again_from_nothing_and_that_much_longer() {
    let report = report(RECLAIM, &[CLUSTER, "--restart-cost", "5m"]);
    assert_eq!(times(&report["jobs"][0]), [[1000, 1920], [2520, 6420]]);
    assert_eq!(times(&report["jobs"][1]), [[1920, 2520]]);
    assert_eq!(report["jobs"][0]["runs"][0]["evicted"], "reclaim");
    assert_eq!(report["jobs"][0]["runs"][1]["nodes"], json!(["gpu-1", "gpu-2", "gpu-3", "gpu-4"]));
    let summary = &report["summary"];
    assert_eq!(summary["delay"], json!({"mean": 920.0, "median": 20.0, "p99": 1820.0}));
    assert_eq!([&summary["delayOfLarge"]["mean"], &summary["waitWithinQuota"]["mean"]], [1820.0, 20.0]);
    assert_eq!(
        (&summary["evictions"], (summary["gpuHoursLost"].as_f64().unwrap() * 3600.0).round()),
        (&json!(1), 32.0 * 1220.0)
    );
    assert_eq!(
        [&summary["queues"][0]["queue"], &summary["queues"][0]["gpus"]],
        [&json!("speech"), &json!(8)]
    );
}

#[test]
fn two_configurations_are_replayed_side_by_side() {
    let [on, off] =
        ["reclaim", "no-reclaim"].map(|name| format!("--config=manifests/examples/replay/{name}.yaml"));
    let report = report(RECLAIM, &[CLUSTER, &on, &off]);
    assert_eq!([&report["summary"]["evictions"], &report["compared"]["summary"]["evictions"]], [1, 0]);
    assert_eq!(times(&report["compared"]["jobs"][1]), [[4600, 5200]]);
    assert!(replay(RECLAIM, &[CLUSTER, &on, &off, &on]).2.contains("at most two"));
    assert_eq!(berth(&["simulate", CLUSTER, &on, &off]).0, 2);
}

#[test]
fn every_optional_column_has_its_effect() {
    let node = |name: &str, model: &str, rack: &str| {
        json!({"kind": "Node", "apiVersion": "v1", "status": {"allocatable": {"cpu": 4, "memory": "8Gi", "amd.com/gpu": 4}},
            "metadata": {"name": name, "labels": {"cloud.google.com/gke-accelerator": model, "rack": rack}}})
    };
    let queue = json!({"kind": "Queue", "apiVersion": "berth.dev/v1", "metadata": {"name": "q"}, "spec": {"namespaces": ["team"]}});
    let cluster = tempfile::NamedTempFile::new().unwrap();
    let items = [node("a", "x", "1"), node("b", "y", "2"), node("c", "x", "2"), queue];
    fs::write(&cluster, json!({"kind": "List", "apiVersion": "v1", "items": items}).to_string()).unwrap();
    let history = "job,submit,duration,pods,gpus,cpu,memory,queue,priority,model,topology,deadline
model,0,10,,1,,,q,,y,,
rack,20,10,2,4,,,,,,rack,
cut,40,1h,,,,,,,,,0.5
low,100,50,3,,4,,,,,,
high,110,10,,,0.5,1Gi,,5,,,
fat,200,10,,,,9Gi,,,,,
";
    let jobs = &report(history, &[cluster.path().to_str().unwrap()])["jobs"];
    assert_eq!(
        [&jobs[0]["queue"], &jobs[0]["runs"][0]["nodes"], &jobs[1]["runs"][0]["nodes"]],
        [&json!("q"), &json!(["b"]), &json!(["b", "c"])]
    );
    assert_eq!(jobs[2]["runs"][0]["end"], 40.5);
    assert_eq!(times(&jobs[3]), [[100, 110], [120, 170]]);
    assert!(jobs[5]["unfinished"].as_str().unwrap().contains("3 Insufficient memory"), "{}", jobs[5]);
}

#[test]
fn a_bad_row_is_left_out_and_fails_the_run() {
    let (status, out, errors) =
        replay("\u{feff}job;submit;duration;user\r\na;0;60;x\r\nb;0;soon;y\r\n", &[CLUSTER]);
    assert!(status == 2 && out.starts_with("1 job on 32 GPUs"), "{out}");
    assert!(
        errors.contains(":3: column duration: expected seconds") && errors.contains("\"user\" are not read"),
        "{errors}"
    );
}

#[test]
fn a_namespace_that_no_queue_admits_is_named() {
    let (status, _, errors) = replay("job,namespace,submit,duration,gpus\na,Vision,0,60,1\n", &[CLUSTER]);
    assert!(status == 0 && errors.contains("no Queue admits the namespace \"Vision\""), "{errors}");
}

#[test]
fn the_page_has_a_chart_for_each_queue_and_keeps_text_as_text() {
    let page = tempfile::Builder::new().suffix(".html").tempfile().unwrap();
    let history = format!("{RECLAIM}<script>\u{1b}x,vision,0,1,1,99,\n");
    let (status, out, _) = replay(&history, &[CLUSTER, "--html", page.path().to_str().unwrap()]);
    let page = fs::read_to_string(&page).unwrap();
    assert_eq!((status, page.matches("<svg").count(), page.matches("class=\"quota\"").count()), (0, 3, 3));
    assert!(page.contains("&lt;script&gt;") && !page.contains("<script") && !out.contains('\u{1b}'), "{out}");
    assert!(page.contains("<b>32 to 63 GPUs</b>"));
}

#[test]
fn the_example_in_the_readme_prints_what_it_shows() {
    let readme = fs::read_to_string(format!("{ROOT}/README.md")).unwrap();
    let example = readme.split("$ cargo run -- replay ").nth(1).unwrap().split("```").next().unwrap();
    let (arguments, shown) = example.split_once('\n').unwrap();
    let (_, out, errors) = berth(&["replay"].into_iter().chain(arguments.split(' ')).collect::<Vec<_>>());
    assert!(shown.lines().count() > 5 && out.starts_with(shown), "{out}{errors}");
}
