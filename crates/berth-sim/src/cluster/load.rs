//! From manifests to a cluster that holds them.

use berth_core::Config;
use jiff::{SignedDuration, Timestamp};

use super::{Cluster, validate};
use crate::manifest::schema::snapshot;
use crate::manifest::{Input, Manifest, Problem};
use crate::{admit, raw};

impl Cluster {
    /// Stores all that admission accepts. The engine sees it once the events are delivered.
    pub fn load(config: Config, input: Input) -> (Self, Vec<Problem>) {
        let taken_at = input.manifests.iter().filter_map(|it| snapshot::taken_at(&it.object)).max();
        let Input { manifests, problems } = admit::admit(input, validate);
        let mut cluster = Self::new(config, start_time(&manifests).max(taken_at.unwrap_or_default()));
        manifests.into_iter().for_each(|manifest| cluster.store.apply(manifest.object));
        (cluster, problems)
    }
}

/// The last moment that the input shows, so that the pods of a dump keep their ages.
fn start_time(manifests: &[Manifest]) -> Timestamp {
    let moments = manifests.iter().flat_map(|Manifest { object, .. }| {
        let grace = object["metadata"]["deletionGracePeriodSeconds"].as_i64();
        let grace = SignedDuration::from_secs(grace.unwrap_or_else(|| raw::grace_seconds(object)).max(0));
        let deleted = raw::deletion_time(object).and_then(|due| due.checked_sub(grace).ok());
        [
            raw::time(&object["metadata"]["creationTimestamp"]),
            raw::time(&object["status"]["startTime"]),
            deleted,
        ]
    });
    moments.flatten().max().unwrap_or(Timestamp::UNIX_EPOCH)
}
