//! An explanation for people. Every line is escaped as it is written.

use std::io::{Result, Write};

use berth_core::explain::{
    Bar, Explanation, Gang, Group, NoPreemption, Ranking, Suggestion, Survey, Verdict,
};

use super::{Absence, Answer, Report, phrases};
use crate::output::terminal::{Style, count, paint, plain};

const MAX_PENDING: usize = 20;

pub fn write(out: &mut dyn Write, report: &Report) -> Result<()> {
    let mut page = Page(out);
    match &report.answer {
        Answer::Explained(explanation) => page.explanation(report, explanation),
        Answer::Absent(absence) => page.absence(&report.pod, absence),
    }
}

struct Page<'a>(&'a mut dyn Write);

impl Page<'_> {
    fn line(&mut self, indent: usize, text: &str) -> Result<()> {
        writeln!(self.0, "{:indent$}{}", "", plain(text))
    }

    fn styled(&mut self, indent: usize, style: Style, text: &str) -> Result<()> {
        writeln!(self.0, "{:indent$}{}", "", paint(style, text))
    }

    fn heading(&mut self, text: &str) -> Result<()> {
        writeln!(self.0, "\n{}", paint(Style::Bold, text))
    }

    fn absence(&mut self, name: &str, absence: &Absence) -> Result<()> {
        match absence {
            Absence::Finished { phase } => {
                self.line(0, &format!("{name} has finished ({phase}), and needs no node."))
            }
            Absence::Unreadable { reason } => {
                self.styled(0, Style::Red, &format!("{name} cannot be read: {reason}"))
            }
            Absence::Workload { kind, pods, pending } => {
                let (pods, waiting) = (count(*pods, "pod"), pending.len());
                self.line(0, &format!("{name} is a {kind} with {pods}, {waiting} pending."))?;
                pending
                    .iter()
                    .take(MAX_PENDING)
                    .try_for_each(|pod| self.line(2, &format!("berth explain {pod}")))?;
                match waiting.saturating_sub(MAX_PENDING) {
                    0 => Ok(()),
                    more => self.line(2, &format!("and {more} more")),
                }
            }
        }
    }

    fn explanation(&mut self, report: &Report, explanation: &Explanation) -> Result<()> {
        let mut subject = format!("{} (priority {})", report.pod, explanation.priority);
        if explanation.gated {
            let gates = report.gates.join(", ");
            self.styled(
                0,
                Style::Yellow,
                &format!("{subject} is held back by its scheduling gates: {gates}."),
            )?;
            subject = "Without them, it".into();
        }
        let (style, verdict) = verdict(explanation);
        self.styled(0, style, &format!("{subject} {verdict}."))?;
        if let Verdict::Bound { .. } = explanation.verdict {
            return self
                .line(0, "Scheduling is over. If it is not running, see its events: kubectl describe pod.");
        }
        self.circumstances(explanation)?;

        if let Some(ranking) = &explanation.ranking {
            self.ranking(ranking)?;
        }
        let is_stuck = matches!(explanation.verdict, Verdict::Unschedulable);
        self.survey(&explanation.survey, &explanation.verdict)?;
        if is_stuck && explanation.nodes > 0 {
            explanation
                .preemption
                .iter()
                .try_for_each(|why| self.preemption(why, explanation.gang.is_some()))?;
            self.nearest(&explanation.survey)?;
            self.suggestions(&explanation.suggestions, explanation.gang.as_ref())?;
        }
        Ok(())
    }

    fn circumstances(&mut self, explanation: &Explanation) -> Result<()> {
        let Explanation { scheduler_name, profile, nominated_node, gang, .. } = explanation;
        if let Some(node) = nominated_node {
            self.line(0, &format!("It is nominated to {node}."))?;
        }
        gang.iter().try_for_each(|gang| self.gang(gang))?;
        if scheduler_name != profile {
            let whose =
                format!("Its scheduler is {scheduler_name}; this is what berth would do in its place.");
            self.styled(0, Style::Dim, &whose)?;
        }
        Ok(())
    }

    fn gang(&mut self, gang: &Gang) -> Result<()> {
        let Gang { name, started, waiting, .. } = gang;
        let min = gang.min_members.map_or("an unknown number of members".into(), |min| count(min, "member"));
        let fitting = gang.fitting.map(|fitting| format!(", room for {fitting}")).unwrap_or_default();
        self.line(
            0,
            &format!("Its gang {name} needs {min}: {started} started, {waiting} waiting{fitting}."),
        )?;
        match (&gang.stuck_member, &gang.stuck_member_refused) {
            (Some(pod), Some(why)) => {
                self.line(0, &format!("This member has room, but {pod} can run nowhere: {why}."))
            }
            (Some(pod), None) => {
                self.line(0, &format!("This member has room. What follows is what {pod} finds after it."))
            }
            (None, _) => Ok(()),
        }
    }

    fn survey(&mut self, survey: &Survey, verdict: &Verdict) -> Result<()> {
        if survey.groups.is_empty() {
            return Ok(());
        }
        self.heading(match verdict {
            Verdict::Fits(_) => "Nodes that it does not fit",
            Verdict::Refused { .. } => "Other obstacles",
            Verdict::Preempts(_) | Verdict::Waits(_) => "Obstacles until then",
            _ => "Obstacles",
        })?;
        for Group { nodes, obstacles } in &survey.groups {
            self.line(2, &format!("{}: {}", count(nodes.count, "node"), phrases::names(nodes)))?;
            for alike in obstacles.chunk_by(phrases::same_holders) {
                alike.iter().try_for_each(|it| self.styled(4, Style::Yellow, &phrases::obstacle(it)))?;
                phrases::culprits(alike).iter().try_for_each(|pod| self.line(6, pod))?;
            }
        }
        let Some(Group { nodes, obstacles }) = &survey.other_nodes else { return Ok(()) };
        self.line(2, &format!("{}, with these obstacles most often:", count(nodes.count, "other node")))?;
        obstacles.iter().try_for_each(|obstacle| {
            self.styled(4, Style::Yellow, &format!("on {}: {}", obstacle.nodes, phrases::obstacle(obstacle)))
        })
    }

    fn preemption(
        &mut self,
        NoPreemption { barred, nodes, message }: &NoPreemption,
        in_gang: bool,
    ) -> Result<()> {
        self.heading("Why preemption does not help")?;
        if let Some(bar) = barred {
            self.line(
                2,
                match bar {
                    Bar::Disabled => "Preemption is turned off.",
                    Bar::Policy => "Its preemptionPolicy is Never.",
                    Bar::Filler => "It is a filler: its priority is below fillersBelow, so it evicts nobody.",
                },
            )?;
        }
        let enough = match (barred, in_gang) {
            (Some(_), _) => "evicting pods of lower priority would make room",
            (None, true) => {
                "evicting pods of lower priority would make room for a member, but no plan starts the gang"
            }
            (None, false) => "evicting pods of lower priority would make room, but that is not allowed now",
        };
        let reasons = [
            (&nodes.enough, enough),
            (&nodes.not_enough, "evicting every pod of lower priority would not be enough"),
            (&nodes.no_victims, "no pod in the way has a lower priority"),
            (&nodes.incurable, "no eviction removes the obstacle"),
        ];
        for (nodes, reason) in reasons.into_iter().filter(|(nodes, _)| nodes.count > 0) {
            self.line(2, &format!("{}: {reason}", phrases::names(nodes)))?;
        }
        let mut messages = message.iter().filter(|_| barred.is_none() && nodes.enough.count > 0);
        messages.try_for_each(|message| self.line(4, &format!("preemption: {message}")))
    }

    /// Left out where the groups have told each node apart already.
    fn nearest(&mut self, survey: &Survey) -> Result<()> {
        if survey.groups.iter().all(|group| group.nodes.count == 1) {
            return Ok(());
        }
        self.heading("Nearest misses")?;
        for Group { nodes, obstacles } in &survey.nearest {
            let obstacles: Vec<_> = obstacles.iter().map(phrases::obstacle).collect();
            self.line(2, &format!("{}: {}", phrases::names(nodes), obstacles.join("; ")))?;
        }
        Ok(())
    }

    fn suggestions(&mut self, suggestions: &[Suggestion], gang: Option<&Gang>) -> Result<()> {
        let together = gang.is_some_and(|gang| gang.fitting.is_some());
        self.heading(if together {
            "What would let it run, if done for the whole gang"
        } else {
            "What would let it run"
        })?;
        if suggestions.is_empty() {
            return self.line(2, "No small change that berth tried is enough.");
        }
        for Suggestion { changes, landing } in suggestions {
            for (index, change) in changes.iter().enumerate() {
                let joint = if index == 0 { "" } else { "and " };
                self.styled(2, Style::Green, &format!("{joint}{}", phrases::remedy(change)))?;
            }
            self.line(4, &format!("then it runs on {}", phrases::landing(landing)))?;
        }
        Ok(())
    }

    /// A row for each plugin, and a column for each node.
    fn ranking(&mut self, Ranking { feasible, best }: &Ranking) -> Result<()> {
        let Some(first) = best.first() else { return Ok(()) };
        self.heading(&match feasible {
            1 => "Scores (0 to 100) on the only node that it fits".into(),
            _ => format!("Scores (0 to 100) on the best of the {feasible} nodes that it fits"),
        })?;
        let row = |name: &str, weight: &str, cell: &dyn Fn(usize) -> String| {
            let cells = best.iter().enumerate().map(|(index, ranked)| {
                format!("  {:>width$}", cell(index), width = plain(&ranked.node).chars().count().max(4))
            });
            format!("{name:18}  {weight:>6}{}", cells.collect::<String>())
        };
        self.styled(2, Style::Dim, &row("PLUGIN", "WEIGHT", &|node| plain(&best[node].node)))?;
        for (index, score) in first.scores.iter().enumerate() {
            self.line(
                2,
                &row(score.plugin, &score.weight.to_string(), &|node| {
                    best[node].scores[index].value.to_string()
                }),
            )?;
        }
        self.styled(2, Style::Bold, &row("total", "", &|node| best[node].total.to_string()))?;
        if best.iter().any(|ranked| ranked.passed_over) {
            self.line(
                2,
                &row("GPU packing", "", &|node| if best[node].passed_over { "no" } else { "yes" }.into()),
            )?;
            self.line(2, "GPU packing comes before the totals: it passes over nodes where more GPUs would be stranded.")?;
        }
        Ok(())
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
