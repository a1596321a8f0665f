//! The report for a terminal.

use std::io::{self, Write};

use super::{
    report::Report,
    tables::{self, Extent, Section},
};
use crate::output::terminal::{Style, paint};

const COLUMNS: usize = 100;
const ROWS: usize = 20;

pub fn write(out: &mut dyn Write, report: &Report, is_wide: bool) -> io::Result<()> {
    writeln!(out, "{}", tables::opening(report))?;
    for sentence in &report.unavailable {
        paragraph(out, Style::Yellow, sentence)?;
    }
    let extent = Extent { rows: if is_wide { usize::MAX } else { ROWS }, is_wide };
    for Section { title, table, rest } in tables::sections(report, extent) {
        writeln!(out, "\n{}", paint(Style::Bold, title))?;
        if is_wide { table } else { table.within(COLUMNS) }.write(out, 0)?;
        if let Some(rest) = rest {
            paragraph(out, Style::Dim, &format!("{rest} (-o wide has all)"))?;
        }
    }
    Ok(())
}

fn paragraph(out: &mut dyn Write, style: Style, text: &str) -> io::Result<()> {
    textwrap::wrap(text, COLUMNS).iter().try_for_each(|line| writeln!(out, "{}", paint(style, line)))
}
