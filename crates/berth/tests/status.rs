//! `berth status` on files, as a user runs it.
#![allow(clippy::unwrap_used, reason = "test helpers fail by panicking")]

use std::{
    fs,
    io::{BufRead, BufReader},
    process::{Command, Stdio},
};

use serde_json::{Value, json};
use tempfile::NamedTempFile;

fn node(name: &str, rack: &str) -> Value {
    let labels = json!({"nvidia.com/gpu.product": "H100", "nvidia.com/gpu.clique": rack});
    json!({"kind": "Node", "metadata": {"name": name, "labels": labels}, "status": {"capacity": {"cpu": 8, "nvidia.com/gpu": 8}}})
}

fn pod(namespace: &str, name: &str, gpus: u32, node: Option<&str>) -> Value {
    let containers = json!([{"name": "c", "resources": {"limits": {"nvidia.com/gpu": gpus}}}]);
    let metadata = json!({"namespace": namespace, "name": name, "creationTimestamp": "2027-01-01T10:00:00Z"});
    json!({"kind": "Pod", "metadata": metadata, "spec": {"schedulerName": "berth", "nodeName": node, "containers": containers}})
}

fn queue(name: &str, parent: Option<&str>, gpus: u32) -> Value {
    let spec =
        json!({"parent": parent, "namespaces": parent.map(|_| [name]), "quota": {"nvidia.com/gpu": gpus}});
    json!({"apiVersion": "berth.dev/v1", "kind": "Queue", "metadata": {"name": name}, "spec": spec})
}

/// Two teams on two full nodes, an hour after their pods came, with a victim that has been leaving for ten seconds.
fn teams() -> Vec<Value> {
    let mut victim = pod("speech", "victim", 2, Some("b"));
    victim["metadata"]["deletionTimestamp"] = "2027-01-01T11:00:20Z".into();
    let mark = json!({"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"});
    victim["status"] = json!({"startTime": "2027-01-01T09:59:50Z", "conditions": [mark]});
    vec![
        json!({"apiVersion": "berth.dev/v1", "kind": "Snapshot", "takenAt": "2027-01-01T11:00:00Z"}),
        node("a", "r1"),
        node("b", "r2"),
        queue("research", None, 16),
        queue("vision", Some("research"), 8),
        queue("speech", Some("research"), 8),
        pod("vision", "runs", 8, Some("a")),
        pod("speech", "runs", 6, Some("b")),
        victim,
        pod("vision", "more", 4, None),
        pod("speech", "next", 2, None),
    ]
}

fn command(file: &NamedTempFile, flags: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_berth"));
    command.args(["status", "-f"]).arg(file.path()).args(flags);
    command
}

fn save(objects: &[Value]) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, json!(objects).to_string()).unwrap();
    file
}

/// Standard output, or else standard error.
fn status(objects: &[Value], flags: &[&str]) -> Result<String, String> {
    let output = command(&save(objects), flags).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

#[test]
fn one_look_has_the_gpus_the_queues_the_jobs_and_the_evictions() {
    let expected = "\
2 nodes. 3 pods running, on 16 GPUs. 2 pods waiting, in 2 jobs.

GPUs
MODEL  RESOURCE        TOTAL  USED  FREE  RESERVED  STRANDED
H100   nvidia.com/gpu     16    16     0         0         0

Queues
QUEUE     RESOURCE        USED  QUOTA  SHARE  LIMIT  WAITING
research  nvidia.com/gpu    16     16     16      -        2
  speech  nvidia.com/gpu     8      8      8      -        1
  vision  nvidia.com/gpu     8      8      8      -        1

Waiting
#  JOB          QUEUE   PODS  GPUS    AGE  HELD BY
1  speech/next  speech     1     2  1h00m  victims: are leaving b
2  vision/more  vision     1     4  1h00m  room: above quota; Insufficient nvidia.com/gpu

Latest evictions
VICTIM         QUEUE   REASON  AGE  GPU-HOURS LOST  CORE-HOURS LOST
speech/victim  speech  -       10s               2                0
";
    assert_eq!(status(&teams(), &[]).unwrap(), expected);
}

#[test]
fn an_empty_file_is_not_an_idle_cluster() {
    assert_eq!(status(&[], &[]), Err("error: found no nodes, pods or queues\n".into()));
}

#[test]
fn a_filter_keeps_each_jobs_position_among_all() {
    let json = |flags: &[&str]| {
        serde_json::from_str::<Value>(&status(&teams(), &[&["-ojson"], flags].concat()).unwrap()).unwrap()
    };
    for flags in [["-n", "vision"], ["--queue", "vision"]] {
        let report = json(&flags);
        let [job] = &report["waiting"].as_array().unwrap()[..] else { panic!("{report}") };
        assert_eq!(
            json!([job["position"], job["name"], job["ageSeconds"], report["evictions"]]),
            json!([2, "more", 3600, []])
        );
        assert_eq!(
            report["summary"],
            json!({"nodes": 2, "runningPods": 1, "gpusUsed": 8.0, "waitingPods": 1})
        );
    }
    assert_eq!(json(&["--queue", "research"])["waiting"], json(&["-A"])["waiting"]);
    assert_eq!(
        status(&teams(), &["--queue", "nobody"]).unwrap_err(),
        "error: --queue: there is no Queue \"nobody\"\n"
    );
}

#[test]
fn a_long_backlog_with_long_names_fits_one_screen_and_wide_has_it_all() {
    let long = "a-name-that-goes-on-".repeat(3);
    let pods = (0..500).map(|index| pod(&long[..59], &format!("{long}\u{1b}{index:03}"), 9, None));
    let objects: Vec<_> = pods.chain([node("a", "r1")]).collect();
    let text = status(&objects, &[]).unwrap();
    assert!(text.lines().count() < 40 && text.lines().all(|line| line.chars().count() <= 100), "{text}");
    assert!(
        text.contains("019 ")
            && text.contains("and 480 more jobs, held by: spec 480")
            && !text.contains('\u{1b}'),
        "{text}"
    );
    assert_eq!(
        status(&objects, &["-o", "wide"]).unwrap().matches("0/1 nodes are available: 1 Insufficient").count(),
        500
    );
}

#[test]
fn the_page_draws_each_node_in_its_domain_and_escapes_names() {
    let (page, objects) =
        (NamedTempFile::with_suffix(".html").unwrap(), [teams(), vec![node("<c>", "r1")]].concat());
    status(&objects, &["--html", page.path().to_str().unwrap()]).unwrap();
    let page = fs::read_to_string(page).unwrap();
    let parts = [
        "<h3>r1 <small>8 free",
        "title=\"&lt;c&gt;: 0/8 GPUs",
        "title=\"a: 8/8",
        "<h3>r2 ",
        "title=\"b: 8/8",
        "vision/more",
    ];
    assert!(parts.map(|part| page.find(part).unwrap_or_else(|| panic!("no {part} in {page}"))).is_sorted());
}

#[test]
fn a_watch_shows_a_change_and_ends_with_its_reader() {
    let file = save(&teams());
    let mut watch = command(&file, &["--watch"]).stdout(Stdio::piped()).spawn().unwrap();
    let mut openings = BufReader::new(watch.stdout.take().unwrap())
        .lines()
        .map(Result::unwrap)
        .filter(|line| line.contains(" running"));
    assert!(openings.next().unwrap().starts_with("2 nodes."));
    fs::write(&file, node("a", "r1").to_string()).unwrap();
    assert!(openings.any(|line| line.starts_with("1 node.")));
    drop(openings);
    assert!(watch.wait().unwrap().success());
}
