//! berth against the real kube-scheduler, on random clusters and pods. See `docs/reference/compatibility.md`.
//!
//! `BERTH_TEST_PROBES` sets how many pods are judged, and `BERTH_TEST_SEED` the first cluster.

mod devices;
mod dice;
mod nodes;
mod oracle;
mod pods;
mod scene;
mod storage;
mod subject;

use std::collections::{BTreeMap, BTreeSet};

use self::{
    oracle::{Oracle, reasons},
    scene::Scene,
    subject::Subject,
};
use crate::harness::*;

tests![
    berth_and_kube_scheduler_agree,
    they_agree_on_devices_with_the_alpha_gates_on,
    only_kube_scheduler_counts_a_lingering_attachment_twice,
    only_kube_scheduler_wants_two_volumes_for_a_claim_named_twice,
];

const PROBES_PER_CLUSTER: usize = 100;
const DEFAULT_PROBES: usize = 500;
const LONG_RUN: usize = 10_000;
const FITS: &str = "(fits)";

/// A part of every reason that the probes have to provoke.
const REASONS: &[&str] = &[
    FITS,
    "were unschedulable",
    "untolerated taint",
    "Pod's node affinity/selector",
    "free ports",
    "Too many pods",
    "Insufficient cpu",
    "Insufficient memory",
    "Insufficient ephemeral-storage",
    "Insufficient example.com/gpu",
    "Insufficient hugepages-2Mi",
    "no available disk",
    "ReadWriteOncePod",
    "max volume count",
    "not found",
    "is being deleted",
    "waiting for ephemeral volume controller",
    "pod is not owner",
    "unbound immediate",
    "PersistentVolume's node affinity",
    "available persistent volumes",
    "enough free storage",
    "no available volume zone",
    "topology spread constraints",
    "missing required label",
    "match pod affinity rules",
    "match pod anti-affinity rules",
    "existing pods anti-affinity rules",
];

#[derive(Debug)]
struct Judgement {
    fitting_nodes: BTreeSet<String>,
    /// Comparable only where no node fits.
    message: String,
}

fn berth_and_kube_scheduler_agree() {
    let probes = setting("BERTH_TEST_PROBES").unwrap_or(DEFAULT_PROBES);
    let first_seed = setting("BERTH_TEST_SEED").unwrap_or(0);
    let control_plane = ControlPlane::take();
    let (api, oracle) = (&control_plane.api, Oracle::new(&control_plane.admin));
    api.create(&namespace("shop"));

    // The wording changes between releases, and berth follows one.
    let pinned = format!("v{}", repo_file!("tests/kubernetes-version").trim());
    let is_pinned = api.get("/version")["gitVersion"] == pinned;
    let agree = |ours: &Judgement, theirs: &Judgement| {
        let has_reasons = is_pinned && theirs.fitting_nodes.is_empty();
        ours.fitting_nodes == theirs.fitting_nodes && (!has_reasons || ours.message == theirs.message)
    };

    let mut histogram = Histogram::default();
    let mut differences = 0;
    for seed in (first_seed..).take(probes.div_ceil(PROBES_PER_CLUSTER)) {
        let scene = Scene::create(api, seed as u64, PROBES_PER_CLUSTER, is_pinned);
        let berth = Subject::read(api);
        let mut suspects = Vec::new();
        for (probe, theirs) in scene.probes.iter().zip(oracle.judge(&scene.probes)) {
            histogram.add(&theirs);
            if !agree(&berth.judge(probe), &theirs) {
                suspects.push(probe.clone());
            }
        }
        // kube-scheduler can start before its own caches of volumes have filled.
        for (probe, theirs) in suspects.iter().zip(oracle.judge_again(&suspects)) {
            let ours = berth.judge(probe);
            if !agree(&ours, &theirs) {
                differences += 1;
                let (name, spec) = (probe.name(), &probe["spec"]);
                eprintln!("seed {seed}, {name}: {spec}\n  berth: {ours:?}\n  kube-scheduler: {theirs:?}");
            }
        }
        scene.remove();
    }

    eprintln!("{histogram}{differences} differences");
    assert_eq!(differences, 0, "see above; repeat one with BERTH_TEST_SEED and BERTH_TEST_PROBES=1");
    if is_pinned && probes >= DEFAULT_PROBES {
        let missing: Vec<_> = REASONS.iter().filter(|reason| !histogram.has(reason)).collect();
        // A few clusters are too few for the rarest reasons.
        let excused = if probes >= LONG_RUN { 0 } else { REASONS.len() / 5 };
        assert!(missing.len() <= excused, "no probe provoked {missing:?}");
    }
}

fn they_agree_on_devices_with_the_alpha_gates_on() {
    let cluster = Cluster::with_device_gates();
    let probes =
        devices::create(&cluster, setting("BERTH_TEST_SEED").unwrap_or(0) as u64, PROBES_PER_CLUSTER);
    let (berth, mut oracle) = (Subject::read(&cluster.api), Oracle::new(&cluster.admin));
    oracle.feature_gates = DEVICE_GATES;
    let mut outcomes = BTreeSet::new();
    for (probe, mut theirs) in probes.iter().zip(oracle.judge(&probes)) {
        let ours = berth.judge(probe).fitting_nodes;
        // kube-scheduler can start before its own cache of claims has filled.
        if ours != theirs.fitting_nodes {
            theirs = oracle.judge_again(std::slice::from_ref(probe)).remove(0);
        }
        assert_eq!(ours, theirs.fitting_nodes, "{}: {}", probe.name(), theirs.message);
        outcomes.insert(ours);
    }
    assert!(outcomes.len() > 5, "the probes are too much alike: {outcomes:?}");
}

fn only_kube_scheduler_counts_a_lingering_attachment_twice() {
    let one_slot = |name| {
        let drivers = json!([{"name": DRIVER, "nodeID": name, "allocatable": {"count": 1}}]);
        [node(name, 1), Object::new("storage.k8s.io/v1", "CSINode", name).spec("drivers", drivers)]
    };
    let cluster =
        Cluster::with([one_slot("attached"), one_slot("empty"), storage::bound_claim("data")].concat());
    cluster.create(storage::attachment("lingering", "of-data", "attached"));
    assert_fits(&cluster, pod("probe", 1).mounts("data"), &["attached", "empty"], &["empty"]);
}

fn only_kube_scheduler_wants_two_volumes_for_a_claim_named_twice() {
    let class = storage_class("local").with("provisioner", json!("kubernetes.io/no-provisioner"));
    let cluster = Cluster::with([node("one", 1), node("two", 1), class, claim("data", "local", 1)]);
    for (name, node) in [("x", "one"), ("y", "two"), ("z", "two")] {
        cluster.create(volume(name, "local", 1).local_to(node).with("status", json!({"phase": "Available"})));
    }
    let twice = ["a", "b"].map(|name| json!({"name": name, "persistentVolumeClaim": {"claimName": "data"}}));
    assert_fits(&cluster, pod("probe", 1).spec("volumes", json!(twice)), &["one", "two"], &["two"]);
}

#[track_caller]
fn assert_fits(cluster: &Cluster, probe: Object, for_berth: &[&str], for_kube_scheduler: &[&str]) {
    let probes = [cluster.create(probe)];
    assert_eq!(Vec::from_iter(Subject::read(&cluster.api).judge(&probes[0]).fitting_nodes), for_berth);
    let oracle = Oracle::new(&cluster.admin);
    eventually(&format!("kube-scheduler finds {for_kube_scheduler:?}"), || {
        Vec::from_iter(&oracle.judge_again(&probes)[0].fitting_nodes) == for_kube_scheduler
    });
}

/// How many probes fit, and how many of the others were refused for each reason.
#[derive(Default)]
struct Histogram(BTreeMap<String, usize>);

impl Histogram {
    fn add(&mut self, judgement: &Judgement) {
        if !judgement.fitting_nodes.is_empty() {
            return *self.0.entry(FITS.to_owned()).or_default() += 1;
        }
        for reason in reasons(&judgement.message) {
            let is_count_or_name =
                |word: &&str| word.parse::<u32>().is_ok() || word.contains('"') || word.contains("/probe-");
            let words: Vec<_> = reason.split(' ').filter(|word| !is_count_or_name(word)).collect();
            *self.0.entry(words.join(" ")).or_default() += 1;
        }
    }

    fn has(&self, part: &str) -> bool {
        self.0.keys().any(|reason| reason.contains(part))
    }
}

impl std::fmt::Display for Histogram {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.0.iter().try_for_each(|(reason, probes)| writeln!(f, "{probes:6} {reason}"))
    }
}
