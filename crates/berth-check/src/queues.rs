//! Queues: which one a pod is in, its quota and limits, and who may reclaim from whom.
//!
//! It knows resources and not GPU models, and takes every Queue to be valid.

use serde_json::Value;

use crate::{
    Assignment, CheckResult,
    Invariant::{FairVictim, QuotaHolds},
    Outlook, Placed, World, gangs, quantity, raw, requests, reserved_node, selector,
};

/// How many of a node's pods are tried in every combination.
const MAX_RECLAIMABLE: usize = 8;

/// The configuration's `reclaim`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Reclaim {
    #[default]
    Quota,
    /// The checker works out no shares, and only checks that no victim is within its quota.
    Share,
    Never,
}

fn stated(queue: &Value, field: &str, resource: &str) -> Option<i128> {
    Some(quantity::count(resource, quantity::nanos(queue["spec"][field].get(resource)?)?))
}

fn request(pod: &Value, resource: &str) -> i128 {
    requests::effective(pod).get(resource).copied().unwrap_or(0)
}

fn sum(pods: &[&Value], resource: &str) -> i128 {
    pods.iter().map(|pod| request(pod, resource)).sum()
}

impl World {
    pub(crate) fn queue_of(&self, pod: &Value) -> Option<&Value> {
        if self.all("Queue").next().is_none() || raw::is_daemon(pod) || raw::is_mirror(pod) {
            return None;
        }
        let namespace = raw::namespace(pod);
        let labels = self.find("Namespace", "", namespace).map_or(&Value::Null, raw::labels);
        let lists =
            |queue: &Value| raw::items(&queue["spec"]["namespaces"]).iter().any(|name| name == namespace);
        let selects = |queue: &Value| {
            queue["spec"].get("namespaceSelector").is_some_and(|it| selector::matches(it, labels))
        };
        let admitting = self.all("Queue").filter(|queue| lists(queue) || selects(queue));
        let is_named = |queue: &Value| raw::labels(pod)["berth.dev/queue"] == raw::name(queue);
        admitting.min_by_key(|queue| (!is_named(queue), !lists(queue), raw::name(queue)))
    }

    fn parent(&self, queue: &Value) -> Option<&Value> {
        self.find("Queue", "", queue["spec"]["parent"].as_str()?)
    }

    fn children<'a>(&'a self, parent: Option<&'a Value>) -> impl Iterator<Item = &'a Value> {
        self.all("Queue").filter(move |queue| self.parent(queue).map(raw::name) == parent.map(raw::name))
    }

    /// The pod's queue, its parent, and so on.
    fn queues_above(&self, pod: &Value) -> impl Iterator<Item = &Value> {
        std::iter::successors(self.queue_of(pod), |queue| self.parent(queue))
    }

    fn is_in(&self, pod: &Value, queue: &Value) -> bool {
        self.queues_above(pod).any(|own| raw::name(own) == raw::name(queue))
    }

    pub(crate) fn are_in_different_queues(&self, pod: &Value, other: &Value) -> bool {
        self.queue_of(pod)
            .zip(self.queue_of(other))
            .is_some_and(|(own, other)| raw::name(own) != raw::name(other))
    }

    pub(crate) fn outranks(&self, pod: &Value, other: &Value) -> bool {
        raw::priority(pod) > raw::priority(other) && !self.are_in_different_queues(pod, other)
    }

    /// Whether the two pods count towards one limit.
    pub(crate) fn share_a_limit(&self, pod: &Value, other: &Value) -> bool {
        self.queues_above(pod).any(|queue| !queue["spec"]["limit"].is_null() && self.is_in(other, queue))
    }

    /// The limit that the pod would pass beside these others. Other schedulers know no limits.
    pub(crate) fn limit_obstacle(&self, pod: &Value, others: &[Placed]) -> Option<String> {
        let is_limited = raw::text(&pod["spec"]["schedulerName"]).starts_with("berth");
        self.queues_above(pod).filter(|_| is_limited).find_map(|queue| {
            let counts = |other: &&Value| self.is_in(other, queue) && reserved_node(other).is_none();
            raw::entries(&queue["spec"]["limit"]).find_map(|(resource, _)| {
                let (limit, needed) = (stated(queue, "limit", resource)?, request(pod, resource));
                let used = sum(&Vec::from_iter(others.iter().map(|it| it.pod).filter(counts)), resource);
                (needed > 0 && used + needed > limit).then(|| {
                    format!("queue {} has {used} of its limit of {limit} {resource}", raw::name(queue))
                })
            })
        })
    }

    /// As it is written, or else the sum of its children's.
    fn declared_quota(&self, queue: &Value, resource: &str) -> i128 {
        let of_children =
            || self.children(Some(queue)).map(|child| self.declared_quota(child, resource)).sum();
        stated(queue, "quota", resource).unwrap_or_else(of_children)
    }

    /// A numerator and a denominator. Quotas that together exceed their parent's, or the cluster, shrink in proportion.
    fn quota(&self, queue: &Value, resource: &str) -> (i128, i128) {
        let capacity =
            || self.nodes().filter_map(|node| requests::allocatable(node).get(resource).copied()).sum();
        let (total, denominator) =
            self.parent(queue).map_or_else(|| (capacity(), 1), |it| self.quota(it, resource));
        let siblings: i128 =
            self.children(self.parent(queue)).map(|it| self.declared_quota(it, resource)).sum();
        let own = self.declared_quota(queue, resource);
        if siblings * denominator <= total { (own, 1) } else { (own * total, siblings * denominator) }
    }

    fn exceeds_quota(&self, queue: &Value, resource: &str, pods: &[&Value]) -> bool {
        let (numerator, denominator) = self.quota(queue, resource);
        sum(pods, resource) * denominator > numerator
    }

    /// The resources by which these pods of one queue are within its quota or not.
    fn rationed_for(&self, pods: &[&Value], queue: &Value) -> Vec<&str> {
        let named = self.all("Queue").flat_map(|it| ["quota", "limit"].map(|field| &it["spec"][field]));
        let mut resources: Vec<_> = named.flat_map(raw::entries).map(|(name, _)| name.as_str()).collect();
        resources.retain(|resource| sum(pods, resource) > 0);
        if resources.iter().any(|resource| stated(queue, "quota", resource).is_some()) {
            resources.retain(|resource| resource.contains('/') || stated(queue, "quota", resource).is_some());
        }
        resources
    }

    /// The job, with the pods of its queue that run or are nominated.
    fn with_queue<'a>(&'a self, job: &[&'a Value], queue: &Value) -> Vec<&'a Value> {
        let counts = |pod: &&Value| gangs::is_running(pod) || raw::nominated_node(pod).is_some();
        let others =
            self.pods().filter(counts).filter(|pod| !raw::is_among(pod, job) && self.is_in(pod, queue));
        others.chain(job.iter().copied()).collect()
    }

    pub(crate) fn is_borrowing(&self, job: &[&Value]) -> bool {
        job.first().and_then(|pod| self.queue_of(pod)).is_some_and(|queue| {
            let all = self.with_queue(job, queue);
            self.rationed_for(job, queue).iter().any(|resource| self.exceeds_quota(queue, resource, &all))
        })
    }

    /// The resources that the job may reclaim.
    fn reclaimable_by(&self, job: &[&Value]) -> Vec<&str> {
        let Some(queue) = job.first().and_then(|pod| self.queue_of(pod)) else { return Vec::new() };
        let (all, mut named) = (self.with_queue(job, queue), raw::entries(&queue["spec"]["quota"]));
        let is_within =
            !self.is_borrowing(job) && !named.any(|(resource, _)| self.exceeds_quota(queue, resource, &all));
        match self.policy.reclaim {
            Reclaim::Quota if is_within => self.rationed_for(job, queue),
            Reclaim::Share => self.rationed_for(job, queue),
            Reclaim::Quota | Reclaim::Never => Vec::new(),
        }
    }

    /// Whether the victim's queue would be above its quota if all the `victims` went, and only this one came back.
    fn has_borrowed(&self, victim: &Value, victims: &[&Value], job: &[&Value]) -> bool {
        let mut returning = victims.to_vec();
        returning.retain(|other| self.go_as_one(victim, other, victims));
        let Some((own, taker)) = self.queue_of(victim).zip(job.first()) else { return false };
        let stays = |pod: &&Value| {
            gangs::is_running(pod) && (raw::is_among(pod, &returning) || !raw::is_among(pod, victims))
        };
        let reclaimable = self.reclaimable_by(job);
        self.rationed_for(&returning, own).iter().filter(|it| reclaimable.contains(it)).any(|resource| {
            let protects = |queue: &&Value| *queue == own || stated(queue, "quota", resource).is_some();
            self.queues_above(victim).take_while(|queue| !self.is_in(taker, queue)).filter(protects).all(
                |queue| {
                    let left = self.pods().filter(stays).filter(|pod| self.is_in(pod, queue));
                    self.exceeds_quota(queue, resource, &Vec::from_iter(left))
                },
            )
        })
    }

    /// Checks what queues add to the rules about a plan's victims.
    pub(crate) fn check_reclaim(&self, assignments: &[Assignment], victims: &[&Value]) -> CheckResult {
        let job: Vec<_> = assignments.iter().map(|(pod, _)| *pod).collect();
        let Some(&pod) = job.first().filter(|pod| self.queue_of(pod).is_some()) else { return Ok(()) };
        for victim in victims
            .iter()
            .filter(|victim| !self.is_committed(victim, victims) && !self.is_displaceable(victim, pod))
        {
            if self.are_in_different_queues(pod, victim) && !self.has_borrowed(victim, victims, &job) {
                return QuotaHolds
                    .broken(victim, format!("is reclaimed for {} against the quotas", raw::key(pod)));
            }
            if self.is_safe_from_borrower(victim, &job) {
                return FairVictim.broken(
                    victim,
                    format!("is in no queue, and is evicted for the borrower {}", raw::key(pod)),
                );
            }
        }
        Ok(())
    }

    pub(crate) fn is_safe_from_borrower(&self, victim: &Value, job: &[&Value]) -> bool {
        self.queue_of(victim).is_none()
            && raw::priority(victim) >= self.policy.fillers_below
            && self.is_borrowing(job)
    }

    /// Whether a lone pod would fit the node by reclaiming some of the lone pods there.
    pub(crate) fn could_reclaim(&self, pod: &Value, node: &Value) -> bool {
        if self.policy.reclaim != Reclaim::Quota || self.reclaimable_by(&[pod]).is_empty() {
            return false;
        }
        let is_reclaimable = |other: &&Value| {
            self.are_in_different_queues(pod, other)
                && raw::is_active(other)
                && self.immunity(other, pod).is_none()
                && self.must_keep(other) == 1
                && !self.has_budget(other)
        };
        let candidates: Vec<_> = self.residents(node).filter(is_reclaimable).take(MAX_RECLAIMABLE).collect();
        (1..1_u32 << candidates.len()).any(|choice| {
            let victims: Vec<_> = (0..candidates.len())
                .filter(|bit| choice >> bit & 1 == 1)
                .map(|bit| candidates[bit])
                .collect();
            self.fits_after(pod, node, Outlook::Worst, |other| raw::is_among(other.pod, &victims))
                && victims.iter().all(|victim| self.has_borrowed(victim, &victims, &[pod]))
        })
    }
}
