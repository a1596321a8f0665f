//! What an operator sees of a running berth.

use std::{
    io::{Read, Write},
    net::TcpStream,
    time::Duration,
};

use crate::harness::*;

tests![
    metrics_use_kube_schedulers_names,
    metrics_account_for_a_preemption,
    gpu_metrics_follow_the_cluster,
    no_series_is_added_for_a_pod,
    a_silent_or_oversized_request_is_dropped,
    it_is_live_but_not_ready_until_its_watches_have_synced,
    json_logs_are_one_object_a_line,
    sigterm_is_a_clean_stop,
];

fn metrics_use_kube_schedulers_names() {
    let cluster = Cluster::with([node("a", 2), pod("batch", 2).on("a"), pod("huge", 64)]);
    let berth = cluster.berth(&[]);
    cluster.create(pod("urgent", 2).priority(1000));
    cluster.bound("urgent");

    let expected: [(&str, &[&str]); 4] = [
        ("scheduler_schedule_attempts_total", &[r#"result="scheduled""#, r#"profile="berth""#]),
        ("scheduler_scheduling_attempt_duration_seconds_count", &[r#"result="scheduled""#]),
        ("scheduler_pending_pods", &[r#"queue="unschedulable""#]),
        ("scheduler_preemption_victims_sum", &[]),
    ];
    for (name, labels) in expected {
        berth.reports(name, labels, 1.0);
    }
    assert!(berth.metric("scheduler_preemption_attempts_total", &[]) >= Some(1.0));
    if cfg!(target_os = "linux") {
        assert!(berth.metric("process_resident_memory_bytes", &[]) > Some(0.0));
        assert!(berth.metric("process_cpu_seconds_total", &[]).is_some());
    }
}

fn metrics_account_for_a_preemption() {
    let an_hour_ago = jiff::Timestamp::now() - jiff::SignedDuration::from_hours(1);
    let started = json!({"startTime": format!("{an_hour_ago:.0}")});
    let batch = pod("batch", 2).requests("nvidia.com/gpu", "4").on("a").grace(2).with("status", started);
    let cluster = Cluster::with([node("a", 2).offers("nvidia.com/gpu", "4"), batch, urgent(2)]);
    let berth = cluster.berth(&[]);

    berth.reports("berth_nomination_to_bind_seconds_count", &[], 1.0);
    assert!(berth.metric("berth_nomination_to_bind_seconds_sum", &[]) >= Some(2.0));
    berth.reports("berth_victims_total", &[r#"profile="berth""#], 1.0);
    for (resource, amount) in [(r#"resource="cpu""#, 2.0), (r#"resource="gpu""#, 4.0)] {
        let hours = berth.metric("berth_work_lost_seconds_total", &[resource]).unwrap() / 3600.0;
        assert_eq!(hours.round(), amount);
    }
    berth.reports("berth_budget_violations_total", &[], 0.0);
    berth.reports("berth_nominations_lost_total", &[], 0.0);
}

fn gpu_metrics_follow_the_cluster() {
    let cluster =
        Cluster::with([node("a", 4).offers("nvidia.com/gpu", "4").label("nvidia.com/gpu.product", "T4")]);
    let (berth, model) = (cluster.berth(&[]), [r#"model="T4""#]);
    berth.reports("berth_gpus_free", &model, 4.0);

    cluster.create(pod("train", 2).requests("nvidia.com/gpu", "1"));
    for (name, gpus) in
        [("berth_gpus_allocated", 1.0), ("berth_gpus_free", 3.0), ("berth_gpus_stranded", 2.0)]
    {
        berth.reports(name, &model, gpus);
    }
}

fn no_series_is_added_for_a_pod() {
    let cluster = Cluster::with([]);
    let berth = cluster.berth(&[]);
    let series_after = |rounds: std::ops::Range<u32>| {
        for round in rounds.clone().map(|round| round.to_string()) {
            let own = |name: &str, cpus| {
                pod(&format!("{name}-{round}"), cpus).selects("round", &round).label("round", &round)
            };
            cluster.create(node(&round, 1).label("round", &round));
            cluster.create(own("batch", 1).on(&round));
            cluster.create(own("huge", 64));
            cluster.create(own("urgent", 1).priority(10));
        }
        berth.reports("scheduler_schedule_attempts_total", &[r#"result="scheduled""#], rounds.end.into());
        // These come with luck and not with pods, and their labels have 15 values or fewer.
        let is_incidental = |line: &str| line.contains("attempts=") || line.contains("write=");
        berth.get("/metrics").1.lines().filter(|line| !line.starts_with('#') && !is_incidental(line)).count()
    };
    assert_eq!(series_after(0..2), series_after(2..20));
}

fn a_silent_or_oversized_request_is_dropped() {
    let cluster = Cluster::with([]);
    let berth = cluster.berth(&[]);
    let send = |text: &str| {
        let mut stream = TcpStream::connect(address(&berth)).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        stream.write_all(text.as_bytes()).unwrap();
        stream
    };
    let mut unfinished = send("GET /metrics HTTP/1.1\r\n");
    let mut status = [0; 12];
    send(&format!("GET /metrics HTTP/1.1\r\nPadding: {}", "x".repeat(40_000)))
        .read_exact(&mut status)
        .unwrap();
    assert_eq!(&status, b"HTTP/1.1 431");
    assert_eq!([berth.get("/livez").0, berth.get("/other").0], [200, 404]);
    unfinished.read_to_end(&mut Vec::new()).unwrap();
}

/// Where berth says that it listens.
pub fn address(berth: &Berth) -> String {
    berth.process.log().split("listen=").nth(1).unwrap().split_whitespace().next().unwrap().to_owned()
}

fn it_is_live_but_not_ready_until_its_watches_have_synced() {
    let cluster = Cluster::with([]);
    let proxy = Proxy::to(&cluster.scheduler);
    proxy.hold_lists("nodes");
    let berth = Berth::spawn(&proxy.kubeconfig, &[]);

    eventually("berth is live", || berth.get("/livez").0 == 200);
    consistently("berth is not ready", || berth.get("/readyz").0 >= 500);

    proxy.release_lists();
    assert_eq!(berth.ready().get("/livez").0, 200);
}

fn json_logs_are_one_object_a_line() {
    let cluster = Cluster::with([node("a", 1), pod("web", 1)]);
    let mut berth = cluster.berth(&["--log-format", "json"]);
    cluster.bound("web");
    berth.process.signal("TERM");
    berth.process.wait();

    let log = berth.process.log();
    assert!(!log.is_empty());
    for line in log.lines() {
        let entry = Object(serde_json::from_str(line).expect(line));
        assert!(entry.text("/level").is_some() && entry.text("/timestamp").is_some(), "{line}");
    }
}

fn sigterm_is_a_clean_stop() {
    let cluster = Cluster::with([node("a", 1), pod("huge", 64)]);
    let mut berth = cluster.berth(&[]);
    cluster.unschedulable("huge");

    berth.process.signal("TERM");
    assert_eq!(berth.process.wait().code(), Some(0));
}
