//! What one release has stored, every later one must read.

use berth_cycle::{Record, record};
use serde_json::Value;

const V1: &str = r#"{
  "apiVersion": "berth.dev/v1", "selector": "pool=a", "mode": "replace", "size": 6,
  "started": "2026-12-01T10:00:00Z", "resumed": "2026-12-02T10:00:00Z",
  "nodes": {
    "a": {"uid": "1", "stage": "old"},
    "b": {"uid": "2", "stage": {"draining": {"since": "2026-12-02T10:00:00Z",
          "along": [{"namespace": "ml", "name": "train-1", "uid": "9"}]}}},
    "c": {"uid": "3", "stage": {"detaching": {"since": "2026-12-02T10:00:00Z"}}},
    "d": {"uid": "4", "stage": {"removing": {"since": "2026-12-02T10:00:00Z"}}},
    "e": {"uid": "5", "stage": {"reimaging": {"since": "2026-12-02T10:00:00Z", "boot": "5/x"}}},
    "f": {"uid": "6", "stage": {"joining": {"since": "2026-12-02T10:00:00Z"}}},
    "g": {"uid": "7", "stage": "new"}
  },
  "ordered": {"nodes": 1, "since": "2026-12-02T10:00:00Z"},
  "call": {"call": {"remove": "d"}, "since": "2026-12-02T10:00:00Z"},
  "stalledSince": "2026-12-02T10:00:00Z", "failure": "a drain", "machineDeployment": "fleet/a"
}"#;

#[test]
fn the_first_format_opens_whole() {
    let stored = serde_json::to_value(Record::parse(V1).unwrap()).unwrap();
    assert_eq!(stored, serde_json::from_str::<Value>(&V1.replace("berth.dev/v1", "berth.dev/v2")).unwrap());
}

#[test]
fn the_second_format_opens_whole() {
    let added = r#""apiVersion": "berth.dev/v2", "only": "image=bad", "orderedZones": ["a"], "lost": 1,
      "nodeTypes": [{"zone": "a", "offer": {"cpu": 4000}, "nodes": 5, "replaced": 1}],
      "disturbed": [{"workload": {"namespace": "ml", "apiVersion": "batch/v1", "kind": "Job", "name": "train"}, "ready": 2}]"#;
    let v2 =
        V1.replace(r#""apiVersion": "berth.dev/v1""#, added).replace(r#""old""#, r#""old", "nodeType": 0"#);
    assert_eq!(
        serde_json::to_value(Record::parse(&v2).unwrap()).unwrap(),
        serde_json::from_str::<Value>(&v2).unwrap()
    );
}

#[test]
fn a_damaged_or_later_record_is_refused_by_its_field() {
    let problem = |from, to| Record::parse(&V1.replace(from, to)).unwrap_err();
    assert!(problem("berth.dev/v1", "berth.dev/v3").starts_with("apiVersion"));
    assert!(problem(r#""old""#, r#""older""#).starts_with("nodes.a.stage"));
    assert!(problem(r#""size": 6"#, r#""size": 18446744073709551615"#).starts_with("size"));
}

#[test]
fn a_pools_name_does_not_depend_on_how_its_selector_is_spelt() {
    assert_eq!(record::name_for("a"), "berth-cycle-af63dc4c8601ec8c");
    assert_eq!(record::name_for("pool=a,zone=x"), record::name_for(" zone == x, pool=a"));
    assert_ne!(record::name_for("pool=a"), record::name_for("pool=b"));
}
