//! Puts what the API server has stored before the invariant checker, in the order of its versions.
//!
//! From outside, only the order in which writes landed is known, and not the one in which they were
//! decided. So the rules that depend on that are left to the engine's own tests: required pod affinity,
//! topology spread, and that nominated room is left alone.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use berth_check::{
    CheckResult, History,
    Invariant::{FairVictim, Fenced, NeededVictim},
    Policy, World, gangs,
};
use berth_objects::raw;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{
    objects::{FENCE, Object},
    recorder::Change,
};

/// Objects are keyed by UID, and nodes by name.
#[derive(Default)]
pub struct Auditor {
    /// The names of the running pods that something other than the test deleted, in order.
    pub victims: Vec<String>,
    /// What no scheduler may do. Any that are left at the end fail the test.
    pub faults: Vec<String>,
    pub deleted_by_test: HashSet<String>,
    pods: BTreeMap<String, Object>,
    /// Without fences, which are not meant for berth's own pods.
    nodes: BTreeMap<String, Value>,
    fenced: HashSet<String>,
    objects: BTreeMap<String, Arc<Value>>,
    waiting: HashMap<String, Wait>,
    highest_nominee: Option<i64>,
    plan: Option<Plan>,
}

/// What has happened while a pod has been pending.
#[derive(Default)]
struct Wait {
    /// A bind that was under way when its node changed is not the scheduler's fault.
    former_nodes: Vec<Value>,
    /// The cluster has changed, so it is unknown on which state a plan for this pod was made.
    disturbed: bool,
}

/// A preemption from its first eviction on, as long as nothing else happens.
struct Plan {
    before: World,
    nominees: Vec<Object>,
    victims: Vec<Object>,
}

impl Auditor {
    pub fn observe(&mut self, Change { object, deleted, .. }: Change) {
        match raw::kind(&object) {
            "Pod" => self.observe_pod(object, deleted),
            "Node" => self.observe_node(object, deleted),
            _ => {
                let uid = object.uid().to_owned();
                _ = if deleted {
                    self.objects.remove(&uid)
                } else {
                    self.objects.insert(uid, object.0.into())
                };
                self.disturb();
            }
        }
    }

    /// Whether berth would be right to do nothing more, with its default settings.
    pub fn check_rest(&self) -> CheckResult {
        let world = self.world();
        for pod in world.pods().filter(|pod| pod["spec"]["schedulerName"] == "berth") {
            world.check_wait(pod, true)?;
        }
        self.fenced.iter().try_for_each(|name| Fenced.broken(&self.nodes[name], "is still fenced"))
    }

    fn observe_node(&mut self, node: Object, deleted: bool) {
        let name = node.name().to_owned();
        let (fences, taints): (Vec<_>, Vec<_>) =
            node.items("/spec/taints").cloned().partition(|taint| taint["key"] == FENCE);
        _ = if deleted || fences.is_empty() {
            self.fenced.remove(&name)
        } else {
            self.fenced.insert(name.clone())
        };
        let node = node.spec("taints", json!(taints)).meta("resourceVersion", Value::Null).0;
        let before = if deleted { self.nodes.remove(&name) } else { self.nodes.insert(name.clone(), node) };
        if before.as_ref() != self.nodes.get(&name) {
            self.waiting.values_mut().for_each(|wait| wait.former_nodes.extend(before.clone()));
            self.disturb();
        }
    }

    fn observe_pod(&mut self, mut pod: Object, deleted: bool) {
        let uid = pod.uid().to_owned();
        if deleted {
            raw::set_default(&mut pod.0, "metadata.deletionTimestamp", Timestamp::now().to_string());
            raw::set_default(&mut pod.0, "metadata.deletionGracePeriodSeconds", 0);
        }
        let before = self.pods.get(&uid).cloned();
        if let Some(before) = &before {
            let verdict = self.judge(before, &pod);
            self.record(verdict);
        }
        if raw::nominated_node(&pod).is_some() {
            self.highest_nominee = self.highest_nominee.max(Some(raw::priority(&pod)));
        }
        if !self.is_planned(before.as_ref(), &pod, deleted) {
            self.disturb();
        }
        if raw::is_pending(&pod) {
            self.waiting.entry(uid.clone()).or_default();
        } else {
            self.waiting.remove(&uid);
        }
        _ = if deleted { self.pods.remove(&uid) } else { self.pods.insert(uid, pod) };
        let verdict = self.judge_finished_plan();
        self.record(verdict);
    }

    fn judge(&mut self, before: &Object, pod: &Object) -> CheckResult {
        if self.deleted_by_test.contains(pod.uid()) {
            return Ok(());
        }
        let change = match (before.node_name(), pod.node_name()) {
            (None, Some(node)) => self.judge_bind(before, node),
            (Some(_), _) if raw::is_active(before) && pod.is_terminating() => {
                self.judge_eviction(before, pod)
            }
            _ => Ok(()),
        };
        let mut history = History::default();
        change.and(history.observe(before)).and(history.observe(pod))
    }

    fn judge_bind(&self, pod: &Object, node: &str) -> CheckResult {
        let mut pod = pod.0.clone();
        raw::unset(&mut pod, "spec.affinity.podAffinity");
        raw::unset(&mut pod, "spec.topologySpreadConstraints");
        let mut world = self.world_around(&pod, node);
        let verdict = world.check_bind(&pod, node);
        let former = self.waiting.get(raw::uid(&pod)).into_iter().flat_map(|wait| &wait.former_nodes);
        let mut was_right_for = |former: &Value| {
            world.nodes.retain(|other| raw::name(other) != node);
            world.nodes.push(former.clone().into());
            world.check_bind(&pod, node).is_ok()
        };
        if former.filter(|former| raw::name(former) == node).any(&mut was_right_for) {
            Ok(())
        } else {
            verdict
        }
    }

    fn judge_eviction(&mut self, victim: &Object, terminating: &Object) -> CheckResult {
        self.victims.push(victim.name().to_owned());
        if victim.node_name().and_then(|name| self.nodes.get(name)).is_some_and(is_being_drained) {
            return Ok(());
        }
        self.plan = self.plan.take().or_else(|| self.undisturbed_plan());
        self.plan.iter_mut().for_each(|plan| plan.victims.push(victim.clone()));

        if terminating.condition("DisruptionTarget")["status"] != "True" {
            return FairVictim.broken(victim, "was deleted without a DisruptionTarget condition");
        }
        let is_gang_short = self.world().check_partial_gang_eviction(victim, &[]).is_ok();
        let message = raw::text(&terminating.condition("DisruptionTarget")["message"]);
        // kube-scheduler 1.32 evicts first, and nominates afterwards.
        if message.starts_with("default-scheduler: ") {
            return Ok(());
        }
        // Whether a reclaim keeps to the quotas is checked with its whole plan.
        let is_reclaimed = self.highest_nominee.is_some() && message.contains(" reclaims ");
        let is_displaced = self
            .pods
            .values()
            .any(|it| it.nominated_node().is_some() && self.world().is_displaceable(victim, it));
        if self.highest_nominee <= Some(raw::priority(victim))
            && !is_gang_short
            && !is_reclaimed
            && !is_displaced
        {
            return NeededVictim.broken(victim, "was evicted before any pod that outranks it was nominated");
        }
        Ok(())
    }

    /// The stored nominations, if they are all for one pod or gang that has seen the cluster as it is.
    fn undisturbed_plan(&self) -> Option<Plan> {
        let nominees: Vec<_> =
            self.pods.values().filter(|pod| raw::nominated_node(pod).is_some()).cloned().collect();
        let first = nominees.first()?;
        let is_clear =
            nominees.iter().all(|pod| gangs::together(first, pod) && !self.waiting[pod.uid()].disturbed);
        is_clear.then(|| Plan { before: self.world(), nominees, victims: Vec::new() })
    }

    /// Whether a change to a pod takes and frees no room, other than as the plan has it.
    fn is_planned(&self, before: Option<&Object>, pod: &Object, deleted: bool) -> bool {
        let Some(before) = before else { return pod.node_name().is_none() };
        let same_room =
            before["spec"] == pod["spec"] && raw::is_active(before) == raw::is_active(pod) && !deleted;
        let Some(plan) = &self.plan else { return same_room };
        let is_placed =
            |nominee: &Object| nominee.uid() == pod.uid() && nominee.nominated_node() == pod.node_name();
        (same_room && raw::nominated_node(before) == raw::nominated_node(pod))
            || plan.victims.iter().any(|victim| victim.uid() == pod.uid())
            || (!deleted && plan.nominees.iter().any(is_placed))
    }

    /// Only once the nominees run is it known that these were all their victims.
    fn judge_finished_plan(&mut self) -> CheckResult {
        let is_finished = |plan: &mut Plan| {
            plan.nominees.iter().all(|nominee| !self.waiting.contains_key(nominee.uid()))
                && plan.victims.iter().all(|victim| !self.pods.contains_key(victim.uid()))
        };
        let Some(Plan { before, nominees, victims }) = self.plan.take_if(is_finished) else { return Ok(()) };
        self.disturb();
        let assignments: Vec<_> =
            nominees.iter().filter_map(|pod| Some((&pod.0, pod.nominated_node()?))).collect();
        let is_victim = |pod: &&Value| victims.iter().any(|victim| victim.uid() == raw::uid(pod));
        before.check_victims(&assignments, &Vec::from_iter(before.pods().filter(is_victim)))
    }

    fn disturb(&mut self) {
        self.plan = None;
        self.waiting.values_mut().for_each(|wait| wait.disturbed = true);
    }

    fn record(&mut self, verdict: CheckResult) {
        self.faults.extend(verdict.err().map(|violation| violation.to_string()));
    }

    fn world(&self) -> World {
        self.world_of(self.nodes.values(), self.pods.values())
    }

    /// Only the pods that could stand in this one's way on the node, since the checker is slow.
    fn world_around(&self, pod: &Value, node: &str) -> World {
        let reaches_out =
            |pod: &Value| !pod["spec"]["affinity"].is_null() || !pod["spec"]["volumes"].is_null();
        let matters = |other: &&Object| {
            other.node_name().is_some_and(|its| its == node || reaches_out(pod) || reaches_out(other))
        };
        let pods: Vec<_> = self.pods.values().filter(matters).collect();
        let names: HashSet<_> = pods.iter().filter_map(|pod| pod.node_name()).chain([node]).collect();
        self.world_of(names.into_iter().filter_map(|name| self.nodes.get(name)), pods.into_iter())
    }

    fn world_of<'a>(
        &self,
        nodes: impl Iterator<Item = &'a Value>,
        pods: impl Iterator<Item = &'a Object>,
    ) -> World {
        World {
            nodes: nodes.cloned().map(Arc::new).collect(),
            pods: pods.map(|pod| pod.0.clone().into()).collect(),
            objects: self.objects.values().cloned().collect(),
            now: Timestamp::now(),
            // Each test has settings of its own, so these are the most lenient.
            policy: Policy {
                stuck_after: SignedDuration::MAX,
                fillers_below: i64::MIN,
                consolidate: true,
                ..Policy::default()
            },
        }
    }
}

/// `berth cycle` empties a node for no pod's sake, but only one that it has marked and that is cordoned.
fn is_being_drained(node: &Value) -> bool {
    node["spec"]["unschedulable"] == true && node["metadata"]["annotations"]["berth.dev/cycle"].is_string()
}
