//! Older volumes say where they are with zone and region labels, and not with node affinity.

use super::{Filter, Prepared, Refusal, Site, Verdict, Wake};
use crate::{
    model::{Name, Pod, ZONE},
    snapshot::Snapshot,
};

const ELSEWHERE: Refusal =
    Refusal::incurable("node(s) had no available volume zone", Wake::NODE.union(Wake::STORAGE));

const REGION: &str = "topology.kubernetes.io/region";
/// Each label of a volume, with the node label that stands in if the node lacks it.
const KEYS: [(&str, &str); 4] = [
    (ZONE, ZONE),
    (REGION, REGION),
    ("failure-domain.beta.kubernetes.io/zone", ZONE),
    ("failure-domain.beta.kubernetes.io/region", REGION),
];

/// Each with the volume's value, in which `__` separates several zones.
struct Zones<'a>(Vec<((&'static str, &'static str), &'a Name)>);

pub fn prepare<'a>(pod: &'a Pod, snapshot: &'a Snapshot) -> Prepared<'a> {
    let mut zones = Vec::new();
    for (key, _) in pod.claims().filter(|(_, ephemeral)| !ephemeral) {
        let Some(name) = snapshot.storage.claim(&key).and_then(|claim| claim.volume_name.as_ref()) else {
            continue;
        };
        let missing = || Refusal::because(format!("persistentvolume \"{name}\" not found"), Wake::STORAGE);
        let volume = snapshot.storage.volume(name).ok_or_else(missing)?;
        zones.extend(KEYS.into_iter().filter_map(|keys| Some((keys, volume.labels.get(keys.0)?))));
    }
    Ok((!zones.is_empty()).then(|| Box::new(Zones(zones)) as _))
}

impl Filter for Zones<'_> {
    fn check(&self, site: &Site) -> Verdict {
        let labels = &site.node().labels;
        let single_zone_cluster = KEYS.iter().all(|(key, _)| labels.get(key).is_none());
        let within = |((key, stand_in), values): &((&str, &str), &Name)| {
            labels
                .get(key)
                .or(labels.get(stand_in))
                .is_some_and(|own| values.split("__").any(|value| value == own))
        };
        ELSEWHERE.unless(single_zone_cluster || self.0.iter().all(within))
    }
}
