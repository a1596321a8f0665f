//! A pod's effective requests, counted as in `k8s.io/component-helpers/resource/helpers.go`.

use std::collections::BTreeMap;

use super::{Amount, CPU, MEMORY, Name, Quantity, Resources};

pub type ResourceList = BTreeMap<Name, Quantity>;

/// What scoring charges for a container that leaves a request out, so that such pods still spread.
const SCORING_DEFAULTS: [(&str, Quantity); 2] =
    [(CPU, Quantity::from_millis(100)), (MEMORY, Quantity::from_millis((200 << 20) * 1000))];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ContainerRole {
    Init,
    /// An init container with `restartPolicy: Always`.
    Sidecar,
    App,
}

#[derive(Clone, Debug)]
pub struct Container {
    role: ContainerRole,
    /// As its spec has them. During an in-place resize, those that it runs with and those allocated to it follow.
    requests: Vec<ResourceList>,
}

impl Container {
    /// A resize that the kubelet found `infeasible` will never happen, so then only the `actual` requests count.
    pub fn new(
        role: ContainerRole,
        desired: &ResourceList,
        actual: Option<[&ResourceList; 2]>,
        infeasible: bool,
    ) -> Self {
        let lists = match actual {
            Some([running, allocated]) if infeasible => vec![running, running, allocated],
            Some([running, allocated]) if running != desired || allocated != desired => {
                vec![desired, running, allocated]
            }
            _ => vec![desired],
        };
        Self { role, requests: lists.into_iter().cloned().collect() }
    }
}

/// During an in-place resize, a pod counts with the larger of its desired and actual requests.
/// A resize that the kubelet found infeasible will never happen, so only the actual requests count.
pub fn resizing(desired: &mut ResourceList, actual: [&ResourceList; 2], infeasible: bool) {
    if infeasible {
        desired.clear();
    }
    for list in actual {
        raise(desired, list);
    }
}

#[derive(Clone, Debug, Default)]
pub struct PodRequests {
    /// Init containers in their order, then app containers.
    pub containers: Vec<Container>,
    /// `spec.resources.requests`
    pub pod_level: ResourceList,
    pub overhead: ResourceList,
}

impl PodRequests {
    /// The room that the pod takes on a node, its own slot included.
    pub fn effective(&self) -> Resources {
        let mut resources = Resources::from(&self.total(&[]));
        resources.pods = 1;
        resources
    }

    /// The CPU and memory that scoring charges.
    pub fn for_scoring(&self) -> [Amount; 2] {
        let mut defaults = SCORING_DEFAULTS.to_vec();
        if !self.pod_level.is_empty() {
            let stated = self.total(&[]);
            defaults.retain(|(name, _)| !stated.contains_key(*name));
        }
        let resources = Resources::from(&self.total(&defaults));
        [resources.cpu, resources.memory]
    }

    /// The containers are totalled once for each version of their requests, since a resize changes them all together.
    fn total(&self, defaults: &[(&str, Quantity)]) -> ResourceList {
        let mut total = self.of_containers(0, defaults);
        for version in 1..self.containers.iter().map(|it| it.requests.len()).max().unwrap_or(0) {
            raise(&mut total, &self.of_containers(version, defaults));
        }
        let shared = |name: &str| name == CPU || name == MEMORY || name.starts_with("hugepages-");
        total.extend(self.pod_level.clone().into_iter().filter(|(name, _)| shared(name)));
        add(&mut total, &self.overhead);
        total
    }

    fn of_containers(&self, version: usize, defaults: &[(&str, Quantity)]) -> ResourceList {
        let (mut running, mut peak) = (ResourceList::new(), ResourceList::new());
        for container in &self.containers {
            let mut requests = container.requests.get(version).unwrap_or(&container.requests[0]).clone();
            for &(name, default) in defaults {
                requests.entry(name.into()).or_insert(default);
            }
            if container.role == ContainerRole::Init {
                add(&mut requests, &running);
                raise(&mut peak, &requests);
            } else {
                add(&mut running, &requests);
            }
        }
        raise(&mut running, &peak);
        running
    }
}

fn add(list: &mut ResourceList, other: &ResourceList) {
    merge(list, other, |a, b| Quantity::from_millis(a.millis() + b.millis()));
}

fn raise(list: &mut ResourceList, other: &ResourceList) {
    merge(list, other, Quantity::max);
}

fn merge(list: &mut ResourceList, other: &ResourceList, combine: impl Fn(Quantity, Quantity) -> Quantity) {
    for (name, &quantity) in other {
        let entry = list.entry(name.clone()).or_default();
        *entry = combine(*entry, quantity);
    }
}

#[cfg(test)]
mod tests {
    use super::{ContainerRole::*, *};

    fn list(entries: &[(&str, &str)]) -> ResourceList {
        entries.iter().map(|(name, text)| ((*name).into(), text.parse().unwrap())).collect()
    }

    fn pod(resource: &str, containers: &[(ContainerRole, &str)]) -> PodRequests {
        let container = |&(role, amount)| Container::new(role, &list(&[(resource, amount)]), None, false);
        PodRequests { containers: containers.iter().map(container).collect(), ..Default::default() }
    }

    #[test]
    fn an_init_container_runs_beside_earlier_sidecars_only() {
        assert_eq!(pod(CPU, &[(Sidecar, "1"), (Init, "3"), (App, "1")]).effective().cpu, 4000);
        assert_eq!(pod(CPU, &[(Init, "3"), (Sidecar, "1"), (App, "1")]).effective().cpu, 3000);
        assert_eq!(pod(CPU, &[(Init, "1"), (Sidecar, "1"), (App, "1")]).effective().cpu, 2000);
    }

    #[test]
    fn pod_level_requests_replace_the_sum_and_overhead_comes_on_top() {
        let mut requests = pod(CPU, &[(App, "1")]);
        requests.pod_level = list(&[(CPU, "3")]);
        requests.overhead = list(&[(CPU, "250m")]);
        assert_eq!(requests.effective().cpu, 3250);
    }

    #[test]
    fn rounds_after_summing() {
        assert_eq!(pod(MEMORY, &[(App, "400m"), (App, "400m")]).effective().memory, 1);
    }

    #[test]
    fn scoring_fills_in_absent_requests_but_not_zero_ones() {
        assert_eq!(pod(CPU, &[(App, "0"), (App, "0")]).for_scoring(), [0, 400 << 20]);
    }

    #[test]
    fn an_infeasible_resize_counts_only_the_actual_requests() {
        for (infeasible, expected) in [(false, 8000), (true, 2000)] {
            let mut requests = pod(CPU, &[(App, "8")]);
            requests.containers[0] = Container::new(
                App,
                &requests.containers[0].requests[0],
                Some([&list(&[(CPU, "2")]); 2]),
                infeasible,
            );
            assert_eq!(requests.effective().cpu, expected);
        }
    }

    #[test]
    fn a_resize_that_moves_cpu_between_containers_takes_no_more() {
        let container = |desired, actual| {
            let actual = list(&[(CPU, actual)]);
            Container::new(App, &list(&[(CPU, desired)]), Some([&actual, &actual]), false)
        };
        let pod =
            PodRequests { containers: vec![container("1", "3"), container("3", "1")], ..Default::default() };
        assert_eq!(pod.effective().cpu, 4000);
    }
}
