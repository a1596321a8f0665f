//! A shadow's metrics. They share no name with a scheduler's, so that no alert takes it for one.

use berth_core::shadow::{Finding, Loss};
use prometheus::{CounterVec, IntCounterVec, Opts, Registry, Result};

use crate::{commands::run::metrics::work_lost, server::metrics::Factory};

pub struct Metrics {
    pub registry: Registry,
    decisions: IntCounterVec,
    placements: IntCounterVec,
    victims: IntCounterVec,
    work_lost: CounterVec,
}

impl Metrics {
    pub fn new() -> Result<Self> {
        let new = Factory::new();
        let lost = Opts::new(
            "berth_shadow_work_lost_seconds_total",
            "Victims' cores or GPUs times the seconds that they had run.",
        );
        let metrics = Self {
            decisions: new.counters(
                "berth_shadow_decisions_total",
                "What berth would have done.",
                &["decision"],
            )?,
            placements: new.counters(
                "berth_shadow_placements_total",
                "Real binds, by where berth would have had the pod.",
                &["berth"],
            )?,
            victims: new.counters("berth_shadow_victims_total", "Victims, by who chose them.", &["by"])?,
            work_lost: new.add(CounterVec::new(lost, &["by", "resource"])?)?,
            registry: new.0,
        };
        // Every series starts at zero, or `rate` would miss its first increase.
        for (counters, labels) in [
            (&metrics.decisions, ["bind", "preempt", "wait"]),
            (&metrics.placements, ["same_node", "other_node", "no_node"]),
            (&metrics.victims, ["berth", "real", "both"]),
        ] {
            for label in labels {
                counters.with_label_values(&[label]);
            }
        }
        for labels in [["berth", "cpu"], ["berth", "gpu"], ["real", "cpu"], ["real", "gpu"]] {
            metrics.work_lost.with_label_values(&labels);
        }
        Ok(metrics)
    }

    pub fn count(&self, finding: &Finding) {
        let decided = |decision| self.decisions.with_label_values(&[decision]).inc();
        match finding {
            Finding::WouldBind { .. } => decided("bind"),
            Finding::WouldWait { .. } => decided("wait"),
            Finding::WouldPreempt { victims, .. } => {
                decided("preempt");
                for victim in victims {
                    self.lose("berth", victim);
                }
            }
            Finding::Preempted { victim, agreed } => {
                self.lose("real", victim);
                self.victims.with_label_values(&["both"]).inc_by(u64::from(*agreed));
            }
            Finding::Bound { node, berth_node, .. } => {
                let placement = match berth_node {
                    Some(ours) if ours == node => "same_node",
                    Some(_) => "other_node",
                    None => "no_node",
                };
                self.placements.with_label_values(&[placement]).inc();
            }
        }
    }

    fn lose(&self, by: &str, victim: &Loss) {
        self.victims.with_label_values(&[by]).inc();
        for (resource, seconds) in work_lost(&victim.footprint, victim.unsaved) {
            self.work_lost.with_label_values(&[by, resource]).inc_by(seconds);
        }
    }
}
