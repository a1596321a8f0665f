//! The registry behind `/metrics`.

use prometheus::{
    Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGaugeVec, Opts, Registry, Result,
    core::Collector, exponential_buckets,
};

/// Makes metrics and registers them.
pub struct Factory(pub Registry);

/// The first bound and the number of buckets. Each bound is twice the last.
pub type Buckets = (f64, usize);

impl Factory {
    pub fn new() -> Self {
        Self(Registry::new())
    }

    pub fn add<M: Collector + Clone + 'static>(&self, metric: M) -> Result<M> {
        self.0.register(Box::new(metric.clone())).map(|()| metric)
    }

    pub fn counter(&self, name: &str, help: &str) -> Result<IntCounter> {
        self.add(IntCounter::new(name, help)?)
    }

    pub fn counters(&self, name: &str, help: &str, labels: &[&str]) -> Result<IntCounterVec> {
        self.add(IntCounterVec::new(Opts::new(name, help), labels)?)
    }

    pub fn gauges(&self, name: &str, help: &str, labels: &[&str]) -> Result<IntGaugeVec> {
        self.add(IntGaugeVec::new(Opts::new(name, help), labels)?)
    }

    pub fn histogram(&self, name: &str, help: &str, buckets: Buckets) -> Result<Histogram> {
        self.histograms(name, help, buckets, &[])?.get_metric_with_label_values::<&str>(&[])
    }

    pub fn histograms(
        &self,
        name: &str,
        help: &str,
        (first, count): Buckets,
        labels: &[&str],
    ) -> Result<HistogramVec> {
        let options = HistogramOpts::new(name, help).buckets(exponential_buckets(first, 2.0, count)?);
        self.add(HistogramVec::new(options, labels)?)
    }
}
