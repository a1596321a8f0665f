//! Constant churn, in which no name, label or shape ever comes back. `BERTH_TEST_SOAK_ROUNDS` sets how long.

use crate::harness::*;

tests![memory_stays_flat_under_churn];

const DEFAULT_ROUNDS: usize = 60;
const SAMPLES: usize = 10;
/// Labels on each pod, so that holding on to pods would soon show.
const BALLAST: usize = 100;

/// A node, an owner, a budget and seven pods come and go. A gang starts, and one pod is preempted.
fn round(cluster: &Cluster, index: usize) {
    let name = |what: &str| format!("{what}-{index}");
    let (zone, widget, app) = (name("example.com/zone"), name("example.com/widget"), name("app"));
    let selector = json!({"matchLabels": {&app: "yes"}});
    let fresh = |what: &str, cpus| {
        let ballast =
            (0..BALLAST).map(|label| (name(&format!("{what}-{label}")), json!(format!("{index:063}"))));
        pod(&name(what), cpus)
            .meta("labels", ballast.collect())
            .grace(0)
            .requests("memory", &format!("{}Ki", index + 1))
            .requests(&widget, "1")
            .selects(&zone, &name("zone"))
    };
    let apart = json!([{"labelSelector": selector, "topologyKey": zone}]);
    let spread = json!([{"maxSkew": 1, "topologyKey": zone, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": selector}]);
    let host =
        node(&name("node"), 4).label(&zone, &name("zone")).offers(&widget, "8").offers("nvidia.com/gpu", "2");
    let owner = Object::new("v1", "Service", &name("owner"))
        .within("default")
        .with("spec", json!({"clusterIP": "None", "selector": selector["matchLabels"]}));
    let others = [host, owner, budget(&name("budget"), 1)].map(|object| cluster.api.create(&object));
    cluster.patch("/api/v1/namespaces/default", json!({"metadata": {"labels": {"round": name("round")}}}));

    let running = [
        fresh("leader", 1).priority(10).gang(&name("gang"), 2),
        fresh("worker", 1).priority(10).gang(&name("gang"), 2).requests("nvidia.com/gpu", "1"),
        fresh("loner", 1).priority(10).label(&app, "yes").spec(
            "affinity",
            json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": apart}}),
        ),
        fresh("victim", 1).spec("topologySpreadConstraints", spread),
    ];
    let waiting = [fresh("hopeless", 64), fresh("lonely", 0).gang(&name("half"), 2)];
    running.iter().chain(&waiting).for_each(|pod| _ = cluster.api.create(pod));
    running.iter().for_each(|pod| _ = cluster.bound(pod.name()));
    cluster.api.create(&fresh("urgent", 1).priority(5));
    cluster.bound(&name("urgent"));

    cluster.pods().iter().for_each(|pod| cluster.remove_pod(pod.name()));
    others.iter().for_each(|object| cluster.api.remove(&object.path()));
}

fn memory_stays_flat_under_churn() {
    let rounds_per_sample = setting("BERTH_TEST_SOAK_ROUNDS").unwrap_or(DEFAULT_ROUNDS).div_ceil(SAMPLES);
    let cluster = Cluster::with([]);
    let berth = cluster.berth(&[]);
    let mut mebibytes = Vec::new();
    for sample in 0..SAMPLES {
        (sample * rounds_per_sample..).take(rounds_per_sample).for_each(|index| round(&cluster, index));
        assert_eq!(cluster.victims().len(), (sample + 1) * rounds_per_sample);
        mebibytes.push(berth.metric("process_resident_memory_bytes", &[]).unwrap() / f64::from(1 << 20));
    }
    eprintln!("MiB resident after every {rounds_per_sample} rounds: {mebibytes:.1?}");

    // In the first half, caches fill and the program is paged in.
    let (halfway, end) = (mebibytes[SAMPLES / 2 - 1], mebibytes[SAMPLES - 1]);
    assert!(end - halfway < 2.0, "memory grew from {halfway:.1} MiB to {end:.1} MiB");
}
