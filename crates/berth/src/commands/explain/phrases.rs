//! Obstacles and remedies in words. The text is not escaped yet.

use berth_core::{
    explain::{Cause, Landing, Obstacle, OtherPod, Remedy, Sample, Term},
    model::{Amount, CPU, EPHEMERAL_STORAGE, MEMORY, Name, Operator, PODS, Requirement},
};

use crate::output::terminal::list;

const MAX_LISTED: usize = 5;

pub fn obstacle(Obstacle { cause, range, found, absent, .. }: &Obstacle) -> String {
    let span = |resource: &str| match range.unwrap_or_default() {
        [least, most] if least == most => amount(resource, least),
        [least, most] => format!("{} to {}", amount(resource, least), amount(resource, most)),
    };
    let domain = |Term { topology_key, .. }: &Term| match found.count {
        0 => format!("the node, which has no label {topology_key}"),
        1 => format!("{topology_key}={}", names(found)),
        _ => format!("the same {topology_key}"),
    };
    let label = || match (found.count, absent) {
        (0, _) => "no such label".into(),
        (_, true) => format!("{} or no such label", names(found)),
        (_, false) => names(found),
    };
    match cause {
        Cause::Cordoned => "cordoned".into(),
        Cause::OutsidePool => "outside the scheduler's pool (--node-selector)".into(),
        Cause::Taint { key, effect } => {
            let value = if let [only] = found.first.as_slice() { only } else { "*" };
            format!("taint {}:{effect:?} is not tolerated", pair(key, value))
        }
        Cause::NodeSelector(wanted) => {
            format!("nodeSelector wants {}, found {}", requirement(wanted), label())
        }
        Cause::NodeAffinity(wanted) => {
            format!("node affinity wants {}, found {}", requirement(wanted), label())
        }
        Cause::HostPort { port, protocol } => format!("host port {port}/{protocol} is taken"),
        Cause::Insufficient { resource, .. } | Cause::TooSmall { resource, .. } if resource == PODS => {
            "no slot is left for another pod".into()
        }
        Cause::Insufficient { resource, needs } => {
            format!("needs {} {resource}, {} free", amount(resource, *needs), span(resource))
        }
        Cause::TooSmall { resource, needs } => {
            let has = if *range == Some([0, 0]) { "none".into() } else { format!("only {}", span(resource)) };
            format!("needs {} {resource}, has {has} even when empty", amount(resource, *needs))
        }
        Cause::PodAffinity(term) => {
            format!("pod affinity finds no pod with {} in {}", selector(term), domain(term))
        }
        Cause::PodAntiAffinity(term) => {
            format!("anti-affinity forbids pods with {} in {}", selector(term), domain(term))
        }
        Cause::OthersAntiAffinity(term) => {
            format!("other pods' anti-affinity keeps {} out of {}", selector(term), domain(term))
        }
        Cause::TopologySpread { term, max_skew } => format!(
            "the spread of {} over {} would have a skew of {} in {}, and maxSkew is {max_skew}",
            selector(term),
            term.topology_key,
            span(""),
            names(found),
        ),
        Cause::NoTopologyKey(term) => format!("has no label {} to spread over", term.topology_key),
        Cause::Other { reason } => reason.trim_start_matches("node(s) ").into(),
    }
}

/// Whether two shortages are caused by the same pods, so that they need naming only once.
pub fn same_holders(a: &Obstacle, b: &Obstacle) -> bool {
    let holders = |obstacle: &Obstacle| {
        let names: Vec<_> = obstacle.pods.first.iter().map(|pod| pod.pod.clone()).collect();
        matches!(obstacle.cause, Cause::Insufficient { .. }).then_some((obstacle.pods.count, names))
    };
    holders(a).is_some() && holders(a) == holders(b)
}

/// A line for each pod in the way. All the obstacles must list the same pods.
pub fn culprits(obstacles: &[Obstacle]) -> Vec<String> {
    let Some(Obstacle { pods, .. }) = obstacles.first() else { return Vec::new() };
    let culprit = |(index, pod): (usize, &OtherPod)| {
        let requests = obstacles.iter().filter_map(|obstacle| match &obstacle.cause {
            Cause::Insufficient { resource, .. } if resource != PODS => {
                Some(format!("{} {resource}", amount(resource, obstacle.pods.first.get(index)?.holds?)))
            }
            _ => None,
        });
        let requests = requests.collect::<Vec<_>>().join(", ");
        if pod.reserved {
            return format!("room on {} is reserved for a job that has waited longer", pod.node);
        }
        let place = match (pod.nominated, pod.terminating) {
            (true, _) => "nominated to",
            (_, true) => "terminating on",
            _ => "on",
        };
        let role = if requests.is_empty() { "is in the way".into() } else { format!("holds {requests}") };
        format!("{} (priority {}) {place} {} {role}", pod.pod, pod.priority, pod.node)
    };
    let more = Some(pods.count - pods.first.len()).filter(|&more| more > 0);
    pods.first.iter().enumerate().map(culprit).chain(more.map(|more| format!("and {more} more"))).collect()
}

pub fn remedy(remedy: &Remedy) -> String {
    match remedy {
        Remedy::LowerRequest { resource, from, to } => {
            let (from, to) = (amount(resource, *from), amount(resource, *to));
            format!("lower the {resource} request from {from} to {to}")
        }
        Remedy::Tolerate(taint) => format!("tolerate {}:{:?}", pair(&taint.key, &taint.value), taint.effect),
        Remedy::DropNodeSelector(wanted) => format!("drop {} from the nodeSelector", requirement(wanted)),
        Remedy::DropNodeAffinity(wanted) => format!("drop {} from the node affinity", requirement(wanted)),
        Remedy::DropHostPort { port, protocol } => format!("drop host port {port}/{protocol}"),
        Remedy::DropPodAffinity(term) => {
            format!("drop the pod affinity to {} by {}", selector(term), term.topology_key)
        }
        Remedy::DropPodAntiAffinity(term) => {
            format!("drop the anti-affinity to {} by {}", selector(term), term.topology_key)
        }
        Remedy::RelaxSpread(term) => format!("make the spread over {} ScheduleAnyway", term.topology_key),
        Remedy::RaisePriority { to } => format!("raise the priority to {to}"),
        Remedy::AllowPreemption => "set preemptionPolicy to PreemptLowerPriority".into(),
        Remedy::LowerGangMinimum { to } => format!("lower the gang's minimum to {to}"),
        Remedy::Uncordon { node } => format!("uncordon {node}"),
        Remedy::AddNodes { like, count: 1 } => format!("add a node like {like}"),
        Remedy::AddNodes { like, count } => format!("add {count} nodes like {like}"),
    }
}

pub fn landing(Landing { node, victims, waits_for, .. }: &Landing) -> String {
    let pods = |pods: &[OtherPod]| {
        let named = |pod: &OtherPod| {
            let elsewhere = if pod.node == *node { String::new() } else { format!(", on {}", pod.node) };
            format!("{} (priority {}{elsewhere})", pod.pod, pod.priority)
        };
        list(pods.iter().take(MAX_LISTED).map(named), pods.len())
    };
    match (victims.as_slice(), waits_for.as_slice()) {
        ([], []) => format!("{node}, evicting nobody"),
        ([], _) => format!("{node}, after the exit of {}", pods(waits_for)),
        _ => format!("{node}, evicting {}", pods(victims)),
    }
}

pub fn names(sample: &Sample<Name>) -> String {
    list(sample.first.iter().map(Name::to_string), sample.count)
}

fn pair(key: &str, value: &str) -> String {
    if value.is_empty() { key.into() } else { format!("{key}={value}") }
}

/// Formats a requirement as kubectl does.
fn requirement(Requirement { key, operator, values }: &Requirement) -> String {
    let all = list(values.iter().take(MAX_LISTED).map(Name::to_string), values.len());
    match (operator, values.len()) {
        (Operator::In, 1) => format!("{key}={all}"),
        (Operator::NotIn, 1) => format!("{key}!={all}"),
        (Operator::In, _) => format!("{key} in ({all})"),
        (Operator::NotIn, _) => format!("{key} notin ({all})"),
        (Operator::Exists, _) => key.to_string(),
        (Operator::DoesNotExist, _) => format!("!{key}"),
        (Operator::Gt, _) => format!("{key}>{all}"),
        (Operator::Lt, _) => format!("{key}<{all}"),
    }
}

fn selector(term: &Term) -> String {
    match term.selector.as_deref() {
        None => "no labelSelector".into(),
        Some([]) => "any labels".into(),
        Some(requirements) => requirements.iter().map(requirement).collect::<Vec<_>>().join(","),
    }
}

/// Formats an amount as a quantity. Byte counts above a mebibyte are rounded down to whole ones.
pub fn amount(resource: &str, amount: Amount) -> String {
    let is_bytes = matches!(resource, MEMORY | EPHEMERAL_STORAGE) || resource.starts_with("hugepages-");
    match amount {
        _ if resource == CPU && amount % 1000 == 0 => (amount / 1000).to_string(),
        _ if resource == CPU => format!("{amount}m"),
        _ if !is_bytes || amount < 1 << 20 => amount.to_string(),
        _ if (amount >> 20) % 1024 == 0 => format!("{}Gi", amount >> 30),
        _ => format!("{}Mi", amount >> 20),
    }
}
