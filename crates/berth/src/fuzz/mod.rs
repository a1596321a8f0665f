//! Seeded mutation fuzzing of every parser. Any input may be refused, and none may cause a panic.
//!
//! `BERTH_FUZZ=N` tries N times as many cases, and `BERTH_SEED=N` only that one.

mod mutator;

use std::{
    fmt::Debug,
    panic::{AssertUnwindSafe, catch_unwind},
    path::Path,
};

use berth_core::{Config, model::Quantity};
use berth_objects::{
    decode,
    decode::Decoder,
    kinds,
    manifest::{Input, schema},
    raw,
};
use berth_requests::{BUILTIN, Rules, Workload};
use berth_sim::cluster::Cluster;
use serde_json::{Value, json};

use self::mutator::Mutator;
use crate::{commands::webhook::Reviewer, config};

const EVERY_KIND: &str = include_str!("../../../berth-sim/tests/sim/every_kind.yaml");
const WORKLOADS: &str = include_str!("../../../../manifests/examples/requests.yaml");

/// `accepts` returns whether the parser accepted a case. Some cases must be accepted and some refused.
fn fuzz<T: Debug>(cases: u64, make: impl Fn(&mut Mutator) -> T, accepts: impl Fn(&T) -> bool) {
    let variable = |name| std::env::var(name).ok().map(|value| value.parse::<u64>().unwrap());
    let only = variable("BERTH_SEED");
    let seeds = only.map_or(0..cases * variable("BERTH_FUZZ").unwrap_or(1), |seed| seed..seed + 1);
    let (mut accepted, mut panicked) = (0, Vec::new());
    for seed in seeds.clone() {
        let case = make(&mut Mutator::new(seed));
        if only.is_some() {
            println!("{case:?}");
        }
        match catch_unwind(AssertUnwindSafe(|| accepts(&case))) {
            Ok(verdict) => accepted += u64::from(verdict),
            Err(_) => panicked.push(seed),
        }
    }
    println!("{accepted} of {} cases were accepted", seeds.end - seeds.start);
    assert!(panicked.is_empty(), "set BERTH_SEED to one of {panicked:?} to see its input");
    assert!(only.is_some() || (1..seeds.end).contains(&accepted));
}

fn documents(yaml: &str) -> Vec<Value> {
    serde_saphyr::from_multiple(yaml).unwrap()
}

/// The pods and the pod templates of the examples, for the profile that has request rules.
fn pods() -> Vec<Value> {
    let pod = |object: Value| {
        let mut pod = object.pointer(berth_requests::template_pointer(raw::kind(&object))?)?.clone();
        raw::set(&mut pod, "spec.schedulerName", "berth-autopilot");
        Some(pod)
    };
    [WORKLOADS, EVERY_KIND].into_iter().flat_map(documents).filter_map(pod).collect()
}

#[test]
fn quantities() {
    let make = |it: &mut Mutator| {
        let good = *it.pick(&["1", "250m", "1.5Gi", "12e6", "0.000000001", "7Ei"]);
        it.text(good)
    };
    fuzz(5000, make, |text| text.parse::<Quantity>().is_ok_and(|amount| amount.units() <= amount.millis()));
}

#[test]
fn label_selectors() {
    let make = |it: &mut Mutator| it.text("pool=gpu,zone in (a, b),!spot,example.com/size>4,tier notin (c)");
    fuzz(3000, make, |text| config::parse_selector(text).is_ok());
}

#[test]
fn configuration_files() {
    let page = include_str!("../../../../docs/reference/configuration.md");
    let text = page.split("```yaml\n").nth(1).and_then(|rest| rest.split("```").next()).unwrap();
    fuzz(200, damaged_file(text), |text| config::parse_in(Path::new("no-such-folder"), text).is_ok());
}

#[test]
fn rules_files() {
    let (pods, workload) = (pods(), Workload { kind: "Pod", namespace: "default", name: "web" });
    fuzz(40, damaged_file(BUILTIN), |text| {
        let Ok(rules) = Rules::parse(text) else { return false };
        for (pod, bursting) in pods.iter().flat_map(|pod| [(pod, false), (pod, true)]) {
            _ = berth_requests::adjust(&rules, bursting, &workload, pod);
        }
        true
    });
}

fn damaged_file(text: &str) -> impl Fn(&mut Mutator) -> String {
    let tree = documents(text).remove(0);
    move |it| if *it.pick(&[true, false]) { it.text(text) } else { it.tree(&tree).to_string() }
}

#[test]
fn objects_from_an_api_server() {
    let (objects, decoder) = (documents(EVERY_KIND), Decoder::new(&Config::default()));
    let kind =
        |object: &Value| kinds::watched().find(|(_, it)| it.kind == raw::kind(object)).map(|(kind, _)| kind);
    let mut good: Vec<_> = objects.into_iter().filter_map(|object| Some((kind(&object)?, object))).collect();
    good.extend(pods().into_iter().map(|pod| (berth_core::model::Kind::Pod, pod)));
    let make = |it: &mut Mutator| {
        let (kind, object) = it.pick(&good);
        (*kind, it.tree(object).to_string())
    };
    fuzz(1000, make, |(kind, json)| {
        decoder.object(*kind, json).map_err(|error| decode::stand_in(*kind, json, &error)).is_ok()
    });
}

#[test]
fn manifests_as_text() {
    let json: Vec<_> =
        documents(EVERY_KIND).iter().map(|it| json!({"kind": "List", "items": [it]}).to_string()).collect();
    let good: Vec<_> = EVERY_KIND.split_inclusive("---\n").chain(json.iter().map(String::as_str)).collect();
    let make = |it: &mut Mutator| {
        let two = [*it.pick(&good), *it.pick(&good)].concat();
        it.bytes(&two)
    };
    let file = tempfile::NamedTempFile::new().unwrap();
    fuzz(300, make, |bytes| {
        std::fs::write(&file, bytes).unwrap();
        Cluster::load(Config::default(), Input::read(&[file.path().into()])).1.is_empty()
    });
}

#[test]
fn manifests_through_admission_and_the_engine() {
    let good = documents(EVERY_KIND);
    let make = |it: &mut Mutator| {
        let damage = |object| {
            if *it.pick(&[true, false, false, false, false]) { it.tree(object) } else { Value::clone(object) }
        };
        good.iter().map(damage).collect::<Value>()
    };
    fuzz(60, make, |objects| {
        raw::items(objects).iter().for_each(|object| _ = schema::typos(object));
        let input = Input::parse("case", &objects.to_string());
        let (mut cluster, problems) = Cluster::load(Config { adopt_all: true, ..Config::default() }, input);
        cluster.run_to_end();
        problems.len() < 3
    });
}

#[test]
fn admission_reviews() {
    let (pods, reviewer) = (pods(), Reviewer::new(&Config::default()).unwrap());
    let make = |it: &mut Mutator| {
        let request =
            json!({"uid": "7", "kind": {"kind": "Pod"}, "operation": "CREATE", "object": it.pick(&pods)});
        it.tree(&json!({"request": request})).to_string()
    };
    fuzz(1000, make, |body| {
        reviewer.review(body.as_bytes()).is_ok_and(|it| it["response"]["allowed"] == true)
    });
}
