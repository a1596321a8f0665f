//! GPUs by model. Counting them reads every node, so it is done only now and then.

use std::time::{Duration, Instant};

use berth_core::{plugins::gpu, snapshot::Snapshot};
use prometheus::{IntGaugeVec, Result};

use crate::server::metrics::Factory;

const SHORTEST_INTERVAL: Duration = Duration::from_secs(1);
/// In a large cluster the interval grows, so that counting takes one part in this many of the time.
const TIME_SHARE: u32 = 200;

pub struct GpuMetrics {
    gauges: [IntGaugeVec; 3],
    /// The revision of the snapshot that was last counted.
    revision: u64,
    /// The earliest time for another count.
    next: Instant,
}

impl GpuMetrics {
    pub fn new(new: &Factory) -> Result<Self> {
        let gauge = |name: &str, help: &str| new.gauges(name, help, &["model", "resource"]);
        let gauges = [
            gauge("berth_gpus_allocated", "GPUs that pods of any scheduler have.")?,
            gauge("berth_gpus_free", "GPUs that no pod has.")?,
            gauge("berth_gpus_stranded", "Free GPUs that none of the cluster's pod shapes could use.")?,
        ];
        Ok(Self { gauges, revision: 0, next: Instant::now() })
    }

    /// Returns how soon to call again, if the figures are left out of date.
    pub fn sample(&mut self, snapshot: &Snapshot) -> Option<Duration> {
        let started = Instant::now();
        if snapshot.revision() == self.revision {
            return None;
        }
        if started < self.next {
            return Some(self.next - started);
        }
        for gauge in &self.gauges {
            gauge.reset();
        }
        for ((model, resource), sum) in gpu::report(snapshot) {
            for (gauge, value) in self.gauges.iter().zip([sum.allocated, sum.free, sum.stranded]) {
                gauge.with_label_values(&[&model, &resource]).set(i64::try_from(value).unwrap_or(i64::MAX));
            }
        }
        self.revision = snapshot.revision();
        self.next = started + (started.elapsed() * TIME_SHARE).max(SHORTEST_INTERVAL);
        None
    }
}
