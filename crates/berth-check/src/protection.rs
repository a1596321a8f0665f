//! What keeps a pod from being a victim.

use serde_json::Value;

use crate::{World, gangs, raw, selector};

/// Other schedulers' marks against preemption: the map in `metadata`, the key and the value.
const MARKS: [(&str, &str, &str); 7] = [
    ("annotations", "volcano.sh/preemptable", "false"),
    ("annotations", "yunikorn.apache.org/allow-preemption", "false"),
    ("annotations", "godel.bytedance.com/can-be-preempted", "false"),
    ("labels", "volcano.sh/preemptable", "false"),
    ("labels", "kai.scheduler/preemptibility", "non-preemptible"),
    ("labels", "quota.scheduling.koordinator.sh/preemptible", "false"),
    ("labels", "scheduling.koordinator.sh/disable-preemptible", "true"),
];

fn covers(budget: &Value, pod: &Value) -> bool {
    raw::namespace(budget) == raw::namespace(pod)
        && selector::matches(&budget["spec"]["selector"], raw::labels(pod))
}

/// Whether the pod counts towards the budget's `currentHealthy`.
fn counts_as_healthy(budget: &Value, pod: &Value) -> bool {
    covers(budget, pod)
        && raw::is_active(pod)
        && raw::condition(pod, "Ready")["status"] == "True"
        && budget["status"]["disruptedPods"].get(raw::name(pod)).is_none()
}

impl World {
    /// Why `preemptor` may not evict this pod.
    pub(crate) fn immunity(&self, victim: &Value, preemptor: &Value) -> Option<&'static str> {
        let policy = &self.policy;
        let is_marked = MARKS.iter().any(|(place, key, value)| victim["metadata"][place][key] == *value);
        let started = raw::time(&victim["status"]["startTime"]);
        let started = started.or(raw::time(&victim["metadata"]["creationTimestamp"])).unwrap_or(self.now);
        let (is_reclaim, is_outranked) =
            (self.are_in_different_queues(victim, preemptor), self.outranks(preemptor, victim));
        let is_foreign = !raw::text(&victim["spec"]["schedulerName"]).starts_with("berth")
            && victim["spec"]["preemptionPolicy"] != "Never";
        let reasons = [
            (preemptor["spec"]["preemptionPolicy"] == "Never", "that pod may not preempt"),
            (raw::priority(preemptor) < policy.fillers_below, "that pod only fills holes"),
            (
                !is_reclaim && !is_outranked && !self.is_displaceable(victim, preemptor),
                "its priority is no lower",
            ),
            (
                is_reclaim && is_foreign && raw::priority(victim) > raw::priority(preemptor),
                "its scheduler would evict back",
            ),
            (raw::is_mirror(victim), "it is a mirror pod"),
            (self.is_outside_pool(victim), "its node is outside the pool"),
            (gangs::together(victim, preemptor), "they are of one gang"),
            (policy.honor_do_not_preempt && is_marked, "it is marked against preemption"),
            (self.now.duration_since(started).abs() < policy.min_runtime, "it has only just started"),
        ];
        reasons.into_iter().find_map(|(applies, reason)| applies.then_some(reason))
    }

    /// Whether `preemptor` may evict this pod by priority, without regard to a gang.
    pub(crate) fn is_evictable_alone(&self, victim: &Value, preemptor: &Value) -> bool {
        raw::is_active(victim)
            && self.immunity(victim, preemptor).is_none()
            && self.must_keep(victim) == 1
            && self.outranks(preemptor, victim)
            && !self.is_safe_from_borrower(victim, &[preemptor])
    }

    pub(crate) fn has_budget(&self, pod: &Value) -> bool {
        self.all("PodDisruptionBudget").any(|budget| covers(budget, pod))
    }

    /// A budget in which the victim counts as healthy, and which these evictions together would violate.
    pub(crate) fn broken_budget(&self, victim: &Value, victims: &[&Value]) -> Option<&Value> {
        self.all("PodDisruptionBudget").filter(|budget| counts_as_healthy(budget, victim)).find(|budget| {
            let left = self.pods().filter(|pod| counts_as_healthy(budget, pod) && !victims.contains(pod));
            Some(left.count() as i64) < budget["status"]["desiredHealthy"].as_i64()
        })
    }
}
