//! The report as text for people.

use std::io::{self, Write};

use berth_requests::Change;

use super::report::{Outcome, Report, Summary};
use crate::output::terminal::{Style, count, paint, plain};

const HEADINGS: [&str; 5] = ["CONTAINER", "FIELD", "BEFORE", "AFTER", "RULE"];
/// The widest that a column gets. A longer cell shifts only its own row.
const WIDEST_COLUMN: usize = 63;

pub fn write(out: &mut dyn Write, report: &Report) -> io::Result<()> {
    for outcome @ Outcome { file, changes, refusals, not_judged, .. } in &report.workloads {
        writeln!(out, "{}  {}", paint(Style::Bold, &outcome.title()), paint(Style::Dim, file))?;
        for message in refusals {
            writeln!(out, "  {} {}", paint(Style::Red, "refused:"), plain(message))?;
        }
        if !changes.is_empty() {
            write_changes(out, changes)?;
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

fn write_changes(out: &mut dyn Write, changes: &[Change]) -> io::Result<()> {
    let rows: Vec<_> = changes.iter().map(cells).collect();
    let widths: [usize; 5] = std::array::from_fn(|column| {
        let widths = rows.iter().map(|row| row[column].chars().count());
        widths.fold(HEADINGS[column].len(), usize::max).min(WIDEST_COLUMN)
    });
    let line = |row: &[String; 5]| {
        let padded: Vec<_> = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        padded.join("  ").trim_end().to_owned()
    };
    writeln!(out, "  {}", paint(Style::Dim, &line(&HEADINGS.map(String::from))))?;
    rows.iter().try_for_each(|row| writeln!(out, "  {}", line(row)))
}

fn cells(change: &Change) -> [String; 5] {
    let [container, before] = [&change.container, &change.before].map(|cell| cell.as_deref().unwrap_or("-"));
    [container, &change.field, before, &change.after, &change.reasons()].map(plain)
}
