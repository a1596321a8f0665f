//! Gangs: who belongs to one, and that it starts and stops as a whole.

use serde_json::Value;

use crate::{CheckResult, Invariant::WholeGang, Outlook, World, raw};

const MIN_LABEL: &str = "pod-group.scheduling.sigs.k8s.io/min-available";
const KOORDINATOR_MIN: &str = "gang.scheduling.koordinator.sh/min-available";
const VOLCANO_MIN: &str = "scheduling.volcano.sh/group-min-member";
const KUEUE_MIN: &str = "kueue.x-k8s.io/pod-group-total-count";
const PLUGINS: &str = "scheduling.x-k8s.io/";
const VOLCANO: &str = "scheduling.volcano.sh/";

/// Each way to declare a gang: the map in `metadata`, the keys of the name and the minimum, and the API group
/// of the PodGroup.
const SPELLINGS: [[&str; 4]; 7] = [
    ["labels", "pod-group.scheduling.sigs.k8s.io/name", MIN_LABEL, PLUGINS],
    ["annotations", "gang.scheduling.koordinator.sh/name", KOORDINATOR_MIN, PLUGINS],
    ["labels", "scheduling.x-k8s.io/pod-group", MIN_LABEL, PLUGINS],
    ["labels", "pod-group.scheduling.sigs.k8s.io", MIN_LABEL, PLUGINS],
    ["annotations", "scheduling.k8s.io/group-name", VOLCANO_MIN, VOLCANO],
    ["annotations", "scheduling.volcano.sh/group-name", VOLCANO_MIN, VOLCANO],
    ["annotations", "pod-group-name", "", "scheduling.run.ai/"],
];

/// The gang's name, its minimum if the pod states one, and the API group of its PodGroup.
fn membership(pod: &Value) -> Option<(&str, Option<&Value>, &str)> {
    if let Some(name) = pod["spec"]["schedulingGroup"]["podGroupName"].as_str() {
        return Some((name, None, "scheduling.k8s.io/"));
    }
    let metadata = &pod["metadata"];
    let spelt = SPELLINGS.into_iter().find_map(|[map, name, min, group]| {
        let name = metadata.get(map)?.get(name)?.as_str().filter(|name| !name.is_empty())?;
        Some((name, metadata[map].get(min), group))
    });
    let annotations = &metadata["annotations"];
    let kueue = raw::labels(pod)["kueue.x-k8s.io/pod-group-name"].as_str().zip(annotations.get(KUEUE_MIN));
    let kueue = kueue.filter(|_| annotations["kueue.x-k8s.io/pod-group-fast-admission"] != "true");
    spelt.or(kueue.map(|(name, min)| (name, Some(min), "")))
}

fn gang(pod: &Value) -> Option<(&str, &str)> {
    Some((membership(pod)?.0, raw::namespace(pod)))
}

/// Whether the two are the same pod, or members of one gang.
pub fn together(pod: &Value, other: &Value) -> bool {
    gang(pod).map_or_else(|| raw::uid(pod) == raw::uid(other), |ours| gang(other) == Some(ours))
}

pub(crate) fn role(pod: &Value) -> Option<&str> {
    pod["metadata"]["annotations"]["volcano.sh/task-spec"].as_str()
}

pub(crate) fn is_running(pod: &Value) -> bool {
    raw::node_name(pod).is_some() && raw::is_active(pod)
}

impl World {
    /// The minimum size of the pod's gang: one for a pod with no gang, and `None` if it is unknown.
    pub(crate) fn minimum(&self, pod: &Value) -> Option<usize> {
        let Some((_, stated, _)) = membership(pod) else { return Some(1) };
        if let Some(stated) = stated {
            return raw::text(stated).trim().parse().ok().filter(|min| *min > 0);
        }
        let spec = &self.pod_group(pod)?["spec"];
        let min = spec["minMember"].as_u64().or(spec["schedulingPolicy"]["gang"]["minCount"].as_u64());
        Some(min.unwrap_or(1).max(1) as usize)
    }

    pub(crate) fn pod_group(&self, pod: &Value) -> Option<&Value> {
        let (name, _, api_group) = membership(pod)?;
        self.all("PodGroup").find(|group| {
            raw::text(&group["apiVersion"]).starts_with(api_group)
                && (raw::namespace(group), raw::name(group)) == (raw::namespace(pod), name)
        })
    }

    /// Volcano's `minTaskMember`.
    pub(crate) fn role_minimums(&self, pod: &Value) -> impl Iterator<Item = (&str, usize)> {
        let minimums = self.pod_group(pod).map_or(&Value::Null, |group| &group["spec"]["minTaskMember"]);
        raw::entries(minimums).map(|(role, min)| (role.as_str(), min.as_u64().unwrap_or(0) as usize))
    }

    /// A role of the pod's gang that has fewer members which `count` than it needs.
    fn short_role(&self, pod: &Value, counts: impl Fn(&Value) -> bool) -> Option<&str> {
        let has =
            |name| self.members(pod).filter(|member| role(member) == Some(name) && counts(member)).count();
        self.role_minimums(pod).find(|&(name, min)| has(name) < min).map(|(name, _)| name)
    }

    /// How many members the pod's gang must keep, unless it is evicted whole.
    pub(crate) fn must_keep(&self, pod: &Value) -> usize {
        let mode = self.pod_group(pod).map_or(&Value::Null, |group| &group["spec"]["disruptionMode"]);
        self.minimum(pod).filter(|_| *mode != "PodGroup" && mode["all"].is_null()).unwrap_or(usize::MAX)
    }

    pub fn members<'a>(&'a self, pod: &'a Value) -> impl Iterator<Item = &'a Value> {
        let ours = gang(pod);
        let members = self.pods().filter(move |other| ours.is_some() && gang(other) == ours);
        members.chain(ours.is_none().then_some(pod))
    }

    /// The members that the pod's scheduler may place now.
    pub(crate) fn waiting_members<'a>(&'a self, pod: &'a Value) -> Vec<&'a Value> {
        let is_ours = |other: &&Value| other["spec"]["schedulerName"] == pod["spec"]["schedulerName"];
        self.members(pod).filter(is_ours).filter(|it| raw::is_pending(it) && !raw::is_gated(it)).collect()
    }

    /// The members that run or have done their work. Whether a finished pod is of the present run can depend on what
    /// a scheduler has seen, so the best outlook counts those that may be, and the worst those that must.
    fn started(&self, pod: &Value, outlook: Outlook) -> usize {
        let live = || self.members(pod).filter(|it| raw::is_active(it));
        let is_of_this_run = |done: &Value| {
            let controller = &raw::controller(done)["uid"];
            let has_sibling = live().any(|it| raw::controller(it)["uid"] == *controller);
            match outlook {
                Outlook::Best => has_sibling || live().any(is_running),
                Outlook::Worst => has_sibling && !controller.is_null() && raw::deletion_time(done).is_none(),
            }
        };
        let has_finished = |it: &Value| {
            it["status"]["phase"] == "Succeeded" && raw::condition(it, "DisruptionTarget")["status"] != "True"
        };
        self.members(pod).filter(|it| is_running(it) || (has_finished(it) && is_of_this_run(it))).count()
    }

    /// How many more members the pod's gang needs. `usize::MAX` if its minimum is unknown.
    pub(crate) fn missing(&self, pod: &Value, outlook: Outlook) -> usize {
        self.minimum(pod).map_or(usize::MAX, |min| min.saturating_sub(self.started(pod, outlook)))
    }

    /// Whether the two are the same pod, or members of a gang that still lacks its minimum.
    pub fn start_together(&self, pod: &Value, other: &Value) -> bool {
        pod == other
            || (together(pod, other) && self.minimum(pod) > Some(1) && self.missing(pod, Outlook::Worst) > 0)
    }

    /// Checks the pods that one decision gives a node, or nominates, against the world before it.
    pub fn check_start(&self, pods: &[&Value]) -> CheckResult {
        pods.iter().try_for_each(|pod| {
            let starting = pods.iter().filter(|other| together(pod, other)).count();
            if starting < self.missing(pod, Outlook::Best) {
                return WholeGang.broken(pod, format!("starts as one of {starting}, too few for its gang"));
            }
            let counts = |member: &Value| {
                is_running(member) || raw::is_finished(member) || raw::is_among(member, pods)
            };
            self.short_role(pod, counts)
                .map_or(Ok(()), |role| WholeGang.broken(pod, format!("starts with too few of {role}")))
        })
    }

    /// Whether these evictions leave the victim's gang with fewer members than it must keep.
    pub(crate) fn breaks_gang(&self, victim: &Value, victims: &[&Value], outlook: Outlook) -> bool {
        let (lost, min) =
            (victims.iter().filter(|other| together(victim, other)).count(), self.must_keep(victim));
        let stays = |member: &Value| is_running(member) && !raw::is_among(member, victims);
        self.short_role(victim, stays).is_some()
            || (min > 1 && self.started(victim, outlook) < min.saturating_add(lost))
    }

    /// Checks that a gang that had its minimum either keeps it or is evicted whole. A gang with a member that the
    /// preemptor does not outrank cannot go whole, and may lose its lower members.
    pub(crate) fn check_victim_gang(
        &self,
        victim: &Value,
        victims: &[&Value],
        preemptor: &Value,
    ) -> CheckResult {
        let mut running = self.members(victim).filter(|member| is_running(member));
        if self.missing(victim, Outlook::Worst) > 0
            || !self.breaks_gang(victim, victims, Outlook::Best)
            || running.any(|member| {
                let may_be_reclaimed =
                    self.are_in_different_queues(preemptor, member) && self.queue_of(victim).is_some();
                !self.outranks(preemptor, member) && !may_be_reclaimed
            })
        {
            return Ok(());
        }
        match self.members(victim).find(|member| is_running(member) && !victims.contains(member)) {
            Some(survivor) => WholeGang.broken(survivor, "is left running in a gang below its minimum"),
            None => Ok(()),
        }
    }

    /// Checks the eviction of a gang that has stayed below its minimum. `pod` is any member.
    pub fn check_partial_gang_eviction(&self, pod: &Value, victims: &[&Value]) -> CheckResult {
        if self.missing(pod, Outlook::Worst) == 0 {
            return WholeGang.broken(pod, "evicts a gang that has its minimum");
        }
        let may_go = |victim: &Value| {
            together(pod, victim)
                && victim["spec"]["schedulerName"] == pod["spec"]["schedulerName"]
                && is_running(victim)
                && !self.is_outside_pool(victim)
                && self.broken_budget(victim, victims).is_none()
        };
        match victims.iter().find(|victim| !may_go(victim)) {
            Some(victim) => WholeGang.broken(victim, "is not a running member that this scheduler may evict"),
            None => Ok(()),
        }
    }
}
