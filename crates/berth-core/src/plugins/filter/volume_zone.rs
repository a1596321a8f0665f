//! Older volumes say where they are with zone and region labels, and not with node affinity.
//! Ports `volumezone/volume_zone.go`.

use super::{ClusterEvent, Filter, FilterResult, NodeView, Prepared, Refusal};
use crate::{
    model::{Name, Pod, ZONE},
    snapshot::Snapshot,
};

const ELSEWHERE: Refusal = Refusal::unresolvable(
    "node(s) had no available volume zone",
    ClusterEvent::NODE.union(ClusterEvent::STORAGE),
);

const REGION: &str = "topology.kubernetes.io/region";
/// Each label of a volume, with the node label to use if the node lacks that one.
const KEYS: [(&str, &str); 4] = [
    (ZONE, ZONE),
    (REGION, REGION),
    ("failure-domain.beta.kubernetes.io/zone", ZONE),
    ("failure-domain.beta.kubernetes.io/region", REGION),
];

struct Zones<'a>(Vec<ZoneLabel<'a>>);

struct ZoneLabel<'a> {
    key: &'static str,
    fallback: &'static str,
    /// `__` separates several zones.
    values: &'a Name,
}

pub fn prepare<'a>(pod: &'a Pod, snapshot: &'a Snapshot) -> Prepared<'a> {
    let mut zones = Vec::new();
    for (key, _) in pod.claims().filter(|(_, ephemeral)| !ephemeral) {
        let Some(name) = snapshot.storage.claim(&key).and_then(|claim| claim.volume_name.as_ref()) else {
            continue;
        };
        let missing =
            || Refusal::because(format!("persistentvolume \"{name}\" not found"), ClusterEvent::STORAGE);
        let volume = snapshot.storage.volume(name).ok_or_else(missing)?;
        for (key, fallback) in KEYS {
            zones.extend(volume.labels.get(key).map(|values| ZoneLabel { key, fallback, values }));
        }
    }
    Ok((!zones.is_empty()).then(|| Box::new(Zones(zones)) as _))
}

impl Filter for Zones<'_> {
    fn check(&self, view: &NodeView) -> FilterResult {
        let labels = &view.node().labels;
        let single_zone_cluster = KEYS.iter().all(|(key, _)| labels.get(key).is_none());
        let within = |zone: &ZoneLabel| {
            let own = labels.get(zone.key).or(labels.get(zone.fallback));
            own.is_some_and(|own| zone.values.split("__").any(|value| value == own))
        };
        ELSEWHERE.unless(single_zone_cluster || self.0.iter().all(within))
    }
}
