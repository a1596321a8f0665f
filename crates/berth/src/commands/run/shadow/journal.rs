//! The log line for each finding.

use berth_core::shadow::{Finding, Loss};
use tracing::info;

/// How many victims one log line names.
const MAX_NAMES: usize = 20;

pub fn log(finding: &Finding) {
    match finding {
        Finding::WouldBind { pod, node } => info!(pod = %pod.key, %node, "would bind"),
        Finding::WouldWait { pod, why } => info!(pod = %pod.key, why = why.as_str(), "would wait"),
        Finding::WouldPreempt { pod, node, victims } => {
            info!(pod = %pod.key, %node, victims = names(victims), "would preempt")
        }
        Finding::Preempted { victim, agreed } => {
            info!(pod = %victim.pod.key, node = %victim.node, berth_chose_it = agreed, "really preempted")
        }
        Finding::Bound { pod, node, berth_node, berth_victims, real_victims } => {
            let preempted = !berth_victims.is_empty() || !real_victims.is_empty();
            info!(
                pod = %pod.key,
                scheduler = pod.scheduler_name.as_str(),
                %node,
                berth_node = berth_node.as_deref(),
                real_victims = preempted.then(|| names(real_victims)),
                berth_victims = preempted.then(|| names(berth_victims)),
                "really bound"
            )
        }
    }
}

fn names(victims: &[Loss]) -> String {
    let names = victims.iter().take(MAX_NAMES).map(|victim| victim.pod.key.to_string());
    let rest = (victims.len() > MAX_NAMES).then(|| format!("and {} more", victims.len() - MAX_NAMES));
    names.chain(rest).collect::<Vec<_>>().join(", ")
}
