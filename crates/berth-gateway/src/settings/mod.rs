//! How one Deployment is scaled and served: the cluster's defaults, with its annotations over them.

mod keys;
mod values;

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize, Serializer};

pub use self::{
    keys::{is_in_file, misspelling, spellings},
    values::host,
};

pub const PREFIX: &str = "autoscaling.knative.dev/";
pub const HARD_LIMIT: &str = "berth.dev/container-concurrency";
pub const HOSTS: &str = "berth.dev/hosts";
pub const MAX_HOSTS: usize = 16;
const DEFAULT_UTILIZATION: f64 = 70.0;

pub type Annotations = BTreeMap<String, String>;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Metric {
    Concurrency,
    Rps,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Settings {
    /// The `class` annotation, if it names an autoscaler other than Knative's KPA.
    pub foreign_class: Option<String>,
    pub metric: Metric,
    pub target: Option<f64>,
    #[serde(skip)]
    pub default_concurrency_target: f64,
    #[serde(skip)]
    pub default_rps_target: f64,
    pub target_utilization_percentage: f64,
    /// The hard limit for each replica. 0 means no limit.
    pub container_concurrency: usize,

    pub min_scale: u32,
    /// 0 means no limit.
    pub max_scale: u32,
    /// If unset, a Deployment starts with its own `replicas`, whose default of 1 is Knative's too.
    pub initial_scale: Option<u32>,
    pub activation_scale: u32,

    #[serde(serialize_with = "as_text")]
    pub window: Duration,
    pub weighs_recent_seconds: bool,
    pub panic_window_percentage: f64,
    pub panic_threshold_percentage: f64,
    pub max_scale_up_rate: f64,
    pub max_scale_down_rate: f64,
    #[serde(serialize_with = "as_text")]
    pub scale_down_delay: Duration,
    pub enable_scale_to_zero: bool,
    #[serde(serialize_with = "as_text")]
    pub scale_to_zero_grace_period: Duration,
    #[serde(serialize_with = "as_text")]
    pub scale_to_zero_pod_retention_period: Duration,

    /// A port's number or name. If unset, the first container port is used.
    pub port: Option<String>,
    /// Whether the replicas speak h2c. If unset, the port's name decides.
    pub h2c: Option<bool>,
    pub queue_length: usize,
    /// The limit on the wait in the queue and the response's head together.
    #[serde(serialize_with = "as_text")]
    pub request_timeout: Duration,
    #[serde(skip)]
    pub header_timeout: Duration,
    #[serde(skip)]
    pub keep_alive_timeout: Duration,
    #[serde(skip)]
    pub idle_timeout: Duration,
    /// The Deployment's `progressDeadlineSeconds`: how long a replica may take to turn Ready.
    #[serde(skip)]
    pub progress_deadline: Duration,
}

fn as_text<S: Serializer>(span: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&humantime::format_duration(*span))
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            foreign_class: None,
            metric: Metric::Concurrency,
            target: None,
            default_concurrency_target: 100.0,
            default_rps_target: 200.0,
            target_utilization_percentage: DEFAULT_UTILIZATION,
            container_concurrency: 0,
            min_scale: 0,
            max_scale: 0,
            initial_scale: None,
            activation_scale: 1,
            window: Duration::from_secs(60),
            weighs_recent_seconds: false,
            panic_window_percentage: 10.0,
            panic_threshold_percentage: 200.0,
            max_scale_up_rate: 1000.0,
            max_scale_down_rate: 2.0,
            scale_down_delay: Duration::ZERO,
            enable_scale_to_zero: true,
            scale_to_zero_grace_period: Duration::from_secs(30),
            scale_to_zero_pod_retention_period: Duration::ZERO,
            port: None,
            h2c: None,
            queue_length: 1000,
            request_timeout: Duration::from_secs(300),
            header_timeout: Duration::from_secs(30),
            // Longer than the 600 s of Google's load balancer, so that a balancer closes a connection first.
            keep_alive_timeout: Duration::from_secs(620),
            progress_deadline: Duration::from_secs(600),
            idle_timeout: Duration::from_secs(300),
        }
    }
}

impl Settings {
    /// The load that one replica is meant to carry.
    pub fn target(&self) -> f64 {
        let limit = self.container_concurrency as f64;
        let total = match self.metric {
            Metric::Rps => self.target.unwrap_or(self.default_rps_target),
            Metric::Concurrency if limit > 0.0 => self.target.map_or(limit, |target| target.min(limit)),
            Metric::Concurrency => self.target.unwrap_or(self.default_concurrency_target),
        };
        (total * self.target_utilization_percentage / 100.0).max(0.01)
    }

    /// The replicas to scale to at once when a request finds none.
    pub fn activation_replicas(&self) -> u32 {
        self.clamp(self.activation_scale)
    }

    pub fn clamp(&self, replicas: u32) -> u32 {
        let ceiling = if self.max_scale == 0 { i32::MAX.unsigned_abs() } else { self.max_scale };
        replicas.max(self.min_scale).min(ceiling)
    }

    fn check(&self) -> Result<(), String> {
        let Self { min_scale: min, max_scale: max, activation_scale: activation, .. } = *self;
        if (1..min).contains(&max) {
            return Err(format!("max-scale: {max} is less than min-scale, {min}"));
        }
        if (1..activation).contains(&max) {
            return Err(format!("activation-scale: {activation} is more than max-scale, {max}"));
        }
        Ok(())
    }
}

/// The key `gateway` of the configuration file.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(try_from = "BTreeMap<String, serde_json::Value>")]
pub struct Defaults(pub Settings);
