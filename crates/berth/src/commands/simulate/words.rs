//! The wording that the text report and the page share.

use std::{collections::HashMap, hash::Hash};

use super::report::{Amounts, PodRef, Report};
use crate::output::terminal::{count, list};

/// The items with the same key together, in order of first appearance.
pub fn grouped<T, K: Eq + Hash>(items: impl IntoIterator<Item = T>, key: impl Fn(&T) -> K) -> Vec<Vec<T>> {
    let (mut groups, mut places) = (Vec::<Vec<T>>::new(), HashMap::new());
    for item in items {
        let place = *places.entry(key(&item)).or_insert(groups.len());
        match groups.get_mut(place) {
            Some(group) => group.push(item),
            None => groups.push(vec![item]),
        }
    }
    groups
}

pub fn opening(Report { summary, nodes, lost_nodes, .. }: &Report) -> String {
    let mut nodes = count(nodes.len() + lost_nodes.len(), "node");
    if !lost_nodes.is_empty() {
        nodes += &format!(" less {} ({})", lost_nodes.len(), first_few(lost_nodes.iter().cloned()));
    }
    format!("{nodes}, {} running, {} to place", count(summary.running, "pod"), summary.pending)
}

pub fn first_few(names: impl ExactSizeIterator<Item = String>) -> String {
    const FEW: usize = 5;
    let total = names.len();
    list(names.take(FEW), total)
}

/// Breaks a PodScheduled message into lines for display. Any other scheduler's message stays readable.
pub fn sentences(reason: &str) -> Vec<String> {
    let reason = reason.replace(". gang ", ".\ngang ").replace(". preemption: ", ".\npreemption: ");
    let reason = reason.replace(". queue ", ".\nqueue ");
    reason.lines().map(str::to_owned).collect()
}

/// Names the preemptor, unless the victim is evicted because only a part of its own gang is running.
pub fn eviction_cause(preemptor: &str, disbanding: bool) -> String {
    if disbanding { "with its gang".into() } else { format!("for {}", short(preemptor)) }
}

/// A key without the default namespace.
pub fn short(key: &str) -> &str {
    key.strip_prefix("default/").unwrap_or(key)
}

/// A priority, with the name of its class.
pub fn tier(pod: &PodRef) -> String {
    format!("{} {}", pod.priority_class.as_deref().unwrap_or("priority"), pod.priority)
}

pub fn pod(pod: &PodRef) -> String {
    format!("{} ({})", short(&pod.pod), tier(pod))
}

pub fn amounts(amounts: &Amounts) -> String {
    let each: Vec<_> =
        amounts.iter().map(|(name, count)| format!("{} {name}", amount(name, *count))).collect();
    each.join(", ")
}

pub fn amount(resource: &str, count: i128) -> String {
    let is_bytes = matches!(resource, "memory" | "ephemeral-storage") || resource.starts_with("hugepages-");
    if resource == "cpu" {
        return (count as f64 / 1000.0).to_string();
    }
    let units = [(1_i128 << 30, "Gi"), (1 << 20, "Mi"), (1 << 10, "Ki")];
    match units.into_iter().find(|(size, _)| is_bytes && count >= *size) {
        Some((size, unit)) => format!("{}{unit}", (count as f64 / size as f64 * 10.0).round() / 10.0),
        None => count.to_string(),
    }
}
