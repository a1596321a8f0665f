//! An explanation for people. Every line is escaped as it is written.

use berth_core::{
    explain::{
        Bar, Explanation, Gang, Group, InQueue, NearestDomain, NoPreemption, Ranking, Reserved, Suggestion,
        Survey, Verdict,
    },
    model::{PODS, ResourceReport},
    waiting::Hold,
};

use super::{Absence, Answer, Report, Reported, phrases};
use crate::output::terminal::{Style, count, paint, plain};

const MAX_PENDING: usize = 20;

pub fn render(report: &Report) -> String {
    let mut page = Page(String::new());
    match &report.answer {
        Answer::Explained(explanation) => page.explanation(report, explanation),
        Answer::Reported(reported) => page.reported(report, reported),
        Answer::Absent(absence) => page.absence(&report.pod, absence),
    }
    page.0
}

struct Page(String);

impl Page {
    fn line(&mut self, indent: usize, text: &str) {
        self.0 += &format!("{:indent$}{}\n", "", plain(text));
    }

    fn styled(&mut self, indent: usize, style: Style, text: &str) {
        self.0 += &format!("{:indent$}{}\n", "", paint(style, text));
    }

    fn heading(&mut self, text: &str) {
        self.0 += &format!("\n{}\n", paint(Style::Bold, text));
    }

    fn absence(&mut self, name: &str, absence: &Absence) {
        match absence {
            Absence::Finished { phase } => {
                self.line(0, &format!("{name} has finished ({phase}), and needs no node."))
            }
            Absence::Unreadable { reason } => {
                self.styled(0, Style::Red, &format!("{name} cannot be read: {reason}"))
            }
            Absence::Workload { kind, pods, pending } => {
                let (pods, waiting) = (count(*pods, "pod"), pending.len());
                self.line(0, &format!("{name} is a {kind} with {pods}, {waiting} pending."));
                for pod in pending.iter().take(MAX_PENDING) {
                    self.line(2, &format!("berth explain {pod}"));
                }
                if waiting > MAX_PENDING {
                    self.line(2, &format!("and {} more", waiting - MAX_PENDING));
                }
            }
        }
    }

    fn reported(
        &mut self,
        report: &Report,
        Reported { priority, scheduler_name, node, reason, forbidden, .. }: &Reported,
    ) {
        let subject = format!("{} (priority {priority})", report.pod);
        let Some(reason) = reason else {
            return self.styled(
                0,
                Style::Green,
                &format!("{subject} is bound to {}.", node.as_deref().unwrap_or_default()),
            );
        };
        let why = match reason.hold {
            Hold::Gate => format!(": it has the scheduling gates {}", report.gates.join(", ")),
            Hold::Victims => format!(": {}, which other pods have to leave first", reason.detail),
            _ if reason.message.is_none() => format!(": {}", reason.detail),
            _ => String::new(),
        };
        self.styled(0, Style::Yellow, &format!("{subject} waits{why}."));
        if let Some(message) = reason.message.as_ref().filter(|_| reason.hold != Hold::Gate) {
            self.line(0, &format!("Its scheduler, {scheduler_name}, says: {message}"));
        }
        let limit = format!(
            "These credentials may not list {forbidden}, so the obstacles and remedies cannot be worked out."
        );
        self.styled(0, Style::Dim, &limit);
    }

    fn explanation(&mut self, report: &Report, explanation: &Explanation) {
        let mut subject = format!("{} (priority {})", report.pod, explanation.priority);
        if report.unknown_scheduler && !matches!(explanation.verdict, Verdict::Bound { .. }) {
            let name = &explanation.scheduler_name;
            self.styled(
                0,
                Style::Red,
                &format!("No profile is named {name}, so berth will never bind {}.", report.pod),
            );
            subject = format!("With schedulerName: {}, it", explanation.profile);
        }
        if explanation.gated {
            let text =
                format!("{subject} is held back by its scheduling gates: {}.", report.gates.join(", "));
            self.styled(0, Style::Yellow, &text);
            subject = "Without them, it".into();
        }
        let (style, verdict) = verdict(explanation);
        self.styled(0, style, &format!("{subject} {verdict}."));
        if let Verdict::Bound { .. } = explanation.verdict {
            self.line(0, "Scheduling is over. If it is not running, see its events: kubectl describe pod.");
            return;
        }
        if let Verdict::Preempts(landing) = &explanation.verdict {
            landing
                .job_failures
                .iter()
                .for_each(|failure| self.styled(0, Style::Yellow, &format!("Note: {failure}.")));
        }
        self.circumstances(explanation, report.unknown_scheduler);
        if let Some(ranking) = &explanation.ranking {
            self.ranking(ranking);
        }
        self.survey(&explanation.survey, &explanation.verdict);
        if matches!(explanation.verdict, Verdict::Unschedulable) && explanation.nodes > 0 {
            if let Some(why) = &explanation.preemption {
                self.preemption(why, explanation);
            }
            self.nearest(&explanation.survey);
            self.suggestions(&explanation.suggestions, explanation.gang.as_ref());
        }
    }

    fn circumstances(&mut self, explanation: &Explanation, unknown_scheduler: bool) {
        let Explanation { scheduler_name, profile, nominated_node, gang, queue, .. } = explanation;
        if let Some(node) = nominated_node {
            self.line(0, &format!("It is nominated to {node}."));
        }
        if let Some(Reserved { nodes, starts_by }) = &explanation.reservation {
            let by = starts_by
                .as_ref()
                .map(|time| format!(", and deadlines free that by {time}"))
                .unwrap_or_default();
            self.line(0, &format!("Room is reserved for it on {}{by}.", phrases::names(nodes)));
        }
        if let Some(gang) = gang {
            self.gang(gang);
        }
        if let Some(queue) = queue {
            self.queue(queue, &explanation.verdict);
        }
        if scheduler_name != profile && !unknown_scheduler {
            let whose =
                format!("Its scheduler is {scheduler_name}; this is what berth would do in its place.");
            self.styled(0, Style::Dim, &whose);
        }
    }

    fn queue(&mut self, InQueue { report, message }: &InQueue, verdict: &Verdict) {
        self.line(
            0,
            &format!("It is in queue {}, which has {} waiting.", report.name, count(report.waiting, "pod")),
        );
        for ResourceReport { resource, used, quota, share, limit } in &report.resources {
            let [used, quota, share] = [used, quota, share].map(|&amount| resource.quantity(amount));
            let limit =
                limit.map_or("no limit".into(), |limit| format!("limit {}", resource.quantity(limit)));
            self.line(2, &format!("{resource}: {used} used, quota {quota}, share {share}, {limit}"));
        }
        if let Some(message) = message.as_ref().filter(|_| !matches!(verdict, Verdict::Refused { .. })) {
            self.styled(2, Style::Yellow, message);
        }
    }

    fn gang(&mut self, gang: &Gang) {
        let Gang { name, started, waiting, .. } = gang;
        let min = gang.min_members.map_or("an unknown number of members".into(), |min| count(min, "member"));
        let fitting = gang.fitting.map(|fitting| format!(", room for {fitting}")).unwrap_or_default();
        self.line(0, &format!("Its gang {name} needs {min}: {started} started, {waiting} waiting{fitting}."));
        match &gang.nearest_domain {
            Some(NearestDomain { name, nodes: 0, .. }) => {
                self.line(
                    0,
                    &format!("It requires one domain of {name}, and no node with that label is open to it."),
                );
            }
            Some(NearestDomain { name, missing, .. }) => {
                let amounts = missing
                    .iter()
                    .filter(|(resource, _)| *resource != PODS || missing.len() == 1)
                    .map(|(resource, amount)| format!("{} {resource}", phrases::amount(resource, *amount)));
                let missing = amounts.collect::<Vec<_>>().join(", ");
                self.line(0, &format!("The domain nearest to fitting is {name}. The members without room there need {missing}."));
            }
            None => {}
        }
        let Some(pod) = &gang.stuck_member else { return };
        match &gang.stuck_member_refused {
            Some(why) => self.line(0, &format!("This member has room, but {pod} can run nowhere: {why}.")),
            None => {
                self.line(0, &format!("This member has room. What follows is what {pod} finds after it."))
            }
        }
    }

    fn survey(&mut self, survey: &Survey, verdict: &Verdict) {
        if survey.groups.is_empty() {
            return;
        }
        self.heading(match verdict {
            Verdict::Fits(_) => "Nodes that it does not fit",
            Verdict::Refused { .. } => "Other obstacles",
            Verdict::Preempts(_) | Verdict::Waits(_) => "Obstacles until then",
            _ => "Obstacles",
        });
        for Group { nodes, obstacles } in &survey.groups {
            self.line(2, &format!("{}: {}", count(nodes.count, "node"), phrases::names(nodes)));
            for alike in obstacles.chunk_by(phrases::same_holders) {
                for obstacle in alike {
                    self.styled(4, Style::Yellow, &phrases::obstacle(obstacle));
                }
                for pod in phrases::culprits(alike) {
                    self.line(6, &pod);
                }
            }
        }
        let Some(Group { nodes, obstacles }) = &survey.other_nodes else { return };
        self.line(2, &format!("{}, with these obstacles most often:", count(nodes.count, "other node")));
        for obstacle in obstacles {
            self.styled(4, Style::Yellow, &format!("on {}: {}", obstacle.nodes, phrases::obstacle(obstacle)));
        }
    }

    fn preemption(
        &mut self,
        NoPreemption { barred, nodes, message }: &NoPreemption,
        explanation: &Explanation,
    ) {
        self.heading("Why preemption does not help");
        if let Some(bar) = barred {
            let why = match bar {
                Bar::Disabled => "Preemption is turned off.",
                Bar::Policy => "Its preemptionPolicy is Never.",
                Bar::Filler => "It is a filler: its priority is below fillersBelow, so it evicts nobody.",
            };
            self.line(2, why);
        }
        let (evictable, none) = match explanation.queue {
            None => ("of lower priority", "no pod in the way has a lower priority"),
            Some(_) => {
                ("that it outranks or may reclaim", "it neither outranks nor may reclaim any pod in the way")
            }
        };
        let obstacle = match (barred, &explanation.gang) {
            (Some(_), _) => "",
            (None, Some(_)) => " for a member, but no plan starts the gang",
            (None, None) => ", but that is not allowed now",
        };
        let reasons = [
            (&nodes.enough, format!("evicting pods {evictable} would make room{obstacle}")),
            (&nodes.not_enough, format!("evicting every pod {evictable} would not be enough")),
            (&nodes.no_victims, none.into()),
            (&nodes.incurable, "no eviction removes the obstacle".into()),
        ];
        for (nodes, reason) in reasons.into_iter().filter(|(nodes, _)| nodes.count > 0) {
            self.line(2, &format!("{}: {reason}", phrases::names(nodes)));
        }
        if let Some(message) = message
            && barred.is_none()
            && nodes.enough.count > 0
        {
            self.line(4, &format!("preemption: {message}"));
        }
    }

    /// Prints nothing if every group has one node, since that would repeat the obstacles.
    fn nearest(&mut self, survey: &Survey) {
        if survey.groups.iter().all(|group| group.nodes.count == 1) {
            return;
        }
        self.heading("Nearest misses");
        for Group { nodes, obstacles } in &survey.nearest {
            let obstacles: Vec<_> = obstacles.iter().map(phrases::obstacle).collect();
            self.line(2, &format!("{}: {}", phrases::names(nodes), obstacles.join("; ")));
        }
    }

    fn suggestions(&mut self, suggestions: &[Suggestion], gang: Option<&Gang>) {
        let together = gang.is_some_and(|gang| gang.fitting.is_some());
        let scope = if together { ", if done for the whole gang" } else { "" };
        self.heading(&format!("What would let it run{scope}"));
        if suggestions.is_empty() {
            self.line(2, "No small change that berth tried is enough.");
        }
        for Suggestion { changes, landing } in suggestions {
            for (index, change) in changes.iter().enumerate() {
                let joint = if index == 0 { "" } else { "and " };
                self.styled(2, Style::Green, &format!("{joint}{}", phrases::remedy(change)));
            }
            self.line(4, &format!("then it runs on {}", phrases::landing(landing)));
        }
    }

    /// A row for each plugin, and a column for each node.
    fn ranking(&mut self, Ranking { feasible, best }: &Ranking) {
        let Some(first) = best.first() else { return };
        self.heading(&match feasible {
            1 => "Scores (0 to 100) on the only node that it fits".into(),
            _ => format!("Scores (0 to 100) on the best of the {feasible} nodes that it fits"),
        });
        let row = |name: &str, weight: &str, cell: &dyn Fn(usize) -> String| {
            let cells = best.iter().enumerate().map(|(index, ranked)| {
                format!("  {:>width$}", cell(index), width = plain(&ranked.node).chars().count().max(4))
            });
            format!("{name:18}  {weight:>6}{}", cells.collect::<String>())
        };
        self.styled(2, Style::Dim, &row("PLUGIN", "WEIGHT", &|node| plain(&best[node].node)));
        for (index, score) in first.scores.iter().enumerate() {
            let value = |node: usize| best[node].scores[index].value.to_string();
            self.line(2, &row(score.plugin, &score.weight.to_string(), &value));
        }
        self.styled(2, Style::Bold, &row("total", "", &|node| best[node].total.to_string()));
        if best.iter().any(|ranked| ranked.passed_over) {
            let allowed = |node: usize| if best[node].passed_over { "no" } else { "yes" }.into();
            self.line(2, &row("GPU packing", "", &allowed));
            self.line(2, "GPU packing comes before the totals: it passes over nodes where more GPUs would be stranded.");
        }
    }
}

fn verdict(explanation: &Explanation) -> (Style, String) {
    let with_gang = explanation.gang.as_ref().is_some_and(|gang| gang.fitting > Some(0));
    match &explanation.verdict {
        Verdict::Bound { node, terminating: false } => (Style::Green, format!("is bound to {node}")),
        Verdict::Bound { node, terminating: true } => (Style::Yellow, format!("is terminating on {node}")),
        Verdict::Fits(landing) => (Style::Green, format!("fits, and would be bound to {}", landing.node)),
        Verdict::Preempts(landing) => {
            (Style::Yellow, format!("would preempt, and run on {}", phrases::landing(landing)))
        }
        Verdict::Waits(landing) => (Style::Yellow, format!("would run on {}", phrases::landing(landing))),
        Verdict::GangIncomplete { reason } => (Style::Red, format!("cannot be tried yet: {reason}")),
        Verdict::Refused { reason } => (Style::Red, format!("can run on no node: {reason}")),
        Verdict::Unschedulable if explanation.nodes == 0 => {
            (Style::Red, "cannot run: there are no nodes".into())
        }
        Verdict::Unschedulable if explanation.preemption.is_none() => {
            (Style::Yellow, "is left over when its gang starts, and is then tried on its own".into())
        }
        Verdict::Unschedulable if with_gang => (Style::Red, "cannot start: not all of its gang fits".into()),
        Verdict::Unschedulable if explanation.nodes == 1 => (Style::Red, "does not fit the only node".into()),
        Verdict::Unschedulable => (Style::Red, format!("fits none of the {} nodes", explanation.nodes)),
    }
}
