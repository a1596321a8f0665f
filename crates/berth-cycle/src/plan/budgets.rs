//! Finds the evictions that a disruption budget would never allow.

use berth_core::model::Key;

use crate::{
    Forecast,
    forecast::Group,
    wave::{Obstacle, Reason},
};

/// A budget that allows one disruption lets its pods go one after another, as their replacements turn Ready.
/// A budget that allows none blocks the drain. So do two budgets on one pod, which the Eviction API refuses.
pub fn blockers(forecast: &Forecast, wave: &Group) -> Vec<Obstacle> {
    let snapshot = forecast.cluster.snapshot();
    let mut found = Vec::new();
    for (node, pod) in wave.iter().flat_map(|(node, pods)| pods.iter().map(move |pod| (node, &pod.id))) {
        let key = Key::new(pod.namespace.as_str(), pod.name.as_str());
        if forecast.cluster.refuses_eviction(&pod.to_string())
            && let Some(id) = snapshot.pod_id(&key)
        {
            let budgets =
                snapshot.budgets_of(&snapshot.pod(id).pod).map(|(key, _)| key.to_string()).collect();
            found.push(Obstacle {
                node: node.clone(),
                pod: pod.to_string(),
                reason: Reason::Budget { budgets },
            });
        }
    }
    found
}
