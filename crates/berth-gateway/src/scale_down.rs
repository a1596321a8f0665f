//! Takes replicas away without dropping a request.
//!
//! A ReplicaSet chooses which pods to delete, and knows nothing of requests. So the least busy pods are drained,
//! each gets a low deletion cost (KEP-2255) once it is idle, and only then is the Deployment scaled.

#[derive(Clone, Debug, Default)]
pub struct Pod {
    pub name: String,
    pub replica_set: String,
    pub is_ready: bool,
    pub in_flight: usize,
    pub is_draining: bool,
    /// The watch shows the gateway's deletion cost on the pod.
    pub has_low_cost: bool,
}

#[derive(Debug, Default, PartialEq)]
pub struct Step {
    /// The pods that get no new request. The others do.
    pub draining: Vec<String>,
    /// Pods by name, each with whether the low deletion cost is to be set or removed.
    pub low_costs: Vec<(String, bool)>,
    pub scale_to: Option<u32>,
}

/// Takes one step from `wanted` replicas down towards `desired`. `pods` are the pods that are not terminating.
/// The caller must start draining the step's pods before any of them gets another request.
pub fn step(mut pods: Vec<Pod>, wanted: u32, desired: u32) -> Step {
    // A rollout shares a scale-down out among its ReplicaSets, whatever the deletion costs are.
    let is_rolling = pods.iter().any(|pod| pod.replica_set != pods[0].replica_set);
    let is_shrinking = desired < wanted && (desired == 0 || !is_rolling);
    let excess = if is_shrinking { pods.len().saturating_sub(desired as usize) } else { 0 };
    // A ReplicaSet takes the pods that are not Ready first, and reads the cost only among equals
    // (`ActivePodsWithRanks` in `pkg/controller/controller_utils.go`).
    pods.sort_by_key(|pod| (pod.is_ready, pod.in_flight, !pod.has_low_cost, !pod.is_draining));
    let victims = &pods[..excess];
    let draining = victims.iter().map(|pod| pod.name.clone()).collect();
    let idle = victims.iter().take_while(|pod| pod.in_flight == 0).count();
    if is_shrinking && desired == 0 && (idle == excess || is_rolling) {
        return Step { draining, low_costs: Vec::new(), scale_to: (idle == excess).then_some(0) };
    }

    let wrong = pods.iter().enumerate().filter(|&(index, pod)| pod.has_low_cost != (index < idle));
    let low_costs: Vec<_> = wrong.map(|(_, pod)| (pod.name.clone(), !pod.has_low_cost)).collect();
    let left = ((pods.len() - idle) as u32).max(desired);
    let is_safe = is_shrinking && low_costs.is_empty() && left < wanted;
    Step { draining, low_costs, scale_to: is_safe.then_some(left) }
}
