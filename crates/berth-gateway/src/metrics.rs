//! The gateway's Prometheus metrics.

use http::StatusCode;
use prometheus::{
    Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry,
    Result, exponential_buckets,
};

use crate::throttle::Throttle;

const GAUGES: [(&str, &str); 5] = [
    ("berth_gateway_concurrency", "Requests that are being served or wait"),
    ("berth_gateway_queue_length", "Requests that wait for a slot"),
    ("berth_gateway_desired_replicas", "The replicas that the load calls for"),
    ("berth_gateway_ready_replicas", "Pods that are Ready and not terminating"),
    ("berth_gateway_panic_mode", "1 while scaling follows the panic window"),
];
const CODES: [&str; 4] = ["2xx", "3xx", "4xx", "5xx"];

pub struct Metrics {
    pub leader: IntGauge,
    gauges: Vec<IntGaugeVec>,
    requests: IntCounterVec,
    cold_starts: HistogramVec,
}

/// The metrics of one Deployment.
pub struct Series {
    gauges: Vec<IntGauge>,
    requests: [IntCounter; CODES.len()],
    pub cold_starts: Histogram,
}

impl Metrics {
    pub fn new(registry: &Registry) -> Result<Self> {
        let labels = ["namespace", "deployment"];
        let gauges = GAUGES.iter().map(|&(name, help)| IntGaugeVec::new(Opts::new(name, help), &labels));
        let requests = Opts::new("berth_gateway_requests_total", "Responses, by the class of their status");
        let help = "From a request that finds no replica until the first is Ready";
        let cold_starts = HistogramOpts::new("berth_gateway_cold_start_seconds", help)
            .buckets(exponential_buckets(0.25, 2.0, 12)?);
        let metrics = Self {
            leader: IntGauge::new("berth_gateway_leader", "1 while this gateway holds the Lease")?,
            gauges: gauges.collect::<Result<_>>()?,
            requests: IntCounterVec::new(requests, &["namespace", "deployment", "code"])?,
            cold_starts: HistogramVec::new(cold_starts, &labels)?,
        };
        for gauge in &metrics.gauges {
            registry.register(Box::new(gauge.clone()))?;
        }
        registry.register(Box::new(metrics.leader.clone()))?;
        registry.register(Box::new(metrics.requests.clone()))?;
        registry.register(Box::new(metrics.cold_starts.clone()))?;
        Ok(metrics)
    }

    pub fn series(&self, namespace: &str, name: &str) -> Series {
        Series {
            gauges: self.gauges.iter().map(|gauge| gauge.with_label_values(&[namespace, name])).collect(),
            requests: CODES.map(|code| self.requests.with_label_values(&[namespace, name, code])),
            cold_starts: self.cold_starts.with_label_values(&[namespace, name]),
        }
    }

    pub fn forget(&self, namespace: &str, name: &str) {
        for gauge in &self.gauges {
            _ = gauge.remove_label_values(&[namespace, name]);
        }
        for code in CODES {
            _ = self.requests.remove_label_values(&[namespace, name, code]);
        }
        _ = self.cold_starts.remove_label_values(&[namespace, name]);
    }
}

impl Series {
    /// An upgrade counts as a success.
    pub fn count(&self, status: StatusCode) {
        self.requests[usize::from(status.as_u16() / 100).clamp(2, 5) - 2].inc();
    }

    pub fn sample<P: Clone + PartialEq, W>(
        &self,
        throttle: &Throttle<P, W>,
        desired: u32,
        ready: u32,
        is_panicking: bool,
    ) {
        let (concurrency, waiting) = (throttle.concurrency() as i64, throttle.waiting() as i64);
        let values = [concurrency, waiting, desired.into(), ready.into(), is_panicking.into()];
        for (gauge, value) in self.gauges.iter().zip(values) {
            gauge.set(value);
        }
    }
}
