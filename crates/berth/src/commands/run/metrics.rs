//! Prometheus metrics. Those named `scheduler_*` have kube-scheduler's labels and buckets.

use std::time::Duration;

use berth_core::{
    Config, Engine, EngineEvent, Time,
    model::Footprint,
    protocol::{Eviction, EvictionReason, PodRef},
};
use prometheus::{
    CounterVec, Histogram, HistogramVec, IntCounter, IntCounterVec, IntGauge, Opts, Registry, Result,
};

use super::{health_metrics::HealthMetrics, usage_metrics::UsageMetrics};
use crate::server::metrics::Factory;

pub struct Metrics {
    pub registry: Registry,
    pub usage: UsageMetrics,
    pub health: HealthMetrics,
    pub algorithm_duration: Histogram,
    pub events_dropped: IntCounter,
    attempts: IntCounterVec,
    attempt_duration: HistogramVec,
    sli_duration: HistogramVec,
    attempts_per_pod: Histogram,
    incoming: IntCounterVec,
    preemption_attempts: IntCounter,
    preemption_victims: Histogram,
    write_failures: IntCounterVec,
    rejections: IntCounterVec,
    victims: IntCounterVec,
    work_lost: CounterVec,
    work_lost_by_reason: CounterVec,
    budget_violations: IntCounter,
    over_budget: IntCounter,
    nominations_lost: IntCounter,
    nomination_to_bind: Histogram,
    fenced: IntGauge,
    overdue_fences: IntGauge,
    pending: [IntGauge; 4],
    cached: [IntGauge; 2],
    events_waiting: IntGauge,
}

impl Metrics {
    pub fn new(config: &Config) -> Result<Self> {
        let new = Factory::new();
        let pending = new.gauges("scheduler_pending_pods", "Pending pods, by queue.", &["queue"])?;
        let cached = new.gauges("scheduler_cache_size", "Objects in the snapshot.", &["type"])?;
        let metrics = Self {
            attempts: new.counters(
                "scheduler_schedule_attempts_total",
                "Attempts to schedule a pod.",
                &["result", "profile"],
            )?,
            attempt_duration: new.histograms(
                "scheduler_scheduling_attempt_duration_seconds",
                "Time of an attempt, with its bind.",
                (0.001, 15),
                &["result", "profile"],
            )?,
            algorithm_duration: new.histogram(
                "scheduler_scheduling_algorithm_duration_seconds",
                "Time of a decision.",
                (0.001, 15),
            )?,
            sli_duration: new.histograms(
                "scheduler_pod_scheduling_sli_duration_seconds",
                "Time from entering the queue, ungated, to being bound.",
                (0.01, 20),
                &["attempts"],
            )?,
            attempts_per_pod: new.histogram(
                "scheduler_pod_scheduling_attempts",
                "Attempts per bound pod.",
                (1.0, 5),
            )?,
            incoming: new.counters(
                "scheduler_queue_incoming_pods_total",
                "Pods that have entered a queue.",
                &["queue", "event"],
            )?,
            preemption_attempts: new
                .counter("scheduler_preemption_attempts_total", "Searches for victims.")?,
            preemption_victims: new.histogram(
                "scheduler_preemption_victims",
                "Victims per plan.",
                (1.0, 7),
            )?,
            victims: new.counters("berth_victims_total", "Pods evicted.", &["profile"])?,
            work_lost: new.add(CounterVec::new(
                Opts::new(
                    "berth_work_lost_seconds_total",
                    "Victims' cores or GPUs times the seconds since they started or saved their work.",
                ),
                &["resource"],
            )?)?,
            work_lost_by_reason: new.add(CounterVec::new(
                Opts::new(
                    "berth_eviction_work_lost_seconds_total",
                    "Work lost, by the reason for the eviction.",
                ),
                &["reason", "resource"],
            )?)?,
            budget_violations: new
                .counter("berth_budget_violations_total", "Evictions that no disruption budget allowed.")?,
            over_budget: new.counter(
                "berth_decisions_over_budget_total",
                "Decisions that used up their budget of work.",
            )?,
            nominations_lost: new.counter(
                "berth_nominations_lost_total",
                "Preemptors that did not get the room that they freed.",
            )?,
            nomination_to_bind: new.histogram(
                "berth_nomination_to_bind_seconds",
                "Time from a nomination to the bind.",
                (0.1, 15),
            )?,
            fenced: new
                .add(IntGauge::new("berth_fenced_nodes", "Nodes that have this instance's fence.")?)?,
            overdue_fences: new
                .add(IntGauge::new("berth_fences_overdue", "Fences that are up and should be down.")?)?,
            write_failures: new.counters(
                "berth_write_failures_total",
                "Writes that have failed.",
                &["write"],
            )?,
            rejections: new.counters(
                "berth_kubelet_rejections_total",
                "Pods that a kubelet did not admit.",
                &["scheduler"],
            )?,
            events_dropped: new.counter("berth_events_dropped_total", "Events that were never stored.")?,
            events_waiting: new
                .add(IntGauge::new("berth_events_waiting", "Events that wait to be sent.")?)?,
            pending: ["active", "backoff", "unschedulable", "gated"]
                .map(|queue| pending.with_label_values(&[queue])),
            cached: ["nodes", "pods"].map(|kind| cached.with_label_values(&[kind])),
            usage: UsageMetrics::new(&new)?,
            health: HealthMetrics::new(&new, &config.instance())?,
            registry: new.0,
        };
        metrics.start_at_zero(config);
        Ok(metrics)
    }

    /// A counter that appears with its first increase would hide that increase from `rate`.
    fn start_at_zero(&self, config: &Config) {
        for resource in ["cpu", "gpu"] {
            self.work_lost.with_label_values(&[resource]);
            for reason in EvictionReason::ALL {
                self.work_lost_by_reason.with_label_values(&[reason.name(), resource]);
            }
        }
        for write in ["bind", "claim", "deallocate", "evict", "fence", "status"] {
            self.write_failures.with_label_values(&[write]);
        }
        for scheduler in ["berth", "other"] {
            self.rejections.with_label_values(&[scheduler]);
        }
        for profile in &config.profiles {
            self.victims.with_label_values(&[&profile.scheduler_name]);
            for result in ["scheduled", "unschedulable", "error"] {
                self.attempts.with_label_values(&[result, &profile.scheduler_name]);
            }
        }
    }

    /// `spent` is how long the decision that emitted the event took.
    pub fn count(&self, event: &EngineEvent, spent: Duration, now: Time) {
        let entered = |queue, cause| self.incoming.with_label_values(&[queue, cause]).inc();
        match event {
            EngineEvent::Queued { gated } => {
                entered(if *gated { "gated" } else { "active" }, "UnschedulablePodAdd")
            }
            EngineEvent::Bound { pod, attempts, queued, decided, nominated, .. } => {
                if let Some(nominated) = nominated {
                    self.nomination_to_bind.observe(now.since(*nominated).as_secs_f64());
                }
                self.attempt("scheduled", pod, now.since(*decided));
                self.attempts_per_pod.observe(f64::from(*attempts));
                let label = if *attempts < 15 { attempts.to_string() } else { "15+".into() };
                self.sli_duration.with_label_values(&[label]).observe(now.since(*queued).as_secs_f64());
            }
            EngineEvent::Unschedulable { pod, preemption_tried } => {
                self.attempt("unschedulable", pod, spent);
                self.preemption_attempts.inc_by(u64::from(*preemption_tried));
                entered("unschedulable", "ScheduleAttemptFailure");
            }
            EngineEvent::Preempting { victims, .. } => self.preemption_victims.observe(victims.len() as f64),
            EngineEvent::Failed { pod, write, .. } => {
                self.write_failures.with_label_values(&[write]).inc();
                if *write == "bind" {
                    self.attempts.with_label_values(&["error", &pod.scheduler_name]).inc();
                    entered("backoff", "ScheduleAttemptFailure");
                }
            }
            EngineEvent::Evicted(eviction) => self.eviction(eviction),
            EngineEvent::Rejected { ours, .. } => {
                self.rejections.with_label_values(&[if *ours { "berth" } else { "other" }]).inc()
            }
            EngineEvent::OverBudget { .. } => self.over_budget.inc(),
            EngineEvent::RoomLost { .. } => self.nominations_lost.inc(),
            EngineEvent::Fenced { error: Some(_), .. } => {
                self.write_failures.with_label_values(&["fence"]).inc()
            }
            EngineEvent::StatusFailed { .. } => self.write_failures.with_label_values(&["status"]).inc(),
            EngineEvent::Reported { .. } | EngineEvent::QueueNotFound { .. } | EngineEvent::Fenced { .. } => {
            }
        }
    }

    pub fn sample(&self, engine: &Engine, events_waiting: usize, now: Time) {
        let (queues, snapshot) = (engine.queue_sizes(), engine.snapshot());
        let set = |gauge: &IntGauge, value: usize| gauge.set(value as i64);
        let ([active, backoff, unschedulable, gated], [nodes, pods]) = (&self.pending, &self.cached);
        set(active, queues.active);
        set(backoff, queues.backoff);
        set(unschedulable, queues.unschedulable);
        set(gated, queues.gated);
        set(nodes, snapshot.node_ids().len());
        set(pods, snapshot.pods().len());
        set(&self.events_waiting, events_waiting);
        set(&self.fenced, engine.fenced_nodes());
        set(&self.overdue_fences, engine.overdue_fences(now));
    }

    fn eviction(
        &self,
        Eviction { preemptor, breaks_budget, footprint, unsaved, reason, queue, .. }: &Eviction,
    ) {
        if let (EvictionReason::Reclaim, Some(queue)) = (reason, queue) {
            self.usage.reclaimed.with_label_values(&[queue]).inc();
        }
        self.victims.with_label_values(&[&preemptor.scheduler_name]).inc();
        self.budget_violations.inc_by(u64::from(*breaks_budget));
        for (resource, seconds) in work_lost(footprint, *unsaved) {
            self.work_lost.with_label_values(&[resource]).inc_by(seconds);
            self.work_lost_by_reason.with_label_values(&[reason.name(), resource]).inc_by(seconds);
        }
    }

    fn attempt(&self, result: &str, pod: &PodRef, took: Duration) {
        let labels = [result, &pod.scheduler_name];
        self.attempts.with_label_values(&labels).inc();
        self.attempt_duration.with_label_values(&labels).observe(took.as_secs_f64());
    }
}

/// In core-seconds and GPU-seconds.
pub fn work_lost(footprint: &Footprint, unsaved: Duration) -> [(&'static str, f64); 2] {
    [("cpu", footprint.cores), ("gpu", footprint.gpus)]
        .map(|(resource, amount)| (resource, amount * unsaved.as_secs_f64()))
}
