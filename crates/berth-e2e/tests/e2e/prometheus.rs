//! The shipped alert rules and dashboard, against a real Prometheus.

use serde_json::Value;

use crate::{harness::*, monitoring::address};

tests![the_alert_rules_pass_their_own_tests, every_query_finds_its_metrics];

const FOLDER: &str = repo_path!("manifests/monitoring");

fn the_alert_rules_pass_their_own_tests() {
    for arguments in [["check", "rules", "alerts.yaml"], ["test", "rules", "alerts-test.yaml"]] {
        let output = program("promtool").args(arguments).current_dir(FOLDER).output().unwrap();
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&[output.stdout, output.stderr].concat())
        );
    }
}

fn every_query_finds_its_metrics() {
    let mut command = program("prometheus");
    let cluster = Cluster::with([node("a", 2).offers("nvidia.com/gpu", "4"), pod("batch", 2)]);
    cluster.install_queues([queue("vision", 2)]);
    let proxy = Proxy::to(&cluster.scheduler);
    // Failures have no series until they happen.
    proxy.spoil_next("/binding", Fault::Status(403));
    let berth = Berth::spawn(&proxy.kubeconfig, &[]).ready();
    proxy.expire_watches("nodes");
    cluster.bound("batch");
    cluster.create(urgent(2));
    cluster.bound("urgent");

    let job = json!({"job_name": "berth", "static_configs": [{"targets": [address(&berth)]}]});
    let configuration =
        save(&json!({"global": {"scrape_interval": "1s"}, "scrape_configs": [job]}).to_string());
    let (data, port) = (tempfile::tempdir().unwrap(), free_port());
    command.arg(format!("--web.listen-address=127.0.0.1:{port}"));
    command.arg("--config.file").arg(configuration.path()).arg("--storage.tsdb.path").arg(data.path());
    let _server = Process::start(&mut command);
    let prometheus = Api::new(&Kubeconfig::plain_http(port));
    eventually("Prometheus is ready", || prometheus.text("/-/ready").0 == 200);
    let has_series = |query: &str| {
        let escaped: String = query.bytes().map(|byte| format!("%{byte:02x}")).collect();
        prometheus.get(&format!("/api/v1/query?query={escaped}")).items("/data/result").next().is_some()
    };

    let panels = queries("dashboard.json", "/panels", "targets");
    let alerts = queries("alerts.yaml", "/groups", "rules");
    for query in panels.iter().filter(|query| cfg!(target_os = "linux") || !query.contains("process_")) {
        eventually(&format!("data for {query}"), || has_series(query));
    }
    for query in &alerts {
        assert!(!has_series(query), "a healthy berth meets {query}");
        metric_names(query).for_each(|name| assert!(has_series(name), "there is no {name}"));
    }
}

/// Each `expr` in the inner lists of a file, with Grafana's variables filled in.
fn queries(file: &str, outer: &str, inner: &str) -> Vec<String> {
    let text = std::fs::read_to_string(format!("{FOLDER}/{file}")).unwrap();
    let document = Object(serde_saphyr::from_str::<Value>(&text).unwrap());
    let entries = document.items(outer).flat_map(|item| item[inner].as_array().unwrap());
    let fill = |query: &str| query.replace("$scheduler", "berth").replace("$__rate_interval", "1m");
    let queries: Vec<_> = entries.map(|entry| fill(entry["expr"].as_str().unwrap())).collect();
    assert!(!queries.is_empty());
    queries
}

/// Every selector names the job, so a metric's name is what comes before a brace.
fn metric_names(query: &str) -> impl Iterator<Item = &str> {
    let is_separator = |c: char| !c.is_ascii_alphanumeric() && c != '_';
    query.match_indices('{').filter_map(move |(at, _)| query[..at].rsplit(is_separator).next())
}
