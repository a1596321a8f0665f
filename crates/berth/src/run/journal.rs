//! The log line for each thing that the engine does.

use berth_core::Note;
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
        Note::Evicted { victim, preemptor, node, .. } => {
            info!(pod = %victim.key, preemptor = %preemptor.key, %node, "evicted");
        }
        Note::Failed { pod, write, error } => warn!(pod = %pod.key, write, error, "write failed"),
        Note::Queued { .. } | Note::Unschedulable { .. } => {}
    }
}
