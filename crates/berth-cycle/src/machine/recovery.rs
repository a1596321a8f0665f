//! Waits for the workloads that a wave has disturbed, so that a bad image takes down one wave and no more.

use std::time::Duration;

use jiff::Timestamp;

use super::{Actions, Failure, StateMachine};
use crate::{
    after,
    pod::Pod,
    pool::Pool,
    record::Disturbed,
    some_of,
    wait::{Unrecovered, Wait},
};

/// How long an operator gets to replace an evicted pod. After that, only the pods that it has made are waited for.
const OPERATOR_DELAY: Duration = Duration::from_secs(60);

impl StateMachine {
    /// Records how many Ready pods a workload has, before the first of them is evicted.
    pub(super) fn note_disturbance(&mut self, pod: &Pod, pool: &Pool) {
        let Some(workload) = &pod.workload else { return };
        let ready = pool.workloads.get(workload).map_or(0, |health| health.ready);
        let is_known = self.record.disturbed.iter().any(|known| known.workload == *workload);
        if !is_known && ready > 0 && !self.rules.is_filler(pod) {
            self.record.disturbed.push(Disturbed { workload: workload.clone(), ready });
        }
    }

    /// Is called once the wave's nodes are done with, since a pod may have waited for one of them.
    pub(super) fn await_recovery(
        &mut self,
        pool: &Pool,
        now: Timestamp,
        actions: &mut Actions,
    ) -> Result<(), Failure> {
        if self.record.disturbed.is_empty() {
            return Ok(());
        }
        let since = *self.record.stalled_since.get_or_insert(now);
        let unrecovered = |Disturbed { workload, ready: before }: &Disturbed| {
            let health = pool.workloads.get(workload)?;
            let wanted = match health.desired {
                Some(desired) => desired.min(*before),
                None if now < after(since, OPERATOR_DELAY.min(self.rules.drain_timeout)) => *before,
                None => (health.ready + health.unready).min(*before),
            };
            (health.ready < wanted).then(|| Unrecovered {
                workload: workload.clone(),
                ready: health.ready,
                wanted,
            })
        };
        let unrecovered: Vec<_> = self.record.disturbed.iter().filter_map(unrecovered).collect();
        let is_overdue = self.is_stalled_for_too_long(now);
        if unrecovered.is_empty() || (is_overdue && self.rules.force) {
            (self.record.disturbed, self.record.stalled_since) = (Vec::new(), None);
        } else if is_overdue {
            let workloads = some_of(unrecovered);
            return Err(Failure(format!(
                "workloads were not Ready again within --drain-timeout: {workloads}"
            )));
        } else {
            actions.waiting_for.extend(unrecovered.into_iter().map(Wait::Recovery));
        }
        Ok(())
    }
}
