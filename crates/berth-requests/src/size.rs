//! The arithmetic: fills in and raises requests, sets limits, checks the maximums, and writes the amounts back.

use serde_json::Value;

use crate::{
    Change, Refusal, Rule,
    pod::{Container, Pod},
    resource::{
        Amount, LARGEST,
        Resource::{self, Cpu, EphemeralStorage, Memory},
        round_up,
    },
    select::Bounds,
};

pub fn apply(bounds: &Bounds, pod: &mut Pod) -> Result<(), Refusal> {
    for container in &mut pod.containers {
        take_requests_from_limits(container);
        if container.is_app {
            fill_defaults(bounds, container);
        }
    }
    let mut messages = raise_to_minimums(bounds, pod);
    keep_ratio_and_step(bounds, pod);
    fill_init_containers(pod);
    for container in &mut pod.containers {
        set_limits(bounds, container);
    }
    messages.extend(Resource::ALL.into_iter().flat_map(|resource| check_maximum(bounds, pod, resource)));
    if messages.is_empty() { Ok(()) } else { Err(Refusal { messages, malformed: false }) }
}

fn take_requests_from_limits(Container { requests, limits, .. }: &mut Container) {
    for resource in Resource::ALL {
        if let Some(limit) = limits.get(resource)
            && requests.get(resource).is_none_or(|request| request > limit)
        {
            requests.set(resource, limit, Rule::FROM_LIMIT);
        }
    }
}

fn fill_defaults(bounds: &Bounds, Container { requests, .. }: &mut Container) {
    match (bounds.ratio, requests.get(Cpu), requests.get(Memory)) {
        (Some(ratio), Some(cpu), None) => requests.set(Memory, ratio.least_memory(cpu), Rule::RATIO),
        (Some(ratio), None, Some(memory)) => requests.set(Cpu, ratio.least_cpu(memory), Rule::RATIO),
        _ => {}
    }
    for (&resource, &default) in &bounds.default {
        if requests.get(resource).is_none() {
            requests.set(resource, default, Rule::DEFAULT);
        }
    }
    // The minimum for ephemeral storage applies to each container. The others apply to the whole pod.
    if let Some(&minimum) = bounds.minimum.get(&EphemeralStorage)
        && requests.get(EphemeralStorage).unwrap_or(0) < minimum
    {
        requests.set(EphemeralStorage, minimum, Rule::MINIMUM);
    }
}

/// Raises CPU and memory to their minimums. Autopilot refuses a pod with anti-affinity instead, so for such a
/// pod this returns a message for each minimum that it misses.
fn raise_to_minimums(bounds: &Bounds, pod: &mut Pod) -> Vec<String> {
    let mut messages = Vec::new();
    for resource in [Cpu, Memory] {
        let (total, minimum) = (pod.total(resource), bounds.minimum.get(&resource).copied().unwrap_or(0));
        if total < minimum && bounds.separation == Some(Rule::ANTI_AFFINITY) {
            messages.push(format!(
                "workload '{}' {} requests '{}' is lower than the Autopilot minimum required of '{}' \
                 for using pod anti affinity.",
                pod.workload,
                resource.name(),
                resource.show(total),
                resource.show(minimum),
            ));
        }
        raise(pod, resource, minimum, bounds.separation.unwrap_or(Rule::MINIMUM));
    }
    messages
}

fn keep_ratio_and_step(bounds: &Bounds, pod: &mut Pod) {
    // Rounding memory up to a whole Mi can exceed an exact ratio. Adding CPU for that would grow the pod each
    // time the rules ran.
    if let Some(ratio) = bounds.ratio
        && pod.total(Memory) > ratio.least_memory(pod.total(Cpu))
    {
        raise(pod, Cpu, ratio.least_cpu(pod.total(Memory)), Rule::RATIO);
    }
    if let Some(step) = bounds.cpu_step {
        raise(pod, Cpu, round_up(pod.total(Cpu), step), Rule::CPU_STEP);
    }
    if let Some(ratio) = bounds.ratio {
        raise(pod, Memory, ratio.least_memory(pod.total(Cpu)), Rule::RATIO);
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
            init.requests.set(resource, total, Rule::INIT_CONTAINER);
        }
    }
}

fn set_limits(bounds: &Bounds, Container { requests, limits, .. }: &mut Container) {
    for resource in Resource::ALL {
        let Some(request) = requests.get(resource) else { continue };
        if resource == EphemeralStorage || !bounds.bursting {
            limits.set(resource, request, Rule::LIMIT_EQUALS_REQUEST);
        } else if limits.before(resource).is_some_and(|limit| limit < request) {
            limits.set(resource, request, Rule::LIMIT_BELOW_REQUEST);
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

/// Writes the amounts that changed. The others keep the user's spelling.
pub fn write(pod: &Pod, template: &mut Value) -> Vec<Change> {
    let mut changes = Vec::new();
    for container in &pod.containers {
        for (side, resources) in [("requests", &container.requests), ("limits", &container.limits)] {
            for (&resource, (amount, rules)) in &resources.changed {
                let before = resources.before(resource);
                if before == Some(*amount) {
                    continue;
                }
                let after = resource.show(*amount);
                // Indexing cannot panic: `Pod::read` found each step of this path to be of the right type, or
                // absent.
                template["spec"][container.list][container.index]["resources"][side][resource.name()] =
                    after.as_str().into();
                changes.push(Change {
                    container: Some(container.name.to_owned()),
                    field: format!("{side}.{}", resource.name()),
                    before: before.map(|amount| resource.show(amount)),
                    after,
                    rules: rules.clone(),
                });
            }
        }
    }
    changes
}
