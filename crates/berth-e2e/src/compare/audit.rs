//! Checks the final placement by plain counting, so that a fast but wrong run is not reported as a result.

use std::collections::{BTreeMap, HashSet};

use super::workload::{Amounts, Pod, Workload, ZONES};

/// The node of each pod. A pod that is pending or deleted has none.
pub type Placement = [Option<usize>];

pub fn victims<'a>(workload: &'a Workload, placement: &Placement) -> Vec<&'a Pod> {
    let pods = workload.pods.iter().zip(placement);
    pods.filter(|(pod, node)| pod.node.is_some() && node.is_none()).map(|(pod, _)| pod).collect()
}

pub fn faults(workload: &Workload, placement: &Placement) -> Vec<String> {
    let mut used = vec![Amounts::default(); workload.nodes];
    let (mut hosts, mut doubled) = (HashSet::new(), 0);
    let mut zones = BTreeMap::<usize, [usize; ZONES]>::new();
    for (pod, &node) in workload.pods.iter().zip(placement) {
        let Some(node) = node else { continue };
        used[node].iter_mut().zip(pod.requests).for_each(|(used, request)| *used += request);
        if let Some(service) = pod.service {
            doubled += usize::from(!hosts.insert((service, node)));
            zones.entry(service).or_default()[node % ZONES] += 1;
        }
    }
    let overcommitted =
        |used: &&Amounts| used.iter().zip(&workload.allocatable).any(|(used, has)| used > has);
    let skewed = |counts: &&[usize; ZONES]| counts.iter().max().unwrap() - counts.iter().min().unwrap() > 1;
    let highest_waiting = workload.waiting().map(|index| workload.pods[index].priority).max();
    let protected = |victim: &&Pod| Some(victim.priority) >= highest_waiting;

    let counts = [
        ("pods not bound", workload.waiting().filter(|&index| placement[index].is_none()).count()),
        ("nodes overcommitted", used.iter().filter(overcommitted).count()),
        ("replicas that share a host", doubled),
        ("services uneven over the zones", zones.values().filter(skewed).count()),
        (
            "victims without a lower priority",
            victims(workload, placement).into_iter().filter(protected).count(),
        ),
    ];
    counts.iter().filter(|(_, count)| *count > 0).map(|(what, count)| format!("{what}: {count}")).collect()
}
