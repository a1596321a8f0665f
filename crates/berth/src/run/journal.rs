//! The log line for each thing that the engine does.

use berth_core::{Note, engine::Eviction, snapshot::Snapshot};
use tracing::{debug, info, warn};

use super::clearance::Verdict;

pub fn log_verdict(verdict: Verdict, snapshot: &Snapshot) {
    let (nodes, pods) = (snapshot.node_ids().len(), snapshot.pods().len());
    match verdict {
        Verdict::Stale => info!("listing"),
        Verdict::Standby => info!(nodes, pods, "in sync, and standing by"),
        Verdict::Holding { .. } => info!("waiting for a predecessor's last binds"),
        Verdict::Lagging { .. } => warn!("the watch of pods lags; scheduling pauses until it has caught up"),
        Verdict::Clear => info!(nodes, pods, "in sync"),
    }
}

pub fn log(note: &Note) {
    match note {
        Note::Bound { pod, node, .. } => debug!(pod = %pod.key, %node, "bound"),
        Note::Reported { pod, condition } => {
            info!(pod = %pod.key, why = condition.message.as_str(), "waiting")
        }
        Note::Preempting { nominees, victims, .. } => {
            for (pod, node) in nominees {
                info!(pod = %pod.key, %node, victims = victims.len(), "nominated");
            }
        }
        Note::Evicted(eviction) => {
            let Eviction { victim, preemptor, node, why, .. } = &**eviction;
            info!(pod = %victim.key, preemptor = %preemptor.key, %node, why = why.as_str(), "evicted");
        }
        Note::RoomLost { pod, times } => warn!(pod = %pod.key, times, "lost the room that was freed for it"),
        Note::Fenced { node, up, error: None } => info!(%node, up, "fence"),
        Note::Fenced { node, up, error: Some(error) } => warn!(%node, up, error, "cannot write the fence"),
        Note::Rejected { pod, node, why, ours } => {
            warn!(pod = %pod.key, %node, why = why.as_str(), ours, "rejected by the kubelet")
        }
        Note::Failed { pod, write, error } => warn!(pod = %pod.key, write, error, "write failed"),
        Note::Queued { .. } | Note::Unschedulable { .. } => {}
    }
}
