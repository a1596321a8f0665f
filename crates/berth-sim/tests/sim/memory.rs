//! The engine keeps nothing of objects that have gone, beyond its bounded caches. Bytes are counted
//! exactly, so a leak shows long before it would in a process's size.

use berth_core::Config;
use berth_objects::raw;
use berth_sim::cluster::Cluster;
use jiff::SignedDuration;
use serde_json::{Value, json};

use crate::{build::*, devices, storage};

/// What exists at first, and the pods that then arrive. No name, label or shape recurs in another round.
fn cast(round: usize) -> (Vec<Value>, Vec<Value>) {
    let name = |what: &str| format!("{what}-{round:030}");
    let (zone, app, host) = (format!("{}=x", name("zone")), format!("{}=x", name("app")), name("node"));
    let widget = name("example.com/widget");
    let fresh = |what: &str, requests: &str| {
        pod(&name(what), &format!("{requests} {widget}=1"))
            .selects(&zone)
            .tolerates(what)
            .labels(&app)
            .priority(9)
    };
    let term = json!({"labelSelector": {"matchLabels": pairs(&app)}, "topologyKey": name("zone")});
    let spread = term.clone().with("maxSkew", 1).with("whenUnsatisfiable", "DoNotSchedule");
    let mount = json!([{"name": "data", "persistentVolumeClaim": {"claimName": name("data")}}]);
    let images = json!([{"names": [name("image")], "sizeBytes": 1 << 30}]);

    let scenery = vec![
        object("Namespace", &name("team"), json!({})).labels(&app),
        node(&host, &format!("cpu=4 gpu=2 {widget}=20")).labels(&zone).with("status.images", images),
        object("Service", &name("owner"), json!({"spec": {"selector": pairs(&app)}})),
        budget(&name("budget"), &app).with("spec.minAvailable", 0),
        storage::claim(&name("data"), "local", "1Gi"),
        storage::volume(&name("data"), "local", "1Gi"),
        storage::attachment(&name("data"), &host),
        storage::attach_limit(&host, 4),
        devices::slice(&host, &name("model")),
        devices::claim(&name("card"), [devices::gpus(1)]),
        fresh("victim", "cpu=4").priority(0).foreign().grace(1).on(&host),
        fresh("orphan", "").on(&name("no-such-node")),
        fresh("done", "").of_job(&name("job")).member(&name("gang"), 3).with("status.phase", "Succeeded"),
    ];
    let arrivals = vec![
        fresh("leader", "cpu=1 gpu=1").of_job(&name("job")).member(&name("gang"), 3),
        fresh("worker", "cpu=1").of_job(&name("job")).member(&name("gang"), 3),
        fresh("friend", "")
            .with("spec.affinity.podAffinity.requiredDuringSchedulingIgnoredDuringExecution", json!([term])),
        fresh("spread", "").with("spec.topologySpreadConstraints", json!([spread])),
        fresh("db", "").with("spec.volumes", mount),
        devices::user(&name("user"), &name("card")),
        fresh("hopeless", "cpu=64"),
        fresh("lonely", "").member(&name("half"), 2),
    ];
    (scenery, arrivals)
}

fn play(cluster: &mut Cluster, round: usize) {
    let (scenery, arrivals) = cast(round);
    scenery.iter().chain(&arrivals).for_each(|object| cluster.store.apply(object.clone()));
    cluster.run_for(SignedDuration::from_secs(5));
    let is_bound = |pod: &&Value| cluster.store.get("Pod", &raw::key(pod)).and_then(raw::node_name).is_some();
    assert_eq!(arrivals.iter().filter(is_bound).count(), 6);

    for object in scenery.iter().chain(&arrivals) {
        cluster.store.remove(raw::kind(object), &raw::key(object));
    }
    cluster.run_for(SignedDuration::from_secs(5));
    cluster.log.clear();
}

#[test]
fn churn_leaves_nothing_behind() {
    /// Enough for the cache of shapes to fill.
    const WARM_UP: usize = 170;
    /// Enough for the shapes that are no longer in use to be swept once.
    const ROUNDS: usize = 135;
    let mut cluster = Cluster::new(Config::default(), at(0));
    storage::classes().into_iter().chain([devices::class()]).for_each(|object| cluster.store.apply(object));

    // Some caches are emptied when they are full, so it is the low points that are compared.
    let mut held = 0;
    let mut least_held = |rounds: std::ops::Range<usize>| {
        let after_each = rounds.map(|round| {
            held += allocation_counter::measure(|| play(&mut cluster, round)).bytes_current;
            held
        });
        after_each.min().unwrap()
    };
    least_held(0..WARM_UP);
    let [early, _, _, late] =
        [0, 1, 2, 3].map(|span| least_held(WARM_UP + span * ROUNDS..WARM_UP + (span + 1) * ROUNDS));
    eprintln!("{early} bytes held, and {late} after {} more rounds", 3 * ROUNDS);
    // The caches' sweeps drift against each other by up to three rounds, whose shapes take about 12 KiB each.
    assert!(late - early < 48 << 10);
}
