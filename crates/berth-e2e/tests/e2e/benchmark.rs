//! The comparison of `benches/run` works, and its audit can fail. No figure's size is asserted.

use std::fs;

use berth_e2e::compare::{
    self, Options, audit, docs,
    report::{Format, Report},
    workload::{Kind, Workload},
};
use clap::Parser;
use serde_json::Value;

use crate::harness::*;

tests![
    every_contestant_passes_a_tiny_run,
    the_gpu_hours_that_urgent_pods_cost_reach_the_docs,
    the_audit_names_what_is_wrong
];

/// The results of one workload, and the whole report.
fn run(arguments: &[&str]) -> (Vec<Value>, Report) {
    let common = ["compare", "--scale=0.01", "--berth", berth_binary().to_str().unwrap()];
    let options = Options::try_parse_from(common.iter().chain(arguments)).unwrap();
    let report = compare::run(&options);
    assert_eq!(report.faults(), [""; 0]);
    let json = Object(serde_json::from_str(&report.render(Format::Json)).unwrap());
    (json.items("/workloads/0/results").cloned().collect(), report)
}

fn every_contestant_passes_a_tiny_run() {
    let chart = save("");
    let (results, report) = run(&["spread", "--chart", chart.path().to_str().unwrap()]);
    let events: Vec<_> =
        results.iter().map(|run| json!([run["contestant"], run["scheduler"]["events"]])).collect();
    assert_eq!(json!(events), json!([["berth", 30], ["kube-scheduler", 30], ["ceiling", null]]));
    let table = report.render(Format::Markdown);
    assert!(table.starts_with("`spread`: 50 nodes, 100 pods running and 30 waiting."), "{table}");
    // Three panels, of which the ceiling is only in the first.
    assert_eq!(fs::read_to_string(&chart).unwrap().matches("<rect").count(), 7);
}

fn the_gpu_hours_that_urgent_pods_cost_reach_the_docs() {
    let (results, report) = run(&["preempt", "--only=berth"]);
    assert!(results[0]["gpuHoursLost"].as_f64().unwrap() > 0.0, "{results:?}");

    let (checkout, page) = (tempfile::tempdir().unwrap(), berth_e2e::repo_file!("docs/performance.md"));
    let path = |name| checkout.path().join(name);
    fs::create_dir(path("docs")).unwrap();
    fs::write(path("README.md"), berth_e2e::repo_file!("README.md")).unwrap();
    fs::write(path("docs/performance.md"), page).unwrap();
    docs::rewrite(checkout.path(), &report).unwrap();
    let rewritten = fs::read_to_string(path("docs/performance.md")).unwrap();
    assert!(rewritten.contains(&report.render(Format::Markdown)) && !rewritten.contains("`basic`:"));
    assert_eq!(rewritten.split_once("## Method").unwrap().1, page.split_once("## Method").unwrap().1);
}

fn the_audit_names_what_is_wrong() {
    let workload = Workload::generate(Kind::Spread, 0.01);
    let faults = |place: fn(usize) -> Option<usize>| {
        audit::faults(&workload, &(0..workload.pods.len()).map(place).collect::<Vec<_>>())
    };
    assert_eq!(faults(|pod| Some(pod % 50)), [""; 0]);
    assert_eq!(faults(|pod| (pod < 129).then_some(pod % 50)), ["pods not bound: 1"]);
    assert_eq!(faults(|pod| (pod > 0).then_some(pod % 50)), ["victims without a lower priority: 1"]);
    assert_eq!(
        faults(|_| Some(0)),
        ["nodes overcommitted: 1", "replicas that share a host: 127", "services uneven over the zones: 3"]
    );
}
