//! Why no node can take a pod, in the format of kube-scheduler, which people and autoscalers know.

mod autoscalers;

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use super::{Plan, place::Placer, prospect::ReservationHistory};
use crate::{
    Time,
    model::{Pod, Shape},
    plugins::filter::{ClusterEvent, PreparedFilters, Refusal},
    policy::Standing,
    snapshot::{Domain, Snapshot},
};

/// How many nodes gave each refusal.
#[derive(Debug, Default)]
pub struct Tally(FxHashMap<Refusal, usize>);

impl FromIterator<(Refusal, usize)> for Tally {
    fn from_iter<Counts: IntoIterator<Item = (Refusal, usize)>>(counts: Counts) -> Self {
        Self(counts.into_iter().collect())
    }
}

impl Tally {
    pub fn add(&mut self, refusal: Refusal) {
        *self.0.entry(refusal).or_default() += 1;
    }

    pub fn requeue_on(&self) -> ClusterEvent {
        self.0.keys().map(|refusal| refusal.requeue_on).collect()
    }

    /// The commonest refusal, and whether it is for want of room. Nodes that evictions could open come first, since the
    /// others may never have been meant for the pod.
    fn obstacle(&self, shape: &Shape) -> Option<Obstacle> {
        let described =
            self.0.iter().map(|(refusal, &nodes)| (refusal.resolvable, nodes, refusal.reasons(shape)));
        described.max().map(|(is_room, _, reasons)| Obstacle { text: reasons.join(", "), is_room })
    }

    pub fn render(&self, shape: &Shape) -> String {
        let mut counts = BTreeMap::<String, usize>::new();
        for (refusal, nodes) in &self.0 {
            for reason in refusal.reasons(shape) {
                *counts.entry(reason).or_default() += nodes;
            }
        }
        // Sorted as text, count included, as upstream does.
        let mut entries: Vec<_> = counts.iter().map(|(reason, nodes)| format!("{nodes} {reason}")).collect();
        entries.sort();
        none_available(self.0.values().sum(), &entries.join(", "))
    }
}

/// What most keeps a pod off the nodes.
#[derive(Clone, Debug)]
pub struct Obstacle {
    pub text: String,
    pub is_room: bool,
}

/// Why a job has no node, and what is worth trying it again for.
#[derive(Clone, Debug, Default)]
pub struct Diagnosis {
    pub message: String,
    pub obstacle: Option<Obstacle>,
    /// What the job lacks, if it requires one domain.
    pub about_domain: Option<String>,
    /// False if no node was checked: there is none, or the pod itself is refused.
    pub about_nodes: bool,
    /// The job is no filler, and its wait counts towards `delay` and `reserveAfter`.
    pub lacks_room: bool,
    pub preemption_tried: bool,
    /// The decision used up its budget of work, so it is unknown whether the job fits.
    pub over_budget: bool,
    /// Where the job stood in its queue. It is worth another try once that improves.
    pub standing: Option<Box<Standing>>,
    /// The part of the message that says which limit or quota holds it back.
    pub about_queue: Option<String>,
    /// A queue's limit keeps the job off every node.
    pub is_at_limit: bool,
    /// The part of the message that says why preemption cannot help.
    pub no_preemption: Option<String>,
    /// Why no node autoscaler will help, if a rule of berth's own is all that keeps the pod waiting.
    autoscaler_hint: Option<&'static str>,
    /// For the job's next attempt.
    pub reservation: ReservationHistory,
    /// When deadlines free the room that is reserved for it.
    pub starts_by: Option<Time>,
    pub requeue_on: ClusterEvent,
    /// When time alone may change the outcome.
    pub retry: Option<Time>,
    /// The same, for what recurs for as long as the job waits. A simulation does not wait for that.
    pub refresh: Option<Time>,
}

impl Diagnosis {
    pub fn of(pod: &Pod, domain: Option<&Domain>, snapshot: &Snapshot, placer: &mut Placer) -> Self {
        let nodes = snapshot.node_ids().len();
        let (mut autoscaler_hint, mut obstacle) = (None, None);
        let (message, requeue_on, about_nodes) = match PreparedFilters::new(pod, snapshot) {
            _ if nodes == 0 => ("no nodes available to schedule pods".into(), ClusterEvent::NODE, false),
            Err(refusal) => {
                let Obstacle { text, .. } = obstacle
                    .insert(Obstacle { text: refusal.reasons(&pod.shape).join(", "), is_room: false });
                (none_available(nodes, text), refusal.requeue_on, false)
            }
            Ok(filters) => {
                let filters = filters.within(domain);
                let tally = placer.tally(&filters);
                (autoscaler_hint, obstacle) =
                    (autoscalers::hint(&filters, &tally), tally.obstacle(&pod.shape));
                let mut requeue_on = tally.requeue_on();
                // A new slice can give a node an extended resource that it was short of.
                if pod.extended_claim().is_some() {
                    requeue_on |= ClusterEvent::DEVICES;
                }
                (tally.render(&pod.shape), requeue_on, true)
            }
        };
        Self { message, obstacle, requeue_on, about_nodes, autoscaler_hint, ..Self::default() }
    }

    /// For a gang that cannot be tried until the gang itself changes.
    pub fn of_gang(problem: &str, nodes: usize) -> Self {
        Self { message: none_available(nodes, problem), ..Self::default() }
    }

    /// For a job that a limit keeps off every node. Victims are looked for only if the limit `could_be_freed`.
    pub fn at_limit(overrun: String, could_be_freed: bool, nodes: usize) -> Self {
        let (message, about_queue) = (none_available(nodes, &overrun), Some(overrun));
        Self { message, about_queue, about_nodes: could_be_freed, is_at_limit: true, ..Self::default() }
    }

    /// Adds how the job stands against its quota.
    pub fn add_quota(&mut self, text: String) {
        self.message += &format!(" {text}");
        self.about_queue = Some(text);
    }

    /// No change in the cluster activates such a job, or it could keep the scheduler busy.
    pub fn over_budget(nodes: usize, retry: Option<Time>) -> Self {
        let message = format!(
            "berth used up its budget of work for this job before it had checked all {nodes} nodes, and will try \
             again later; simplify its device requests, CEL selectors or pod affinity."
        );
        Self { message, over_budget: true, retry, ..Self::default() }
    }

    /// Adds what is reserved for the job.
    pub fn add_reservation(&mut self, plan: &Plan, starts_by: Option<Time>) {
        let nodes: BTreeSet<_> = plan.assignments.iter().map(|assignment| assignment.node).collect();
        let by = starts_by.map(|time| format!(", and deadlines free that by {time}")).unwrap_or_default();
        self.message += &format!(" Room on {} node(s) is reserved for it{by}.", nodes.len());
        self.starts_by = starts_by;
    }

    /// Adds why preemption cannot help.
    pub fn add_preemption(&mut self, text: &str, requeue_on: ClusterEvent, retry: Option<Time>) {
        self.message += &format!(" preemption: {text}");
        self.no_preemption = Some(text.into());
        self.requeue_on |= requeue_on;
        self.retry_at(retry);
    }

    /// The message for a condition that node autoscalers act on.
    pub fn with_autoscaler_hint(&self) -> String {
        self.autoscaler_hint.map_or_else(|| self.message.clone(), |hint| format!("{} {hint}", self.message))
    }

    pub fn retry_at(&mut self, time: Option<Time>) {
        self.retry = self.retry.into_iter().chain(time).min();
    }
}

fn none_available(nodes: usize, reasons: &str) -> String {
    format!("0/{nodes} nodes are available: {reasons}.")
}
