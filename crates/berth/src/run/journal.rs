//! The log line for each thing that the engine does.

use berth_core::{Note, engine::Eviction};
use tracing::{debug, info, warn};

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
        Note::Failed { pod, write, error } => warn!(pod = %pod.key, write, error, "write failed"),
        Note::Queued { .. } | Note::Unschedulable { .. } => {}
    }
}
