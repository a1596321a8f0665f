//! Who uses what: GPUs by model, and the queues. Counting reads every node and every queue, so it is done only now and then.

use std::time::{Duration, Instant};

use berth_core::{
    Engine,
    model::{QuotaResource, ResourceReport},
    plugins::gpu,
    snapshot::Snapshot,
};
use prometheus::{Counter, GaugeVec, IntCounterVec, IntGaugeVec, Opts, Result};

use crate::server::metrics::Factory;

const SHORTEST_INTERVAL: Duration = Duration::from_secs(1);
/// In a large cluster the interval grows, so that counting takes one part in this many of the time.
const TIME_SHARE: u32 = 200;

/// How often idle reserved GPUs are counted while nothing else happens.
const IDLE_INTERVAL: Duration = Duration::from_secs(10);

pub struct UsageMetrics {
    pub reclaimed: IntCounterVec,
    gpus: [GaugeVec; 4],
    idle_reserved: Counter,
    /// How many reserved GPUs were idle at the last count, and when that was.
    last_idle: (f64, Instant),
    queue_amounts: [GaugeVec; 4],
    queue_counts: [IntGaugeVec; 3],
    /// The revision of the snapshot that was last counted.
    revision: u64,
    had_queues: bool,
    /// The earliest time for another count.
    next: Instant,
}

impl UsageMetrics {
    pub fn new(new: &Factory) -> Result<Self> {
        let gauge =
            |name: &str, help: &str| new.add(GaugeVec::new(Opts::new(name, help), &["model", "resource"])?);
        let gpus = [
            gauge("berth_gpus_allocated", "GPUs that pods of any scheduler have.")?,
            gauge("berth_gpus_free", "GPUs that no pod has.")?,
            gauge("berth_gpus_stranded", "Free GPUs that none of the cluster's pod shapes could use.")?,
            gauge("berth_gpus_reserved", "Free GPUs that are reserved for a waiting job.")?,
        ];
        let amount = |name: &str, help: &str| {
            new.add(GaugeVec::new(Opts::new(name, help), &["queue", "resource", "model"])?)
        };
        let queue_amounts = [
            amount("berth_queue_used", "What the pods of a queue, and of those below it, have on nodes.")?,
            amount("berth_queue_quota", "A queue's quota, less what the cluster is too small for.")?,
            amount("berth_queue_share", "A queue's fair share.")?,
            amount("berth_queue_limit", "A queue's limit, if it has one.")?,
        ];
        let count = |name: &str, help: &str| new.gauges(name, help, &["queue"]);
        let queue_counts = [
            count("berth_queue_ready", "1 if a queue takes pods, and 0 if it has a problem.")?,
            count("berth_queue_waiting_pods", "Pods of a queue, and of those below it, that have no node.")?,
            count(
                "berth_queue_waiting_within_quota_pods",
                "Pods that have no plan, though the quota has room for their job.",
            )?,
        ];
        let reclaimed = new.counters(
            "berth_queue_reclaimed_pods_total",
            "Pods of a queue that other queues have reclaimed.",
            &["queue"],
        )?;
        let idle_reserved = new.add(Counter::new(
            "berth_reserved_idle_gpu_seconds_total",
            "Reserved GPUs times the seconds that they stood idle.",
        )?)?;
        Ok(Self {
            reclaimed,
            idle_reserved,
            last_idle: (0.0, Instant::now()),
            gpus,
            queue_amounts,
            queue_counts,
            revision: 0,
            had_queues: false,
            next: Instant::now(),
        })
    }

    /// Returns how soon to call again, if the figures are left out of date.
    pub fn sample(&mut self, engine: &Engine) -> Option<Duration> {
        let (started, snapshot) = (Instant::now(), engine.snapshot());
        // The revision does not follow all that the queues' figures rest on.
        let is_unchanged = snapshot.revision() == self.revision;
        if is_unchanged && self.last_idle.0 == 0.0 && !self.had_queues && !snapshot.has_queues() {
            return None;
        }
        if started < self.next {
            return Some(self.next - started);
        }
        if !is_unchanged {
            self.count_gpus(snapshot);
        }
        self.count_queues(engine);
        let (idle, since) = std::mem::replace(&mut self.last_idle, (gpu::idle_reserved(snapshot), started));
        self.idle_reserved.inc_by(idle * (started - since).as_secs_f64());
        (self.revision, self.had_queues) = (snapshot.revision(), snapshot.has_queues());
        self.next = started + (started.elapsed() * TIME_SHARE).max(SHORTEST_INTERVAL);
        (self.last_idle.0 > 0.0).then_some(IDLE_INTERVAL)
    }

    fn count_gpus(&self, snapshot: &Snapshot) {
        self.gpus.iter().for_each(GaugeVec::reset);
        for ((model, resource), sum) in gpu::report(snapshot) {
            for (gauge, value) in self.gpus.iter().zip([sum.allocated, sum.free, sum.stranded, sum.reserved])
            {
                gauge.with_label_values(&[&model, &resource]).set(value);
            }
        }
    }

    fn count_queues(&self, engine: &Engine) {
        self.queue_amounts.iter().for_each(GaugeVec::reset);
        self.queue_counts.iter().for_each(IntGaugeVec::reset);
        let within_quota = engine.waiting_within_quota();
        for queue in engine.snapshot().queue_reports() {
            // A counter that appears with its first increase would hide that increase from `rate`.
            self.reclaimed.with_label_values(&[&queue.name]);
            let counts = [
                queue.problem.is_none().into(),
                queue.waiting,
                within_quota.get(&queue.name).copied().unwrap_or(0),
            ];
            for (gauge, count) in self.queue_counts.iter().zip(counts) {
                gauge.with_label_values(&[&queue.name]).set(count as i64);
            }
            for ResourceReport { resource, used, quota, share, limit } in queue.resources {
                let labels: [&str; 3] = match &resource {
                    QuotaResource::Resource(name) => [&queue.name, name, ""],
                    QuotaResource::Model(model) => [&queue.name, "", model],
                };
                for (gauge, amount) in
                    self.queue_amounts.iter().zip([used, quota, share].into_iter().chain(limit))
                {
                    gauge.with_label_values(&labels).set(resource.in_base_units(amount));
                }
            }
        }
    }
}
