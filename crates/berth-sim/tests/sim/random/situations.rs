//! What a random run has reached. A test that never gets to the situation that it is for checks nothing.

use std::collections::{BTreeSet, HashMap};

use berth_core::{
    EngineEvent,
    protocol::{EvictionReason, PodRef},
};
use berth_sim::cluster::{Cluster, Entry};
use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Situation {
    Eviction,
    Reclaim,
    /// A victim on another node makes room within a limit.
    EvictionForLimit,
    ShortGangGivenUp,
    BindWithDevices,
    /// Both the preemptor and a victim have ResourceClaims.
    PreemptionForDevices,
    GangBoundInRack,
    GangPreemptsInRack,
    SecondProfilePreempts,
    /// A pod waits, though a node outside the pool is empty.
    WaitBesideEmptyNode,
    /// A bind or an eviction lands during the start-up hold of the next leader.
    WriteAfterHandover,
    StopWithWritesInFlight,
    FenceLiftedAtStop,
    BindAfterHold,
}

/// The situations that the log shows. `pods` has every pod of the run, by UID.
pub fn in_log(cluster: &Cluster, pods: &HashMap<String, Value>) -> BTreeSet<Situation> {
    let spec = |pod: &PodRef| &pods[pod.uid.as_str()]["spec"];
    let has_claims = |pod: &PodRef| !spec(pod)["resourceClaims"].is_null();
    let needs_rack = |pod: &PodRef| {
        let terms = &spec(pod)["affinity"]["podAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
        terms[0]["topologyKey"] == "rack"
    };
    let mut reached = BTreeSet::new();
    for (_, entry) in &cluster.log {
        let Entry::Engine(event) = entry else { continue };
        reached.insert(match event {
            EngineEvent::Evicted(it) if it.reason == EvictionReason::PartialGang => {
                Situation::ShortGangGivenUp
            }
            EngineEvent::Evicted(it) if it.why.contains("limit that had too little") => {
                Situation::EvictionForLimit
            }
            EngineEvent::Evicted(it) if it.reason == EvictionReason::Reclaim => Situation::Reclaim,
            EngineEvent::Evicted(_) => Situation::Eviction,
            EngineEvent::Bound { pod, .. } if has_claims(pod) => Situation::BindWithDevices,
            EngineEvent::Bound { pod, .. } if needs_rack(pod) => Situation::GangBoundInRack,
            EngineEvent::Preempting { nominees, victims } if !victims.is_empty() => match &nominees[..] {
                [(pod, _), ..] if has_claims(pod) && victims.iter().any(has_claims) => {
                    Situation::PreemptionForDevices
                }
                [(pod, _), _, ..] if needs_rack(pod) => Situation::GangPreemptsInRack,
                [(pod, _), ..] if pod.scheduler_name == "second" => Situation::SecondProfilePreempts,
                _ => continue,
            },
            _ => continue,
        });
    }
    reached
}
