//! The arithmetic: fills in and raises requests, sets limits, and checks the maximums.

use crate::{
    Refusal, Rule,
    pod::{Container, Pod},
    resource::{
        Amount, LARGEST,
        Resource::{self, Cpu, EphemeralStorage, Memory},
        round_up,
    },
    select::Bounds,
};

pub fn apply(bounds: &Bounds, pod: &mut Pod) -> Result<(), Refusal> {
    pod.containers.iter_mut().for_each(take_requests_from_limits);
    pod.containers.iter_mut().filter(|it| it.is_app).for_each(|it| fill_defaults(bounds, it));
    let mut messages = raise_to_minimums(bounds, pod);
    keep_ratio_and_step(bounds, pod);
    fill_init_containers(pod);
    pod.containers.iter_mut().for_each(|it| set_limits(bounds, it));
    messages.extend(Resource::ALL.into_iter().flat_map(|resource| check_maximum(bounds, pod, resource)));
    if messages.is_empty() { Ok(()) } else { Err(Refusal { messages, malformed: false }) }
}

fn take_requests_from_limits(Container { requests, limits, .. }: &mut Container) {
    for resource in Resource::ALL {
        if let Some(limit) = limits.get(resource)
            && requests.get(resource).is_none_or(|request| request > limit)
        {
            requests.set(resource, limit, Rule::FromLimit);
        }
    }
}

fn fill_defaults(bounds: &Bounds, Container { requests, .. }: &mut Container) {
    match (bounds.ratio, requests.get(Cpu), requests.get(Memory)) {
        (Some(ratio), Some(cpu), None) => requests.set(Memory, ratio.least_memory(cpu), Rule::Ratio),
        (Some(ratio), None, Some(memory)) => requests.set(Cpu, ratio.least_cpu(memory), Rule::Ratio),
        _ => {}
    }
    for (&resource, &default) in &bounds.default {
        if requests.get(resource).is_none() {
            requests.set(resource, default, Rule::Default);
        }
    }
    // The minimum for ephemeral storage applies to each container. The others apply to the whole pod.
    if let Some(&minimum) = bounds.minimum.get(&EphemeralStorage)
        && requests.get(EphemeralStorage).unwrap_or(0) < minimum
    {
        requests.set(EphemeralStorage, minimum, Rule::Minimum);
    }
}

/// Raises CPU and memory to their minimums. Autopilot refuses a pod with anti-affinity instead, so for such a
/// pod this returns a message for each minimum that it misses.
fn raise_to_minimums(bounds: &Bounds, pod: &mut Pod) -> Vec<String> {
    let mut messages = Vec::new();
    for resource in [Cpu, Memory] {
        let (total, minimum) = (pod.total(resource), bounds.minimum.get(&resource).copied().unwrap_or(0));
        if total < minimum && bounds.separation == Some(Rule::AntiAffinity) {
            messages.push(format!(
                "workload '{}' {} requests '{}' is lower than the Autopilot minimum required of '{}' \
                 for using pod anti affinity.",
                pod.workload,
                resource.name(),
                resource.show(total),
                resource.show(minimum),
            ));
        }
        raise(pod, resource, minimum, bounds.separation.unwrap_or(Rule::Minimum));
    }
    messages
}

fn keep_ratio_and_step(bounds: &Bounds, pod: &mut Pod) {
    // Rounding memory up to a whole Mi can exceed an exact ratio. Adding CPU for that would grow the pod each
    // time the rules ran.
    if let Some(ratio) = bounds.ratio
        && pod.total(Memory) > ratio.least_memory(pod.total(Cpu))
    {
        raise(pod, Cpu, ratio.least_cpu(pod.total(Memory)), Rule::Ratio);
    }
    if let Some(step) = bounds.cpu_step {
        raise(pod, Cpu, round_up(pod.total(Cpu), step), Rule::CpuStep);
    }
    if let Some(ratio) = bounds.ratio {
        raise(pod, Memory, ratio.least_memory(pod.total(Cpu)), Rule::Ratio);
    }
}

/// Brings the pod's total up to `target` by growing its primary container.
fn raise(pod: &mut Pod, resource: Resource, target: Amount, rule: Rule) {
    let lack = (target - pod.total(resource)).max(0);
    if let Some(Container { requests, .. }) = pod.containers.get_mut(pod.primary) {
        requests.set(resource, requests.get(resource).unwrap_or(0) + lack, rule);
    }
}

fn fill_init_containers(pod: &mut Pod) {
    for resource in Resource::ALL {
        let total = pod.total(resource);
        for init in pod.containers.iter_mut().filter(|it| !it.is_app && it.requests.get(resource).is_none()) {
            init.requests.set(resource, total, Rule::InitContainer);
        }
    }
}

fn set_limits(bounds: &Bounds, Container { requests, limits, .. }: &mut Container) {
    for resource in Resource::ALL {
        let Some(request) = requests.get(resource) else { continue };
        if resource == EphemeralStorage || !bounds.bursting {
            limits.set(resource, request, Rule::LimitEqualsRequest);
        } else if limits.before(resource).is_some_and(|limit| limit < request) {
            limits.set(resource, request, Rule::LimitBelowRequest);
        }
    }
}

fn check_maximum(bounds: &Bounds, pod: &Pod, resource: Resource) -> Vec<String> {
    let maximum = bounds.maximum.get(&resource).copied().unwrap_or(resource.amount(LARGEST));
    let inits = pod.containers.iter().filter(|it| !it.is_app);
    let largest_init = inits.filter_map(|it| it.requests.get(resource)).max().unwrap_or(0);
    let message = |(measure, containers, _)| {
        let scope = bounds.allowance_of.as_ref().map(|gpu| format!(" for all DaemonSets on an {gpu} node"));
        format!(
            "{measure} {} requested by {containers} for workload '{}' is higher than the Autopilot \
             maximum of '{}'{}.",
            resource.name(),
            pod.workload,
            resource.show(maximum),
            scope.unwrap_or_default(),
        )
    };
    let measures = [("Max", "init containers", largest_init), ("Total", "containers", pod.total(resource))];
    measures.into_iter().filter(|(.., amount)| *amount > maximum).map(message).collect()
}
