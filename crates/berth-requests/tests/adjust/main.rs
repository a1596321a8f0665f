//! The built-in rules, through `adjust`. Pods are written in YAML's flow style.
#![allow(clippy::unwrap_used, reason = "test helpers fail by panicking")]

mod hardware;
mod properties;
mod rules_file;
mod sizing;

use std::sync::LazyLock;

use berth_requests::{Adjusted, BUILTIN, Refusal, Rules, Workload};
use serde_json::{Value, json};

static RULES: LazyLock<Rules> = LazyLock::new(|| Rules::parse(BUILTIN).unwrap());

fn yaml(fields: &str) -> Value {
    serde_saphyr::from_str(&format!("{{{fields}}}")).unwrap()
}

#[derive(Clone, Debug)]
struct Case {
    kind: &'static str,
    bursting: bool,
    template: Value,
}

/// A container, named `c0` and so on, for each list of requests.
fn pod(requests: &[&str]) -> Case {
    let container = |(n, it)| json!({"name": format!("c{n}"), "resources": {"requests": yaml(it)}});
    let containers: Vec<_> = requests.iter().copied().enumerate().map(container).collect();
    Case { kind: "Pod", bursting: true, template: json!({"spec": {"containers": containers}}) }
}

impl Case {
    fn without_bursting(self) -> Self {
        Self { bursting: false, ..self }
    }

    fn daemon_set(self) -> Self {
        Self { kind: "DaemonSet", ..self }
    }

    fn spec(mut self, fields: &str) -> Self {
        self.template["spec"].as_object_mut().unwrap().append(yaml(fields).as_object_mut().unwrap());
        self
    }

    fn limits(mut self, limits: &str) -> Self {
        self.template["spec"]["containers"][0]["resources"]["limits"] = yaml(limits);
        self
    }

    fn annotate(mut self, key: &str, value: &str) -> Self {
        self.template["metadata"]["annotations"][key] = value.into();
        self
    }

    /// A label with no domain is one of `cloud.google.com`.
    fn select(mut self, label: &str, value: &str) -> Self {
        let domain = if label.contains('/') { "" } else { "cloud.google.com/" };
        self.template["spec"]["nodeSelector"][format!("{domain}{label}")] = value.into();
        self
    }

    fn class(self, class: &str) -> Self {
        self.select("compute-class", class)
    }

    fn gpus(self, name: &str, count: u32) -> Self {
        self.select("gke-accelerator", name).limits(&format!("nvidia.com/gpu: {count}"))
    }

    fn adjust(&self) -> Result<Adjusted, Refusal> {
        let workload = Workload { kind: self.kind, namespace: "ns", name: "w" };
        berth_requests::adjust(&RULES, self.bursting, &workload, &self.template)
    }

    /// "cpu memory ephemeral-storage" of each container, and then of each init container.
    fn amounts(&self, side: &str) -> String {
        let spec = &self.adjust().unwrap().template["spec"];
        let lists = ["containers", "initContainers"].into_iter().filter_map(|list| spec[list].as_array());
        let each = lists.flatten().map(|container| {
            let amounts = ["cpu", "memory", "ephemeral-storage"]
                .map(|name| container["resources"][side][name].to_string());
            amounts.join(" ").replace('"', "").replace("null", "-")
        });
        each.collect::<Vec<_>>().join(", ")
    }

    #[track_caller]
    fn requests(&self, expected: &str) -> &Self {
        assert_eq!(self.amounts("requests"), expected);
        self
    }

    #[track_caller]
    fn is_limited_to(&self, expected: &str) {
        assert_eq!(self.amounts("limits"), expected);
    }

    #[track_caller]
    fn is_not_judged(&self, expected: &str) {
        let Adjusted { template, not_judged, .. } = self.adjust().unwrap();
        assert!(not_judged.unwrap().contains(expected) && template == self.template);
    }

    #[track_caller]
    fn is_refused(&self, expected: &str) {
        let refusal = self.adjust().unwrap_err().to_string();
        assert!(refusal.contains(expected), "{refusal}");
    }
}

const ANTI_AFFINITY: &str =
    "affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: zone}]}}";
const SEPARATION: &str =
    "nodeSelector: {team: a}, tolerations: [{key: team, operator: Equal, value: a, effect: NoSchedule}]";
const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
const PRIMARY: &str = "autopilot.gke.io/primary-container";
