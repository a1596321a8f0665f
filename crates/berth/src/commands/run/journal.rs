//! The log line for each thing that the engine does.

use berth_core::{EngineEvent, protocol::Eviction, snapshot::Snapshot};
use tracing::{debug, info, warn};

use super::scheduling_gate::GateState;

pub fn log_gate_state(gate_state: GateState, snapshot: &Snapshot) {
    let (nodes, pods) = (snapshot.node_ids().len(), snapshot.pods().len());
    match gate_state {
        GateState::Stale => info!("listing"),
        GateState::Standby => info!(nodes, pods, "in sync, and standing by"),
        GateState::Holding(_) => info!("waiting for a predecessor's last binds"),
        GateState::Lagging(_) => {
            warn!("the watch of pods lags; scheduling pauses until it has caught up")
        }
        GateState::Clear => info!(nodes, pods, "in sync"),
    }
}

pub fn log(event: &EngineEvent) {
    match event {
        EngineEvent::Bound { pod, node, .. } => debug!(pod = %pod.key, %node, "bound"),
        EngineEvent::Reported { pod, condition } => {
            info!(pod = %pod.key, why = condition.message.as_str(), "waiting")
        }
        EngineEvent::Preempting { nominees, victims, .. } => {
            for (pod, node) in nominees {
                info!(pod = %pod.key, %node, victims = victims.len(), "nominated");
            }
        }
        EngineEvent::Evicted(eviction) => {
            let Eviction { victim, preemptor, node, why, .. } = &**eviction;
            info!(pod = %victim.key, preemptor = %preemptor.key, %node, why = why.as_str(), "evicted");
        }
        EngineEvent::OverBudget { pod } => warn!(pod = %pod.key, "the decision used up its budget of work"),
        EngineEvent::StatusFailed { kind, key, error } => warn!(kind, %key, error, "cannot write the status"),
        EngineEvent::QueueNotFound { pod, named, .. } => {
            warn!(pod = %pod.key, queue = %named, "no such Queue")
        }
        EngineEvent::RoomLost { pod, times } => {
            warn!(pod = %pod.key, times, "lost the room that was freed for it")
        }
        EngineEvent::Fenced { node, up, error: None } => info!(%node, up, "fence"),
        EngineEvent::Fenced { node, up, error: Some(error) } => {
            warn!(%node, up, error, "cannot write the fence")
        }
        EngineEvent::Rejected { pod, node, why, ours } => {
            warn!(pod = %pod.key, %node, why = why.as_str(), ours, "rejected by the kubelet")
        }
        EngineEvent::Failed { pod, write, error } => warn!(pod = %pod.key, write, error, "write failed"),
        EngineEvent::Queued { .. } | EngineEvent::Unschedulable { .. } => {}
    }
}
