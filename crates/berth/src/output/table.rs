//! A table, as aligned text or as HTML.

use std::{
    io::{self, Write},
    ops::Range,
};

use super::{
    html::{Html, html},
    terminal::{Style, paint, plain},
};

const GAP: &str = "  ";
/// No cell is padded beyond this, so that one long cell shifts only its own row.
const WIDEST_COLUMN: usize = 63;

pub struct Table {
    pub heading: Vec<String>,
    pub rows: Vec<Vec<String>>,
    /// The columns that are aligned to the right.
    pub figures: Range<usize>,
}

impl Table {
    pub fn new(heading: &[&str], figures: Range<usize>, rows: impl IntoIterator<Item = Vec<String>>) -> Self {
        Self {
            heading: heading.iter().map(|&title| title.into()).collect(),
            rows: rows.into_iter().collect(),
            figures,
        }
    }

    /// Cuts the cells of the columns with words, the widest first, until the table is no wider than this.
    pub fn within(mut self, columns: usize) -> Self {
        let mut widths = self.widths();
        let last = widths.len().saturating_sub(1);
        // The last column is a sentence, and gets twice the room of a name.
        let weight = |column: usize, width: usize| if column == last { width } else { 2 * width };
        widths.iter_mut().for_each(|width| *width = columns.min(*width));
        while widths.iter().sum::<usize>() + GAP.len() * last > columns
            && let Some(widest) = (0..=last)
                .filter(|it| !self.figures.contains(it) && widths[*it] > self.heading[*it].len())
                .max_by_key(|&it| weight(it, widths[it]))
        {
            widths[widest] -= 1;
        }
        for row in &mut self.rows {
            for (column, (cell, &width)) in row.iter_mut().zip(&widths).enumerate() {
                *cell = cut(&plain(cell), width, if column == last { 0 } else { width / 2 });
            }
        }
        self
    }

    pub fn write(&self, out: &mut dyn Write, indent: usize) -> io::Result<()> {
        let widths = self.widths();
        let line = |row: &[String]| {
            let cells = row.iter().map(|cell| plain(cell)).zip(&widths).enumerate().map(
                |(column, (cell, &width))| {
                    let padding = " ".repeat(width.min(WIDEST_COLUMN).saturating_sub(cell.chars().count()));
                    if self.figures.contains(&column) { padding + &cell } else { cell + &padding }
                },
            );
            cells.collect::<Vec<_>>().join(GAP).trim_end().to_owned()
        };
        writeln!(out, "{:indent$}{}", "", paint(Style::Dim, &line(&self.heading)))?;
        self.rows.iter().try_for_each(|row| writeln!(out, "{:indent$}{}", "", line(row)))
    }

    pub fn html(&self) -> Html {
        let row = |cells: &[String], tag: &str| {
            let cells = cells.iter().enumerate().map(|(column, cell)| {
                let class = if self.figures.contains(&column) { "figure" } else { "words" };
                html!(r#"<{0} class="{1}">{2}</{0}>"#, tag, class, cell)
            });
            html!("<tr>{}</tr>", cells.collect::<Html>())
        };
        let rows: Html = self.rows.iter().map(|cells| row(cells, "td")).collect();
        html!(r#"<div class="scroll"><table>{}{}</table></div>"#, row(&self.heading, "th"), rows)
    }

    fn widths(&self) -> Vec<usize> {
        let width = |column: usize| {
            self.rows.iter().chain([&self.heading]).map(|row| plain(&row[column]).chars().count()).max()
        };
        (0..self.heading.len()).filter_map(width).collect()
    }
}

/// Keeps so many characters of the end too, since generated names differ there.
fn cut(text: &str, width: usize, kept_at_end: usize) -> String {
    let characters: Vec<_> = text.chars().collect();
    if characters.len() <= width {
        return text.into();
    }
    let (start, end) =
        (&characters[..width.saturating_sub(kept_at_end + 1)], &characters[characters.len() - kept_at_end..]);
    start.iter().chain(&['…']).chain(end).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_cell_does_not_widen_the_other_rows() {
        let rows = ["a".repeat(10_000), "b".into()].map(|name| vec![name, "1".into()]);
        let mut text = Vec::new();
        Table::new(&["NAME", "PODS"], 1..2, rows).write(&mut text, 0).unwrap();
        let last = String::from_utf8(text).unwrap().lines().last().unwrap().to_owned();
        assert_eq!(last, format!("{:WIDEST_COLUMN$}     1", "b"));
    }
}
