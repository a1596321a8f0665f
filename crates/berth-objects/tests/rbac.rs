//! The shipped ClusterRoles keep up with the table of kinds.
#![allow(clippy::unwrap_used, reason = "test helpers fail by panicking")]

use std::collections::BTreeSet;

use berth_objects::{kinds, raw};
use serde_json::Value;

/// The resources on which the file's ClusterRole allows the verb, named like `jobs.batch`.
fn allowed(file: &str, verb: &str) -> BTreeSet<String> {
    let text =
        std::fs::read_to_string(format!("{}/../../manifests/{file}", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let role = text.split("\n---\n").find(|document| document.contains("\nkind: ClusterRole\n")).unwrap();
    // Leaving out template actions makes the chart readable without Helm.
    let lines: Vec<_> =
        role.split_once("\nrules:").unwrap().1.lines().filter(|line| !line.contains("{{")).collect();
    let rules: Vec<Value> = serde_saphyr::from_str(&lines.join("\n")).unwrap();

    let mut resources = BTreeSet::new();
    for rule in rules.iter().filter(|rule| raw::items(&rule["verbs"]).iter().any(|it| it == verb)) {
        for group in raw::items(&rule["apiGroups"]) {
            let name = |plural| format!("{}.{}", raw::text(plural), raw::text(group));
            resources.extend(
                raw::items(&rule["resources"]).iter().map(|it| name(it).trim_end_matches('.').to_owned()),
            );
        }
    }
    resources
}

#[test]
fn the_scheduler_may_list_and_watch_exactly_the_watched_kinds() {
    let watched: BTreeSet<_> = kinds::watched().map(|(_, collection)| collection.resource()).collect();
    for file in ["rbac.yaml", "shadow/rbac.yaml", "chart/templates/rbac.yaml"] {
        for verb in ["list", "watch"] {
            assert_eq!(allowed(file, verb), watched, "{verb} in manifests/{file}");
        }
    }
}

#[test]
fn the_cycle_may_list_exactly_the_kinds_that_a_forecast_reads() {
    let read: BTreeSet<_> =
        kinds::collections().filter(|it| !it.only_makes_pods).map(|it| it.resource()).collect();
    assert_eq!(allowed("cycle/rbac.yaml", "list"), read);
}
