//! Gangs: who belongs to one, and that it starts and stops as a whole.

use serde_json::Value;

use crate::{CheckResult, Invariant::WholeGang, World, raw};

const MIN_LABEL: &str = "pod-group.scheduling.sigs.k8s.io/min-available";
const KOORDINATOR_MIN: &str = "gang.scheduling.koordinator.sh/min-available";
const VOLCANO_MIN: &str = "scheduling.volcano.sh/group-min-member";
const PLUGINS: &str = "scheduling.x-k8s.io/";
const VOLCANO: &str = "scheduling.volcano.sh/";

/// Each way to declare a gang: the map in `metadata`, the keys of the name and the minimum, and the API group
/// of the PodGroup.
const SPELLINGS: [[&str; 4]; 6] = [
    ["labels", "pod-group.scheduling.sigs.k8s.io/name", MIN_LABEL, PLUGINS],
    ["annotations", "gang.scheduling.koordinator.sh/name", KOORDINATOR_MIN, PLUGINS],
    ["labels", "scheduling.x-k8s.io/pod-group", MIN_LABEL, PLUGINS],
    ["labels", "pod-group.scheduling.sigs.k8s.io", MIN_LABEL, PLUGINS],
    ["annotations", "scheduling.k8s.io/group-name", VOLCANO_MIN, VOLCANO],
    ["annotations", "scheduling.volcano.sh/group-name", VOLCANO_MIN, VOLCANO],
];

/// The gang's name, its minimum if the pod states one, and the API group of its PodGroup.
fn membership(pod: &Value) -> Option<(&str, Option<&Value>, &str)> {
    if let Some(name) = pod["spec"]["schedulingGroup"]["podGroupName"].as_str() {
        return Some((name, None, "scheduling.k8s.io/"));
    }
    let metadata = &pod["metadata"];
    SPELLINGS.into_iter().find_map(|[map, name, min, group]| {
        let name = metadata.get(map)?.get(name)?.as_str().filter(|name| !name.is_empty())?;
        Some((name, metadata[map].get(min), group))
    })
}

fn gang(pod: &Value) -> Option<(&str, &str)> {
    Some((membership(pod)?.0, raw::namespace(pod)))
}

/// Whether the two are the same pod, or members of one gang.
pub fn together(pod: &Value, other: &Value) -> bool {
    gang(pod).map_or_else(|| raw::uid(pod) == raw::uid(other), |ours| gang(other) == Some(ours))
}

pub(crate) fn is_running(pod: &Value) -> bool {
    raw::node_name(pod).is_some() && raw::is_active(pod)
}

impl World {
    /// The minimum size of the pod's gang: one for a pod with no gang, and `None` if it is unknown.
    pub(crate) fn minimum(&self, pod: &Value) -> Option<usize> {
        let Some((name, stated, api_group)) = membership(pod) else { return Some(1) };
        if let Some(stated) = stated {
            return raw::text(stated).trim().parse().ok().filter(|min| *min > 0);
        }
        let group = self.all("PodGroup").find(|group| {
            raw::text(&group["apiVersion"]).starts_with(api_group)
                && (raw::namespace(group), raw::name(group)) == (raw::namespace(pod), name)
        })?;
        let spec = &group["spec"];
        let min = spec["minMember"].as_u64().or(spec["schedulingPolicy"]["gang"]["minCount"].as_u64());
        Some(min.unwrap_or(1).max(1) as usize)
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

    fn started(&self, pod: &Value) -> usize {
        self.members(pod).filter(|it| is_running(it) || it["status"]["phase"] == "Succeeded").count()
    }

    /// How many more members the pod's gang needs. `usize::MAX` if its minimum is unknown.
    pub(crate) fn missing(&self, pod: &Value) -> usize {
        self.minimum(pod).map_or(usize::MAX, |min| min.saturating_sub(self.started(pod)))
    }

    /// Whether the two are the same pod, or members of a gang that still lacks its minimum.
    pub fn start_together(&self, pod: &Value, other: &Value) -> bool {
        pod == other || (together(pod, other) && self.minimum(pod) > Some(1) && self.missing(pod) > 0)
    }

    /// Checks the pods that one decision gives a node, or nominates, against the world before it.
    pub fn check_start(&self, pods: &[&Value]) -> CheckResult {
        pods.iter().try_for_each(|pod| {
            let starting = pods.iter().filter(|other| together(pod, other)).count();
            if starting < self.missing(pod) {
                return WholeGang.broken(pod, format!("starts as one of {starting}, too few for its gang"));
            }
            Ok(())
        })
    }

    /// Whether these evictions leave the victim's gang with less than its minimum.
    pub(crate) fn breaks_gang(&self, victim: &Value, victims: &[&Value]) -> bool {
        let lost = victims.iter().filter(|other| together(victim, other)).count();
        self.minimum(victim).is_none_or(|min| min > 1 && self.started(victim) < min + lost)
    }

    /// Checks that a gang that had its minimum either keeps it or is evicted whole.
    pub(crate) fn check_victim_gang(&self, victim: &Value, victims: &[&Value]) -> CheckResult {
        if self.missing(victim) > 0 || !self.breaks_gang(victim, victims) {
            return Ok(());
        }
        match self.members(victim).find(|member| is_running(member) && !victims.contains(member)) {
            Some(survivor) => WholeGang.broken(survivor, "is left running in a gang below its minimum"),
            None => Ok(()),
        }
    }

    /// Checks the eviction of a half-started gang, of which `pod` is a waiting member.
    pub fn check_partial_gang_eviction(&self, pod: &Value, victims: &[&Value]) -> CheckResult {
        let waiting = self.members(pod).filter(|member| raw::is_pending(member)).count();
        if !(1..=waiting).contains(&self.missing(pod)) {
            return WholeGang.broken(pod, "evicts a gang that has its minimum, or lacks pods for it");
        }
        let may_go = |victim: &Value| {
            together(pod, victim)
                && victim["spec"]["schedulerName"] == pod["spec"]["schedulerName"]
                && is_running(victim)
                && !self.is_outside_pool(victim)
        };
        match victims.iter().find(|victim| !may_go(victim)) {
            Some(victim) => WholeGang.broken(victim, "is not a running member for this scheduler to evict"),
            None => Ok(()),
        }
    }
}
