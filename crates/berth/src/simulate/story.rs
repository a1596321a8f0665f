//! The report as text for people.

use std::io::{self, Write};

use berth_sim::check::requests::Amounts;

use super::report::{Event, NodeUse, PodRef, Report, Step};
use crate::terminal::{Style, count, paint, plain};

const BAR_CELLS: i128 = 10;

pub struct Story<W> {
    pub out: W,
}

impl<W: Write> Story<W> {
    pub fn tell(&mut self, report: &Report) -> io::Result<()> {
        let summary = &report.summary;
        let (nodes, running) = (count(report.nodes.len(), "node"), count(summary.running, "pod"));
        writeln!(self.out, "{nodes}, {running} running, {} to place", summary.pending)?;

        self.heading("Charged by the request rules", &report.charged)?;
        for charged in &report.charged {
            writeln!(self.out, "  {}: {}", plain(short(&charged.pod)), plain(&amounts(&charged.requests)))?;
        }

        self.heading("What happens", &report.steps)?;
        for steps in report.steps.chunk_by(|a, b| why(a) == why(b)) {
            steps.iter().try_for_each(|step| self.step(step))?;
            if let Some(why) = why(&steps[0]) {
                writeln!(self.out, "{:19}{}", "", paint(Style::Dim, why))?;
            }
        }

        self.heading("Who waits", &report.waiting)?;
        for group in report.waiting.chunk_by(|a, b| a.reason == b.reason) {
            for waiting in group {
                writeln!(self.out, "  {}", paint(Style::Yellow, &pod(&waiting.pod)))?;
            }
            // The message runs several sentences together.
            let reason = group[0].reason.replace(". gang ", ".\ngang ");
            for line in reason.replace(". preemption: ", ".\npreemption: ").lines() {
                writeln!(self.out, "    {}", plain(line))?;
            }
        }

        self.heading("Nodes at the end", &report.nodes)?;
        self.nodes(&report.nodes)?;
        writeln!(
            self.out,
            "\n{} placed, {} evicted, {} waiting",
            summary.placed, summary.evicted, summary.waiting
        )
    }

    fn heading<T>(&mut self, title: &str, section: &[T]) -> io::Result<()> {
        if section.is_empty() { Ok(()) } else { writeln!(self.out, "\n{}", paint(Style::Bold, title)) }
    }

    fn step(&mut self, step: &Step) -> io::Result<()> {
        let who = pod(&step.pod);
        let (style, verb, text) = match &step.event {
            Event::Placed { node } => (Style::Green, "placed", format!("{who} on {node}")),
            Event::Nominated { node, lacks } if lacks.is_empty() => {
                (Style::Yellow, "nominated", format!("{who} cannot start yet, and claims {node}"))
            }
            Event::Nominated { node, lacks } => {
                let lacks = amounts(lacks);
                (
                    Style::Yellow,
                    "nominated",
                    format!("{who} fits nowhere, and claims {node}, short of {lacks}"),
                )
            }
            Event::Evicted { node, preemptor, grace_seconds, disbanding, .. } => {
                let cause =
                    if *disbanding { "with its gang".into() } else { format!("for {}", short(preemptor)) };
                (Style::Red, "evicted", format!("{who} from {node} {cause}, with {grace_seconds}s to stop"))
            }
            Event::Left { node } => (Style::Dim, "gone", format!("{who} from {node}")),
        };
        let verb = paint(style, &format!("{verb:<9}"));
        writeln!(self.out, "{:>5}s  {verb}  {}", step.second, plain(&text))
    }

    fn nodes(&mut self, nodes: &[NodeUse]) -> io::Result<()> {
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

fn why(step: &Step) -> Option<&str> {
    if let Event::Evicted { why, .. } = &step.event { Some(why) } else { None }
}

fn short(key: &str) -> &str {
    key.strip_prefix("default/").unwrap_or(key)
}

fn pod(pod: &PodRef) -> String {
    let tier = pod.priority_class.as_deref().unwrap_or("priority");
    format!("{} ({tier} {})", short(&pod.pod), pod.priority)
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

fn amounts(amounts: &Amounts) -> String {
    let each: Vec<_> =
        amounts.iter().map(|(name, count)| format!("{} {name}", amount(name, *count))).collect();
    each.join(", ")
}

fn amount(resource: &str, count: i128) -> String {
    let is_bytes = matches!(resource, "memory" | "ephemeral-storage") || resource.starts_with("hugepages-");
    if resource == "cpu" {
        return (count as f64 / 1000.0).to_string();
    }
    let units = [(1_i128 << 30, "Gi"), (1 << 20, "Mi"), (1 << 10, "Ki")];
    match units.into_iter().find(|(size, _)| is_bytes && count >= *size) {
        Some((size, unit)) => format!("{}{unit}", (count as f64 / size as f64 * 10.0).round() / 10.0),
        None => count.to_string(),
    }
}
