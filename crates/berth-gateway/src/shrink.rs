//! Takes replicas away without dropping a request.
//!
//! A ReplicaSet chooses which pods to delete, and knows nothing of requests. So the least busy pods are given
//! no more, each gets the lowest deletion cost once it is idle, and only then is the Deployment scaled.

#[derive(Clone, Debug, Default)]
pub struct Pod {
    pub name: String,
    pub replica_set: String,
    pub is_ready: bool,
    pub in_flight: usize,
    pub is_withheld: bool,
    /// The watch shows our deletion cost on it.
    pub is_marked: bool,
}

#[derive(Debug, Default, PartialEq)]
pub struct Step {
    /// The pods that get no new request. The others do.
    pub withheld: Vec<String>,
    /// Each pod with whether it is to have the mark.
    pub marks: Vec<(String, bool)>,
    pub scale_to: Option<u32>,
}

/// One step from `wanted` replicas towards `desired`, which is no more. `pods` are those that are not
/// terminating. The step's pods must be withheld before any of them gets another request.
pub fn step(mut pods: Vec<Pod>, wanted: u32, desired: u32) -> Step {
    // A rollout shares a scale-down out among its ReplicaSets, whatever the marks say.
    let is_rolling = pods.iter().any(|pod| pod.replica_set != pods[0].replica_set);
    let is_shrinking = desired < wanted && (desired == 0 || !is_rolling);
    let excess = if is_shrinking { pods.len().saturating_sub(desired as usize) } else { 0 };
    // A ReplicaSet takes the pods that are not Ready first, and reads the cost only among equals.
    pods.sort_by_key(|pod| (pod.is_ready, pod.in_flight, !pod.is_marked, !pod.is_withheld));
    let victims = &pods[..excess];
    let withheld = victims.iter().map(|pod| pod.name.clone()).collect();
    let idle = victims.iter().take_while(|pod| pod.in_flight == 0).count();
    if is_shrinking && desired == 0 && (idle == excess || is_rolling) {
        return Step { withheld, marks: Vec::new(), scale_to: (idle == excess).then_some(0) };
    }

    let wrong = pods.iter().enumerate().filter(|&(index, pod)| pod.is_marked != (index < idle));
    let marks: Vec<_> = wrong.map(|(_, pod)| (pod.name.clone(), !pod.is_marked)).collect();
    let left = ((pods.len() - idle) as u32).max(desired);
    let is_safe = is_shrinking && marks.is_empty() && left < wanted;
    Step { withheld, marks, scale_to: is_safe.then_some(left) }
}
