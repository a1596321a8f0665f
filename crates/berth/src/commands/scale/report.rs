//! The settings in force on a Deployment, and its state.

use std::{
    collections::BTreeMap,
    io::{self, Write},
};

use berth_gateway::{
    deployment::Deployment,
    objects,
    settings::{Defaults, Settings},
};
use serde::Serialize;
use serde_json::{Value, json};

use crate::output::terminal::{Style, paint, plain};

/// Annotations without their prefixes, in the order in which they are shown.
const SHOWN: [&str; 22] = [
    "min-scale",
    "max-scale",
    "initial-scale",
    "activation-scale",
    "metric",
    "target",
    "target-utilization-percentage",
    "container-concurrency",
    "window",
    "metric-aggregation-algorithm",
    "panic-window-percentage",
    "panic-threshold-percentage",
    "max-scale-up-rate",
    "max-scale-down-rate",
    "scale-down-delay",
    "enable-scale-to-zero",
    "scale-to-zero-grace-period",
    "scale-to-zero-pod-retention-period",
    "port",
    "protocol",
    "queue-length",
    "request-timeout",
];

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    deployment: String,
    served: bool,
    replicas: u32,
    ready_replicas: u32,
    /// The hosts that the Deployment asks for. The gateway refuses one that another namespace had first.
    hosts: Vec<String>,
    horizontal_pod_autoscaler: Option<String>,
    /// The class of another autoscaler.
    class: Option<String>,
    invalid: Option<String>,
    goal_per_replica: Option<f64>,
    /// Empty unless the Deployment is served, and their values are valid.
    settings: BTreeMap<&'static str, Setting>,
}

#[derive(Serialize)]
struct Setting {
    value: Value,
    /// No annotation sets it.
    default: bool,
}

impl Report {
    pub fn new(object: &objects::Deployment, autoscaler: Option<String>, defaults: &Defaults) -> Self {
        let deployment = Deployment::read(object, defaults);
        let settings = deployment.settings.as_ref().ok().filter(|_| deployment.is_served);
        let hosts = deployment.own_host().into_iter().chain(deployment.hosts.clone());
        Self {
            deployment: format!("{}/{}", deployment.namespace, deployment.name),
            served: deployment.is_served,
            replicas: deployment.replicas,
            ready_replicas: object.status.ready_replicas,
            hosts: if deployment.is_served { hosts.collect() } else { Vec::new() },
            horizontal_pod_autoscaler: autoscaler,
            class: settings.and_then(|settings| settings.foreign_class.clone()),
            invalid: deployment.problem().filter(|_| deployment.is_served).cloned(),
            goal_per_replica: settings.map(Settings::target),
            settings: settings.map(|settings| by_name(settings, &deployment)).unwrap_or_default(),
        }
    }

    pub fn is_in_force(&self) -> bool {
        self.served && self.invalid.is_none()
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "{}", paint(Style::Bold, &format!("Deployment {}", self.deployment)))?;
        writeln!(out, "Replicas:  {} wanted, {} ready", self.replicas, self.ready_replicas)?;
        if !self.served {
            return writeln!(
                out,
                "It is not served by the gateway. Any setting, such as --scale-max, opts it in."
            );
        }
        writeln!(out, "Hosts:     {}", plain(&self.hosts.join(", ")))?;
        let autoscaler = self.horizontal_pod_autoscaler.as_ref();
        let other = (autoscaler.map(|name| format!("the HorizontalPodAutoscaler {name}")))
            .or(self.class.as_ref().map(|class| format!("the class {class}")));
        if let Some(other) = other {
            writeln!(out, "Scaled by: {}; the gateway only proxies", paint(Style::Yellow, &other))?;
        }
        if let Some(invalid) = &self.invalid {
            writeln!(out, "Invalid:   {}", paint(Style::Red, invalid))?;
            return writeln!(out, "The gateway leaves its replicas alone until that is mended.");
        }
        if let (Some(goal), Some(metric)) = (self.goal_per_replica, self.settings.get("metric")) {
            let unit = if metric.value == "rps" { "requests per second" } else { "requests in flight" };
            writeln!(out, "Goal:      {} {unit} for each replica\n", (goal * 100.0).round() / 100.0)?;
        }
        for (name, Setting { value, default }) in
            SHOWN.iter().filter_map(|name| self.settings.get_key_value(name))
        {
            let mark = if *default { paint(Style::Dim, " (default)") } else { String::new() };
            writeln!(out, "  {name:<36}{}{mark}", text(value))?;
        }
        Ok(())
    }
}

fn by_name(settings: &Settings, deployment: &Deployment) -> BTreeMap<&'static str, Setting> {
    let values = json!(settings);
    let setting = |name: &'static str| {
        let value = match name {
            "protocol" => json!(settings.h2c.map(|h2c| if h2c { "h2c" } else { "http1" })),
            "metric-aggregation-algorithm" if settings.weighs_recent_seconds => json!("weighted-exponential"),
            "metric-aggregation-algorithm" => json!("linear"),
            _ => values[name].clone(),
        };
        (name, Setting { value, default: !deployment.sets(name) })
    };
    SHOWN.map(setting).into()
}

fn text(value: &Value) -> String {
    match value {
        Value::Null => "unset".into(),
        Value::String(text) => plain(text),
        value => value.to_string().trim_end_matches(".0").into(),
    }
}
