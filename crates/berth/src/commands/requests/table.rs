//! The report as text for people.

use std::io::{self, Write};

use berth_requests::Change;

use super::report::{Outcome, Report, Summary};
use crate::output::{
    table::Table,
    terminal::{Style, count, paint, plain},
};

const HEADINGS: [&str; 5] = ["CONTAINER", "FIELD", "BEFORE", "AFTER", "RULE"];

pub fn write(out: &mut dyn Write, report: &Report) -> io::Result<()> {
    for outcome @ Outcome { file, changes, refusals, not_judged, .. } in &report.workloads {
        writeln!(out, "{}  {}", paint(Style::Bold, &outcome.title()), paint(Style::Dim, file))?;
        for message in refusals {
            writeln!(out, "  {} {}", paint(Style::Red, "refused:"), plain(message))?;
        }
        if !changes.is_empty() {
            Table::new(&HEADINGS, 0..0, changes.iter().map(cells)).write(out, 2)?;
        } else if let Some(why) = not_judged {
            writeln!(out, "  {} {}", paint(Style::Yellow, "not judged:"), plain(why))?;
        } else if refusals.is_empty() {
            writeln!(out, "  {}", paint(Style::Green, "unchanged"))?;
        }
        writeln!(out)?;
    }
    let Summary { adjusted, unchanged, refused, not_judged, others } = report.summary;
    let others = count(others, "other object");
    let not_judged = if not_judged == 0 { String::new() } else { format!("{not_judged} not judged, ") };
    writeln!(out, "{adjusted} adjusted, {unchanged} unchanged, {refused} refused, {not_judged}{others}")
}

fn cells(change: &Change) -> Vec<String> {
    let [container, before] = [&change.container, &change.before].map(|cell| cell.as_deref().unwrap_or("-"));
    [container, &change.field, before, &change.after, &change.reasons()].map(String::from).into()
}
