//! The one thing that holds a job back.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::{
    Config, Time,
    engine::condition_for,
    model::{Condition, Key, Name, Pod},
    schedule::{
        Decision, Job, Plan,
        diagnosis::{Diagnosis, Obstacle},
    },
    snapshot::Snapshot,
};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Reason {
    #[serde(rename = "heldBy")]
    pub hold: Hold,
    /// A few words on that.
    pub detail: Name,
    /// What the scheduler writes in the `PodScheduled` condition of a pod that gets no node.
    pub message: Option<Name>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(into = "&str")]
pub enum Hold {
    /// It fits.
    Nothing,
    /// It has its nodes, once other pods have left them.
    Victims,
    /// It would fit, but the room is promised to other jobs.
    Turn,
    Room,
    /// No domain of its required level will do.
    Domain,
    /// Its queue's, or an ancestor's.
    Limit,
    /// No queue takes it.
    Queue,
    /// Its gang is not complete.
    Member,
    Gate,
    /// What it asks for rules out the nodes, however empty they are.
    Spec,
    /// It names a scheduler that is not berth.
    Scheduler,
    /// Only its scheduler's message tells.
    Unknown,
}

impl From<Hold> for &str {
    fn from(hold: Hold) -> Self {
        match hold {
            Hold::Nothing => "nothing",
            Hold::Victims => "victims",
            Hold::Turn => "turn",
            Hold::Room => "room",
            Hold::Domain => "domain",
            Hold::Limit => "limit",
            Hold::Queue => "queue",
            Hold::Member => "member",
            Hold::Gate => "gate",
            Hold::Spec => "spec",
            Hold::Scheduler => "scheduler",
            Hold::Unknown => "unknown",
        }
    }
}

impl Reason {
    fn new(hold: Hold, detail: impl Into<Name>) -> Self {
        Self { hold, detail: detail.into(), message: None }
    }

    /// `None` for a job that is not berth's.
    pub(super) fn of(
        job: &Job,
        decision: &Decision,
        config: &Config,
        snapshot: &Snapshot,
        now: Time,
    ) -> Option<Self> {
        let pod = &snapshot.pod(job.ids().next()?).pod;
        let policy = job.policy(config.profile(&pod.shape.scheduler_name)?, now);
        let (reason, diagnosis) = match decision {
            Decision::Bind(plan) => {
                return Some(Self::new(Hold::Nothing, format!("it fits {}", nodes(plan, snapshot))));
            }
            Decision::Nominate(plan, _) => return Some(Self::new(Hold::Victims, victims(plan, snapshot))),
            Decision::Deallocate(_, diagnosis) => {
                (Self::new(Hold::Room, "its claim is to be allocated anew"), diagnosis)
            }
            Decision::Wait(reserved, diagnosis) => {
                (Self::of_wait(job, pod, diagnosis, reserved, snapshot), diagnosis)
            }
        };
        Some(Self { message: Some(condition_for(job, diagnosis, policy, snapshot).message), ..reason })
    }

    fn of_wait(job: &Job, pod: &Pod, diagnosis: &Diagnosis, reserved: &Plan, snapshot: &Snapshot) -> Self {
        let Diagnosis { obstacle, about_domain, about_queue, is_at_limit, .. } = diagnosis;
        let limit = about_queue.as_ref().filter(|_| *is_at_limit);
        match (&job.incomplete, &pod.shape.queue_refusal, limit, about_domain, obstacle) {
            (Some(problem), ..) => Self::new(Hold::Member, problem),
            (_, Some(refusal), ..) => Self::new(Hold::Queue, refusal.clone()),
            (_, _, Some(limit), ..) => Self::new(Hold::Limit, limit),
            _ if !reserved.assignments.is_empty() => {
                let by =
                    diagnosis.starts_by.map(|time| format!(", and is free by {time}")).unwrap_or_default();
                Self::new(Hold::Room, format!("is reserved on {}{by}", nodes(reserved, snapshot)))
            }
            (.., Some(domain), _) => Self::new(Hold::Domain, domain),
            (.., Some(Obstacle { text, is_room: true })) => {
                let is_borrowing =
                    diagnosis.standing.as_ref().is_some_and(|standing| standing.is_borrowing());
                Self::new(
                    Hold::Room,
                    format!(
                        "{}{}",
                        if is_borrowing { "above quota; " } else { "" },
                        text.replace(", Insufficient", ",")
                    ),
                )
            }
            (.., Some(Obstacle { text, .. })) => Self::new(Hold::Spec, text),
            (.., None) => Self::new(Hold::Unknown, &diagnosis.message),
        }
    }

    pub(super) fn of_undecided(pod: &Pod, config: &Config) -> Self {
        let name = &pod.shape.scheduler_name;
        match config.is_foreign(pod) && !pod.gated {
            true if config.is_unknown_scheduler(name) => {
                Self::new(Hold::Scheduler, format!("no profile is named {name}"))
            }
            true => Self::new(Hold::Scheduler, format!("it is for {name}")),
            false => Self::as_reported(pod),
        }
    }

    pub fn as_reported(pod: &Pod) -> Self {
        let condition = pod.status.condition.as_ref();
        let reason = match (&pod.status.nominated_node_name, condition) {
            _ if pod.gated => Self::new(Hold::Gate, "it has scheduling gates"),
            (Some(node), _) => Self::new(Hold::Victims, format!("it is nominated to {node}")),
            (None, Some(Condition { reason, message })) => {
                let hold = if reason == Condition::WAITING_FOR_QUEUE { Hold::Queue } else { Hold::Unknown };
                Self::new(
                    hold,
                    message.split_once(" nodes are available: ").map_or(&**message, |(_, rest)| rest),
                )
            }
            (None, None) => {
                Self::new(Hold::Unknown, format!("{} has not tried it yet", pod.shape.scheduler_name))
            }
        };
        Self {
            message: condition.map(|condition| condition.message.clone()).filter(|it| !it.is_empty()),
            ..reason
        }
    }

    pub(super) fn lacks_room(&self) -> bool {
        matches!(self.hold, Hold::Room | Hold::Domain)
    }

    pub(super) fn wait_behind(&mut self, others: &BTreeSet<&Key>) {
        let Some(first) = others.first().filter(|_| self.lacks_room()) else { return };
        let more = if others.len() > 1 { format!(" and {} more", others.len() - 1) } else { String::new() };
        (self.hold, self.detail) = (Hold::Turn, format!("behind {first}{more}").into());
    }
}

fn victims(plan: &Plan, snapshot: &Snapshot) -> String {
    match plan.victim_pods().count() {
        0 => format!("are leaving {}", nodes(plan, snapshot)),
        victims => format!("{victims} to evict for {}", nodes(plan, snapshot)),
    }
}

fn nodes(plan: &Plan, snapshot: &Snapshot) -> String {
    match Vec::from_iter(BTreeSet::from_iter(plan.assignments.iter().map(|assignment| assignment.node)))[..] {
        [node] => snapshot.node(node).node.name.to_string(),
        ref nodes => format!("{} nodes", nodes.len()),
    }
}
