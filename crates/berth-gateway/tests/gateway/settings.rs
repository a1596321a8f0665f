//! Annotations and the configuration file.

use std::time::Duration;

use berth_gateway::{
    deployment::Deployment,
    settings::{Defaults, PREFIX, Settings},
};
use serde_json::{Value, json};

/// From `name=value name=value`. A name with no slash is Knative's.
fn annotations(text: &str) -> Value {
    let pairs = text.split_whitespace().map(|pair| pair.split_once('=').unwrap());
    let named = |name: &str| if name.contains('/') { name.to_owned() } else { format!("{PREFIX}{name}") };
    pairs.map(|(name, value)| (named(name), value)).collect()
}

pub fn object(own: &str, of_template: &str) -> Value {
    let ports = json!([{"containerPort": 53, "protocol": "UDP"}, {"containerPort": 80, "name": "web"}]);
    json!({
        "metadata": {"name": "model", "namespace": "ml", "annotations": annotations(own)},
        "spec": {"template": {
            "metadata": {"annotations": annotations(of_template)},
            "spec": {"containers": [{"ports": ports}]},
        }},
    })
}

pub fn parse(object: Value, defaults: &Defaults) -> Deployment {
    Deployment::read(&serde_json::from_value(object).unwrap(), defaults)
}

fn read(own: &str, of_template: &str) -> Result<Settings, String> {
    parse(object(own, of_template), &Defaults::default()).settings
}

pub fn settings(own: &str) -> Settings {
    read(own, "").unwrap()
}

fn defaults(file: Value) -> Result<Defaults, String> {
    serde_json::from_value(file).map_err(|error| error.to_string())
}

#[test]
fn the_deployment_wins_in_either_spelling_and_then_the_hyphenated_one() {
    assert_eq!(read("minScale=2", "min-scale=3").unwrap().min_scale, 2);
    assert_eq!(read("", "minScale=2 min-scale=3").unwrap().min_scale, 3);
    assert_eq!(read("min-scale=1", "min-scale=many").unwrap().min_scale, 1);
}

#[test]
fn the_hard_limit_caps_the_target_and_utilization_applies_to_both() {
    let target = |text| settings(text).target();
    assert_eq!(target("min-scale=0"), 70.0);
    assert_eq!(target("target=50"), 35.0);
    assert_eq!(target("target=50 berth.dev/container-concurrency=10"), 7.0);
    assert_eq!(target("berth.dev/container-concurrency=200 targetUtilizationPercentage=50"), 100.0);
    assert_eq!(target("metric=rps berth.dev/container-concurrency=10"), 140.0);
}

#[test]
fn a_bad_annotation_is_named_with_what_was_expected() {
    let expected =
        "autoscaling.knative.dev/window: expected a duration such as 1m30s, from 6s to 1h, found \"5s\"";
    assert_eq!(read("window=5s", "").unwrap_err(), expected);
    let faults = [
        "target=NaN",
        "target=0",
        "max-scale=-1",
        "minScale=1.5",
        "max-scale=1 min-scale=2",
        "activation-scale=3 max-scale=2",
        "metric=cpu",
        "max-scale-down-rate=1",
        "window=99999999999999999999h",
        "berth.dev/container-concurrency=1001",
        "berth.dev/port=grpc",
        "berth.dev/port=65536",
        "berth.dev/hosts=api.other.svc",
        "berth.dev/hosts=a.test:80",
    ];
    for fault in faults {
        let problem = read(fault, "").unwrap_err();
        assert!(problem.contains(&format!("{}:", fault.split('=').next().unwrap())), "{fault}: {problem}");
    }
    assert!(read("class=hpa.autoscaling.knative.dev metric=cpu", "").unwrap().foreign_class.is_some());
}

#[test]
fn annotations_override_the_files_defaults() {
    let file = json!({"enable-scale-to-zero": false, "stable-window": "1m30s", "min-scale": "2",
                      "container-concurrency-target-percentage": 0.5});
    let read = parse(object("min-scale=1", ""), &defaults(file).unwrap()).settings.unwrap();
    assert_eq!((read.enable_scale_to_zero, read.window), (false, Duration::from_secs(90)));
    assert_eq!((read.min_scale, read.target()), (1, 50.0));
}

#[test]
fn a_key_that_the_file_gets_wrong_is_named() {
    assert!(defaults(json!({"stable-windwo": "6s"})).unwrap_err().contains("unknown key \"stable-windwo\""));
    assert!(defaults(json!({"queue-length": 0})).unwrap_err().starts_with("gateway.queue-length: expected"));
}

#[test]
fn only_an_annotated_deployment_that_is_not_knatives_is_served() {
    let is_served = |object| parse(object, &Defaults::default()).is_served;
    assert!(is_served(object("", "target=1")));
    assert!(!is_served(object("berth.dev/hosts=a.test", "")));
    let mut revision = object("target=1", "");
    revision["metadata"]["ownerReferences"] =
        json!([{"apiVersion": "serving.knative.dev/v1", "kind": "Revision"}]);
    assert!(!is_served(revision));
}

#[test]
fn the_manuals_example_holds_the_defaults() {
    let page = include_str!("../../../../docs/reference/gateway.md");
    let example = page.split("\ngateway:\n").nth(1).unwrap().split("```").next().unwrap();
    let pairs = example.lines().map(|line| line.split('#').next().unwrap().trim().split_once(": ").unwrap());
    assert_eq!(defaults(pairs.collect()).unwrap().0, Settings::default());
}

#[test]
fn a_misspelt_annotation_is_named_with_the_nearest_one() {
    let problem = |text| parse(object(text, ""), &Defaults::default()).problem().cloned();
    for (written, meant) in [
        ("mi-scale=3", "autoscaling.knative.dev/min-scale"),
        ("containerConcurrency=3", "berth.dev/container-concurrency"),
        ("target=1 berth.dev/queue-lenght=3", "berth.dev/queue-length"),
    ] {
        assert!(problem(written).unwrap().ends_with(&format!("the nearest is {meant}")), "{written}");
    }
    assert_eq!(problem("target-burst-capacity=-1 berth.dev/checkpointed-at=0"), None);
}

#[test]
fn the_files_percentage_is_for_concurrency_alone() {
    let file = defaults(json!({"container-concurrency-target-percentage": 100})).unwrap();
    let target = |text| parse(object(text, ""), &file).settings.unwrap().target();
    assert_eq!(["target=10", "target=10 metric=rps"].map(target), [10.0, 7.0]);
}
