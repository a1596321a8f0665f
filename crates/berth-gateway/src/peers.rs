//! What gateways tell each other. Each follower reports to the leader once a second, so that the leader scales on
//! the whole load, and takes no pod away that another gateway is using.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use serde::{Deserialize, Serialize};

use crate::{records::Records, scaler::Load};

/// A follower that has been silent for this long counts as gone, with its requests.
pub const PEER_TIMEOUT: Duration = Duration::from_secs(10);
/// A follower that has reported this lately can be expected to take the Lease.
const LIVELY: Duration = Duration::from_secs(3);
const MAX_PEERS: usize = 100;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Report {
    /// A random number that stands for the follower.
    pub id: u64,
    pub is_stopping: bool,
    /// By the UID of the Deployment. Requests that the follower passes on to the leader are left out.
    pub loads: BTreeMap<String, Load>,
    /// By the UID of the pod.
    pub in_flight: BTreeMap<String, usize>,
    /// The pods that the follower has stopped sending to.
    pub draining: BTreeSet<String>,
    /// The [`Records::digest`] of the follower's copy.
    pub records: u64,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Reply {
    /// The pods that are about to be scaled away, by UID.
    pub draining: BTreeSet<String>,
    /// Set if the follower's copy differs.
    pub records: Option<Records>,
}

/// The latest report of each follower.
#[derive(Default)]
pub struct Peers(BTreeMap<u64, Peer>);

struct Peer {
    report: Report,
    heard: Instant,
    /// Whether a decision has counted its loads.
    is_counted: bool,
}

impl Peers {
    pub fn hear(&mut self, mut report: Report, now: Instant) {
        // Two reports can come between two decisions, and a short request in the first must still count.
        if let Some(earlier) = self.0.remove(&report.id).filter(|peer| !peer.is_counted) {
            for (uid, load) in earlier.report.loads {
                report.loads.entry(uid).or_default().raise_to(load);
            }
        }
        if self.0.len() < MAX_PEERS {
            self.0.insert(report.id, Peer { report, heard: now, is_counted: false });
        }
    }

    /// Is called after each round of decisions.
    pub fn age(&mut self, now: Instant) {
        self.0.retain(|_, peer| now < peer.heard + PEER_TIMEOUT);
        self.0.values_mut().for_each(|peer| peer.is_counted = true);
    }

    /// The load of a Deployment at all gateways, given that at this one.
    pub fn total_load(&self, deployment: &str, own: Load) -> Load {
        self.reports().filter_map(|report| report.loads.get(deployment)).fold(own, |sum, load| Load {
            concurrency: sum.concurrency + load.concurrency,
            per_second: sum.per_second + load.per_second,
        })
    }

    pub fn in_flight(&self, pod: &str) -> usize {
        self.reports()
            .filter_map(|report| report.in_flight.get(pod))
            .fold(0, |sum, &it| sum.saturating_add(it))
    }

    /// Whether any follower could still send the pod a request.
    pub fn may_use(&self, pod: &str) -> bool {
        self.reports().any(|report| !report.draining.contains(pod))
    }

    pub fn has_successor(&self, now: Instant) -> bool {
        self.0.values().any(|peer| !peer.report.is_stopping && now < peer.heard + LIVELY)
    }

    fn reports(&self) -> impl Iterator<Item = &Report> {
        self.0.values().map(|peer| &peer.report)
    }
}
