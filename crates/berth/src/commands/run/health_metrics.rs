//! Metrics on whether berth can schedule at all: the lead and the watches.

use std::collections::{BTreeMap, BTreeSet};

use berth_core::model::Kind;
use berth_objects::kinds;
use prometheus::{IntCounter, IntGauge, Result};

use super::scheduling_gate::GateState;
use crate::server::metrics::Factory;

pub struct HealthMetrics {
    leading: IntGauge,
    watches: BTreeMap<Kind, (IntGauge, IntCounter)>,
}

impl HealthMetrics {
    pub fn new(new: &Factory, lease: &str) -> Result<Self> {
        let leading =
            new.gauges("leader_election_master_status", "1 on the instance that leads.", &["name"])?;
        let stale = new.gauges("berth_watch_stale", "1 while a watch is not in sync, or lags.", &["kind"])?;
        let failures =
            new.counters("berth_watch_failures_total", "Lists and watches that failed.", &["kind"])?;
        let watches = kinds::watched().map(|(kind, resource)| {
            // Several APIs have a PodGroup.
            let label = match resource.kind == "PodGroup" {
                true => [format!("{}.{}.{}", resource.kind, resource.version, resource.group)],
                false => [resource.kind.to_owned()],
            };
            (kind, (stale.with_label_values(&label), failures.with_label_values(&label)))
        });
        Ok(Self { leading: leading.with_label_values(&[lease]), watches: watches.collect() })
    }

    pub fn count_failure(&self, kind: Kind) {
        if let Some((_, failures)) = self.watches.get(&kind) {
            failures.inc();
        }
    }

    pub fn sample(&self, leading: bool, unlisted: &BTreeSet<Kind>, gate_state: GateState) {
        self.leading.set(leading.into());
        for (kind, (stale, _)) in &self.watches {
            let lags = *kind == Kind::Pod && matches!(gate_state, GateState::Lagging(_));
            stale.set((lags || unlisted.contains(kind)).into());
        }
    }
}
