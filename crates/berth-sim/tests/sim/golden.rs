//! The decisions of the seeded simulations, compared with the logs in `golden/`. They show whether a change
//! of structure has changed behaviour. `BERTH_UPDATE_GOLDEN=1` rewrites the logs.

use std::fs;

use berth_core::EngineEvent;
use berth_sim::cluster::{Cluster, Entry};

use crate::{build::at, caches, properties};

#[test]
fn small_clusters_with_churn() {
    compare("churn", 80, properties::churn);
}

#[test]
fn clusters_with_few_shapes() {
    compare("shapes", 10, |seed| caches::history(seed, true));
}

#[test]
fn full_clusters() {
    compare("preemptions", 10, |seed| caches::preemptions(seed, true));
}

#[test]
fn replicas_of_services() {
    compare("replicas", 5, |seed| caches::replicas(seed, true));
}

fn compare(name: &str, seeds: u64, simulate: fn(u64) -> Cluster) {
    let lines = |seed| std::iter::once(format!("# seed {seed}")).chain(decisions(&simulate(seed)));
    let actual: Vec<_> = (0..seeds).flat_map(lines).collect();
    let path = format!("{}/tests/sim/golden/{name}.log", env!("CARGO_MANIFEST_DIR"));
    if std::env::var_os("BERTH_UPDATE_GOLDEN").is_some() {
        fs::write(&path, actual.join("\n") + "\n").unwrap();
    }
    let recorded = fs::read_to_string(&path).unwrap();
    for (number, (actual, recorded)) in actual.iter().zip(recorded.lines()).enumerate() {
        assert_eq!(actual, recorded, "{path}:{}", number + 1);
    }
    assert_eq!(actual.len(), recorded.lines().count(), "{path}");
}

/// A line for each bind, nomination and eviction, with its time in seconds.
pub fn decisions(cluster: &Cluster) -> Vec<String> {
    let mut lines = Vec::new();
    for (time, entry) in &cluster.log {
        let mut add = |text| lines.push(format!("{} {text}", time.duration_since(at(0)).as_secs_f64()));
        match entry {
            Entry::Engine(EngineEvent::Bound { pod, node, .. }) => {
                add(format!("{} bound to {node}", pod.key))
            }
            Entry::Engine(EngineEvent::Preempting { nominees, .. }) => {
                nominees.iter().for_each(|(pod, node)| add(format!("{} nominated to {node}", pod.key)));
            }
            Entry::Engine(EngineEvent::Evicted(eviction)) => {
                add(format!("{} evicted for {}", eviction.victim.key, eviction.preemptor.key));
            }
            _ => {}
        }
    }
    lines
}
