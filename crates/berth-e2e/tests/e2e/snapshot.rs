//! `berth snapshot` gives nothing away, and replays as the cluster itself would go on.

use std::process::Command;

use berth_objects::{kinds::collections, manifest::schema::typos, raw};
use serde_json::Value;

use crate::harness::*;

tests![
    a_snapshot_holds_no_secrets_and_replays_as_the_full_dump,
    a_replay_foretells_what_berth_then_does,
    a_snapshot_is_read_in_pages_with_nothing_but_gets,
    a_forbidden_kind_is_a_warning_unless_it_is_nodes_or_pods,
];

/// The exit status, standard output and standard error.
fn berth(kubeconfig: &Kubeconfig, args: &[&str]) -> (i32, String, String) {
    let file = kubeconfig.save();
    let ran = Command::new(berth_binary()).args(args).env("KUBECONFIG", file.path()).output().unwrap();
    let [out, errors] = [ran.stdout, ran.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    (ran.status.code().unwrap(), out, errors)
}

#[track_caller]
fn output(kubeconfig: &Kubeconfig, args: &[&str]) -> String {
    let (status, out, errors) = berth(kubeconfig, args);
    assert_eq!((status, errors.as_str()), (0, ""));
    out
}

#[track_caller]
fn simulate(cluster: &Cluster, input: &str) -> Value {
    let file = save(input);
    let report = output(&cluster.nobody, &["simulate", "-o", "json", file.path().to_str().unwrap()]);
    serde_json::from_str(&report).unwrap()
}

/// Every list that the server has, whole.
fn full_dump(cluster: &Cluster) -> Vec<Value> {
    let lists = collections().map(|it| cluster.api.text(&it.path())).filter(|(status, _)| *status == 200);
    lists.map(|(_, list)| serde_json::from_str(&list).unwrap()).collect()
}

fn a_snapshot_holds_no_secrets_and_replays_as_the_full_dump() {
    let cluster = Cluster::with([]);
    cluster.needs_api("resource.k8s.io/v1");
    let objects = repo_file!("crates/berth-sim/tests/sim/every_kind.yaml");
    for object in serde_saphyr::from_multiple::<Value>(objects).unwrap() {
        let object = Object(object);
        if cluster.api.text(&object.collection()).0 == 200 && object["metadata"]["name"] != "retried" {
            cluster.create(object);
        }
    }
    let lists = full_dump(&cluster);
    for list in &lists {
        for mut object in raw::items(&list["items"]).to_vec() {
            raw::set(&mut object, "kind", raw::kind(list).trim_end_matches("List"));
            // Judged as strictly as if it were written by hand.
            raw::unset(&mut object, "metadata.uid");
            assert_eq!(typos(&object), [""; 0], "{object}");
        }
    }
    let dump = Value::from(lists).to_string();
    let (report, file) = (simulate(&cluster, &dump), save(&dump));
    assert!(dump.contains("hush") && report["summary"]["placed"].as_u64() > Some(5), "{report}");

    for args in
        [&["snapshot"][..], &["snapshot", "-o", "json"], &["snapshot", "-f", file.path().to_str().unwrap()]]
    {
        let snapshot = output(&cluster.admin, args);
        assert!(!snapshot.contains("hush") && !snapshot.contains("managedFields"), "{snapshot}");
        assert_eq!(simulate(&cluster, &snapshot), report, "{args:?}");
    }
}

fn a_replay_foretells_what_berth_then_does() {
    let running = [("filler", -5, "a"), ("batch", 10, "a"), ("report", 20, "b"), ("service", 2000, "b")];
    let cluster = Cluster::with([node("a", 4), node("b", 4), node("c", 1)]);
    for (name, priority, node) in running {
        cluster.create(pod(name, 2).priority(priority).on(node));
    }
    for pod in [urgent(4), pod("second", 2).priority(500), pod("small", 1)] {
        cluster.create(pod);
    }
    let report = simulate(&cluster, &output(&cluster.admin, &["snapshot"]));
    let steps = |event: &str| {
        let steps = raw::items(&report["steps"]).iter().filter(|step| step["event"] == event);
        let name = |step: &Value| raw::text(&step["pod"]).trim_start_matches("default/").to_owned();
        steps.map(|step| (name(step), raw::text(&step["node"]))).collect::<std::collections::BTreeMap<_, _>>()
    };
    let (placed, evicted) = (steps("placed"), steps("evicted"));
    assert_eq!((placed.len(), evicted.len()), (3, 3), "{report}");

    let _berth = cluster.berth(&[]);
    placed.iter().for_each(|(pod, node)| assert_eq!(cluster.bound(pod), *node));
    assert_eq!(cluster.victims(), Vec::from_iter(evicted.into_keys()));
}

fn a_snapshot_is_read_in_pages_with_nothing_but_gets() {
    let cluster = Cluster::with((0..501).map(|number| storage_class(&format!("class-{number}"))));
    let proxy = Proxy::to(&cluster.admin);
    let snapshot: Value =
        serde_json::from_str(&output(&proxy.kubeconfig, &["snapshot", "-o", "json"])).unwrap();
    let items = raw::items(&snapshot["items"]);
    assert!(items[0]["kind"] == "Snapshot" && raw::time(&items[0]["takenAt"]).is_some(), "{}", items[0]);
    assert_eq!(items.iter().filter(|item| item["kind"] == "StorageClass").count(), 501);
    assert_eq!(proxy.requests("storageclasses").len(), 2);
    assert_eq!(proxy.requests("GET"), proxy.requests(""));
}

fn a_forbidden_kind_is_a_warning_unless_it_is_nodes_or_pods() {
    let cluster = Cluster::with([node("a", 1), pod("web", 1)]);
    // berth's own role has no use for Deployments.
    let (status, snapshot, warnings) = berth(&cluster.scheduler, &["snapshot"]);
    assert!(status == 0 && warnings.contains("warning: may not list deployments.apps, so "), "{warnings}");
    assert_eq!(simulate(&cluster, &snapshot)["summary"]["placed"], 1);

    let (status, stump, error) = berth(&cluster.nobody, &["snapshot"]);
    assert!(status == 2 && error.contains("may not list nodes"), "{error}");
    let (status, _, error) = berth(&cluster.nobody, &["simulate", save(&stump).path().to_str().unwrap()]);
    assert!(status == 2 && error.contains("the snapshot failed half way"), "{error}");
}
