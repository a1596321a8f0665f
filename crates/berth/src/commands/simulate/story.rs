//! The report as text for people. A long section is summed up, and then cut short.

use std::{
    collections::HashSet,
    io::{self, Write},
};

use super::{
    report::{Event, NodeUse, Report, Step, Waiting},
    words::{self, amount, amounts, grouped, pod, short},
};
use crate::output::terminal::{Style, count, paint, plain};

const BAR_CELLS: i128 = 10;
const MAX_STEPS: usize = 60;
/// The most nodes, charged pods or reasons for waiting that are shown.
const MAX_ROWS: usize = 20;
const MAX_PODS_PER_REASON: usize = 5;

pub struct Story<W> {
    pub out: W,
}

impl<W: Write> Story<W> {
    pub fn tell(&mut self, report: &Report) -> io::Result<()> {
        writeln!(self.out, "{}", plain(&words::opening(report)))?;

        self.heading("Charged by the request rules", &report.charged)?;
        for charged in report.charged.iter().take(MAX_ROWS) {
            writeln!(self.out, "  {}: {}", plain(short(&charged.pod)), plain(&amounts(&charged.requests)))?;
        }
        self.more(report.charged.len(), MAX_ROWS, "pod")?;

        self.heading("What happens", &report.steps)?;
        if report.steps.len() <= MAX_STEPS { self.steps(&report.steps) } else { self.digest(&report.steps) }?;

        let (before, now): (Vec<_>, Vec<_>) = report.waiting.iter().partition(|it| it.already_waiting);
        self.waiting("Who waits", &now)?;
        self.waiting("Who was already waiting", &before)?;

        self.heading("Nodes at the end", &report.nodes)?;
        self.nodes(report)?;

        let summary = &report.summary;
        write!(self.out, "\n{} placed, {} evicted, {} waiting", summary.placed, summary.evicted, now.len())?;
        for (number, outcome) in [(summary.lost, "lost"), (before.len(), "already waiting")] {
            if number > 0 {
                write!(self.out, ", {number} {outcome}")?;
            }
        }
        writeln!(self.out)
    }

    fn heading<T>(&mut self, title: &str, section: &[T]) -> io::Result<()> {
        if section.is_empty() { Ok(()) } else { writeln!(self.out, "\n{}", paint(Style::Bold, title)) }
    }

    fn more(&mut self, total: usize, shown: usize, noun: &str) -> io::Result<()> {
        if total <= shown {
            return Ok(());
        }
        let line = format!("and {} (-o json has all)", count(total - shown, &format!("more {noun}")));
        writeln!(self.out, "  {}", paint(Style::Dim, &line))
    }

    fn steps(&mut self, steps: &[Step]) -> io::Result<()> {
        for steps in steps.chunk_by(|a, b| why(a) == why(b)) {
            steps.iter().try_for_each(|step| self.line(step, &sentence(step)))?;
            if let Some(why) = why(&steps[0]) {
                writeln!(self.out, "{:19}{}", "", paint(Style::Dim, why))?;
            }
        }
        Ok(())
    }

    /// Writes one line for each kind of event, controller and priority. Evictions and losses are cut last.
    fn digest(&mut self, steps: &[Step]) -> io::Result<()> {
        let told =
            steps.iter().filter(|it| !matches!(it.event, Event::Left { .. } | Event::Recreated { .. }));
        let groups = grouped(told, |&step| (verb(&step.event).1, &step.pod.controller, step.pod.priority));
        let mut shown: Vec<_> = groups.iter().enumerate().collect();
        shown.sort_by_key(|(_, group)| !matches!(verb(&group[0].event).0, Style::Red));
        shown.truncate(MAX_STEPS);
        shown.sort_by_key(|(place, _)| *place);
        for (_, group) in shown {
            let first = group[0];
            let nodes: HashSet<_> = group.iter().filter_map(|step| step.event.node()).collect();
            let owner = first.pod.controller.as_deref().unwrap_or("no controller");
            let (tier, nodes) = (words::tier(&first.pod), count(nodes.len(), "node"));
            let many = format!("{} pods of {owner} ({tier}) on {nodes}", group.len());
            self.line(first, &if group.len() == 1 { sentence(first) } else { many })?;
        }
        self.more(groups.len(), MAX_STEPS, "line")
    }

    fn line(&mut self, step: &Step, text: &str) -> io::Result<()> {
        let (style, verb) = verb(&step.event);
        writeln!(self.out, "{:>5}s  {}  {}", step.second, paint(style, &format!("{verb:<9}")), plain(text))
    }

    fn waiting(&mut self, title: &str, waiting: &[&Waiting]) -> io::Result<()> {
        self.heading(title, waiting)?;
        let groups = grouped(waiting, |&it| &it.reason);
        for group in groups.iter().take(MAX_ROWS) {
            for waiting in group.iter().take(MAX_PODS_PER_REASON) {
                writeln!(self.out, "  {}", paint(Style::Yellow, &pod(&waiting.pod)))?;
            }
            self.more(group.len(), MAX_PODS_PER_REASON, "pod")?;
            for line in words::sentences(&group[0].reason) {
                writeln!(self.out, "    {}", plain(&line))?;
            }
        }
        self.more(groups.len(), MAX_ROWS, "reason")
    }

    /// Shows every node of a small cluster. A large one gets its total, and the nodes on which something happened.
    fn nodes(&mut self, Report { nodes, steps, .. }: &Report) -> io::Result<()> {
        if nodes.len() <= MAX_ROWS {
            return self.bars(&nodes.iter().collect::<Vec<_>>());
        }
        let mut all = NodeUse { name: format!("all {}", nodes.len()), ..NodeUse::default() };
        for (name, amount) in nodes.iter().flat_map(|node| &node.requested) {
            *all.requested.entry(name.clone()).or_default() += amount;
        }
        for (name, amount) in nodes.iter().flat_map(|node| &node.allocatable) {
            *all.allocatable.entry(name.clone()).or_default() += amount;
        }
        let touched: HashSet<_> = steps.iter().filter_map(|step| step.event.node()).collect();
        let shown: Vec<_> =
            nodes.iter().filter(|it| touched.contains(it.name.as_str())).take(MAX_ROWS).collect();
        self.bars(&[&all])?;
        self.bars(&shown)?;
        self.more(nodes.len(), shown.len(), "node")
    }

    fn bars(&mut self, nodes: &[&NodeUse]) -> io::Result<()> {
        let width = nodes.iter().map(|node| plain(&node.name).chars().count()).max().unwrap_or(0).min(63);
        for node in nodes {
            let mut line = format!("  {:<width$}", plain(&node.name));
            let standard = ["cpu", "memory"].into_iter().filter(|name| node.allocatable.contains_key(*name));
            let extended = node.allocatable.iter().filter(|(name, total)| name.contains('/') && **total > 0);
            for name in standard.chain(extended.map(|(name, _)| name.as_str())) {
                let [used, total] =
                    [&node.requested, &node.allocatable].map(|of| *of.get(name).unwrap_or(&0));
                let figures = format!("{}/{}", amount(name, used), amount(name, total));
                let room = if name == "memory" { 11 } else { 7 };
                line += &format!("  {} {} {figures:<room$}", plain(name), bar(used, total));
            }
            line.extend(node.gpu_model.as_deref().map(plain));
            writeln!(self.out, "{}", line.trim_end())?;
        }
        Ok(())
    }
}

fn verb(event: &Event) -> (Style, &'static str) {
    match event {
        Event::Placed { .. } => (Style::Green, "placed"),
        Event::Nominated { .. } => (Style::Yellow, "nominated"),
        Event::Evicted { .. } => (Style::Red, "evicted"),
        Event::Left { .. } => (Style::Dim, "gone"),
        Event::Lost { returns: true, .. } => (Style::Yellow, "displaced"),
        Event::Lost { .. } => (Style::Red, "lost"),
        Event::Deleted { .. } => (Style::Dim, "deleted"),
        Event::Recreated { .. } => (Style::Dim, "recreated"),
    }
}

fn sentence(step: &Step) -> String {
    let who = pod(&step.pod);
    match &step.event {
        Event::Placed { node, .. } => format!("{who} on {node}"),
        Event::Nominated { node, lacks } if lacks.is_empty() => {
            format!("{who} cannot start yet, and claims {node}")
        }
        Event::Nominated { node, lacks } => {
            format!("{who} fits nowhere, and claims {node}, short of {}", amounts(lacks))
        }
        Event::Evicted { node, preemptor, grace_seconds, disbanding, .. } => {
            let cause = words::eviction_cause(preemptor, *disbanding);
            format!("{who} from {node} {cause}, with {grace_seconds}s to stop")
        }
        Event::Left { node } | Event::Lost { node, returns: true } => format!("{who} from {node}"),
        Event::Lost { node, .. } => format!("{who} with {node}: it has no controller to bring it back"),
        Event::Deleted { node: Some(node), why, .. } => format!("{who} from {node}: {why}"),
        Event::Deleted { why, .. } => format!("{who}: {why}"),
        Event::Recreated { replaces } if *replaces == step.pod.pod => who,
        Event::Recreated { replaces } => format!("{who} in place of {}", short(replaces)),
    }
}

fn why(step: &Step) -> Option<&str> {
    if let Event::Evicted { why, .. } = &step.event { Some(why) } else { None }
}

/// Empty only if nothing is used, and full only if everything is.
fn bar(used: i128, total: i128) -> String {
    let filled = match used {
        0 => 0,
        _ if used >= total => BAR_CELLS,
        _ => ((used * BAR_CELLS + total / 2) / total).clamp(1, BAR_CELLS - 1),
    };
    (0..BAR_CELLS).map(|cell| if cell < filled { '█' } else { '░' }).collect()
}
